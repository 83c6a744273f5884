"""The built-in tools that list, read, search and write files, as a model sees them. `workspace` does the work."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from chargehand.contracts.limits import count
from chargehand.contracts.tools import ToolContext, ToolError, ToolOutput
from chargehand.tools.definition import Builtin, Tool, root_of
from chargehand.workspace.listing import list_page
from chargehand.workspace.scope import ScopedTree


@dataclass(frozen=True)
class Folder:
    """A folder of documents, and the tools that give a worker access to it."""

    root: Path
    tools: tuple[Tool, ...] = field(compare=False, repr=False)


def files(root: str | PathLike[str] = ".") -> Folder:
    """Gives a worker `list_files`, `read_file` and `search_files` under `root`."""
    absolute = Path(root).expanduser().absolute()

    def list_files(context: ToolContext, folder: str = "", page: int = 1) -> ToolOutput:
        """List the files."""
        return list_page(_tree(absolute, context), folder, page, style=context.style)

    def read_file(context: ToolContext, path: str, page: int = 1) -> ToolOutput:
        """Read a file, a page at a time."""
        from chargehand.workspace.attachments import read_with_images
        from chargehand.workspace.documents.load import cache_of
        from chargehand.workspace.edits import EditContext, file_key, redaction_of
        from chargehand.workspace.reader import locate

        tree, edit = _tree(absolute, context), context if isinstance(context, EditContext) else EditContext()
        if context.for_code or edit.written:
            from chargehand.workspace.editing import read_source

            # Code parses a file itself, and a task goes on editing its own files. Both need the markup as it is.
            entry, place = locate(tree, path)
            if not entry.problem and (context.for_code or file_key(entry.real) in edit.written):
                label = f"{entry.path}:{place.number}" if place else entry.path
                if source := read_source(tree.root, (), label, page, context.style, edit.placeholders):
                    return source
        return read_with_images(tree, path, page, redaction_of(context), cache=cache_of(context), style=context.style)

    def search_files(context: ToolContext, query: str) -> ToolOutput:
        """Find the passages that best match a question or keywords."""
        from chargehand.workspace.documents.load import cache_of
        from chargehand.workspace.search.query import search

        follow = context.style.code_searches and "?" in query
        return search(_tree(absolute, context), query, cache=cache_of(context), style=context.style, follow=follow)

    functions = (list_files, read_file, search_files)
    return Folder(absolute, tuple(Builtin(each, name=each.__name__, effect="read") for each in functions))


def _tree(root: Path, context: ToolContext) -> ScopedTree:
    tree = ScopedTree(Path(context.folder or root), context.scope)
    if not tree.root.is_dir():
        raise ToolError(f'There is no folder "{context.folder or root}".')
    return tree


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WriteTool(Builtin):
    """A tool whose calls are told what their task has read under `root`."""

    root: Path
    max_bytes: int

    def moved(self, root: Path) -> Tool:
        """This tool for a scratch copy of its folder, in which there is nothing to undo."""
        there = write_file(root, max_bytes=self.max_bytes)
        assert isinstance(there, WriteTool)
        return replace(self, function=there.function, vet=there.vet, root=root, undo=None, thread=True)


def write_file(root: str | PathLike[str], *, max_bytes: int = 1_000_000) -> Tool:
    """Lets a worker create and replace text files under `root`. A rollback puts back what was there."""
    absolute, limit = root_of("write_file", root), count("max_bytes", max_bytes)

    def write(context: ToolContext, path: str, content: str) -> dict[str, Any]:
        """Create a text file, or replace all of its content."""
        from chargehand.workspace.write import prepare_change, write

        return write(prepare_change(absolute, context.scope, path, content, limit), context)

    def undo(result: dict[str, Any], context: ToolContext, path: str, content: str) -> None:
        from chargehand.workspace.write import prepare_change, undo

        undo(prepare_change(absolute, context.scope, path, content, limit), result)

    def vet(context: ToolContext, path: str, content: str) -> None:
        from chargehand.workspace.write import prepare_change

        prepare_change(absolute, context.scope, path, content, limit)

    return WriteTool(
        write, name="write_file", effect="once", repeatable=True, undo=undo, vet=vet, root=absolute, max_bytes=limit
    )
