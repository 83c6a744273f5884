"""The two ways to type a reply: one line in the live view, or a file in the user's own editor."""

import os
import re
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from chargehand.text.terminal import fit, width

_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)?|.", re.DOTALL)
_RESTORE_SECONDS = 0.1
"""How long an editor that is terminated gets to restore the terminal."""


class LineEditor:
    """One line of typed input, kept here and not by the terminal so that it survives each redrawing."""

    def __init__(self, text: str = "") -> None:
        self._text = text
        self._at = len(text)

    def feed(self, typed: str) -> str | None:
        """Returns the line once Enter ends it. Keys after Enter are dropped, since they answer nothing yet shown."""
        for key in _KEY.findall(typed):
            if key in ("\r", "\n") or (key == "\x04" and not self._text):
                return self._text
            self._press(key.replace("\x1bO", "\x1b["))
        return None

    def shown(self, label: str, columns: int) -> tuple[str, int]:
        """The part around the cursor, and the cursor's column."""
        if width(label) > columns - 10:
            label = f"{fit(label, columns - 12)}> "
        before = fit(self._text[: self._at][::-1], columns - width(label) - 1)[::-1]
        return fit(label + before + self._text[self._at :], columns), width(label + before)

    def _press(self, key: str) -> None:
        before, after = self._text[: self._at], self._text[self._at :]
        match key:
            case "\x7f" | "\b":
                before = before[:-1]
            case "\x1b[3~" | "\x04":
                after = after[1:]
            case "\x15":
                before = ""
            case "\x17":
                before = re.sub(r"\S*\s*$", "", before, count=1)
            case "\x1b[D":
                before, after = before[:-1], before[-1:] + after
            case "\x1b[C":
                before, after = before + after[:1], after[1:]
            case "\x01" | "\x1b[H" | "\x1b[1~":
                before, after = "", before + after
            case "\x05" | "\x1b[F" | "\x1b[4~":
                before, after = before + after, ""
            case _ if key.isprintable():
                before += key
        self._text, self._at = before + after, len(before)


def editor_command() -> str | None:
    return os.environ.get("VISUAL") or os.environ.get("EDITOR")


class Editor:
    """Opens a request's data in the user's editor, without holding up the run."""

    def __init__(self, command: str, text: str, terminal: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="chargehand-")
        self._path = Path(self._folder.name, "request.json")
        self._path.write_text(f"{text}\n", "utf-8")
        self._process = subprocess.Popen([*shlex.split(command), self._path], stdout=terminal, stderr=terminal)

    @property
    def open(self) -> bool:
        return self._process.poll() is None

    def close(self) -> bytes | None:
        """What was saved, or None if the editor gave up or is cut short."""
        with self._folder:
            if self.open:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_RESTORE_SECONDS)
                return None
            if self._process.returncode != 0 or not self._path.is_file():
                return None
            return self._path.read_bytes()
