"""A stand-in for OpenAI that checks each request against the SDK's types, and refuses what OpenAI refuses."""

import json
from collections.abc import Iterator
from functools import cache

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from tests.servers import Reply, sse

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"}
_adapter = cache(TypeAdapter)


def said(text, phase="final_answer"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    fields = {"id": "msg_1", "role": "assistant", "status": "completed", "content": content, "phase": phase}
    return {"type": "message", **fields}


def called(name, **arguments):
    return {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": name, "arguments": json.dumps(arguments)}


def streamed(*items, cut=False):
    """A Responses stream with these output items."""
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 15}
    status = "incomplete" if cut else "completed"
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": status, "usage": usage}
    response |= {"output": list(items), "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    response["incomplete_details"] = {"reason": "max_output_tokens"} if cut else None
    Response.model_validate(response)
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    return Reply(body=sse(*done, {"type": f"response.{status}", "response": response}))


def strict(respond):
    """A `ChatServer`'s function that refuses a bad request, and gives any other to `respond`."""

    def check(body):
        problem = _mistyped(body) or (_responses_problem if "input" in body else _chat_problem)(body)
        return Reply(problem, status=400) if problem else respond(body)

    return check


def _mistyped(body):
    kind = ResponseCreateParamsStreaming if "input" in body else CompletionCreateParamsStreaming
    try:
        known = _forced(_adapter(kind).validate_python(body))
    except ValueError as error:
        return f"Invalid request: {error}"
    # Validation drops the fields that the types don't have.
    return None if known == body else f"Invalid request: only {known} is known."


def _forced(value):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _forced(each) for key, each in value.items()}
    return [_forced(each) for each in value] if isinstance(value, list | Iterator) else value


def _reasons(body):
    return not body["model"].startswith("gpt-4")


def _schema_problem(shape):
    schema = shape.get("schema", {"type": "object"})
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        return "Invalid schema for response_format 'output': schema must be a JSON Schema of 'type: \"object\"'."
    return None


def _chat_problem(body):
    if _reasons(body) and "max_tokens" in body:
        return "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    if _reasons(body) and body.get("tools") and body.get("reasoning_effort") != "none":
        return (
            f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return _schema_problem(body.get("response_format", {}).get("json_schema", {}))


def _responses_problem(body):
    items = body["input"]
    for item, after in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning" and "encrypted_content" not in item:
            return f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
        if item.get("type") == "reasoning" and "id" not in after:
            return f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
    calls, outputs = (
        {item["call_id"] for item in items if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    if calls != outputs:
        return f"No tool output found for function call {calls ^ outputs}."
    if body.get("include") and not _reasons(body):
        return "Encrypted content is not supported with this model."
    if "temperature" in body and _reasons(body) and body.get("reasoning", {}).get("effort") != "none":
        return "Unsupported parameter: 'temperature' is not supported with this model."
    return _schema_problem(body.get("text", {}).get("format", {}))
