"""Makes a run's `answer.delta` and `answer.reset` updates, from drafts and then from the recorded answer."""

from collections.abc import Callable
from time import time
from typing import NamedTuple

from chargehand.agent.templates import compact_json
from chargehand.contracts.plans import Bundle
from chargehand.contracts.results import PREAMBLE, Update
from chargehand.core import State
from chargehand.core.answering import writes_answer
from chargehand.core.merge import with_rejection
from chargehand.store import BlobStore
from chargehand.trace.result import result_of


def answer_text(id: str, state: State, values: BlobStore) -> str:
    """The run's answer, with secrets redacted. Data that a model wrote is JSON, and any other data is left out."""
    outcome = state.root.outcome if state.root.ended else None
    if outcome is None or outcome.output is None or isinstance(outcome.output, Bundle):
        return ""
    if not values.raw(outcome.output).startswith(b'"'):
        data = values.get(outcome.output) if outcome.said else None
        return "" if data is None else compact_json(data)
    if state.rules(state.root).cite:  # Its answer ends with its sources.
        return str(result_of(id, state, values).output)
    return with_rejection(state, values.get(outcome.output))


class _Writer(NamedTuple):
    task: str
    call: int
    attempt: int


class AnswerStream:
    """Keeps the deltas since the last reset equal to the current draft and, in the end, to the answer."""

    def __init__(self, id: str, values: BlobStore, emit: Callable[[Update], None]) -> None:
        self._id, self._values, self._emit = id, values, emit
        self._sent: list[str] = []
        self._writer: _Writer | None = None
        self._settled: object = None
        """The run's outcome, once it has been sent."""

    def write(self, state: State, call: int, text: str | None) -> None:
        """Sends the next piece of a call's draft. None withdraws the draft."""
        if (running := state.in_flight.get(call)) is None:
            return
        task = state.tasks[running.started.task]
        if text is None or self._writer is None or self._writer.call != call:
            self._reset()
            self._writer, self._settled = _Writer(task.id, call, task.attempts), None
        self._send(text or "")

    def replace(self, state: State, call: int, text: str) -> None:
        """Sends what is new in a call's whole draft so far."""
        self.write(state, call, "")
        self._settle(text)

    def end_preamble(self, call: int) -> None:
        """Withdraws the draft of a call whose reply went on to call tools."""
        if self._writer is not None and self._writer.call == call:
            self._reset(PREAMBLE)

    def update(self, state: State) -> None:
        """Withdraws a draft that can no longer become the answer, and completes the answer once there is one."""
        if state.root.ended:
            if state.root.outcome is None or state.root.outcome is not self._settled:
                self._settle(answer_text(self._id, state, self._values))
                self._writer, self._settled = None, state.root.outcome
        elif self._sent and not (state.status == "running" and self._stands(state)):
            self._reset()
            self._writer = self._settled = None

    def _stands(self, state: State) -> bool:
        if self._writer is None or (task := state.tasks.get(self._writer.task)) is None:
            return False
        if self._writer.call in state.in_flight:
            return True
        if task.ended:
            return task.status == "succeeded" and writes_answer(state, task)
        attempt = task.attempt if task.attempts == self._writer.attempt else None
        return attempt is not None and (attempt.outcome or attempt.draft) is not None

    def _settle(self, answer: str) -> None:
        if not answer.startswith(sent := "".join(self._sent)):
            self._reset()
            sent = ""
        self._send(answer[len(sent) :])

    def _send(self, text: str) -> None:
        if text:
            self._sent.append(text)
            self._emit(Update("answer.delta", time(), text=text))

    def _reset(self, message: str = "") -> None:
        if self._sent:
            self._sent = []
            self._emit(Update("answer.reset", time(), message=message))
