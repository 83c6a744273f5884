"""Turns a recorded transcript into the messages that a model is sent.

Shows a long tool result a page at a time, and gives back one that was set aside.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.agent.evidence import quotes
from chargehand.contracts.commands import TranscriptEntry
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import digest
from chargehand.contracts.tools import ToolError
from chargehand.core.limits.budget import READ_BACK_BYTES
from chargehand.store import BlobStore
from chargehand.text.sentences import part_of
from chargehand.tools import Tool, tool
from chargehand.workspace.paging import check_page

SMALL_PAGE, LARGEST_PAGE = 2500, 40_000
MARK_BYTES = 50
_CLOSING = re.compile(r"<\s*/\s*data", re.IGNORECASE)


@tool(effect="read")
def read_result(handle: int, page: int = 1) -> str:
    """Read a page of an earlier result that was too long to show."""
    raise NotImplementedError("`page_asked` answers this tool from the transcript.")


def pager_name(names: Collection[str]) -> Tool:
    """A worker's own tool keeps its name, and the pager takes another."""
    name = read_result.name
    while name in names:
        name += "_page"
    return read_result if name == read_result.name else _renamed(name)


@cache
def _renamed(name: str) -> Tool:
    return tool(read_result.function, name=name, effect="read")


def page_size(profile: ModelProfile, text: str) -> int:
    """In characters: about a third of the context at most. Text of more bytes a character takes more tokens too."""
    fitting = profile.context_tokens * len(text) // max(1, len(text.encode(errors="replace")))
    return SMALL_PAGE if profile.small else max(SMALL_PAGE, min(LARGEST_PAGE, fitting))


def page_of(result: Message, number: int, handle: int, pager: Tool = read_result) -> Message:
    """One page, with the parts of the passages that are on it. A handle is a result's place in its transcript."""
    size = result.page_size
    if not size:
        check_page(number, 1)
        return result
    pages = -(-len(result.content) // size)
    check_page(number, pages)
    start, end = (number - 1) * size, number * size
    passages, at = [], 0
    for passage in result.passages:
        if (place := result.content.find(passage.text, at)) < 0:
            passages += [passage] * (number == 1)
            continue
        at = place + len(passage.text)
        if place < end and at > start:
            passages.append(part_of(passage, max(start - place, 0), end - place))
    more = f" For the next, call {pager.name} with handle {handle} and page {number + 1}." * (number < pages)
    content = f"{result.content[start:end]}\n[Page {number} of {pages} of this result.{more}]"
    return replace(result, content=content, passages=tuple(passages), page_size=0)


def requested_page(
    values: BlobStore, entries: Sequence[TranscriptEntry], pager: Tool, handle: int, page: int = 1
) -> Message:
    """Only the task's own transcript is looked in, so a handle gives nothing that the task has not been given."""
    if not 0 <= handle < len(entries) or not entries[handle].tool or not (ref := entries[handle].message):
        raise ToolError(f"there is no result with handle {handle}.")
    return page_of(values.typed(ref, Message), page, handle, pager)


def compacted_placeholder(handle: int, pager: Tool) -> str:
    return f"[This result was set aside to make room. To see it again, call {pager.name} with handle {handle}.]"


class Transcript(NamedTuple):
    messages: tuple[Message, ...]
    sentences: list[Passage]
    """In the order of their numbers, if they were given any."""
    abridged: bool
    """Some result is not shown whole."""
    task: Message
    """The first user message, without what code looked up for it."""


def transcript(
    values: BlobStore, entries: Sequence[TranscriptEntry], *, numbers: bool = False, pager: Tool = read_result
) -> Transcript:
    stored = [values.typed(entry.message, Message) if entry.message else Message("user") for entry in entries]
    abridged = any(entry.aside or message.page_size for entry, message in zip(entries, stored, strict=True))
    sentences: list[Passage] = []

    def shown(handle: int) -> Message:
        entry, message = entries[handle], page_of(stored[handle], 1, handle, pager)
        content = message.content
        # A result that is set aside keeps its numbers and its passages, so that earlier citations still hold.
        if numbers:
            content = quotes.number_sentences(content, quotes.sentences_in(message), sentences)
        content = (
            compacted_placeholder(handle, pager) if entry.aside else as_data(content) if message.untrusted else content
        )
        content = entry.text + content
        if entry.call_id:
            return replace(message, role="tool", content=content, tool_call_id=entry.call_id, tool_name=entry.tool)
        return Message("user", content, passages=message.passages) if entry.tool else replace(message, content=content)

    if not stored or stored[0].role != "system":
        return Transcript(tuple(map(shown, range(len(entries)))), sentences, abridged, Message("user"))
    task = stored[1]
    starts = quotes.sentences_in(task) if numbers else {}
    common = quotes.number_sentences(task.content, starts, sentences, end=task.shared)
    found = [shown(handle) for handle in takewhile(lambda at: _is_lookup(entries[at]), range(2, len(entries)))]
    own = quotes.number_sentences(task.content, starts, sentences, task.shared)
    task = replace(task, content=common + own, shared=len(common))
    later = map(shown, range(2 + len(found), len(entries)))
    return Transcript((stored[0], insert_lookups(task, found), *later), sentences, abridged, task)


def insert_lookups(task: Message, found: Sequence[Message]) -> Message:
    """What code looked up follows what other tasks share, and leaves the question as the last thing read."""
    common, own = task.content[: task.shared], task.content[task.shared :]
    passages = (*(passage for each in found for passage in each.passages), *task.passages)
    return replace(task, content=common + "\n\n".join([*(each.content for each in found), own]), passages=passages)


def _is_lookup(entry: TranscriptEntry) -> bool:
    return bool(entry.tool) and not entry.call_id


def as_data(text: str) -> str:
    """Text that has a closing tag of its own gets one named after its hash, which it can't also contain."""
    tag = f"data-{digest(text)[:12]}" if _CLOSING.search(text) else "data"
    return f"<{tag}>\n{text}\n</{tag}>"


def size_of(result: Message) -> int:
    """The most bytes that a tool's result can add to a request."""
    shown = page_of(result, 1, 0)
    marks = MARK_BYTES * result.untrusted + READ_BACK_BYTES * bool(result.page_size)
    return len(shown.content.encode(errors="replace")) + marks
