"""Opens a request's data in the user's editor, without holding up the run."""

import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

_RESTORE_SECONDS = 0.1
"""For an editor that is cut short to put the terminal back."""


def editor_command() -> str | None:
    return os.environ.get("VISUAL") or os.environ.get("EDITOR")


class Editor:
    def __init__(self, command: str, text: str, terminal: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="chargehand-")
        self._path = Path(self._folder.name, "request.json")
        self._path.write_text(f"{text}\n", "utf-8")
        self._process = subprocess.Popen([*shlex.split(command), self._path], stdout=terminal, stderr=terminal)

    @property
    def open(self) -> bool:
        return self._process.poll() is None

    def close(self) -> str | None:
        """What was saved, or None if the editor gave up or is cut short."""
        with self._folder:
            if self.open:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_RESTORE_SECONDS)
                return None
            if self._process.returncode != 0 or not self._path.is_file():
                return None
            return self._path.read_text("utf-8", "replace")
