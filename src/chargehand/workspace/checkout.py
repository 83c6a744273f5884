"""A task's copy of a tree: makes it, finds what has changed in it, and keeps or undoes those changes."""

import asyncio
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from chargehand.contracts.tools import ToolError
from chargehand.workspace.repository import Repository, is_file, join_paths, split_paths
from chargehand.workspace.scope import printable
from chargehand.workspace.scratch import allow, open_folders, remove_tree, uninterrupted

if TYPE_CHECKING:
    from chargehand.workspace.watcher import Watcher

_GLOB_MARK = re.compile(r"[*?[\\]")
_MAX_NAMED = 50
"""Git compares each file with each name that it is given, so beyond this a scan of all files costs less."""


class Checkout:
    """A copy of a tree in `folder / "files"`. Its index lies beside those files, where no command can reach it."""

    def __init__(self, repository: Repository, folder: Path, tree: str, rules: Mapping[str, Sequence[str]]) -> None:
        self.files, self.tree = folder / "files", tree
        self.unwatched: set[str] = set()
        """Files that were put into the copy, and are no part of its tree."""
        self._repository, self._folder = repository, folder
        self._others: dict[str, tuple[str, ...]] = {}
        """For the copy, as "", and for each submodule, the options that list its new files."""
        for number, (prefix, lines) in enumerate({"": (), **rules}.items()):
            (file := folder / f"exclude{number}").write_bytes(os.fsencode("\n".join([*lines, ""])))
            inner = (each.removeprefix(prefix) for each in rules if each.startswith(prefix) and each != prefix)
            submodules = (f"--exclude={literal_rule(each)}" for each in inner)
            self._others[prefix] = ("--others", f"--exclude-from={file}", "--exclude-standard", *submodules)
        self._filled, self._folder_mode, self._refreshed = 0, 0, False
        self._watcher: Watcher | None = None
        self._unsettled: list[str] | None = []
        """The paths that may differ from `tree` without being touched again. None is all of them."""

    async def fill(self, spare: "Checkout | None" = None) -> None:
        """Writes the files. Those that nothing has touched in `spare` are moved here, which uses that copy up."""
        try:
            if spare is not None:
                tracked = set(split_paths(await spare._git("ls-files", "-z")))
                await uninterrupted(lambda: self._take_over(spare, tracked))
        except (OSError, ToolError):
            pass  # What a command left there can't be cleared, so git writes every file.
        self.files.mkdir(exist_ok=True)
        (self._folder / "git").mkdir(exist_ok=True)
        shutil.copy(self._repository.folder / "HEAD", self._folder / "git")
        await self._git("read-tree", "--reset", "-u", self.tree)
        self._folder_mode = stat.S_IMODE(self.files.stat().st_mode)
        # The file system's own clock, which is coarser than ours.
        self._filled = (self._folder / "git/index").stat().st_ctime_ns

    async def watch(self) -> None:
        """From now on `changed_paths` looks only at what was touched, where the system can tell. Needs `close`."""
        try:
            await uninterrupted(self._start_watcher)
        except asyncio.CancelledError:
            await self.close()
            raise

    def unobserved(self) -> AbstractContextManager[None]:
        """For moving files out of the copy, and for moving them back."""
        return self._watcher.paused() if self._watcher else nullcontext()

    async def close(self) -> None:
        if watcher := self._watcher:
            self._watcher = None
            await asyncio.to_thread(watcher.close)

    async def changed_paths(self, *, new: bool = True) -> list[str]:
        """The files that differ from `tree`. With `new`, also those that it lacks and no ignore rule excludes."""
        others = self._others[""] if new else ()
        if not self._refreshed and time.time() > self._filled / 1e9 + 1:
            # Git reads every file that is from the same second as the index, until the index is written again.
            self._refreshed = True
            await self._git("update-index", "-q", "--refresh")
            await self._git("update-index", "--split-index")  # From now on git writes only the entries that change.
        while True:
            named, complete = await self._candidates()
            if complete:
                listed = await self._list(named, "--modified", *others) if named else b""
            else:
                # With a slash, git need not compare a folder's name with each file of the index.
                places = [each + ("/" if _is_folder(self.files / each) else "") for each in named or ()]
                new_files = [self._list(places, *others)] if others else []
                listed = b"".join(await asyncio.gather(self._modified(), *new_files))
            found = [*split_paths(listed), *(await self._new_in_submodules(named) if new else ())]
            paths = [path for path in dict.fromkeys(found) if path not in self.unwatched]
            # Git lists a repository as a folder, and would read its configuration if that were added.
            nested = [self.files / path / ".git" for path in paths if path.endswith("/")]
            if not (nested := [each for each in nested if os.path.lexists(each)]):
                self._unsettled = [path for path in paths if not path.endswith("/")]
                return list(self._unsettled)
            for each in nested:
                _remove(each)
                if os.path.lexists(each):
                    raise ToolError(f'A git repository in "{printable(each.parent.name)}" could not be removed.')

    async def ignores(self, path: str) -> bool:
        """Whether a new file at this path would stay out of `tree`. A folder's path ends with a slash."""
        number, prefix = max(enumerate(self._others), key=lambda each: len(each[1]) * path.startswith(each[1]))
        if await self._list([path]) or not (folder := self.files / prefix).is_dir() or folder.resolve() != folder:
            return False
        rules = f"core.excludesFile={self._folder}/exclude{number}"
        asked = ("check-ignore", "--no-index", "--", f"./{path.removeprefix(prefix)}")
        # It fails for a path that leads through a link.
        return bool(await self._repository.git("-c", rules, *asked, files=folder, ok_codes=(0, 1, 128)))

    async def keep(self, paths: Sequence[str]) -> None:
        """Makes these files, as they are on the disk, part of `tree`."""
        if gone := [path for path in paths if not is_file(self.files, path)]:
            await self._git("update-index", "--force-remove", "-z", "--stdin", given=join_paths(gone))
        if present := set(paths).difference(gone):
            for path in present:
                allow(self.files / path, stat.S_IRUSR)
            await self._git("update-index", "--add", "--replace", "-z", "--stdin", given=join_paths(present))
        if backdated := {path for path in present if _is_backdated(self.files / path)}:
            # Entries that are written again have no stamps, so git compares these files by their content.
            staged = split_paths(await self._list((), "--stage"))
            entries = (each for each in staged if each.partition("\t")[2] in backdated)
            await self._git("update-index", "-z", "--index-info", given=join_paths(entries))
        if paths:
            self.tree = (await self._git("write-tree")).decode().strip()
        if self._unsettled:
            self._unsettled = list(set(self._unsettled).difference(paths))

    async def undo(self, paths: Sequence[str]) -> None:
        """Puts these files back as they are in `tree`."""
        tracked = set(split_paths(await self._git("ls-files", "-z"))).intersection(paths)
        for path in paths:
            if is_file(self.files, path):
                (self.files / path).unlink()
        await self._git("checkout-index", "--force", "-u", "-z", "--stdin", given=join_paths(tracked))

    async def _candidates(self) -> tuple[list[str] | None, bool]:
        """The only paths where a file can be new, or None for all, and whether no other file can have changed."""
        earlier, self._unsettled = self._unsettled, None
        if self._watcher is None:
            await uninterrupted(lambda: open_folders(self.files))  # Git passes over a folder that it can't read.
            return None, False
        touched = await uninterrupted(self._watcher.touched)
        if touched is None or earlier is None or len(paths := [*touched.paths, *earlier]) > _MAX_NAMED:
            return None, False
        # These two change what git makes of other files.
        if any(name in (".gitignore", ".git") for each in paths for name in each.split("/")):
            return None, False
        return paths, touched.complete

    async def _new_in_submodules(self, named: Sequence[str] | None) -> list[str]:
        """The ignore rules of the folders above a submodule don't apply in it."""
        found = set[str]()
        for prefix, options in self._others.items():
            touched = prefix and (
                named is None or any(f"{each}/".startswith(prefix) or prefix.startswith(f"{each}/") for each in named)
            )
            if touched and (folder := self.files / prefix).is_dir() and folder.resolve() == folder:
                listed = await self._repository.git(
                    "ls-files", "-z", *options, index=self._folder / "empty", files=folder
                )
                found.update(prefix + each for each in split_paths(listed))
        return sorted(found.difference(split_paths(await self._list(())))) if found else []

    async def _modified(self) -> bytes:
        """`diff-files` looks at the files' stamps on all cores, and `ls-files` then reads those whose stamps differ."""
        if not (touched := split_paths(await self._git("diff-files", "-z", "--name-only"))):
            return b""
        return await self._list(touched if len(touched) <= _MAX_NAMED else (), "--modified")

    async def _list(self, paths: Sequence[str], *options: str) -> bytes:
        return await self._git("--literal-pathspecs", "ls-files", "-z", *options, "--", *paths)

    async def _git(self, *args: str, given: bytes = b"") -> bytes:
        return await self._repository.git(*args, given=given, git_dir=self._folder / "git", files=self.files)

    def _start_watcher(self) -> None:
        if sys.platform == "linux":
            from chargehand.workspace.watcher import Watcher

            with suppress(OSError):
                self._watcher = Watcher(self.files)

    def _take_over(self, spare: "Checkout", tracked: Collection[str]) -> None:
        _prune(spare.files, tracked, spare._filled, spare._folder_mode)
        (spare._folder / "git").rename(self._folder / "git")
        spare.files.rename(self.files)


def literal_rule(path: str) -> str:
    """The ignore rule for just this path."""
    return "/" + _GLOB_MARK.sub(r"\\\g<0>", path)


def _prune(root: Path, tracked: Collection[str], since: int, folder_mode: int) -> None:
    """Leaves only tracked files that have not changed in any way since a time, in folders like those that git makes.

    It goes by ctime, which no command can set. Git's own comparison would pass a file's other modes and attributes.
    """
    folders = [""]
    for prefix in folders:
        if os.lstat(folder := f"{root}/{prefix}").st_ctime_ns >= since:
            os.chmod(folder, folder_mode)
            if sys.platform == "linux" and os.listxattr(folder) != os.listxattr(root.parent):
                raise OSError(f"{folder} has extended attributes.")
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")
                elif prefix + entry.name not in tracked or entry.stat(follow_symlinks=False).st_ctime_ns >= since:
                    os.unlink(entry)
    for prefix in reversed(folders[1:]):
        with suppress(OSError):  # It is not empty.
            os.rmdir(f"{root}/{prefix}")


def _is_backdated(path: Path) -> bool:
    """Whether a file could change again and keep its stamps, which git compares in whole seconds."""
    status = path.lstat()
    return int(status.st_mtime) < int(status.st_ctime) > time.time() - 1.1


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if _is_folder(path):
            remove_tree(path)
        else:
            path.unlink()
