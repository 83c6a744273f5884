"""The command's standard streams. Stdout is kept for results, and whatever else the process prints goes to stderr."""

import codecs
import io
import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from chargehand.text.format import dollars
from chargehand.text.terminal import as_json, escape_controls

if TYPE_CHECKING:
    from chargehand.contracts.messages import Usage


class OutputStream:
    """A private copy of a standard stream, which user code can neither write to nor close."""

    def __init__(self, number: int, encoding: str | None) -> None:
        self.fd = os.dup(number)
        self.terminal = os.isatty(self.fd)
        self.encoding = codecs.lookup(encoding or "utf-8").name

    @property
    def unicode(self) -> bool:
        return self.encoding == "utf-8"

    def write(self, text: str, encoding: str | None = None) -> None:
        data = memoryview(text.encode(encoding or self.encoding, "backslashreplace"))
        while data:
            try:
                data = data[os.write(self.fd, data) :]
            except BlockingIOError:
                select.select([], [self.fd], [])


class Streams:
    """Private copies of stdout and stderr. Every method but `print_exactly` escapes control codes."""

    def __init__(self) -> None:
        # A standard stream that was closed must not lend its number to the journal.
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(spare, True)
        os.close(spare)
        self.out = OutputStream(1, getattr(sys.stdout, "encoding", None))
        self.err = OutputStream(2, getattr(sys.stderr, "encoding", None))
        self.lost = False
        """True once a result could not be written for a reason other than a closed pipe."""

    def divert(self) -> None:
        """Points stdout at stderr. The descriptors are changed, so that C code and child processes follow too."""
        os.dup2(2, 1)
        raw = _Stderr(self.err.terminal)
        sys.stdout = sys.stderr = io.TextIOWrapper(raw, self.err.encoding, "backslashreplace", line_buffering=True)

    @property
    def foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self.err.fd) == os.getpgrp()
        except OSError:
            return True  # not the controlling terminal, so job control does not apply

    @property
    def interactive(self) -> bool:
        return self.err.terminal and os.isatty(0) and self.foreground

    def print_stderr(self, *lines: str, end: str = "\n") -> None:
        if lines:
            with suppress(OSError):
                self.err.write(escape_controls("\n".join(lines)) + end)

    def print(self, *lines: str) -> None:
        if lines:
            self._write_result(escape_controls("\n".join(lines)))

    def print_exactly(self, text: str, encoding: str | None = None) -> None:
        """Writes every character to a file or a pipe. Control codes are escaped only for a terminal."""
        if self.out.terminal:
            self._write_result(escape_controls(text))
        else:
            self._write_result(text, encoding)

    def print_json(self, data: object) -> None:
        self._write_result(as_json(data, indent=2, ascii=not self.out.unicode))

    def _write_result(self, text: str, encoding: str | None = None) -> None:
        try:
            self.out.write(text if text.endswith("\n") else f"{text}\n", encoding)
        except BrokenPipeError:
            pass  # as with `| head`: the reader has all that it wants
        except OSError as error:
            self.lost = True
            self.print_stderr(f"error: Can't write to stdout: {error.strerror}.")


class _Stderr(io.FileIO):
    """Descriptor 2. It stays a terminal while the live view reads it through a pipe, so progress bars still draw."""

    def __init__(self, terminal: bool) -> None:
        super().__init__(2, "w", closefd=False)
        self._terminal = terminal

    def isatty(self) -> bool:
        return self._terminal


def format_usage(usage: "Usage | None") -> str:
    if usage is None or not usage.tokens:
        return ""
    return f"{usage.tokens:,} tokens" + (f" {dollars(usage.usd)}" if usage.usd else "")


def format_tokens(usage: "Usage", unmetered: Sequence[str]) -> str:
    """A token count. A plus sign marks a figure that leaves out unmetered workers."""
    return f"{usage.tokens:,}{'+' if unmetered else ''}"


def format_cost(usage: "Usage", unmetered: Sequence[str] = (), priced_usd: float = 0.0) -> str:
    """A cost. A plus sign marks a figure that leaves out unmetered workers, or models with no price."""
    if usage.usd is not None:
        return dollars(usage.usd) + ("+" if unmetered else "")
    if priced_usd:
        return f"{dollars(priced_usd)}+"
    return "unknown" if usage.tokens or unmetered else "-"
