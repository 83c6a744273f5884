"""Finds the parts of a prompt that are likely to be sent again, since a provider charges extra to cache one."""

import hashlib

from msgspec import Struct

from chargehand.contracts.messages import Message, ModelRequest

# Providers cache nothing under about 1,000 tokens. They ignore a mark on less, free of charge, so this errs low.
_SHORTEST_CHARACTERS = 2000


class CachePlan(Struct, frozen=True):
    """Which parts of one request to ask a provider to cache."""

    key: str
    """The same for all requests that start with these tools, this system prompt and this shared part."""
    shared: int | None
    """The index of the message to `split_shared_prefix`, where its shared part ends a prefix that is long enough."""
    growing: bool
    """Whether the whole prompt is likely to start the next request, as in a tool loop."""


def cache_plan_of(request: ModelRequest) -> CachePlan | None:
    """What to cache of a request, or None if nothing is worth it. A plan covers the tools and system prompt."""
    messages = request.messages
    last = max((index for index, message in enumerate(messages) if message.shared > 0), default=None)
    if last is None:
        prefix = [message.content for message in messages if message.role == "system"]
    else:
        prefix = [*(message.content for message in messages[:last]), messages[last].content[: messages[last].shared]]
    tools = repr(request.tools)
    shared = last is not None and len(tools) + sum(map(len, prefix)) >= _SHORTEST_CHARACTERS
    growing = bool(request.tools) and is_long(request)
    if not (shared or growing):
        return None
    # Providers refuse a block that is only white space.
    markable = shared and last is not None and messages[last].role == "user" and prefix[-1].strip()
    key = hashlib.sha256(f"{tools}{prefix!r}".encode()).hexdigest()[:32]
    return CachePlan(key, last if markable else None, growing)


def is_long(request: ModelRequest) -> bool:
    """Whether a request is long enough for a provider to cache any of it."""
    size = sum(len(each.content) + sum(len(call.arguments) for call in each.tool_calls) for each in request.messages)
    return size + len(repr(request.tools)) >= _SHORTEST_CHARACTERS


def split_shared_prefix(message: Message) -> list[str]:
    """The shared part, then the rest if that is more than white space. They add up to the content."""
    rest = message.content[message.shared :]
    return [message.content[: message.shared], rest] if rest.strip() else [message.content]
