"""Catches what workers and libraries print while the tree is drawn, so that it can go above the tree."""

import codecs
import os
import re
import sys
from contextlib import suppress

from chargehand.cli.streams import Outlet
from chargehand.cli.text import clean

LONGEST_LINE = 65_536
_STYLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Prints:
    def __init__(self, terminal: Outlet) -> None:
        self._terminal = terminal
        self._decoder = codecs.getincrementaldecoder(terminal.encoding)("replace")
        self._rest = ""
        self.fd, self._inlet = os.pipe()
        os.set_blocking(self.fd, False)
        for number in (1, 2):
            os.dup2(self._inlet, number)

    @property
    def unfinished(self) -> str:
        """The line that is still being written, such as a progress bar."""
        return _shown(self._rest)

    def read(self) -> list[str]:
        """The lines finished since the last call."""
        with suppress(BlockingIOError):
            self._rest += self._decoder.decode(os.read(self.fd, 2**20))
        *lines, rest = self._rest.split("\n")
        self._rest = rest[max(rest.rstrip("\r").rfind("\r"), 0) :]
        if len(self._rest) > LONGEST_LINE:
            lines.append(self._rest)
            self._rest = ""
        return [_shown(line) for line in lines]

    def release(self) -> None:
        """The pipe stays open, for any process that still has it."""
        with suppress(OSError, ValueError):
            sys.stderr.flush()
        for number in (1, 2):
            os.dup2(self._terminal.fd, number)


def _shown(line: str) -> str:
    """What would be left on the screen, without its colours."""
    return clean(_STYLE.sub("", line).rstrip("\r").rpartition("\r")[2])
