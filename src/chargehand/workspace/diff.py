"""Parses git's unified diffs, and shows them with line numbers, as passages that lead back to those lines."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.contracts.tools import ToolOutput, UnreadableFile
from chargehand.text.decode import decode_document
from chargehand.workspace.scope import printable

Status = Literal["added", "deleted", "modified", "renamed", "copied"]
_SHORT_LINE = 200
"""No page or piece of a diff cuts a line of this length."""
_FILE = re.compile(rb"^diff --git ", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_STATUSES: dict[bytes, Status] = {
    b"new file mode": "added",
    b"deleted file mode": "deleted",
    b"rename from": "renamed",
    b"copy from": "copied",
}
_FIELD = re.compile(rb"^((?:new|deleted) file mode|(?:rename|copy) (?:from|to)|(?:old|new) mode) (.*)", re.MULTILINE)
_NUMBER_WIDTH = 8


class Line(Struct, frozen=True):
    sign: str
    """`+`, `-`, or a space for context."""
    text: str
    old: int | None
    """The line's number before the change. An added line has none."""
    new: int | None
    """The line's number after the change. A removed line has none."""


class Hunk(Struct, frozen=True):
    heading: str
    """The enclosing function or section, as git guesses it."""
    lines: tuple[Line, ...]


class FileDiff(Struct, frozen=True):
    path: str
    """After the change or, for a deleted file, before it."""
    old_path: str
    status: Status
    hunks: tuple[Hunk, ...] = ()
    binary: bool = False
    modes: tuple[str, str] | None = None
    """Before and after, if they differ."""

    @property
    def added(self) -> int:
        return sum(line.sign == "+" for hunk in self.hunks for line in hunk.lines)

    @property
    def removed(self) -> int:
        return sum(line.sign == "-" for hunk in self.hunks for line in hunk.lines)


def parse_diff(patch: bytes) -> list[FileDiff]:
    """The files of a patch that `run_git` returned. Paths are spelled as the `files` tools spell them."""
    # Every line of a hunk has a sign before it, so no file's content can pass for this header.
    return [_file(section) for section in _FILE.split(patch)[1:]]


def redacted_diff(file: FileDiff, redact: Callable[[str], str]) -> FileDiff:
    """Redacts the hunks with a secret that a cut could split: one that spans lines, or is in a long line."""
    return replace(file, hunks=tuple(_redacted_hunk(hunk, redact) for hunk in file.hunks))


def blocks_of(files: Iterable[FileDiff], size: int) -> Iterator[ToolOutput]:
    """One block a hunk, or several of about `size` characters for a long one."""
    for file in files:
        if not file.hunks:
            gaps = (UnreadableFile(file.path, "it is binary data, not text"),) if file.binary else ()
            yield ToolOutput(f"[{file.path}] {_what(file)}", (Passage(file.path, _what(file)),), gaps)
        for hunk in file.hunks:
            for lines in _pieces(hunk.lines, size):
                yield _block(file, lines, size)


def _redacted_hunk(hunk: Hunk, redact: Callable[[str], str]) -> Hunk:
    texts = [line.text for line in hunk.lines]
    cleaned = redact("\n".join(texts)).split("\n")
    if not texts or cleaned in (texts, [redact(text) if len(text) <= _SHORT_LINE else text for text in texts]):
        return hunk
    # A secret of several lines leaves one mark. Blank lines after it keep the later ones at their numbers.
    after = 1 + next(at for at, (old, new) in enumerate(zip(texts, cleaned, strict=False)) if old != new)
    cleaned[after:after] = [""] * (len(texts) - len(cleaned))
    return replace(hunk, lines=tuple(replace(line, text=text) for line, text in zip(hunk.lines, cleaned, strict=True)))


def _file(section: bytes) -> FileDiff:
    header, mark, body = section.partition(b"\n@@ ")
    names = header.partition(b"\n")[0]
    fields = dict(_FIELD.findall(header))
    status: Status = next((status for field, status in _STATUSES.items() if field in fields), "modified")
    if status in ("renamed", "copied"):
        verb = b"rename" if status == "renamed" else b"copy"
        old_path, path = _path(fields[verb + b" from"]), _path(fields[verb + b" to"])
    else:
        # The two names are the same, so the middle is found even if they hold spaces.
        old_path = path = _path(names[len(names) // 2 + 1 :]).removeprefix("b/")
    modes = (fields[b"old mode"].decode(), fields[b"new mode"].decode()) if b"old mode" in fields else None
    binary = b"\nBinary files " in header or b"\nGIT binary patch" in header
    return FileDiff(path, old_path, status, _hunks(_lines(mark[1:] + body)), binary, modes)


def _path(written: bytes) -> str:
    if quoted := _QUOTED.fullmatch(written):
        written = codecs.decode(quoted[1], "unicode_escape").encode("latin-1")
    return printable(os.fsdecode(written))


def _lines(body: bytes) -> list[str]:
    """Decodes a diff's lines. Only a line feed ends a line for git, so nothing else may shift the numbers."""
    # A lone carriage return is spelled out, since it ends a comment in many languages.
    body = body.replace(b"\r\n", b"\n").replace(b"\r", b"<CR>")
    try:
        return decode_document(body).split("\n")
    except ValueError:  # A change that can't be decoded is still shown, since leaving it out would hide it.
        return body.decode(errors="replace").split("\n")


def _hunks(rows: list[str]) -> tuple[Hunk, ...]:
    starts = [(at, found) for at, row in enumerate(rows) if (found := _HUNK.match(row))]
    ends = [at for at, _ in starts[1:]] + [len(rows)]
    return tuple(_hunk(header, rows[at + 1 : end]) for (at, header), end in zip(starts, ends, strict=False))


def _hunk(header: re.Match[str], rows: list[str]) -> Hunk:
    old, new = int(header[1]), int(header[3])
    old_end, new_end = old + int(header[2] or 1), new + int(header[4] or 1)
    lines = []
    for row in rows:
        if old >= old_end and new >= new_end:
            break
        if (sign := row[:1] or " ") in "+- ":
            text = row[1:].removeprefix("\ufeff")
            lines.append(Line(sign, text, None if sign == "+" else old, None if sign == "-" else new))
            old, new = old + (sign != "+"), new + (sign != "-")
    return Hunk(header[5], tuple(lines))


def _what(file: FileDiff) -> str:
    status = f"{file.status} from {file.old_path}" if file.path != file.old_path else file.status
    mode = f", mode {file.modes[0]} to {file.modes[1]}" if file.modes else ""
    return f"{status}{mode}{', binary' if file.binary else ''}"


def _pieces(lines: Iterable[Line], size: int) -> Iterator[list[Line]]:
    piece: list[Line] = []
    used = 0
    for line in lines:
        # A line that will be cut ends its piece, so that no passage joins text that was not adjacent.
        if piece and used + len(line.text) + _NUMBER_WIDTH > size:
            yield piece
            piece, used = [], 0
        piece.append(line)
        used += len(line.text) + _NUMBER_WIDTH
    if piece:
        yield piece


def _block(file: FileDiff, whole: list[Line], size: int) -> ToolOutput:
    lines = [replace(line, text=line.text[:size]) for line in whole]
    passages = []
    if kept := [line for line in lines if line.new is not None]:
        passages.append(Passage(file.path, "\n".join(line.text for line in kept), kept[0].new))
    for sign, group in groupby(lines, lambda line: line.sign):
        if sign == "-":
            removed = list(group)
            passages.append(Passage(file.old_path, "\n".join(line.text for line in removed), removed[0].old))
    rows = [f"{line.new or line.old} {line.sign} {line.text}" for line in lines]
    if lines != whole:
        rows.append("(The rest of this line is left out.)")
    return ToolOutput("\n".join([f"[{passages[0].label}] {_what(file)}", *rows]), tuple(passages))
