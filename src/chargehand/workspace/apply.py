"""Puts a run's changes into the user's files, or takes them out again, keeping what the user has changed since."""

import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tools import ToolError
from chargehand.workspace import disk
from chargehand.workspace.git import run_git
from chargehand.workspace.paging import some_of
from chargehand.workspace.repository import EXECUTABLE_MODE, SYMLINK_MODE, Entry, Repository, is_file, split_paths
from chargehand.workspace.scope import printable
from chargehand.workspace.snapshots import Values, Versions, load_versions


class Delivery(Struct, frozen=True):
    """The files that a run changed, before and after."""

    before: Versions
    after: Versions


class Step(Struct, frozen=True):
    """A change to the files under `root`. Paths are bytes, since a name need not be UTF-8."""

    root: bytes
    files: dict[bytes, tuple[Entry | None, Entry | None]]
    """Each file before and after."""
    permissions: dict[bytes, int] = {}
    """For files that the step brings back, since git's modes would make a private one readable."""


async def delivery_step(repository: Repository, values: Values, delivery: Delivery, root: Path) -> Step:
    old, new = [await load_versions(repository, values, each) for each in (delivery.before, delivery.after)]
    return Step(bytes(root), {os.fsencode(path): (old[path], new[path]) for path in old})


async def apply_step(repository: Repository, step: Step, keep_undo: Callable[[Step], None] | None = None) -> list[str]:
    """Merges a step into the files, and returns the paths that it wrote.

    Before any is written, `keep_undo` gets the step that takes out just what is put in, and not what the user had too.
    Raises ConfigError, with nothing changed, if any of it conflicts. Applying twice changes nothing the second time, so
    that an `apply` that was killed can be run again.
    """
    if not (root := Path(os.fsdecode(step.root))).is_dir():
        raise ConfigError(f"There is no folder {root}. Name the one to change with --repo.")
    root = root.resolve()
    with disk.locked(root) as descriptor:
        changed, renames = await _merged(repository, root, step)
        contents = await repository.read(entry.blob for pair in changed.values() for entry in pair if entry)
        removed = {path: (root / path).lstat().st_mode for path, (_, entry) in changed.items() if entry is None}
        permissions = {os.fsencode(path): stat.S_IMODE(mode) for path, mode in removed.items() if stat.S_ISREG(mode)}
        if changed and keep_undo:
            keep_undo(Step(step.root, {os.fsencode(path): pair[::-1] for path, pair in changed.items()}, permissions))
        moved = {os.fsencode(new): stat.S_IMODE(removed[old]) for new, old in renames.items()}
        kept = moved | step.permissions
        done: list[str] = []
        try:
            for path in sorted(changed, key=lambda path: path not in removed):
                _put(root, descriptor, path, changed[path][1], contents, kept)
                done.append(path)
        except OSError as error:
            for each in reversed(done):
                _put(root, descriptor, each, changed[each][0], contents, permissions)
            raise ConfigError(
                f'Nothing was changed: "{printable(path)}" can\'t be written: {error.strerror}.'
            ) from None
    return [printable(each) for each in changed]


async def _merged(
    repository: Repository, root: Path, step: Step
) -> tuple[dict[str, tuple[Entry | None, Entry | None]], dict[str, str]]:
    """The files that must change, before and after, and the renames. Raises ConfigError on a conflict."""
    old, new = [{os.fsdecode(path): pair[side] for path, pair in step.files.items()} for side in (0, 1)]
    empty = await repository.hash("tree", b"")
    present = await repository.tree_of(root, [path for path in old if is_file(root, path)])
    base = await repository.commit(await repository.changed(empty, old))
    ours = await repository.commit(present, [base])
    theirs = await repository.commit(await repository.changed(empty, new), [base])
    merged, conflicts = await repository.merge(ours, theirs)
    changed = await repository.differences(present, merged)
    removed = {path for path, (_, entry) in changed.items() if entry is None}
    conflicts += [path for path in changed if path not in old or _is_blocked(root, path, removed)]
    if conflicts:
        raise ConfigError(
            f"Nothing was changed, since the patch conflicts with your own changes to "
            f"{some_of([printable(each) for each in dict.fromkeys(conflicts)])}. Put those aside, and try again."
        )
    if absent := sorted(_outside_sparse_checkout(root).intersection(changed)):
        raise ConfigError(
            f"Nothing was changed, since the patch would replace {some_of([printable(each) for each in absent])}, "
            "which your sparse checkout leaves out. Use `git sparse-checkout add`, and start a new run."
        )
    return changed, await repository.renames(present, merged)


def _outside_sparse_checkout(root: Path) -> set[str]:
    """The files that the repository has and the folder lacks, which a task would take for new ones."""
    with suppress(ToolError):  # A patch can be applied to any folder.
        if run_git(root, "config", "--type=bool", "--get", "core.sparseCheckout").strip() == b"true":
            return {each[2:] for each in split_paths(run_git(root, "ls-files", "-z", "-t")) if each.startswith("S ")}
    return set()


def _is_blocked(root: Path, path: str, removed: set[str]) -> bool:
    """Whether something of the user's is where the file or one of its folders must go."""
    for parent in Path(path).parents[:-1]:
        if str(parent) not in removed and os.path.lexists(full := root / parent) and not _is_folder(full):
            return True
    if not os.path.lexists(root / path) or is_file(root, path) or not removed.isdisjoint(map(str, Path(path).parents)):
        return False
    inside = (os.path.relpath(each, root) for each in (root / path).rglob("*") if not _is_folder(each))
    return not _is_folder(root / path) or not removed.issuperset(inside)


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def _put(
    root: Path,
    descriptor: int,
    path: str,
    entry: Entry | None,
    contents: Mapping[str, bytes],
    permissions: Mapping[bytes, int],
) -> None:
    *folders, name = path.split("/")
    with disk.opened(descriptor, folders, make=entry is not None) as (folder, _):
        mode = None
        with suppress(FileNotFoundError):
            mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
        if mode is not None and stat.S_ISDIR(mode):
            os.rmdir(name, dir_fd=folder)
        elif mode is not None and (entry is None or entry.mode == SYMLINK_MODE):
            os.unlink(name, dir_fd=folder)
        if entry is not None and entry.mode == SYMLINK_MODE:
            os.symlink(os.fsdecode(contents[entry.blob]), name, dir_fd=folder)
        elif entry is not None:
            kept = stat.S_IMODE(mode) if mode is not None and stat.S_ISREG(mode) else permissions.get(os.fsencode(path))
            disk.write_atomically(folder, name, disk.Content(contents[entry.blob], kept))
            now = stat.S_IMODE(os.stat(name, dir_fd=folder).st_mode)
            if bool(now & stat.S_IXUSR) != (executable := entry.mode == EXECUTABLE_MODE):
                os.chmod(name, now | (now & 0o444) >> 2 if executable else now & ~0o111, dir_fd=folder)
    with suppress(OSError):  # As git does, remove the folders that a deletion leaves empty.
        for parent in Path(path).parents[:-1] if entry is None else ():
            (root / parent).rmdir()
