"""The ignore rules that git applies to a folder from outside it, rewritten as if they were in its own .gitignore."""

import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from chargehand.contracts.tools import ToolError
from chargehand.workspace.git import run_git


def ignore_rules(root: Path, paths: Iterable[str], *, in_repository: bool) -> dict[str, list[str]]:
    """The outer rules of `root`, under "", and of each repository in it that has some of these files, as "lib/"."""
    found = {"": _outer_rules(root) if in_repository else []}
    folders = {each for folder in set(map(os.path.dirname, paths)) for each in (Path(folder), *Path(folder).parents)}
    for folder in sorted(folders - {Path()}):
        if os.path.lexists(root / folder / ".git"):
            with suppress(ToolError):
                found[f"{folder}/"] = _outer_rules(root / folder)
    return found


def _outer_rules(root: Path) -> list[str]:
    """The user's global excludes, `info/exclude` and the .gitignore files above `root`. A later rule outranks."""
    default = Path(os.getenv("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    top = Path(_ask(root, "rev-parse", "--show-toplevel"))
    names = Path(_ask(root, "rev-parse", "--show-prefix")).parts
    files = [
        (top / _ask(root, "config", "--type=path", f"--default={default}", "--get", "core.excludesFile"), 0),
        (root / _ask(root, "rev-parse", "--git-path", "info/exclude"), 0),
        *((top.joinpath(*names[:depth], ".gitignore"), depth) for depth in range(len(names))),
    ]
    return [rule for file, depth in files for line in _rules(file) for rule in _rebased(line, names[depth:])]


def _ask(root: Path, *args: str) -> str:
    return os.fsdecode(run_git(root, *args)).removesuffix("\n")


def _rules(file: Path) -> list[str]:
    try:
        text = os.fsdecode(file.read_bytes()).removeprefix("\ufeff") if file.is_file() else ""
    except OSError:
        return []
    return [line.removesuffix("\r") for line in text.split("\n") if line.strip() and not line.startswith("#")]


def _rebased(rule: str, names: tuple[str, ...]) -> list[str]:
    """The rules that mean the same in the folder that `names` lead to."""
    pattern = rule.removeprefix("!")
    if not names or "/" not in pattern.rstrip(" ").removesuffix("/"):
        return [rule]
    sign = "!" if rule.startswith("!") else ""
    return [f"{sign}/{rest}" for rest in dict.fromkeys(_remainders(pattern.removeprefix("/"), names)) if rest.strip()]


def _remainders(pattern: str, names: tuple[str, ...]) -> list[str]:
    """What can be left of a pattern after its first parts have matched these folders."""
    if not names:
        return [pattern]
    first, _, rest = pattern.partition("/")
    if first == "**":
        return [*_remainders(pattern, names[1:]), *_remainders(rest, names)]
    # A backslash and `[^` are git's spellings, which fnmatch lacks.
    matches = first.replace("\\", "") == names[0] or fnmatchcase(names[0], first.replace("[^", "[!"))
    return _remainders(rest, names[1:]) if matches else []
