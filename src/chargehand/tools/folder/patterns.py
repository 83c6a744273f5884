"""Matches paths against the glob patterns of a scope."""

import os
import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from unicodedata import normalize

from chargehand.contracts.tooling import Scope

_GENERATED = ("node_modules", "__pycache__")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 64


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _GENERATED


@dataclass(frozen=True)
class _Pattern:
    parts: tuple[str, ...]
    literal: bool

    def matches(self, names: list[str], *, folder: bool, hiding: bool) -> bool:
        """Whether the path matches or, for a folder, whether something in it could."""
        if self.literal:
            if tuple(names[: len(self.parts)]) != self.parts[: len(names)]:
                return False
            if len(names) < len(self.parts):
                return folder
            return not (hiding and any(map(is_hidden, names[len(self.parts) :])))
        # Tracking every position at once keeps a pattern with many `**` from taking exponential time.
        positions = self._past_stars({0})
        for name in names:
            positions = self._past_stars(
                {at + (self.parts[at] != "**") for at in positions if self._takes(at, name, hiding)}
            )
        return any(at < len(self.parts) for at in positions) if folder else len(self.parts) in positions

    def _past_stars(self, positions: set[int]) -> set[int]:
        return positions | {at + 1 for at in positions if self.parts[at : at + 1] == ("**",)}

    def _takes(self, at: int, name: str, hiding: bool) -> bool:
        if at == len(self.parts):
            return False
        part = self.parts[at]
        if hiding and is_hidden(name) and not is_hidden(part):
            return False
        return part == name or fnmatchcase(name, part)


class Bounds:
    """A scope, ready to be asked about paths relative to `root`."""

    def __init__(self, root: Path, scope: Scope) -> None:
        self._groups = [[pattern for text in group for pattern in _parse(root, text)] for group in scope or ((".",),)]

    def admits(self, path: str, *, folder: bool = False) -> bool:
        names = normalize("NFC", path).split("/")
        # Only the outermost packet can reveal hidden files, or an inner one could widen what it was given.
        return all(
            any(pattern.matches(names, folder=folder, hiding=depth == 0) for pattern in group)
            for depth, group in enumerate(self._groups)
        )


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
