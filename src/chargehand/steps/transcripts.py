"""Turns a recorded transcript into the messages that a model is sent."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.commands import Entry
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.values import digest
from chargehand.core.ledger import READ_BACK_BYTES
from chargehand.steps import numbering, paging
from chargehand.store import Values
from chargehand.tools import Tool

MARK_BYTES = 50
_CLOSING = re.compile(r"<\s*/\s*data", re.IGNORECASE)


class Transcript(NamedTuple):
    messages: tuple[Message, ...]
    sentences: list[Passage]
    """In the order of their numbers, if they were given any."""
    abridged: bool
    """Some result is not shown whole."""
    task: Message
    """The first user message, without what code looked up for it."""


def transcript(
    values: Values, entries: Sequence[Entry], *, numbers: bool = False, pager: Tool = paging.read_result
) -> Transcript:
    stored = [values.typed(entry.message, Message) if entry.message else Message("user") for entry in entries]
    abridged = any(entry.aside or message.page_size for entry, message in zip(entries, stored, strict=True))
    sentences: list[Passage] = []

    def shown(handle: int) -> Message:
        entry, message = entries[handle], paging.page_of(stored[handle], 1, handle, pager)
        content = message.content
        # A result that is set aside keeps its numbers and its passages, so that earlier citations still hold.
        if numbers:
            content = numbering.numbered(content, numbering.sentences_in(message), sentences)
        content = paging.set_aside(handle, pager) if entry.aside else as_data(content) if message.untrusted else content
        content = entry.text + content
        if entry.call_id:
            return replace(message, role="tool", content=content, tool_call_id=entry.call_id, tool_name=entry.tool)
        return Message("user", content, passages=message.passages) if entry.tool else replace(message, content=content)

    if not stored or stored[0].role != "system":
        return Transcript(tuple(map(shown, range(len(entries)))), sentences, abridged, Message("user"))
    task = stored[1]
    starts = numbering.sentences_in(task) if numbers else {}
    common = numbering.numbered(task.content, starts, sentences, end=task.shared)
    found = [shown(handle) for handle in takewhile(lambda at: _is_lookup(entries[at]), range(2, len(entries)))]
    own = numbering.numbered(task.content, starts, sentences, task.shared)
    task = replace(task, content=common + own, shared=len(common))
    later = map(shown, range(2 + len(found), len(entries)))
    return Transcript((stored[0], ahead_of(task, found), *later), sentences, abridged, task)


def ahead_of(task: Message, found: Sequence[Message]) -> Message:
    """What code looked up follows what other tasks share, and leaves the question as the last thing read."""
    common, own = task.content[: task.shared], task.content[task.shared :]
    passages = (*(passage for each in found for passage in each.passages), *task.passages)
    return replace(task, content=common + "\n\n".join([*(each.content for each in found), own]), passages=passages)


def _is_lookup(entry: Entry) -> bool:
    return bool(entry.tool) and not entry.call_id


def as_data(text: str) -> str:
    """Text that has a closing tag of its own gets one named after its hash, which it can't also contain."""
    tag = f"data-{digest(text)[:12]}" if _CLOSING.search(text) else "data"
    return f"<{tag}>\n{text}\n</{tag}>"


def size_of(result: Message) -> int:
    """The most bytes that a tool's result can add to a request."""
    shown = paging.page_of(result, 1, 0)
    marks = MARK_BYTES * result.untrusted + READ_BACK_BYTES * bool(result.page_size)
    return len(shown.content.encode(errors="replace")) + marks
