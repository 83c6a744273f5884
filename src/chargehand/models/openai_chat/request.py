"""Builds a Chat Completions request: its headers, its cache marks, and a body without what the server rejects."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from multidict import CIMultiDict

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, ModelRequest, ToolCall
from chargehand.models.prompt_cache import CachePlan, cache_plan_of, is_long, split_shared_prefix
from chargehand.models.providers import Endpoint, setting

CACHE_KEY = "prompt_cache_key"
CACHE_MARKS = "cache marks"
# From GPT-5.6 on, OpenAI charges for a write, and finds a prefix only where it was marked.
_MARKED_AT_OPENAI = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")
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
    CACHE_KEY: r"prompt_cache_key",
    CACHE_MARKS: r"prompt_cache_(breakpoint|options)|cache_control",
}
_KNOWN_REFUSALS = {"mistral": {"stream_options"}, "deepseek": {"response_format"}}
_LIMITS = ("max_tokens", "max_completion_tokens")
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ACCOUNT = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}


class Dialect:
    """What one server accepts. `refused` grows as the server rejects optional parts of requests."""

    def __init__(self, endpoint: Endpoint, model: str, refused: set[str]) -> None:
        self._model = model
        self._refused = refused
        refused |= _KNOWN_REFUSALS.get(endpoint.provider.name, set())
        if endpoint.is_openai:
            refused.add("response_format with a union")
        # OpenAI's newer models reject `max_tokens`. Ollama and others ignore the newer name without a word.
        self._limits = _LIMITS[::-1] if endpoint.is_openai else _LIMITS
        claude = endpoint.provider.name == "openrouter" and model.removeprefix("~").startswith("anthropic/")
        self._ask_to_cache = add_openai_caching if endpoint.is_openai else add_claude_caching if claude else None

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

    def learn(self, optional: set[str], error_text: str) -> list[str]:
        """Remembers which of a request's optional parts the server's error is about, and returns them."""
        named = {part for part in optional if re.search(_MENTIONS[part], error_text, re.IGNORECASE)}
        if not _UNSUPPORTED.search(error_text):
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


def headers_for(endpoint: Endpoint) -> CIMultiDict[str]:
    """The headers of a request. Each server gets only its own credentials."""
    headers = CIMultiDict({"Accept": "application/json", "Content-Type": "application/json"})
    headers.update({"Accept-Encoding": "gzip", "User-Agent": "chargehand"})
    if endpoint.key:
        headers["Authorization"] = f"Bearer {endpoint.key}"
    if endpoint.provider.url_variable == "OPENAI_BASE_URL":
        # Servers written for OpenAI's SDK may insist on the header, though they take any key.
        headers.setdefault("Authorization", "Bearer none")
        for variable, name, value in _openai_settings():
            if not (_NAME.fullmatch(name) and value.replace("\t", " ").isprintable()):
                raise ConfigError(f"{variable} holds a character that can't go in a header. Set it again.")
            headers[name] = value
    url = urlsplit(endpoint.url)
    if url.username or url.password:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login).decode()}"
    return headers


def add_openai_caching(body: dict[str, Any], request: ModelRequest, use: Callable[[str], bool]) -> None:
    """Asks OpenAI to cache the prompt. `use` says whether an optional part of the request may be sent."""
    plan = cache_plan_of(request)
    if plan and use(CACHE_KEY):
        body[CACHE_KEY] = plan.key
    if _MARKED_AT_OPENAI.match(body["model"]) and is_long(request) and use(CACHE_MARKS):
        if not (plan and plan.growing):
            # Left alone, it writes each whole prompt to the cache.
            body["prompt_cache_options"] = {"mode": "explicit"}
        if plan:
            _mark_start(body["messages"], request, plan, {"prompt_cache_breakpoint": {"mode": "explicit"}})


def add_claude_caching(body: dict[str, Any], request: ModelRequest, use: Callable[[str], bool]) -> None:
    """Adds cache marks as OpenRouter takes them: at most three, of the four that Anthropic allows."""
    if (plan := cache_plan_of(request)) and use(CACHE_MARKS):
        mark = {"cache_control": {"type": "ephemeral"}}
        _mark_start(body["messages"], request, plan, mark)
        if plan.growing:
            _mark_end(body["messages"][-1], mark)


def _mark_start(messages: list[dict[str, Any]], request: ModelRequest, plan: CachePlan, mark: dict[str, Any]) -> None:
    if system := [message for message in messages if message["role"] == "system"]:
        _mark_end(system[-1], mark)
    if plan.shared is not None:
        parts = [{"type": "text", "text": text} for text in split_shared_prefix(request.messages[plan.shared])]
        parts[0].update(mark)
        messages[plan.shared]["content"] = parts


def _mark_end(message: dict[str, Any], mark: dict[str, Any]) -> None:
    content = message["content"]
    if isinstance(content, list):
        message["content"] = [*content[:-1], content[-1] | mark]
    elif content and content.strip():
        message["content"] = [{"type": "text", "text": content, **mark}]


def _call(call: ToolCall) -> dict[str, Any]:
    try:
        valid = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        valid = False
    # Servers that fill in a chat template parse the arguments, and reject a whole transcript for one bad call.
    arguments = call.arguments if valid else json.dumps({"malformed": call.arguments})
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _without_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merges system messages into the user's turn, since models with no system role often need turns to alternate."""
    merged: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] == "system":
            message["role"] = "user"
        if merged and merged[-1]["role"] == message["role"] == "user":
            merged[-1]["content"] += f"\n\n{message['content']}"
        else:
            merged.append(message)
    return merged


def _openai_settings() -> list[tuple[str, str, str]]:
    """The variable, name and value of each header that OpenAI's SDK would add. A later one replaces an earlier."""
    found = [(variable, name, setting(variable)) for variable, name in _ACCOUNT.items() if setting(variable)]
    for line in setting("OPENAI_CUSTOM_HEADERS").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            found.append(("OPENAI_CUSTOM_HEADERS", name.strip(), value.strip()))
    return found
