"""Writes a Chat Completions request, leaving out what the server is known to refuse."""

import json
import re
from typing import Any

from chargehand.contracts.messages import Message, ModelRequest, ToolCall
from chargehand.models.chat import caching
from chargehand.models.providers import Endpoint

_UNSUPPORTED = re.compile(
    r"unsupported|not (\w+ )?(support|permit|allow)|unknown|unrecognized|unexpected|extra_forbidden|must be verified",
    re.IGNORECASE,
)
_SCHEMA = r"response_format|json[_ ]schema|structured output|json mode|grammar"
_MENTIONS = {
    "response_format": _SCHEMA,
    "response_format with a union": _SCHEMA,
    "stream_options": r"stream_options|include_usage",
    "stream": r"\bstream(ing)?\b",
    "max_tokens": r"\bmax_tokens\b",
    "max_completion_tokens": r"\bmax_completion_tokens\b",
    "the system role": r"\b(system|developer)\b.*\b(role|message|instruction)|\brole\b.*\b(system|developer)\b",
    "earlier reasoning": r"\breasoning(_content|_details)?\b",
    caching.KEY: r"prompt_cache_key",
    caching.MARKS: r"prompt_cache_(breakpoint|options)|cache_control",
}
_KNOWN_REFUSALS = {"mistral": {"stream_options"}, "deepseek": {"response_format"}}
_LIMITS = ("max_tokens", "max_completion_tokens")


class Dialect:
    """What one server takes. `refused` grows as it turns things down."""

    def __init__(self, endpoint: Endpoint, model: str, refused: set[str]) -> None:
        self._model = model
        self._refused = refused
        refused |= _KNOWN_REFUSALS.get(endpoint.provider.name, set())
        if endpoint.is_openai:
            refused.add("response_format with a union")
        # OpenAI's newer models reject `max_tokens`. Ollama and others ignore the newer name without a word.
        self._limits = _LIMITS[::-1] if endpoint.is_openai else _LIMITS
        claude = endpoint.provider.name == "openrouter" and model.removeprefix("~").startswith("anthropic/")
        self._ask_to_cache = caching.ask_openai if endpoint.is_openai else caching.ask_claude if claude else None

    def body(self, request: ModelRequest) -> tuple[dict[str, Any], set[str]]:
        """The request's JSON, and the parts of it that a retry could go without."""
        optional: set[str] = set()

        def use(part: str) -> bool:
            if part not in self._refused:
                optional.add(part)
            return part in optional

        messages = [self._message(message) for message in request.messages]
        if any(message["role"] == "system" for message in messages) and not use("the system role"):
            messages = _without_system(messages)
        for message in messages:
            if (reasoning := message.pop("thoughts", None)) and use("earlier reasoning"):
                message.update(reasoning)
        # The limit is never dropped: the second name is the last resort, and its refusal is final.
        limit = self._limits[0] if use(self._limits[0]) else self._limits[1]
        body: dict[str, Any] = {"model": self._model, "messages": messages, limit: request.max_output_tokens}
        if use("stream"):
            body["stream"] = True
            if use("stream_options"):
                body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
                }
                for tool in request.tools
            ]
        elif (schema := request.output_schema) and "response_format" not in self._refused:
            plain = schema.get("type") == "object" and "anyOf" not in schema
            if use("response_format" if plain else "response_format with a union"):
                shape = {"name": "output", "schema": schema, "strict": False}
                body["response_format"] = {"type": "json_schema", "json_schema": shape}
        # A mark goes by its message's index, which merging the system prompt would shift.
        if self._ask_to_cache and "the system role" not in self._refused:
            self._ask_to_cache(body, request, use)
        return body, optional

    def learn(self, optional: set[str], complaint: str) -> list[str]:
        """Remembers which of a request's optional parts the server's complaint is about, and returns them."""
        named = {part for part in optional if re.search(_MENTIONS[part], complaint, re.IGNORECASE)}
        if not _UNSUPPORTED.search(complaint):
            # "max_tokens is too large" is about the value, and the other name would only hide it.
            named = {part for part in named if part.startswith(("response_format", "stream_options"))}
        if len(named) > 1:
            # As in "response_format is not supported with streaming": dropping the other part is enough.
            named.discard("stream")
        self._refused |= named
        return sorted(named)

    def _message(self, message: Message) -> dict[str, Any]:
        wire: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.role == "tool":
            wire["tool_call_id"] = message.tool_call_id
        native = message.native if isinstance(message.native, dict) else {}
        if native.get("chat") != self._model:
            native = {}
        wire["content"] = native.get("think", "") + message.content
        if blocks := native.get("blocks"):
            wire["content"] = [*blocks, {"type": "text", "text": wire["content"]}] if wire["content"] else blocks
        if reasoning := native.get("reasoning"):
            wire["thoughts"] = reasoning
        if message.tool_calls:
            wire["content"] = wire["content"] or None
            extras = native.get("calls", {})
            wire["tool_calls"] = [_call(call) | extras.get(call.id, {}) for call in message.tool_calls]
        return wire


def _call(call: ToolCall) -> dict[str, Any]:
    try:
        sound = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        sound = False
    # Servers that fill in a chat template parse the arguments, and reject a whole transcript for one bad call.
    arguments = call.arguments if sound else json.dumps({"malformed": call.arguments})
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _without_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Says the same as the user, in one turn, since such models often insist that turns alternate."""
    merged: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] == "system":
            message["role"] = "user"
        if merged and merged[-1]["role"] == message["role"] == "user":
            merged[-1]["content"] += f"\n\n{message['content']}"
        else:
            merged.append(message)
    return merged
