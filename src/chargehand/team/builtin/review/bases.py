"""Finds the commit that a change is compared with."""

import os
from contextlib import suppress
from pathlib import Path

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tooling import ToolError
from chargehand.tools.git.running import commit_of, run_git

DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk", "develop")
_DEEPEN = "Fetch the history with `git fetch --unshallow`, or `fetch-depth: 0` in actions/checkout."


def head(folder: Path) -> str | None:
    """None before the first commit."""
    return _commit(folder, "HEAD")


def empty_tree(folder: Path) -> str:
    return run_git(folder, "hash-object", "-t", "tree", os.devnull).decode().strip()


def default_branch(folder: Path) -> str:
    for name in DEFAULT_BRANCHES:
        if _commit(folder, name):
            return name
    raise ConfigError("Nothing is uncommitted, and there is no default branch to compare with. Name one with --base.")


def merge_base(folder: Path, ref: str) -> str:
    commit, tip = _commit(folder, ref), head(folder)
    if commit is None:
        hint = _DEEPEN if _is_shallow(folder) else "Give a branch, a tag, a hash, or a form such as HEAD~1."
        if _commit(folder, f"origin/{ref}"):
            hint = f'Did you mean "origin/{ref}"?'
        raise ConfigError(f'The base "{ref[:100]}" is not a commit of this repository. {hint}')
    with suppress(ToolError):
        if tip is not None:
            return run_git(folder, "merge-base", commit, tip).decode().strip()
    if _is_shallow(folder):
        raise ConfigError(f'This shallow clone has no merge base of "{ref}" and HEAD. {_DEEPEN}')
    raise ConfigError(f'"{ref}" and HEAD have no commit in common. Name another base with --base.')


def _commit(folder: Path, ref: str) -> str | None:
    try:
        return commit_of(folder, ref)
    except ToolError:
        return None


def _is_shallow(folder: Path) -> bool:
    return run_git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"
