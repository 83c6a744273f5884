"""Asks git for the commit to compare a change with, and for the untracked files that a review must know of."""

import os
from contextlib import suppress
from pathlib import Path

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tools import ToolError
from chargehand.team.builtin.review.exclusions import is_code
from chargehand.workspace.exclusions import IgnoreRules
from chargehand.workspace.git import commit_of, run_git
from chargehand.workspace.scope import ScopedTree, ScopeMatcher, is_hidden

DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk", "develop")
_FETCH_HISTORY = "Fetch the history with `git fetch --unshallow`, or `fetch-depth: 0` in actions/checkout."


def head_commit(folder: Path) -> str | None:
    """The commit of HEAD, or None before the first commit."""
    return _commit(folder, "HEAD")


def empty_tree(folder: Path) -> str:
    return run_git(folder, "hash-object", "-t", "tree", os.devnull).decode().strip()


def default_branch(folder: Path) -> str:
    for name in DEFAULT_BRANCHES:
        if _commit(folder, name):
            return name
    raise ConfigError("Nothing is uncommitted, and there is no default branch to compare with. Name one with --base.")


def merge_base(folder: Path, ref: str) -> str:
    commit, tip = _commit(folder, ref), head_commit(folder)
    if commit is None:
        hint = _FETCH_HISTORY if _is_shallow(folder) else "Give a branch, a tag, a hash, or a form such as HEAD~1."
        if _commit(folder, f"origin/{ref}"):
            hint = f'Did you mean "origin/{ref}"?'
        raise ConfigError(f'The base "{ref[:100]}" is not a commit of this repository. {hint}')
    with suppress(ToolError):
        if tip is not None:
            return run_git(folder, "merge-base", commit, tip).decode().strip()
    if _is_shallow(folder):
        raise ConfigError(f'This shallow clone has no merge base of "{ref}" and HEAD. {_FETCH_HISTORY}')
    raise ConfigError(f'"{ref}" and HEAD have no commit in common. Name another base with --base.')


def untracked_files(folder: Path, *options: str) -> list[str]:
    listed = run_git(folder, "ls-files", "-z", "--others", "--exclude-standard", *options)
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def ignored_in_scope(scope: tuple[str, ...], folder: Path) -> list[str]:
    """The files that git ignores and that the scope names."""
    usual = ScopeMatcher(folder, (), exclusions=True)
    named = {path for path in ScopedTree(folder, (scope,)).survey().paths if not usual.admits(path)} if scope else set()
    return [path for path in untracked_files(folder, "--ignored") if path in named] if named else []


def newly_ignored(folder: Path, prefix: str, commit: str) -> list[tuple[str, bool]]:
    """The paths that only the change's own edits to a `.gitignore` exclude, each with whether it holds code."""
    top = Path(os.path.realpath(folder), *[".."] * prefix.count("/")).resolve()
    differing = run_git(top, "diff", "--name-only", "-z", "--no-renames", commit, "--")
    paths = [*map(os.fsdecode, differing.split(b"\0")), *untracked_files(top)]
    edited = {path for path in paths if path.rpartition("/")[2] == ".gitignore"}
    if not edited:
        return []

    def rules_before(path: str) -> bytes | None:
        if path not in edited:
            return None
        existed = run_git(top, "ls-tree", commit, "--", path)
        return run_git(top, "cat-file", "blob", f"{commit}:{path}") if existed else b""

    before, now = IgnoreRules(top, rules_before), IgnoreRules(top)
    found: dict[str, bool] = {}
    for path in untracked_files(folder, "--ignored"):
        names = path.split("/")
        # Installed packages and tools' caches are nobody's change.
        if any(is_hidden(name) or name == "site-packages" for name in names[:-1]) or before.hides(prefix + path):
            continue
        places = ("/".join(names[:end]) for end in range(1, len(names)))
        place = next((f"{each}/" for each in places if now.excludes(prefix + each, folder=True)), path)
        if now.hides(prefix + path):
            found[place] = found.get(place, False) or is_code(path)
    return list(found.items())


def _commit(folder: Path, ref: str) -> str | None:
    try:
        return commit_of(folder, ref)
    except ToolError:
        return None


def _is_shallow(folder: Path) -> bool:
    return run_git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"
