"""The three tools as a model sees them, bound to a folder."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from chargehand.contracts.tooling import ToolContext, ToolError, ToolOutput
from chargehand.tools.builtin import Builtin
from chargehand.tools.definition import Tool
from chargehand.tools.folder.listing import list_page
from chargehand.tools.folder.tree import Tree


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
        return list_page(_tree(absolute, context), folder, page, small=context.small)

    def read_file(context: ToolContext, path: str, page: int = 1) -> ToolOutput:
        """Read a file, a page at a time."""
        from chargehand.tools.folder.loading import cache_of
        from chargehand.tools.folder.reading import read_page
        from chargehand.tools.writing.editing import redaction_of

        tree = _tree(absolute, context)
        return read_page(tree, path, page, redaction_of(context), cache=cache_of(context), small=context.small)

    def search_files(context: ToolContext, query: str) -> ToolOutput:
        """Find the passages that best match a question or keywords."""
        from chargehand.tools.folder.loading import cache_of
        from chargehand.tools.folder.searching import search

        return search(_tree(absolute, context), query, cache=cache_of(context), small=context.small)

    functions = (list_files, read_file, search_files)
    return Folder(absolute, tuple(Builtin(each, name=each.__name__, effect="read") for each in functions))


def _tree(root: Path, context: ToolContext) -> Tree:
    tree = Tree(Path(context.folder or root), context.scope)
    if not tree.root.is_dir():
        raise ToolError(f'There is no folder "{context.folder or root}".')
    return tree
