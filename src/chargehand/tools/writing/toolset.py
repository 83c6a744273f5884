"""`write_file` as a model sees it, bound to a folder."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from chargehand.contracts.limits import count
from chargehand.contracts.tooling import ToolContext
from chargehand.tools.builtin import Builtin, root_of
from chargehand.tools.definition import Tool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WriteTool(Builtin):
    """A tool whose calls are told what their task has read under `root`."""

    root: Path


def write_file(root: str | PathLike[str], *, max_bytes: int = 1_000_000) -> Tool:
    """Lets a worker create and replace text files under `root`. A rollback puts back what was there."""
    absolute, limit = root_of("write_file", root), count("max_bytes", max_bytes)

    def write(context: ToolContext, path: str, content: str) -> dict[str, Any]:
        """Create a text file, or replace all of its content."""
        from chargehand.tools.writing import changes

        return changes.write(changes.checked(absolute, context.scope, path, content, limit), context)

    def undo(result: dict[str, Any], context: ToolContext, path: str, content: str) -> None:
        from chargehand.tools.writing import changes

        changes.undo(changes.checked(absolute, context.scope, path, content, limit), result)

    def vet(context: ToolContext, path: str, content: str) -> None:
        from chargehand.tools.writing import changes

        changes.checked(absolute, context.scope, path, content, limit)

    return WriteTool(write, name="write_file", effect="once", repeatable=True, undo=undo, vet=vet, root=absolute)
