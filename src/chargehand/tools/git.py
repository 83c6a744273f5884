"""The three git tools as a model sees them, bound to a folder."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from chargehand.contracts.tools import ToolContext, ToolOutput
from chargehand.tools.definition import Builtin, Tool, root_of

if TYPE_CHECKING:
    from chargehand.workspace.git import Repository


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiffTool(Builtin):
    """The git tool that reads the working files under `root`."""

    root: Path


def git(root: str | PathLike[str] = ".") -> tuple[Tool, ...]:
    """Gives a worker `git_diff`, `git_log` and `git_show` for the part of a repository that is under `root`."""
    absolute = root_of("git", root)

    def git_diff(context: ToolContext, base: str = "HEAD", head: str = "", path: str = "", page: int = 1) -> ToolOutput:
        """Show what changed from the commit `base` to the commit `head`, or to the working files with no `head`."""
        return _repository(absolute, context).diff(base, head, path, page)

    def git_log(context: ToolContext, ref: str = "HEAD", path: str = "", page: int = 1) -> ToolOutput:
        """List commits, newest first. `ref` may be a range such as main..HEAD."""
        return _repository(absolute, context).log(ref, path, page)

    def git_show(context: ToolContext, ref: str = "HEAD", path: str = "", page: int = 1) -> ToolOutput:
        """Show a commit's message and changes or, with `path`, that file as it was in the commit."""
        repository = _repository(absolute, context)
        return repository.file(ref, path, page) if path else repository.commit(ref, page)

    others = (Builtin(each, name=each.__name__, effect="read") for each in (git_log, git_show))
    return (DiffTool(git_diff, name="git_diff", effect="read", root=absolute), *others)


def _repository(root: Path, context: ToolContext) -> "Repository":
    from chargehand.workspace.edits import redaction_of
    from chargehand.workspace.git import Repository

    return Repository(Path(context.folder or root), context.scope, style=context.style, redact=redaction_of(context))
