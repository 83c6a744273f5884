"""Translates between our messages and pydantic-ai's."""

from collections.abc import Iterable
from typing import Any

from pydantic_ai import messages as theirs

from chargehand.contracts.messages import Message, ModelError, ToolCall
from chargehand.models.connection import Answer, Finish
from chargehand.models.failures import checked_tokens, unfinished_stream
from chargehand.models.prefixes import split
from chargehand.models.prices import Tokens
from chargehand.models.thinking import split_thinking

_FINISHES: dict[str | None, Finish] = {
    "stop": "stop",
    "complete": "stop",
    "tool_call": "stop",
    "length": "length",
    "content_filter": "refusal",
}
_KEPT = ("kind", "parts", "model_name", "provider_name", "provider_url")


def to_history(messages: Iterable[Message], model: str, marked: int | None) -> list[theirs.ModelMessage]:
    """`marked` is the index of a user's message whose shared part is to be cached."""
    history: list[theirs.ModelMessage] = []
    for index, message in enumerate(messages):
        if message.role == "assistant":
            history.append(_response(message, model))
        elif history and isinstance(last := history[-1], theirs.ModelRequest):
            # The results of parallel tool calls must go back in one turn.
            last.parts = [*last.parts, _request_part(message, index == marked)]
        else:
            history.append(theirs.ModelRequest([_request_part(message, index == marked)]))
    return history


def to_answer(response: theirs.ModelResponse, model: str) -> Answer:
    reason = (response.provider_details or {}).get("finish_reason") or response.finish_reason
    finish = _FINISHES.get(response.finish_reason or reason)
    if finish is None:
        if reason is None:
            raise unfinished_stream()
        garbled = any(word in str(reason).lower() for word in ("malformed", "tool"))
        raise ModelError(
            "bad_reply" if garbled else "unavailable", f'The server broke off the reply with "{reason}".', billed=True
        )
    _, content = split_thinking("".join(part.content for part in response.parts if isinstance(part, theirs.TextPart)))
    if finish == "refusal" and not content:
        content = str((response.provider_details or {}).get("refusal") or "")
    calls = tuple(ToolCall(call.tool_call_id, call.tool_name, _arguments(call)) for call in response.tool_calls)
    # Signatures ride on text and tool calls as well as on thinking, and the order of the parts matters.
    dumped = theirs.ModelMessagesTypeAdapter.dump_python([response], mode="json")[0]
    native = {"direct": model, "response": {key: dumped[key] for key in _KEPT}}
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    tokens = Tokens(*(checked_tokens(name, getattr(response.usage, name)) for name in names))
    return Answer(Message("assistant", content, calls, native=native), finish, tokens if tokens.input else None)


def written(event: theirs.ModelResponseStreamEvent) -> int:
    """How many characters of text, thinking or arguments an event brings."""
    piece: Any = None
    if isinstance(event, theirs.PartStartEvent):
        piece = getattr(event.part, "content", None) or getattr(event.part, "args", None)
    elif isinstance(event, theirs.PartDeltaEvent):
        piece = getattr(event.delta, "content_delta", None) or getattr(event.delta, "args_delta", None)
    return len(str(piece)) if piece else 0


def _arguments(call: theirs.ToolCallPart) -> str:
    return call.args if call.args and isinstance(call.args, str) else call.args_as_json_str()


def _request_part(message: Message, marked: bool) -> theirs.ModelRequestPart:
    if message.role == "system":
        return theirs.SystemPromptPart(message.content)
    if message.role == "tool":
        return theirs.ToolReturnPart(message.tool_name, message.content, message.tool_call_id)
    if marked:
        shared, *rest = split(message)
        return theirs.UserPromptPart([shared, theirs.CachePoint(), *rest])
    return theirs.UserPromptPart(message.content)


def _response(message: Message, model: str) -> theirs.ModelMessage:
    if isinstance(message.native, dict) and message.native.get("direct") == model:
        return theirs.ModelMessagesTypeAdapter.validate_python([message.native["response"]])[0]
    parts: list[theirs.ModelResponsePart] = [theirs.TextPart(message.content)] if message.content else []
    parts += [theirs.ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
    return theirs.ModelResponse(parts)
