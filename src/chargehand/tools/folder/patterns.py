"""Matches paths against the glob patterns of a scope."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from unicodedata import normalize

from chargehand.contracts.tooling import Scope
from chargehand.tools.folder.exclusions import IgnoreRules, is_credential

_GENERATED = ("node_modules", "__pycache__")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 64

_Causes = frozenset[str]
"""Why a name is hidden. It is empty for one that is not."""
_VISIBLE: _Causes = frozenset()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _GENERATED


@dataclass(frozen=True)
class _Pattern:
    parts: tuple[str, ...]
    literal: bool
    reveals: tuple[_Causes, ...] = ()
    """For each part, the causes for which it would itself be hidden, were the pattern a path."""

    def matches(self, names: list[str], hidden: Sequence[_Causes], *, folder: bool) -> bool:
        """Whether the path matches or, for a folder, whether something in it could. `hidden` is for each name."""
        if self.literal:
            if tuple(names[: len(self.parts)]) != self.parts[: len(names)]:
                return False
            if len(names) < len(self.parts):
                return folder
            return not any(hidden[len(self.parts) :])
        # Tracking every position at once keeps a pattern with many `**` from taking exponential time.
        positions = self._past_stars({0})
        for name, causes in zip(names, hidden, strict=True):
            positions = self._past_stars(
                {at + (self.parts[at] != "**") for at in positions if self._takes(at, name, causes)}
            )
        return any(at < len(self.parts) for at in positions) if folder else len(self.parts) in positions

    def _past_stars(self, positions: set[int]) -> set[int]:
        return positions | {at + 1 for at in positions if self.parts[at : at + 1] == ("**",)}

    def _takes(self, at: int, name: str, causes: _Causes) -> bool:
        if at == len(self.parts):
            return False
        part = self.parts[at]
        if not (causes <= self.reveals[at] or (part == name and self.reveals[at])):
            return False
        return part == name or fnmatchcase(name, part)


class Bounds:
    """A scope, ready to be asked about paths relative to `root`.

    With `exclusions`, credential files and what a `.gitignore` under `root` excludes are hidden too.
    """

    def __init__(self, root: Path, scope: Scope, *, exclusions: bool = False) -> None:
        self._ignored = IgnoreRules(root) if exclusions else None
        self._known: dict[tuple[str, bool], _Causes] = {}
        self._groups = [
            [self._with_reveals(pattern) for text in group for pattern in _parse(root, text)]
            for group in scope or ((".",),)
        ]

    def admits(self, path: str, *, folder: bool = False) -> bool:
        names = normalize("NFC", path).split("/")
        hidden = [self._causes(names[:end], folder=folder or end < len(names)) for end in range(1, len(names) + 1)]
        return self._matches(names, hidden, folder=folder)

    def covers(self, path: str, *, folder: bool = False) -> bool:
        """Whether the path would be admitted if nothing were hidden."""
        names = normalize("NFC", path).split("/")
        return self._matches(names, [_VISIBLE] * len(names), folder=folder)

    @property
    def names_hidden(self) -> bool:
        """Whether the outermost patterns would reveal anything that is hidden."""
        return any(any(pattern.reveals) for pattern in self._groups[0])

    def _matches(self, names: list[str], hidden: list[_Causes], *, folder: bool) -> bool:
        # Only the outermost packet can reveal hidden files, or an inner one could widen what it was given.
        return all(
            any(each.matches(names, [_VISIBLE] * len(names) if depth else hidden, folder=folder) for each in group)
            for depth, group in enumerate(self._groups)
        )

    def _causes(self, names: Sequence[str], *, folder: bool) -> _Causes:
        """Why the last of `names` is hidden, whatever holds for the folders before it."""
        key = ("/".join(names), folder)
        if key not in self._known:
            causes = {"name": is_hidden(names[-1])}
            if self._ignored is not None:
                causes["credential"] = not folder and is_credential(names[-1])
                causes["ignored"] = self._ignored.excludes(key[0], folder=folder)
            self._known[key] = frozenset(cause for cause, holds in causes.items() if holds)
        return self._known[key]

    def _with_reveals(self, pattern: _Pattern) -> _Pattern:
        reveals = []
        for end, part in enumerate(pattern.parts, 1):
            names = [each for each in pattern.parts[:end] if each != "**"]
            if part in ("*", "**"):
                reveals.append(_VISIBLE)
            elif end < len(pattern.parts):
                reveals.append(self._causes(names, folder=True))
            else:
                reveals.append(self._causes(names, folder=True) | self._causes(names, folder=False))
        return replace(pattern, reveals=tuple(reveals))


def _parse(root: Path, text: str) -> list[_Pattern]:
    path = posixpath.normpath(text)
    if posixpath.isabs(path):
        inside = [base for base in (root, os.path.realpath(root)) if Path(path).is_relative_to(base)]
        if not inside:
            return []
        path = Path(path).relative_to(inside[0]).as_posix()
    exists = os.path.lexists(root / path)
    path = normalize("NFC", path)
    itself = _Pattern(() if path == "." else tuple(path.split("/")), literal=True)
    # "a[1].txt" must not also admit "a1.txt" when it is the name of a file.
    if exists:
        return [itself]
    return [itself, *(_glob(option, under=text.endswith("/")) for option in _alternatives(path))]


def _alternatives(path: str) -> list[str]:
    options = [""]
    for index, piece in enumerate(_BRACES.split(path)):
        choices = piece.split(",") if index % 2 else [piece]
        options = [option + choice for option in options for choice in choices][:_MAX_ALTERNATIVES]
    return options


def _glob(path: str, *, under: bool) -> _Pattern:
    if not re.search(r"[*?\[]", path):
        return _Pattern(tuple(path.split("/")), literal=True)
    parts: list[str] = []
    for part in (path + "/**" if under else path).split("/"):
        if part.startswith("**") and parts[-1:] != ["**"]:
            parts.append("**")
        if part != "**":
            parts.append(re.sub(r"\*+", "*", part))
    if parts[-1] == "**":
        parts.append("*")
    return _Pattern(tuple(parts), literal=False)


def names_hidden(root: Path, pattern: str) -> bool:
    """Whether this pattern, in an outermost scope, would reveal anything that is hidden under `root`."""
    return Bounds(root, ((pattern,),), exclusions=True).names_hidden
