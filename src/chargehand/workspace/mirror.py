"""Makes a task's copy stand in for the user's folder, for code that knows nothing of workspaces."""

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from chargehand.contracts.changes import MIRROR
from chargehand.contracts.tools import Scope, ToolError
from chargehand.workspace.checkout import Checkout, literal_rule
from chargehand.workspace.git import run_git
from chargehand.workspace.repository import is_file, join_paths, split_paths
from chargehand.workspace.scope import ScopedTree
from chargehand.workspace.toolchain import import_folders

_NOT_SHARED = (".git", "__pycache__")
"""A commit from the copy would land in the user's repository, and the user's bytecode is that of the old files."""
_GIT_FILES = ("index", "shallow", "info/exclude", "info/attributes")
_GIT_SETTING = re.compile(r"(core)\.(autocrlf|eol|filemode)\n(\w+)|(extensions)\.(objectformat)\n(\w+)")
_REFUSE_COMMITS = """#!/bin/sh
test "$1" = prepared || exit 0
echo "This is a task's copy, in which a commit would be lost. Commit after 'chargehand apply'." >&2
exit 1
"""


class Mirror:
    """A scratch folder that has the copy of `root` at the same absolute path below it, as in `SCRATCH/MIRROR/home/a`.

    `changed` has the user's paths of the files that tasks have changed. All paths are real, and most methods block.
    """

    def __init__(self, checkout: Checkout, root: Path, changed: Collection[Path]) -> None:
        self._checkout, self._root, self._changed = checkout, root, changed
        self._top, self._links = checkout.files.with_name(MIRROR), set[Path]()
        # The store is often inside the user's repository, which git would find and report on in place of the copy.
        self._top.with_name(".git").write_text("gitdir: none\n")
        (files := self.place(root)).parent.mkdir(parents=True)
        checkout.files = checkout.files.rename(files)
        imports = [root, *(files / each for each in import_folders(files))]
        self._top.with_suffix(".imports").write_bytes(b"\0".join(map(bytes, imports)))  # For `process.python_path`.

    def place(self, folder: Path) -> Path:
        """Where one of the user's folders is in the mirror."""
        if (place := self._mirrored(folder)).resolve() != place:
            raise ToolError(f"An earlier task has replaced {folder} with a link, which is not followed.")
        return place

    async def tracks(self, path: Path) -> bool:
        """Whether a change at this path of the user's belongs in the patch."""
        if path == self._root or not path.is_relative_to(self._root):
            return path == self._root
        return not await self._checkout.ignores(str(path.relative_to(self._root)) + ("/" if path.is_dir() else ""))

    def copy_other_files(self, folder: Path, scope: Scope) -> None:
        """Adds the files that a reader may see and the workspace lacks, such as an ignored one that its scope names."""
        (place := self.place(folder)).mkdir(parents=True, exist_ok=True)
        for path in ScopedTree(folder, scope).survey().paths if folder.is_dir() else ():
            with suppress(OSError):
                is_free = not os.path.lexists(target := place / path) and target.resolve() == target
                if is_free and folder / path not in self._changed:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(folder / path, target)

    def link_other_files(self, folder: Path) -> None:
        """Links to all in the user's folder that is no part of the workspace, so that it is read and written there."""
        deleted = {each for path in self._changed for each in (path, *path.parents)}
        for ours, _, _ in os.walk(self._mirrored(folder)):
            theirs = self._original(Path(ours))
            for name in set(os.listdir(theirs) if theirs.is_dir() else ()).difference(os.listdir(ours), _NOT_SHARED):
                if (original := theirs / name) in deleted:
                    continue
                if _is_empty_folder(original):  # Git leaves it out without ignoring it.
                    os.mkdir(f"{ours}/{name}")
                else:
                    (link := Path(ours, name)).symlink_to(original)
                    self._links.add(link)
        files = self._checkout.files
        self._checkout.unwatched.update(str(each.relative_to(files)) for each in self._links if files in each.parents)

    def move_other_files(self, folder: Path, tracked: Collection[str]) -> None:
        """Moves what has been made in the mirror, and the patch won't have, to the user's folder."""
        kept = {self._checkout.files / each for each in tracked}
        for ours, folders, files in os.walk(self._mirrored(folder)):
            folders[:] = (name for name in folders if name not in _NOT_SHARED)
            for path in (Path(ours, name) for name in (*folders, *files) if name not in _NOT_SHARED):
                if path in kept or path.is_symlink():
                    continue
                if not os.path.lexists(theirs := self._original(path)) or (path in self._links and path.is_file()):
                    theirs.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, theirs)

    def add_repository(self, folder: Path) -> None:
        """Gives the mirror a repository like the one that the user's folder is in, if any, with the changes unstaged.

        It has the user's commits, refs and index, and none of their remotes, hooks or filters.
        """
        try:
            places = (word for name in ("objects", *_GIT_FILES) for word in ("--git-path", name))
            found = run_git(folder, "rev-parse", "--path-format=absolute", "--show-toplevel", *places)
        except ToolError:
            return
        top, objects, *sources = map(Path, os.fsdecode(found).removesuffix("\n").split("\n"))
        if (git := (place := self.place(top)) / ".git").exists():
            return
        for name in ("objects/info", "refs", "info", "hooks"):
            (git / name).mkdir(parents=True)
        shared = ((each.name, each) for each in sources[0].parent.glob("sharedindex.*"))
        for name, source in (*zip(_GIT_FILES, sources, strict=True), *shared):
            with suppress(FileNotFoundError):
                shutil.copyfile(source, git / name)
        branch = run_git(top, "branch", "--show-current").strip()
        (git / "HEAD").write_bytes(b"ref: refs/heads/%b\n" % branch if branch else run_git(top, "rev-parse", "HEAD"))
        (git / "packed-refs").write_bytes(run_git(top, "for-each-ref", "--format=%(objectname) %(refname)"))
        (git / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
        (git / "config").write_text(_git_config(top))
        (hook := git / "hooks/reference-transaction").write_text(_REFUSE_COMMITS)
        hook.chmod(0o700)
        with (git / "info/exclude").open("ab") as rules:
            links = (str(each.relative_to(place)) for each in self._links if place in each.parents)
            rules.writelines(os.fsencode(f"\n{literal_rule(each)}") for each in links)
        self._update_index(top, place)

    def has_repository(self, folder: Path) -> bool:
        return any(self._mirrored(each / ".git").is_dir() for each in (folder, *folder.parents))

    def _update_index(self, top: Path, place: Path) -> None:
        """Has git show the tasks' new files, and pass over files that differ only by being in a copy.

        Those are the files that the copy lacks, such as credentials, and those that a filter has converted.
        """
        run_git(place, "update-index", "-q", "--unmerged", "--refresh")
        changed = {str(each.relative_to(top)) for each in self._changed if top in each.parents}
        edited = split_paths(run_git(top, "ls-files", "-z", "--modified", "--", str(max(top, self._root))))
        wanted = changed.union(each for each in edited if self._is_copied(top / each))
        unmerged = {each.partition("\t")[2] for each in split_paths(run_git(place, "ls-files", "-z", "--unmerged"))}
        if others := set(split_paths(run_git(place, "ls-files", "-z", "--modified"))) - wanted - unmerged:
            run_git(place, "update-index", "--skip-worktree", "-z", "--stdin", given=join_paths(others))
        in_submodule = (each for each in changed if any((top / up / ".git").exists() for up in Path(each).parents[:-1]))
        if present := [each for each in changed.difference(in_submodule) if is_file(place, each)]:
            options = ("--intent-to-add", "--force", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")
            run_git(place, "add", *options, given=join_paths(present))

    def _is_copied(self, path: Path) -> bool:
        """Whether the mirror has the user's file, or lacks it as they do."""
        place = self._mirrored(path)
        return place not in self._links and os.path.lexists(place) == os.path.lexists(path)

    def _mirrored(self, path: Path) -> Path:
        return self._top / path.relative_to("/")

    def _original(self, path: Path) -> Path:
        return "/" / path.relative_to(self._top)


def _git_config(top: Path) -> str:
    lines = ["[core]", "repositoryformatversion = 1", "hooksPath = .git/hooks"]
    for setting in split_paths(run_git(top, "config", "--list", "-z")):
        if found := _GIT_SETTING.fullmatch(setting):
            lines.append("[{}]\n{} = {}".format(*filter(None, found.groups())))
    return "\n".join([*lines, ""])


def _is_empty_folder(path: Path) -> bool:
    with suppress(OSError), os.scandir(path) as entries:
        return not path.is_symlink() and not any(entries)
    return False
