"""Puts a run's open requests to the person at the terminal, one at a time, and records each reply.

One line of typed input, kept here and not by the terminal so that it survives each redrawing.

Opens a request's data in the user's editor, without holding up the run.
"""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from chargehand.cli.live.progress import RunProgress
from chargehand.cli.report import describe_request
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.results import Waiting
from chargehand.team.runs import StoredRun
from chargehand.text.terminal import as_json, escape_controls, fit, hanging_indent, width

_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)?|.", re.DOTALL)
_RESTORE_SECONDS = 0.1
"""For an editor that is cut short to put the terminal back."""


class Prompt:
    def __init__(self, stored: StoredRun, board: RunProgress) -> None:
        self._stored, self._board = stored, board
        self._later: set[str] = set()
        self._replied: dict[str, Waiting] = {}
        self._said: list[str] = []
        self._lead = ""
        self._editing = False
        self._displaced = False
        """The request that was up has gone unanswered, so the next line that is typed may be meant for it."""
        self._line = LineEditor()
        self.request: Waiting | None = None
        self.editor: Editor | None = None
        self.give_up: Callable[[], object] | None = None
        """Called when nothing can move but by a request that was left for later."""

    def advance(self) -> bool:
        """Follows the board, and says whether a new request is up."""
        open_ = self._board.requests
        if self.editor is not None:
            if self.editor.open:
                return False
            editor, self.editor = self.editor, None
            self._edited(editor.close())
        if self.request is not None and self.request.id not in open_:
            self._said.append(f"{self.request.id} was settled elsewhere.")
            self.request, self._displaced = None, True
        if self.request is not None:
            return False
        for id, request in open_.items():
            # A request whose answer was refused comes back as a new object.
            if id not in self._later and self._replied.get(id) is not request:
                self._ask(request)
                return True
        if self._board.root.status == "waiting" and open_ and open_.keys() <= self._later:
            give_up, self.give_up = self.give_up, None
            if give_up is not None:
                give_up()
        return False

    def said(self) -> list[str]:
        """The lines to print for good since the last call."""
        said, self._said = self._said, []
        return said

    def shown(self, columns: int) -> tuple[str, int]:
        return self._line.shown(self._lead, columns)

    def feed(self, typed: str | None, terminal: int) -> None:
        """`typed` is None if there is no keyboard any more."""
        text = "" if typed is None else self._line.feed(typed)
        if self.request is None or text is None:
            return
        self._said.append(escape_controls(self._lead + text))
        if self._displaced:
            self.request, self._displaced = None, False
            self._said += ["That was not sent."] if text.strip() else []
        elif self._editing:
            self._edited(text)
        else:
            self._chosen(self.request, text.strip(), terminal)

    def close(self) -> None:
        if self.editor is not None:
            self.editor.close()
        self.request = self.editor = None

    def _ask(self, request: Waiting) -> None:
        self.request, self._editing, self._line = request, False, LineEditor()
        if self._displaced:
            self._lead = f"Press Enter to see the next request, {request.id}: "
            return
        self._said.append(escape_controls(hanging_indent(describe_request(request), "  ")))
        if request.kind in ("question", "task"):
            self._lead = f"Answer {request.id} (Enter for later, /deny to refuse): "
        else:
            extra = ", [e]dit" if _editable(request) else ", [a]nswer" if _answerable(request) else ""
            rest = ", yes for the [r]est of the run" if request.allowable else ""
            self._lead = f"Approve {request.id}? [y]es{rest}, [n]o{extra}, [l]ater: "

    def _chosen(self, request: Waiting, text: str, terminal: int) -> None:
        stored, run = self._stored, self._board.run
        word, _, note = text.partition(" ")
        word, free = word.lower(), request.kind in ("question", "task")
        if not text or (not free and word in ("l", "later")):
            self._later.add(request.id)
            self.request = None
        elif word in (("/deny",) if free else ("n", "no", "deny")):
            self._reply(request, lambda: stored.deny(run, request.id, note=note))
        elif free:
            value = text if request.kind == "question" else _data_or_text(text)
            self._reply(request, lambda: stored.answer(run, request.id, value=value))
        elif word in ("y", "yes", "approve"):
            self._reply(request, lambda: stored.approve(run, request.id, note=note))
        elif word in ("r", "rest") and request.allowable:
            self._reply(request, lambda: stored.approve(run, request.id, note=note, for_run=True))
            if request.id not in self._later:
                # The run settles these too, so one that was put up would give way to another under the person's hands.
                others = self._board.requests.values()
                self._replied |= {each.id: each for each in others if _allowed_with(request, each)}
        elif word in ("e", "edit") and _editable(request):
            self._edit(request, terminal)
        elif word in ("a", "answer") and _answerable(request):
            self._editing, self._lead, self._line = True, "Its output: ", LineEditor()
        else:
            self._ask(request)

    def _edit(self, request: Waiting, terminal: int) -> None:
        self._editing, self._lead, self._line = True, "Edit: ", LineEditor(as_json(request.detail))
        if command := editor_command():
            try:
                self.editor = Editor(command, as_json(request.detail, indent=2), terminal)
            except (OSError, ValueError) as error:
                self._said.append(escape_controls(f"The editor did not start: {error}"))

    def _edited(self, text: str | None) -> None:
        request = self.request
        assert request is not None
        if text is None or not text.strip():
            self._ask(request)
            return
        try:
            value = msgspec.json.decode(text) if _editable(request) else _data_or_text(text)
        except msgspec.DecodeError as error:
            self._said.append(f"That is not JSON ({error}). Mend it, or go back with Ctrl-U and Enter.")
            self._line = LineEditor(escape_controls(" ".join(line.strip() for line in text.splitlines())))
            return
        self._reply(request, lambda: self._stored.answer(self._board.run, request.id, value=value))

    def _reply(self, request: Waiting, post: Callable[[], str]) -> None:
        self._replied[request.id], self.request = request, None
        try:
            post()
        except ChargehandError as error:
            self._said.append(escape_controls(str(error)))
            self._later.add(request.id)


def _allowed_with(request: Waiting, other: Waiting) -> bool:
    """A request about a function worker has no tool, and its message names the worker."""
    return other.allowable and (other.tool or other.message) == (request.tool or request.message)


def _editable(request: Waiting) -> bool:
    return request.kind == "plan" or (request.kind == "approval" and request.tool is not None)


def _answerable(request: Waiting) -> bool:
    return request.kind in ("failure", "unknown_outcome")


def _data_or_text(text: str) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text


class LineEditor:
    def __init__(self, text: str = "") -> None:
        self._text = text
        self._at = len(text)

    def feed(self, typed: str) -> str | None:
        """The line, once Enter ends it. What was typed after that is dropped, since it answers nothing yet shown."""
        for key in _KEY.findall(typed):
            if key in ("\r", "\n") or (key == "\x04" and not self._text):
                return self._text
            self._press(key.replace("\x1bO", "\x1b["))
        return None

    def shown(self, lead: str, columns: int) -> tuple[str, int]:
        """The part around the cursor, and the cursor's column."""
        if width(lead) > columns - 10:
            lead = f"{fit(lead, columns - 12)}> "
        before = fit(self._text[: self._at][::-1], columns - width(lead) - 1)[::-1]
        return fit(lead + before + self._text[self._at :], columns), width(lead + before)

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
