"""Builds the messages of a model request from a task's recorded entries.

A long tool result is shown a page at a time, and a compacted one as a placeholder. The model gets the rest of either
with the `read_result` tool.
"""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.agent.evidence import numbering
from chargehand.agent.images import ImageView
from chargehand.agent.templates import as_data
from chargehand.contracts.commands import TranscriptEntry
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import Attachment, Message, Passage
from chargehand.contracts.policies import USE_TOOL
from chargehand.contracts.style import SMALL
from chargehand.contracts.tools import ToolError
from chargehand.core.limits.budget import READ_BACK_BYTES
from chargehand.store import BlobStore
from chargehand.text.sentences import part_of
from chargehand.tools import Tool, tool
from chargehand.workspace.paging import check_page

MIN_PAGE_CHARS = SMALL.result_page_chars
_FENCE_BYTES = 50


@tool(effect="read")
def read_result(handle: int, page: int = 1) -> str:
    """Read a page of an earlier result that was too long to show."""
    raise NotImplementedError("`requested_page` answers this tool from the transcript.")


class Conversation(NamedTuple):
    """What a model is sent, and what code needs in order to read its reply."""

    messages: tuple[Message, ...]
    sentences: list[Passage]
    """The numbered sentences in the order of their numbers. Empty unless the worker cites by number."""
    abridged: bool
    """True if any result is paged or compacted."""
    task: Message
    """The first user message, without what code looked up for it."""
    unseen: tuple[Attachment, ...] = ()
    """The images that a model that can't see has only a note on."""


def build_messages(
    values: BlobStore,
    entries: Sequence[TranscriptEntry],
    *,
    numbers: bool = False,
    pager: Tool = read_result,
    sees: bool = False,
    cites: bool = False,
    max_images: int | None = None,
) -> Conversation:
    """The conversation so far. With `numbers`, each quotable sentence is shown behind a number."""
    stored = [values.typed(entry.message, Message) if entry.message else Message("user") for entry in entries]
    abridged = any(entry.aside or message.page_size for entry, message in zip(entries, stored, strict=True))
    sentences: list[Passage] = []
    images = ImageView(values, stored, [entry.aside for entry in entries], sees=sees, cites=cites, limit=max_images)
    unseen = tuple(image for each in stored for image in each.attachments if not (sees or image.transcribed))
    abridged |= images.crowded
    # Providers match a result to its call by name too, and `use_tool` is recorded as the tool that it names.
    called: dict[str, str] = {}

    def shown(handle: int) -> Message:
        entry, message = entries[handle], page_of(stored[handle], 1, handle, pager)
        content = message.content
        # A compacted result keeps its numbers and its passages, so that earlier citations still hold.
        if numbers:
            content = numbering.number_sentences(content, numbering.sentences_in(message), sentences)
        message = replace(message, content=as_data(content) if message.untrusted and content else content)
        message = images.show(message, handle, pager.name, sentences if numbers else None)
        content = entry.text + (compacted_placeholder(handle, pager) if entry.aside else message.content)
        called.update((call.id, call.name) for call in message.tool_calls)
        if entry.call_id:
            name = USE_TOOL if called.get(entry.call_id) == USE_TOOL else entry.tool
            return replace(message, role="tool", content=content, tool_call_id=entry.call_id, tool_name=name)
        if entry.tool:
            return Message("user", content, passages=message.passages, attachments=message.attachments)
        return replace(message, content=content)

    if not stored or stored[0].role != "system":
        return Conversation(tuple(map(shown, range(len(entries)))), sentences, abridged, Message("user"), unseen)
    task = stored[1]
    starts = numbering.sentences_in(task) if numbers else {}
    common = numbering.number_sentences(task.content, starts, sentences, end=task.shared)
    found = [shown(handle) for handle in takewhile(lambda at: _is_lookup(entries[at]), range(2, len(entries)))]
    own = numbering.number_sentences(task.content, starts, sentences, task.shared)
    task = replace(task, content=common + own, shared=len(common))
    task = images.show(task, 1, pager.name, sentences if numbers else None)
    later = map(shown, range(2 + len(found), len(entries)))
    return Conversation((stored[0], insert_lookups(task, found), *later), sentences, abridged, task, unseen)


def insert_lookups(task: Message, found: Sequence[Message]) -> Message:
    """Puts prefetched results after the text that tasks share and before the question, which is then read last."""
    common, own = task.content[: task.shared], task.content[task.shared :]
    passages = (*(passage for each in found for passage in each.passages), *task.passages)
    images = (*(image for each in found for image in each.attachments), *task.attachments)
    content = common + "\n\n".join([*(each.content for each in found), own])
    return replace(task, content=content, passages=passages, attachments=images)


def pager_tool(names: Collection[str]) -> Tool:
    """The `read_result` tool, under another name if one of the worker's own tools has that name."""
    name = read_result.name
    while name in names:
        name += "_page"
    return read_result if name == read_result.name else _renamed(name)


def page_size(profile: ModelProfile, text: str) -> int:
    """The characters in a page of `text`: at most about a third of the model's context.

    Text with more bytes to a character also takes more tokens, so its pages are shorter.
    """
    fitting = profile.context_tokens * len(text) // max(1, len(text.encode(errors="replace")))
    return max(MIN_PAGE_CHARS, min(profile.style.result_page_chars, fitting))


def page_of(result: Message, number: int, handle: int, pager: Tool = read_result) -> Message:
    """One page of a result, with the parts of its passages that are on that page.

    `handle` is the result's index in the task's transcript.
    """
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
            if number == 1:
                passages.append(passage)
            continue
        at = place + len(passage.text)
        if place < end and at > start:
            passages.append(part_of(passage, max(start - place, 0), end - place))
    more = f" For the next, call {pager.name} with handle {handle} and page {number + 1}." if number < pages else ""
    content = f"{result.content[start:end]}\n[Page {number} of {pages} of this result.{more}]"
    images = result.attachments if number == 1 else ()
    return replace(result, content=content, passages=tuple(passages), page_size=0, attachments=images)


def requested_page(
    values: BlobStore, entries: Sequence[TranscriptEntry], pager: Tool, handle: int, page: int = 1
) -> Message:
    """Answers `read_result`. Only the task's own transcript is read, so a handle can't reach another task's data."""
    if not 0 <= handle < len(entries) or not entries[handle].tool or not (ref := entries[handle].message):
        raise ToolError(f"there is no result with handle {handle}.")
    return page_of(values.typed(ref, Message), page, handle, pager)


def compacted_placeholder(handle: int, pager: Tool) -> str:
    return f"[This result was set aside to make room. To see it again, call {pager.name} with handle {handle}.]"


def size_of(result: Message) -> int:
    """The most bytes that a tool's result can add to a request."""
    shown = page_of(result, 1, 0)
    marks = (_FENCE_BYTES if result.untrusted else 0) + (READ_BACK_BYTES if result.page_size else 0)
    return len(shown.content.encode(errors="replace")) + marks


@cache
def _renamed(name: str) -> Tool:
    return tool(read_result.function, name=name, effect="read")


def _is_lookup(entry: TranscriptEntry) -> bool:
    return bool(entry.tool) and not entry.call_id
