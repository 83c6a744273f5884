"""Lists a folder: in pages for a worker, and in brief for a planner."""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from chargehand.contracts.errors import suggest
from chargehand.contracts.style import Style
from chargehand.contracts.tools import Scope, ToolError, ToolOutput
from chargehand.text.terms import terms_of
from chargehand.workspace.documents.document import UnreadableError
from chargehand.workspace.documents.load import Cache, load
from chargehand.workspace.paging import check_page, page_notice
from chargehand.workspace.scope import FileEntry, ScopedTree

_EMPTY = "There are no files in scope."
_MIN_TITLE_CHARS = 30
_MAX_TITLED_BYTES = 10_000_000
"""The most that is read to find titles."""


def list_page(tree: ScopedTree, folder: str, page: int, *, style: Style) -> ToolOutput:
    entries = tree.walk()
    if not entries:
        return ToolOutput("" if style.whole_results else _EMPTY)
    if folder != "/" and (path := tree.relative(folder)) != ".":
        inside = [entry for entry in entries if f"{entry.path}/".startswith(f"{path}/")]
        if not inside:
            folders = {str(parent) for entry in entries for parent in PurePosixPath(entry.path).parents}
            raise ToolError(f'There are no files in scope under "{folder}". {suggest(path, folders)}')
        entries = inside
    if style.whole_results:
        check_page(page, 1)
        paths = "\n".join(entry.path for entry in entries)
        return ToolOutput(paths, unreadable=tuple(entry.unreadable for entry in entries if entry.problem))
    size = style.listing_entries
    pages = -(-len(entries) // size)
    check_page(page, pages)
    shown = entries[(page - 1) * size : page * size]
    lines = [*map(_line, shown), f"{_count(len(entries))}. {page_notice(page, pages)}"]
    return ToolOutput("\n".join(lines), unreadable=tuple(entry.unreadable for entry in shown if entry.problem))


def overview(root: Path, scope: Scope, limit_chars: int) -> str:
    """What is in scope, in at most `limit_chars`: every name if they fit, or else counts and some names."""
    entries = ScopedTree(root, scope).walk()
    if not entries:
        return _EMPTY[: max(limit_chars, 0)]
    total = f"{_count(len(entries))}, {_size(sum(entry.size for entry in entries))}"
    whole = "\n".join([f"{total}:", *map(_line, entries)])
    return whole if len(whole) <= limit_chars else _summary(entries, total, limit_chars)[: max(limit_chars, 0)]


def titles(root: Path, scope: Scope, cache: Cache | None, limit_chars: int) -> str:
    """A line for each file whose title says more than its name, or nothing if the folder has too many to list."""
    entries = [entry for entry in ScopedTree(root, scope).walk() if not entry.problem]
    if sum(len(entry.path) + _MIN_TITLE_CHARS for entry in entries) > limit_chars:
        return ""
    if sum(entry.size for entry in entries) > _MAX_TITLED_BYTES:
        entries = [entry for entry in entries if entry.size <= _MAX_TITLED_BYTES // len(entries)]
    found = {}
    for entry in entries:
        with suppress(UnreadableError):
            title = load(entry, cache).title
            title = " ".join((cache.clean(title) if cache else title).split())
            if title and not terms_of(title) <= terms_of(entry.path):
                found[entry.path] = title
    room = (limit_chars - sum(len(path) + 3 for path in found)) // max(len(found), 1)
    return "\n".join(f"{path}: {title[:room]}" for path, title in found.items())


def _summary(entries: list[FileEntry], total: str, limit: int) -> str:
    groups = _by_folder(entries)
    text = f"{total} ({_types(entries)})"
    if list(groups) != ["./"]:
        for index, (folder, members) in enumerate(groups.items()):
            line = f"\n{folder} {_count(len(members))} ({_types(members)})"
            if len(text) + len(line) > limit * 2 // 3:
                text += f"\n{len(groups) - index} folders not shown"
                break
            text += line
    separator = "\nAmong them: "
    for row in zip_longest(*groups.values()):
        for entry in filter(None, row):
            if len(text) + len(separator) + len(entry.path) > limit:
                return text
            text += separator + entry.path
            separator = ", "
    return text


def _by_folder(entries: list[FileEntry]) -> dict[str, list[FileEntry]]:
    """Groups by the first level at which the paths differ, the largest group first."""
    folders = [entry.path.split("/")[:-1] for entry in entries]
    depth = 1
    while all(len(folder) >= depth and folder[:depth] == folders[0][:depth] for folder in folders):
        depth += 1
    groups = defaultdict(list)
    for entry, folder in zip(entries, folders, strict=True):
        groups["/".join(folder[:depth] or ["."]) + "/"].append(entry)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def _types(entries: list[FileEntry]) -> str:
    counts = Counter(PurePosixPath(entry.path).suffix.lower() or "without extension" for entry in entries)
    return ", ".join(f"{count} {kind}" for kind, count in counts.most_common(4)) + (", ..." if len(counts) > 4 else "")


def _line(entry: FileEntry) -> str:
    return f"{entry.path} ({f'unreadable: {entry.problem}' if entry.problem else _size(entry.size)})"


def _count(files: int) -> str:
    return "1 file" if files == 1 else f"{files} files"


def _size(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1000:.0f} kB" if size < 999_500 else f"{size / 1e6:.1f} MB"
