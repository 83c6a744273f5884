"""The ignore rules that git applies to a folder from outside it, rewritten as if they were in its own .gitignore."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from chargehand.workspace.git import run_git


def outer_ignore_rules(root: Path) -> list[str]:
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
    sign = "!" * rule.startswith("!")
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
