"""Loads the recorded replies, and reads what each one says without any of the adapters' code."""

import json
from dataclasses import dataclass, field

from tests.conftest import DATA

ROUTES = {
    "openai-responses": "openai-responses",
    "anthropic-messages": "anthropic",
    "bedrock-converse": "bedrock",
}
APIS = {*ROUTES, "openai-chat", "gemini-generate"}


@dataclass
class Said:
    text: str = ""
    calls: list = field(default_factory=list)
    tokens: tuple | None = None
    finish: str = "stop"
    signatures: list = field(default_factory=list)
    usd: float | None = None


def load(name):
    path = DATA / "providers" / f"{name}.jsonl"
    records = [json.loads(line) for line in path.read_text().split("\n") if line] if path.is_file() else []
    return [record for record in records if record["api"] in APIS]


def provider_of(record):
    return ROUTES.get(record["api"], record["provider"])


def said_in(record):
    if "event-stream" in record["headers"]["content-type"]:
        events = [json.loads(line[5:]) for line in record["body"].split("\n") if line.startswith("data: {")]
    else:
        events = [json.loads(record["body"])]
    readers = {
        "openai-chat": _chat,
        "openai-responses": _responses,
        "anthropic-messages": _anthropic,
        "gemini-generate": _gemini,
    }
    return readers[record["api"]](events)


def _chat(events):
    said, calls = Said(), []
    for event in events:
        if usage := event.get("usage"):
            said.tokens, said.usd = (usage["prompt_tokens"], usage["completion_tokens"]), usage.get("cost")
        for choice in event["choices"]:
            part = choice.get("message") or choice["delta"]
            said.text += part["content"] if isinstance(part.get("content"), str) else ""
            said.finish = "length" if choice.get("finish_reason") == "length" else said.finish
            said.signatures += [item["signature"] for item in part.get("reasoning_details", []) if "signature" in item]
            said.signatures += [part["reasoning_content"]] if part.get("reasoning_content") else []
            for call in part.get("tool_calls") or []:
                if call.get("id"):
                    calls.append([call["function"]["name"], ""])
                calls[-1][1] += call["function"]["arguments"]
    said.calls = [(name, json.loads(arguments)) for name, arguments in calls]
    return said


def _responses(events):
    response = events[-1].get("response", events[-1])
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    items = items or response["output"]
    return Said(
        "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"]),
        [(item["name"], json.loads(item["arguments"])) for item in items if item["type"] == "function_call"],
        (response["usage"]["input_tokens"], response["usage"]["output_tokens"]),
        "length" if response["status"] == "incomplete" else "stop",
        [item["encrypted_content"] for item in items if item.get("encrypted_content")],
    )


def _anthropic(events):
    message = events[0].get("message", events[0])
    blocks, usage = message["content"], message["usage"]
    for event in events[1:]:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for key in ("text", "signature"):
                blocks[-1][key] = blocks[-1].get(key, "") + event["delta"].get(key, "")
        elif event["type"] == "message_delta":
            usage |= event["usage"]
            message |= event["delta"]
    read = usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
    return Said(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        (read, usage["output_tokens"]),
        "length" if message["stop_reason"] == "max_tokens" else "stop",
        [block.get("data") or block["signature"] for block in blocks if block["type"].endswith("thinking")],
    )


def _gemini(events):
    parts = [part for event in events for part in event["candidates"][0]["content"].get("parts", [])]
    usage = events[-1]["usageMetadata"]
    wrote = usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0)
    return Said(
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        [(part["functionCall"]["name"], part["functionCall"]["args"]) for part in parts if "functionCall" in part],
        (usage["totalTokenCount"] - wrote, wrote),
        "length" if events[-1]["candidates"][0]["finishReason"] == "MAX_TOKENS" else "stop",
        [part["thoughtSignature"] for part in parts if "thoughtSignature" in part],
    )
