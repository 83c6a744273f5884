"""Drives one run in this process, on asyncio: decide, record, then act."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, Stop
from chargehand.contracts.errors import Failure
from chargehand.core import Core, State
from chargehand.engines.hearing import REOPENING, hear
from chargehand.steps.desk import Desk
from chargehand.steps.dispatch import perform
from chargehand.store import Journal

INBOX_POLL = 0.1
STOP_PATIENCE = 0.5
"""Async code that ignores its cancellation is left behind after this long."""

Observer = Callable[[Sequence[e.Event], State], None]
"""Told of events once they are committed."""

after_commit: ContextVar[Callable[[], None]] = ContextVar("chargehand_after_commit", default=lambda: None)
"""Called between recording a step and acting on it. What it raises ends the process's part as a crash would."""


class LocalEngine:
    def __init__(self, journal: Journal, state: State, desk: Desk, observe: Observer, *, wait: bool = False) -> None:
        """With `wait`, a run that can only wait for people stays live until they answer."""
        self._journal, self._observe, self._wait = journal, observe, wait
        self._core = Core(state)
        self._desk = replace(desk, report=self._post)
        self._arrived: list[e.Event] = []
        self._bell = asyncio.Event()
        self._calls: dict[int, asyncio.Task[e.CallEvent]] = {}
        self._tasks: dict[int, str] = {}
        self._stopping: set[int] = set()
        self._fault: BaseException | None = None
        self._interrupted = False
        self._next_poll = 0.0
        # The journal keeps wall time, and a deadline must not jump when the wall clock does.
        self._epoch = time.time() - time.monotonic()

    async def drive(self, first: e.RunStarted | e.RunResumed) -> None:
        """Returns when the run ends or pauses. If cancelled, it first records the run as interrupted."""
        self._arrived.append(first)
        loop = asyncio.create_task(self._loop())
        try:
            await asyncio.shield(loop)
        except asyncio.CancelledError:
            self._interrupted = True
            self._bell.set()
            await asyncio.shield(loop)
            raise

    async def _loop(self) -> None:
        with ThreadPoolExecutor(1, "chargehand-journal") as writer:
            try:
                while await self._step(writer):
                    await self._sleep()
            finally:
                for task in self._calls.values():
                    task.cancel()
                if self._calls:
                    await asyncio.wait(self._calls.values(), timeout=STOP_PATIENCE)

    async def _step(self, writer: ThreadPoolExecutor) -> bool:
        """Everything that arrived during the last commit shares the next one. Says whether to go on."""
        if self._fault is not None:
            raise self._fault
        state, interrupted = self._core.state, self._interrupted
        self._bell.clear()
        heard = self._read_inbox() if not interrupted else []
        arrived, self._arrived = self._arrived + self._redactions(), []
        step = self._core.handle(self._now(), *arrived, *([e.Interrupted()] if interrupted else []))
        stopped = {command.call for command in step.commands if isinstance(command, Stop)}
        for call in stopped & self._calls.keys():
            self._calls[call].cancel()
            self._stopping.add(call)
        if step.events or heard:
            batch = self._journal.prepare(step.events, state, heard)
            await asyncio.get_running_loop().run_in_executor(writer, self._journal.write, batch)
            self._journal.values.saved(batch.blobs)
            after_commit.get()()
            self._observe(step.events, state)
        for command in step.commands:
            if isinstance(command, Call) and command.call not in stopped:
                self._launch(command)
        if state.status == "running":
            return True
        waiting = self._wait and bool(state.requests) and not state.ended
        return not interrupted and (waiting or bool(self._journal.inbox()))

    def _redactions(self) -> list[e.Event]:
        """Later tasks get the redacted text too, so it must not change in silence."""
        said = (f"Text that matched a secret in {name} was redacted." for name in self._journal.values.redact.met)
        return [e.Warned(message) for message in said if message not in self._core.state.warnings]

    def _read_inbox(self) -> list[int]:
        state = self._core.state
        if not self._journal.run or (self._now() < self._next_poll and state.status == "running"):
            return []
        self._next_poll = self._now() + INBOX_POLL
        heard, reopened = [], False
        for number, word in self._journal.inbox().items():
            if reopened and word.request:
                # An answer is checked against its request, which the words before it may withdraw.
                self._next_poll = 0.0
                break
            heard.append(number)
            reopened |= word.kind in REOPENING
            if (event := hear(word, state, self._desk)) is not None:
                self._arrived.append(event)
        return heard

    async def _sleep(self) -> None:
        wake_at = self._core.wake_at
        delay = INBOX_POLL if wake_at is None else min(INBOX_POLL, wake_at - self._now())
        timer = asyncio.get_running_loop().call_later(max(0.0, delay), self._bell.set)
        await self._bell.wait()
        timer.cancel()

    def _launch(self, command: Call) -> None:
        call, id = command.call, command.job.task
        dying = [self._calls[each] for each in self._stopping if self._tasks[each] == id]

        async def make() -> e.CallEvent:
            if dying:  # A task's next call must not overlap one that is still being killed or is cleaning up.
                await asyncio.wait(dying, timeout=STOP_PATIENCE)
            return await perform(self._desk, command)

        def land(task: asyncio.Task[e.CallEvent]) -> None:
            del self._calls[call], self._tasks[call]
            self._stopping.discard(call)
            if task.cancelled():
                # The core ignores this for a call that it stopped. Any other would be waited for until its deadline.
                self._post(e.CallFailed(id, call, Failure("error", "The call cancelled itself."), unknown=True))
            elif error := task.exception():
                self._fault = error
                self._bell.set()
            else:
                self._post(task.result())

        self._calls[call], self._tasks[call] = asyncio.create_task(make()), id
        self._calls[call].add_done_callback(land)

    def _post(self, event: e.Event) -> None:
        self._arrived.append(event)
        self._bell.set()

    def _now(self) -> float:
        return self._epoch + time.monotonic()
