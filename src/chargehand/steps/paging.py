"""Shows a long tool result a page at a time, and gives back one that was set aside."""

from collections.abc import Collection, Sequence
from functools import cache

from msgspec.structs import replace

from chargehand.contracts.commands import Entry
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import Message
from chargehand.contracts.tooling import ToolError
from chargehand.store import Values
from chargehand.tools import Tool, tool
from chargehand.tools.folder.notices import check_page
from chargehand.tools.folder.spans import part_of

SMALL_PAGE, LARGEST_PAGE = 2500, 40_000


@tool(effect="read")
def read_result(handle: int, page: int = 1) -> str:
    """Read a page of an earlier result that was too long to show."""
    raise NotImplementedError("`page_asked` answers this tool from the transcript.")


def pager_among(names: Collection[str]) -> Tool:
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


def page_asked(values: Values, entries: Sequence[Entry], pager: Tool, handle: int, page: int = 1) -> Message:
    """Only the task's own transcript is looked in, so a handle gives nothing that the task has not been given."""
    if not 0 <= handle < len(entries) or not entries[handle].tool or not (ref := entries[handle].message):
        raise ToolError(f"there is no result with handle {handle}.")
    return page_of(values.typed(ref, Message), page, handle, pager)


def set_aside(handle: int, pager: Tool) -> str:
    return f"[This result was set aside to make room. To see it again, call {pager.name} with handle {handle}.]"
