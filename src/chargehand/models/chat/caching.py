"""Asks for prompt caching, from the Chat Completions servers that have to be asked."""

import re
from collections.abc import Callable
from typing import Any

from chargehand.contracts.messages import ModelRequest
from chargehand.models.prefixes import Reuse, is_long, reuse_of, split

KEY = "prompt_cache_key"
MARKS = "cache marks"
# From GPT-5.6 on, OpenAI charges for a write, and finds a prefix only where it was marked.
_MARKED_AT_OPENAI = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")


def ask_openai(body: dict[str, Any], request: ModelRequest, use: Callable[[str], bool]) -> None:
    reuse = reuse_of(request)
    if reuse and use(KEY):
        body[KEY] = reuse.key
    if _MARKED_AT_OPENAI.match(body["model"]) and is_long(request) and use(MARKS):
        if not (reuse and reuse.growing):
            # Left alone, it writes each whole prompt to the cache.
            body["prompt_cache_options"] = {"mode": "explicit"}
        if reuse:
            _mark_start(body["messages"], request, reuse, {"prompt_cache_breakpoint": {"mode": "explicit"}})


def ask_claude(body: dict[str, Any], request: ModelRequest, use: Callable[[str], bool]) -> None:
    """As OpenRouter takes it. These are at most three marks, of the four that Anthropic allows."""
    if (reuse := reuse_of(request)) and use(MARKS):
        mark = {"cache_control": {"type": "ephemeral"}}
        _mark_start(body["messages"], request, reuse, mark)
        if reuse.growing:
            _mark_end(body["messages"][-1], mark)


def _mark_start(messages: list[dict[str, Any]], request: ModelRequest, reuse: Reuse, mark: dict[str, Any]) -> None:
    if system := [message for message in messages if message["role"] == "system"]:
        _mark_end(system[-1], mark)
    if reuse.shared is not None:
        parts = [{"type": "text", "text": text} for text in split(request.messages[reuse.shared])]
        parts[0].update(mark)
        messages[reuse.shared]["content"] = parts


def _mark_end(message: dict[str, Any], mark: dict[str, Any]) -> None:
    content = message["content"]
    if isinstance(content, list):
        message["content"] = [*content[:-1], content[-1] | mark]
    elif content and content.strip():
        message["content"] = [{"type": "text", "text": content, **mark}]
