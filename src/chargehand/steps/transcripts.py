"""Turns a recorded transcript into the messages that a model is sent."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.commands import Entry
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.values import digest
from chargehand.core.ledger import READ_BACK_BYTES
from chargehand.steps import numbering, paging
from chargehand.store import Values

MARK_BYTES = 50
_CLOSING = re.compile(r"<\s*/\s*data", re.IGNORECASE)


class Transcript(NamedTuple):
    messages: tuple[Message, ...]
    sentences: list[Passage]
    """In the order of their numbers, if they were given any."""
    abridged: bool
    """Some result is not shown whole."""


def transcript(values: Values, entries: Sequence[Entry], *, numbers: bool = False) -> Transcript:
    messages: list[Message] = []
    sentences: list[Passage] = []
    abridged = False
    for handle, entry in enumerate(entries):
        stored = values.typed(entry.message, Message) if entry.message else Message("user")
        abridged |= entry.aside or bool(stored.page_size)
        stored = paging.page_of(stored, 1, handle)
        # A result that is set aside keeps its numbers and its passages, so that earlier citations still hold.
        content = numbering.numbered(stored, sentences) if numbers else stored.content
        content = paging.set_aside(handle) if entry.aside else as_data(content) if stored.untrusted else content
        content = entry.text + content
        if entry.call_id:
            messages.append(
                replace(stored, role="tool", content=content, tool_call_id=entry.call_id, tool_name=entry.tool)
            )
        elif entry.tool and messages[-1].role == "assistant":
            messages.append(Message("user", content, passages=stored.passages))
        elif entry.tool:
            # What code looked up goes ahead of the task, so that the question is the last thing read.
            task = messages[-1]
            messages[-1] = Message("user", f"{content}\n\n{task.content}", passages=stored.passages + task.passages)
        else:
            messages.append(replace(stored, content=content))
    return Transcript(tuple(messages), sentences, abridged)


def as_data(text: str) -> str:
    """Text that has a closing tag of its own gets one named after its hash, which it can't also contain."""
    tag = f"data-{digest(text)[:12]}" if _CLOSING.search(text) else "data"
    return f"<{tag}>\n{text}\n</{tag}>"


def size_of(result: Message) -> int:
    """The most bytes that a tool's result can add to a request."""
    shown = paging.page_of(result, 1, 0)
    marks = MARK_BYTES * result.untrusted + READ_BACK_BYTES * bool(result.page_size)
    return len(shown.content.encode(errors="replace")) + marks
