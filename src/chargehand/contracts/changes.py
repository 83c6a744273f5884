"""What a run did in its workspace: the patch, the commands that were run, and the verdict of the check."""

from typing import Literal

from msgspec import Struct

from chargehand.contracts.plans import Ref

WORKSPACE = "workspace"
"""The name of the environment that holds a task's copy of the repository."""
MIRROR = "chargehand-mirror"
"""The name of the folder in which a task with no workspace finds a copy, under the path of the user's folder."""
SHELL_TOOL = "shell"
FileStatus = Literal["added", "modified", "deleted", "renamed"]


class FileChange(Struct, frozen=True):
    """One file's part of a patch."""

    path: str
    status: FileStatus
    patch: str
    old_path: str | None = None


class CommandRun(Struct, frozen=True):
    """A command that a task ran. Its output is in the task's transcript."""

    task: str
    command: str
    exit_code: int | None
    """None if it was killed at its deadline."""


class CheckRun(Struct, frozen=True):
    """The workspace's `check`, as code ran it on the files whose git hash is `tree`."""

    command: str
    tree: str
    passed: bool
    exit_code: int | None
    output: str


class Changes(Struct, frozen=True):
    """The merged changes of a run's tasks."""

    root: str
    """The user's folder, which paths are relative to."""
    base: str
    """The git hash of the files that the run began with."""
    tree: str
    """The git hash of those files with the patch applied."""
    files: tuple[FileChange, ...] = ()
    conflicts: tuple[str, ...] = ()
    """The files in which the tasks' changes still conflict."""
    check: CheckRun | None = None
    """None if no check was run on `tree`."""
    changed_tests: tuple[str, ...] = ()
    """The test files that were changed, renamed or deleted, and the changed or new files that say how they run."""
    commands: tuple[CommandRun, ...] = ()

    @property
    def patch(self) -> str:
        """The diff, as `git apply` takes it."""
        return "".join(each.patch for each in self.files)


class WorkspaceOrigin(Struct, frozen=True, omit_defaults=True):
    """A run's workspace, as it was when the run began."""

    base: Ref
    """The stored description of the user's files."""
    check: Ref | None = None
    """The stored command, if there is one."""
    timeout: float = 600.0
    max_fixes: int = 3
    no_sandbox: str = ""
    """Why no sandbox can start, if that is so. A person must then approve each command."""


class WorkspaceJob(Struct, frozen=True, omit_defaults=True):
    """What a handler needs to rebuild the files that a task starts from."""

    origin: WorkspaceOrigin
    snapshots: tuple[Ref, ...] = ()
    """The files as each of the tasks before it left them."""
    fixes: bool = False
    """True for a task that code added, to resolve a conflict or make the check pass."""
    read_only: bool = False
    """True for a subscriber's task, which the merge doesn't wait for."""
