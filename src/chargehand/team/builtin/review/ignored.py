"""Finds the untracked files that git ignores and that a review must still know of."""

import os
from pathlib import Path

from chargehand.team.builtin.review.kinds import is_code
from chargehand.tools.folder.exclusions import IgnoreRules
from chargehand.tools.folder.patterns import Bounds, is_hidden
from chargehand.tools.folder.tree import Tree
from chargehand.tools.git.running import run_git


def untracked(folder: Path, *options: str) -> list[str]:
    listed = run_git(folder, "ls-files", "-z", "--others", "--exclude-standard", *options)
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def named_by(scope: tuple[str, ...], folder: Path) -> list[str]:
    """The ignored files that the scope names."""
    usual = Bounds(folder, (), exclusions=True)
    named = {path for path in Tree(folder, (scope,)).survey().paths if not usual.admits(path)} if scope else set()
    return [path for path in untracked(folder, "--ignored") if path in named] if named else []


def newly_ignored(folder: Path, prefix: str, commit: str) -> list[tuple[str, bool]]:
    """What only the change's own edits to a `.gitignore` exclude, each with whether it holds code."""
    top = Path(os.path.realpath(folder), *[".."] * prefix.count("/")).resolve()
    differing = run_git(top, "diff", "--name-only", "-z", "--no-renames", commit, "--")
    paths = [*map(os.fsdecode, differing.split(b"\0")), *untracked(top)]
    edited = {path for path in paths if path.rpartition("/")[2] == ".gitignore"}
    if not edited:
        return []

    def earlier(path: str) -> bytes | None:
        if path not in edited:
            return None
        existed = run_git(top, "ls-tree", commit, "--", path)
        return run_git(top, "cat-file", "blob", f"{commit}:{path}") if existed else b""

    before, now = IgnoreRules(top, earlier), IgnoreRules(top)
    found: dict[str, bool] = {}
    for path in untracked(folder, "--ignored"):
        names = path.split("/")
        # Installed packages and tools' caches are nobody's change.
        if any(is_hidden(name) or name == "site-packages" for name in names[:-1]) or before.hides(prefix + path):
            continue
        places = ("/".join(names[:end]) for end in range(1, len(names)))
        place = next((f"{each}/" for each in places if now.excludes(prefix + each, folder=True)), path)
        if now.hides(prefix + path):
            found[place] = found.get(place, False) or is_code(path)
    return list(found.items())
