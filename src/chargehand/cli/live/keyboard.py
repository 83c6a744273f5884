"""Reads keys as they are typed, and gives the terminal back as it was."""

import codecs
import os
import select
import termios
from contextlib import suppress
from typing import Any

_LINE_MODE = termios.ICANON | termios.ECHO


class Keyboard:
    def __init__(self, encoding: str) -> None:
        self._decoder = codecs.getincrementaldecoder(encoding)("ignore")
        self._saved: list[Any] | None = None

    def take(self) -> None:
        """Called for each frame, since suspending the command or opening an editor gives it back."""
        with suppress(termios.error):
            mode = termios.tcgetattr(0)
            self._saved = self._saved or termios.tcgetattr(0)
            if mode[3] & _LINE_MODE:
                mode[3] &= ~_LINE_MODE
                mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
                termios.tcsetattr(0, termios.TCSANOW, mode)

    def release(self) -> None:
        if self._saved is not None:
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._saved)
            self._saved = None

    def forget(self) -> None:
        """Drops what was typed ahead: a `y` must never approve a request that had not been shown."""
        with suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)

    def read(self) -> str | None:
        """None once the terminal has gone."""
        try:
            # Ctrl-Z may have discarded what was there to read.
            if not select.select([0], [], [], 0)[0]:
                return ""
            data = os.read(0, 65_536)
        except OSError:
            return None
        return self._decoder.decode(data) if data else None
