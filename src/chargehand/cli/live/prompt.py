"""Puts a run's open requests to the person at the terminal, one at a time, and records each reply."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from chargehand.cli.live.editors import Editor, LineEditor, editor_command
from chargehand.cli.live.progress import RunProgress
from chargehand.cli.report import describe_request
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.results import Waiting
from chargehand.team.runs import StoredRun
from chargehand.text.terminal import as_json, escape_controls, hanging_indent


class Prompt:
    """The state of the dialogue. `Screen` draws it and feeds it keys."""

    def __init__(self, stored: StoredRun, progress: RunProgress) -> None:
        self._stored, self._progress = stored, progress
        self._postponed: set[str] = set()
        self._replied: dict[str, Waiting] = {}
        self._output: list[str] = []
        self._label = ""
        self._editing = False
        self._displaced = False
        """True if the request on screen was settled elsewhere, so the next line typed may have been meant for it."""
        self._line = LineEditor()
        self.request: Waiting | None = None
        self.editor: Editor | None = None
        self.give_up: Callable[[], object] | None = None
        """Called when the run can continue only through requests that the person has postponed."""

    def advance(self) -> bool:
        """Catches up with the run's open requests. Returns True if a new request is now shown."""
        open_ = self._progress.requests
        if self.editor is not None:
            if self.editor.open:
                return False
            editor, self.editor = self.editor, None
            self._editor_closed(editor.close())
        if self.request is not None and self.request.id not in open_:
            self._output.append(f"{self.request.id} was settled elsewhere.")
            self.request, self._displaced = None, True
        if self.request is not None:
            return False
        for id, request in open_.items():
            # A request whose answer was refused comes back as a new object.
            if id not in self._postponed and self._replied.get(id) is not request:
                self._ask(request)
                return True
        if self._progress.root.status == "waiting" and open_ and open_.keys() <= self._postponed:
            give_up, self.give_up = self.give_up, None
            if give_up is not None:
                give_up()
        return False

    def take_output(self) -> list[str]:
        """The lines to print above the live view, since the last call."""
        lines, self._output = self._output, []
        return lines

    def shown(self, columns: int) -> tuple[str, int]:
        return self._line.shown(self._label, columns)

    def feed(self, typed: str | None, terminal: int) -> None:
        """Handles typed keys. `typed` is None if the keyboard has gone."""
        text = "" if typed is None else self._line.feed(typed)
        if self.request is None or text is None:
            return
        self._output.append(escape_controls(self._label + text))
        if self._displaced:
            self.request, self._displaced = None, False
            self._output += ["That was not sent."] if text.strip() else []
        elif self._editing:
            self._edited(text)
        else:
            self._handle_choice(self.request, text.strip(), terminal)

    def close(self) -> None:
        if self.editor is not None:
            self.editor.close()
        self.request = self.editor = None

    def _ask(self, request: Waiting) -> None:
        self.request, self._editing, self._line = request, False, LineEditor()
        if self._displaced:
            self._label = f"Press Enter to see the next request, {request.id}: "
            return
        self._output.append(escape_controls(hanging_indent(describe_request(request), "  ")))
        if request.kind in ("question", "task"):
            self._label = f"Answer {request.id} (Enter for later, /deny to refuse): "
        else:
            extra = ", [e]dit" if _editable(request) else ", [a]nswer" if _answerable(request) else ""
            rest = ", yes for the [r]est of the run" if request.allowable else ""
            self._label = f"Approve {request.id}? [y]es{rest}, [n]o{extra}, [l]ater: "

    def _handle_choice(self, request: Waiting, text: str, terminal: int) -> None:
        stored, run = self._stored, self._progress.run
        word, _, note = text.partition(" ")
        word, free_text = word.lower(), request.kind in ("question", "task")
        if not text or (not free_text and word in ("l", "later")):
            self._postponed.add(request.id)
            self.request = None
        elif word in (("/deny",) if free_text else ("n", "no", "deny")):
            self._reply(request, lambda: stored.deny(run, request.id, note=note))
        elif free_text:
            value = text if request.kind == "question" else _data_or_text(text)
            self._reply(request, lambda: stored.answer(run, request.id, value=value))
        elif word in ("y", "yes", "approve"):
            self._reply(request, lambda: stored.approve(run, request.id, note=note))
        elif word in ("r", "rest") and request.allowable:
            self._reply(request, lambda: stored.approve(run, request.id, note=note, for_run=True))
            if request.id not in self._postponed:
                # The approval settles these requests too. If one were shown, it would vanish while the person typed.
                others = self._progress.requests.values()
                self._replied |= {each.id: each for each in others if _allowed_with(request, each)}
        elif word in ("e", "edit") and _editable(request):
            self._edit(request, terminal)
        elif word in ("a", "answer") and _answerable(request):
            self._editing, self._label, self._line = True, "Its output: ", LineEditor()
        else:
            self._ask(request)

    def _edit(self, request: Waiting, terminal: int) -> None:
        self._editing, self._label, self._line = True, "Edit: ", LineEditor(as_json(request.detail))
        if command := editor_command():
            try:
                self.editor = Editor(command, as_json(request.detail, indent=2), terminal)
            except (OSError, ValueError) as error:
                self._output.append(escape_controls(f"The editor did not start: {error}"))

    def _editor_closed(self, saved: bytes | None) -> None:
        try:
            text = None if saved is None else saved.decode("utf-8-sig")
        except UnicodeDecodeError:
            self._output.append("The editor did not save UTF-8 text, so nothing was sent.")
            text = None
        self._edited(text)

    def _edited(self, text: str | None) -> None:
        request = self.request
        assert request is not None
        if text is None or not text.strip():
            self._ask(request)
            return
        try:
            value = msgspec.json.decode(text) if _editable(request) else _data_or_text(text)
        except msgspec.DecodeError as error:
            self._output.append(f"That is not JSON ({error}). Correct it, or go back with Ctrl-U and Enter.")
            self._line = LineEditor(escape_controls(" ".join(line.strip() for line in text.splitlines())))
            return
        self._reply(request, lambda: self._stored.answer(self._progress.run, request.id, value=value))

    def _reply(self, request: Waiting, post: Callable[[], str]) -> None:
        self._replied[request.id], self.request = request, None
        try:
            post()
        except ChargehandError as error:
            self._output.append(escape_controls(str(error)))
            self._postponed.add(request.id)


def _allowed_with(request: Waiting, other: Waiting) -> bool:
    """Whether approving `request` for the run settles `other`. For a function worker, the message names the worker."""
    return other.allowable and (other.tool or other.message) == (request.tool or request.message)


def _editable(request: Waiting) -> bool:
    return request.kind == "plan" or (request.kind == "approval" and request.tool is not None)


def _answerable(request: Waiting) -> bool:
    return request.kind in ("failure", "unknown_outcome")


def _data_or_text(text: str) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text
