"""The local engine: drives one run in this process, on asyncio. Each step decides, records, and then acts."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from chargehand.agent.context import RunContext
from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, CallFunction, CallModel, StopCall
from chargehand.contracts.errors import Failure
from chargehand.core import Core, State
from chargehand.core.limits.shared import SharedLimits
from chargehand.engines.base import Clock, rate_lock, to_events
from chargehand.engines.flusher import Flusher
from chargehand.engines.reservations import Reservations
from chargehand.handlers.dispatch import execute_command
from chargehand.process.capacity import retry_shortages
from chargehand.process.stalls import on_stall, timed, timing_tasks
from chargehand.store import Journal
from chargehand.store.journal import gc_paused

INBOX_POLL = 0.1
HELD_POLL = 0.005
STOP_GRACE_SECONDS = 0.5
"""Async code that ignores its cancellation is left behind after this long."""
Observer = Callable[[Sequence[e.Event], State], None]
"""Called with events once they are committed."""
after_commit: ContextVar[Callable[[], None]] = ContextVar("chargehand_after_commit", default=lambda: None)
"""A hook for tests of crashes, called between recording a step and acting on it.

An exception from it stops the engine as a crash would.
"""


class LocalEngine:
    """Feeds events to the core, commits each step to the journal, and runs the step's calls as asyncio tasks."""

    def __init__(
        self,
        journal: Journal,
        state: State,
        run_ctx: RunContext,
        observe: Observer,
        *,
        wait: bool = False,
        hold: Callable[[], bool] = bool,
        shared: SharedLimits | None = None,
    ) -> None:
        """With `wait`, a run that can only wait for people stays live until they answer.

        No task starts while `hold` returns True.
        """
        self._journal, self._observe, self._wait, self._hold = journal, observe, wait, hold
        self._core = Core(state, shared=shared)
        self._reservations = Reservations(self._core, journal)
        self._run_ctx = replace(run_ctx, report=self._receive)
        self._loop = asyncio.get_running_loop()
        self._disk = ThreadPoolExecutor(1, "chargehand-journal")
        self._flusher = Flusher(
            partial(self._loop.run_in_executor, self._disk, journal.flush), self._launch, self._fail
        )
        self._arrived: list[e.Event] = []
        self._wakeup = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._heartbeats: dict[int, e.Heartbeat] = {}
        self._stalled = 0.0
        self._stalls: dict[int, float] = {}
        self._batches: dict[int, int] = {}
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._stopping: dict[asyncio.Task[None], str] = {}
        self._error: BaseException | None = None
        self._interrupted = False
        self._next_poll = 0.0
        self._now = Clock()

    async def drive(self, first: e.RunStarted | e.RunResumed) -> None:
        """Returns when the run ends or pauses. If cancelled, it first records the run as interrupted."""
        await retry_shortages(partial(self._loop.run_in_executor, self._disk, bool))  # Starts the journal's thread.
        self._arrived.append(first)
        steps = asyncio.create_task(self._steps())
        try:
            await asyncio.shield(steps)
        except asyncio.CancelledError:
            self._interrupted = True
            self._journal.hurry()
            self._wakeup.set()
            await asyncio.shield(steps)
            raise

    async def _steps(self) -> None:
        on_stall.set(None)  # This run may have been started by another run's task.
        with self._disk, timing_tasks(self._add_stall):
            try:
                running = await self._step(first=True)
                while running:
                    await self._sleep()
                    running = await self._step()
            finally:
                self._core.shared.leave()
                for task in self._calls.values():
                    task.cancel()
                try:
                    await self._flusher.close()
                finally:
                    if left := [*self._calls.values(), *self._stopping]:
                        await asyncio.wait(left, timeout=STOP_GRACE_SECONDS)
        if self._error is not None:
            raise self._error

    async def _step(self, *, first: bool = False) -> bool:
        """Handles all that has arrived since the last step, in one commit. Returns whether the run goes on."""
        if self._error is not None:
            raise self._error
        answers = None
        if not self._interrupted and self._reservations.is_due(self._now()):
            answers = await self._loop.run_in_executor(self._disk, self._reservations.answer, self._now())
        state, interrupted = self._core.state, self._interrupted
        self._wakeup.clear()
        consumed = self._read_inbox() if not interrupted else []
        arrived = [
            *self._heartbeats.values(),
            *self._arrived,
            *map(e.WarningIssued, self._journal.values.redact.take_notices()),
        ]
        if self._stalled:
            arrived.insert(0, e.LoopBlocked(self._stalled, self._stalls))
            self._stalled, self._stalls = 0.0, {}
        self._arrived, self._heartbeats = [], {}
        self._core.held = self._hold()
        # The first step adopts a whole plan, or looks at every open task.
        with gc_paused() if first else nullcontext(), rate_lock(self._core):
            if interrupted:
                arrived.append(e.RunInterrupted())
            step = self._core.handle(self._now(), *arrived, answers=answers)
        stopped = {command.call for command in step.commands if isinstance(command, StopCall)}
        for event in step.events if stopped else ():
            if isinstance(event, e.CallFailed) and event.call in stopped:
                self._stop(event.call, event.task)
        if step.events or consumed or self._journal.ledger.granted is not None:
            batch = self._journal.prepare(step.events, state, consumed)
            if not self._journal.commit_now(batch):
                await self._loop.run_in_executor(self._disk, self._journal.commit, batch)
            self._journal.values.saved(batch.blobs)
            self._flusher.committed(step.events, state)
            after_commit.get()()
            self._observe(step.events, state)
        for command in step.commands:
            if isinstance(command, Call) and command.call not in stopped:
                self._flusher.launch(command, state)
        if state.status == "running":
            if self._reservations.is_due(self._now()):
                self._wakeup.set()
            return True
        waiting = self._wait and bool(state.requests) and not state.ended
        return not interrupted and (waiting or bool(self._journal.inbox()))

    def _read_inbox(self) -> list[int]:
        """Queues the events for new control messages, and returns the inbox numbers that the step consumes."""
        state = self._core.state
        if not self._journal.run or (self._now() < self._next_poll and state.status == "running"):
            return []
        controls = self._journal.inbox(wait=False)
        consumed, events = to_events(controls, state, self._run_ctx)
        self._arrived += events
        self._next_poll = self._now() + INBOX_POLL if len(consumed) == len(controls) else 0.0
        return consumed

    async def _sleep(self) -> None:
        """Waits for an event, a deadline or the next poll.

        A timer that is due too soon is left alone, since an idle step costs less than resetting it.
        """
        wake_at, poll = self._core.wake_at, HELD_POLL if self._core.held else INBOX_POLL
        due = self._loop.time() + (poll if wake_at is None else min(poll, wake_at - self._now()))
        if self._timer is None or due < self._timer.when():
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._loop.call_at(due, self._on_timer)
        if self._wakeup.is_set():
            await asyncio.sleep(0)
        await self._wakeup.wait()

    def _on_timer(self) -> None:
        self._timer = None
        self._wakeup.set()

    def _launch(self, command: Call) -> None:
        self._calls[command.call] = self._loop.create_task(self._execute(command))

    async def _execute(self, command: Call) -> None:
        call, id = command.call, command.job.task
        on_stall.set(
            partial(self._charge_stall, call, batch := command.batch if isinstance(command, CallFunction) else 0)
        )
        if batch:
            self._batches[call] = batch
        try:
            # A task's next call must not overlap one that is still being killed or is cleaning up.
            if self._stopping and (stopping := [each for each, task in self._stopping.items() if task == id]):
                await asyncio.wait(stopping, timeout=STOP_GRACE_SECONDS)
            work = execute_command(self._run_ctx, command)
            self._receive(await (timed(work) if isinstance(command, CallModel) else work))
        except asyncio.CancelledError:
            # The core ignores this for a call that it stopped. Any other would be waited for until its deadline.
            self._receive(e.CallFailed(id, call, Failure("error", "The call cancelled itself."), unknown=True))
        except Exception as error:
            self._fail(error)
        finally:
            self._calls.pop(call, None)
            self._heartbeats.pop(call, None)
            self._batches.pop(call, None)

    def _add_stall(self, seconds: float) -> None:
        self._stalled += seconds

    def _charge_stall(self, call: int, batch: int, seconds: float) -> None:
        """Charges a blocked event loop to the call that blocked it, or to every call in the same batch."""
        for each in [other for other, number in self._batches.items() if number == batch] if batch else [call]:
            self._stalls[each] = self._stalls.get(each, 0.0) + seconds

    def _stop(self, call: int, id: str) -> None:
        self._flusher.drop(call)
        if task := self._calls.pop(call, None):
            self._stopping[task] = id
            task.add_done_callback(self._stopping.pop)
            task.cancel()

    def _fail(self, error: BaseException) -> None:
        self._error = error
        self._wakeup.set()

    def _receive(self, event: e.Event) -> None:
        if isinstance(event, e.Heartbeat):
            self._heartbeats[event.call] = event
        else:
            self._arrived.append(event)
        self._wakeup.set()
