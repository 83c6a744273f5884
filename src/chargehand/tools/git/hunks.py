"""Shows a diff with its line numbers, as passages that lead back to those lines."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.contracts.tooling import ToolOutput, Unreadable
from chargehand.tools.git.diffs import FileDiff, Line

_NUMBER_WIDTH = 8


def blocks_of(files: Iterable[FileDiff], size: int) -> Iterator[ToolOutput]:
    """One block a hunk, or several of about `size` characters for a long one."""
    for file in files:
        if not file.hunks:
            gaps = (Unreadable(file.path, "it is binary data, not text"),) if file.binary else ()
            yield ToolOutput(f"[{file.path}] {_what(file)}", (Passage(file.path, _what(file)),), gaps)
        for hunk in file.hunks:
            for lines in _pieces(hunk.lines, size):
                yield _block(file, lines, size)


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
