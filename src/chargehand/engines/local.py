"""Drives one run in this process, on asyncio: decide, record, then act.

Gets commits onto the disk in the background, and holds back the calls that must not start before that.

A commit outlives the process at once, and a power cut once it has been flushed. Waiting for the disk takes longer than
a quick task does, so only a call that is paid for or can't be repeated waits for it.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from chargehand.agent.context import RunContext
from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.commands import Call, CallFunction, CallModel, StopCall
from chargehand.contracts.errors import Failure
from chargehand.core import Core, State
from chargehand.engines.base import Clock, to_events
from chargehand.handlers.dispatch import execute_command
from chargehand.process.stalls import on_stall, timed, timing_tasks
from chargehand.store import Journal
from chargehand.store.journal import gc_paused

INBOX_POLL = 0.1
HELD_POLL = 0.005
STOP_GRACE_SECONDS = 0.5
"""Async code that ignores its cancellation is left behind after this long."""
Observer = Callable[[Sequence[e.Event], State], None]
"""Told of events once they are committed."""
after_commit: ContextVar[Callable[[], None]] = ContextVar("chargehand_after_commit", default=lambda: None)
"""Called between recording a step and acting on it. What it raises ends the process's part as a crash would."""
LONGEST_LAG = 0.5
_REPEATABLE = frozenset({e.AttemptStarted, e.TaskRouted, e.ItemsAdded, e.CallStarted, e.PromptBuilt, e.TaskEnded})
"""If these are lost, the same is decided again."""


class LocalEngine:
    def __init__(
        self,
        journal: Journal,
        state: State,
        run_ctx: RunContext,
        observe: Observer,
        *,
        wait: bool = False,
        hold: Callable[[], bool] = bool,
    ) -> None:
        """With `wait`, a run that can only wait for people stays live until they answer.

        No task starts while `hold` returns True.
        """
        self._journal, self._observe, self._wait, self._hold = journal, observe, wait, hold
        self._core = Core(state)
        self._run_ctx = replace(run_ctx, report=self._post)
        self._loop = asyncio.get_running_loop()
        self._disk = ThreadPoolExecutor(1, "chargehand-journal")
        self._flusher = Flusher(
            partial(self._loop.run_in_executor, self._disk, journal.flush), self._launch, self._fail
        )
        self._arrived: list[e.Event] = []
        self._bell = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._heartbeats: dict[int, e.Heartbeat] = {}
        self._stalled = 0.0
        self._stalls: dict[int, float] = {}
        self._batches: dict[int, int] = {}
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._stopping: dict[asyncio.Task[None], str] = {}
        self._fault: BaseException | None = None
        self._interrupted = False
        self._next_poll = 0.0
        self._now = Clock()

    async def drive(self, first: e.RunStarted | e.RunResumed) -> None:
        """Returns when the run ends or pauses. If cancelled, it first records the run as interrupted."""
        self._arrived.append(first)
        steps = asyncio.create_task(self._steps())
        try:
            await asyncio.shield(steps)
        except asyncio.CancelledError:
            self._interrupted = True
            self._journal.hurry()
            self._bell.set()
            await asyncio.shield(steps)
            raise

    async def _steps(self) -> None:
        on_stall.set(None)  # This run may have been started by another run's task.
        with self._disk, timing_tasks(self._add_stall):
            try:
                going = await self._step(first=True)
                while going:
                    await self._sleep()
                    going = await self._step()
            finally:
                for task in self._calls.values():
                    task.cancel()
                try:
                    await self._flusher.close()
                finally:
                    if left := [*self._calls.values(), *self._stopping]:
                        await asyncio.wait(left, timeout=STOP_GRACE_SECONDS)
        if self._fault is not None:
            raise self._fault

    async def _step(self, *, first: bool = False) -> bool:
        """All that has arrived since the last step shares one commit. Says whether to go on."""
        if self._fault is not None:
            raise self._fault
        state, interrupted = self._core.state, self._interrupted
        self._bell.clear()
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
        with gc_paused() if first else nullcontext():
            step = self._core.handle(self._now(), *arrived, *([e.RunInterrupted()] if interrupted else []))
        stopped = {command.call for command in step.commands if isinstance(command, StopCall)}
        for event in step.events if stopped else ():
            if isinstance(event, e.CallFailed) and event.call in stopped:
                self._stop(event.call, event.task)
        if step.events or consumed:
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
            return True
        waiting = self._wait and bool(state.requests) and not state.ended
        return not interrupted and (waiting or bool(self._journal.inbox()))

    def _read_inbox(self) -> list[int]:
        state = self._core.state
        if not self._journal.run or (self._now() < self._next_poll and state.status == "running"):
            return []
        controls = self._journal.inbox(wait=False)
        consumed, events = to_events(controls, state, self._run_ctx)
        self._arrived += events
        self._next_poll = self._now() + INBOX_POLL if len(consumed) == len(controls) else 0.0
        return consumed

    async def _sleep(self) -> None:
        """An alarm that would ring too soon is left as it is, since a step with nothing to do costs less."""
        wake_at, poll = self._core.wake_at, HELD_POLL if self._core.held else INBOX_POLL
        due = self._loop.time() + (poll if wake_at is None else min(poll, wake_at - self._now()))
        if self._alarm is None or due < self._alarm.when():
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm = self._loop.call_at(due, self._ring)
        if self._bell.is_set():
            await asyncio.sleep(0)
        await self._bell.wait()

    def _ring(self) -> None:
        self._alarm = None
        self._bell.set()

    def _launch(self, command: Call) -> None:
        self._calls[command.call] = self._loop.create_task(self._make(command))

    async def _make(self, command: Call) -> None:
        call, id = command.call, command.job.task
        on_stall.set(
            partial(self._charge_stall, call, batch := command.batch if isinstance(command, CallFunction) else 0)
        )
        if batch:
            self._batches[call] = batch
        try:
            # A task's next call must not overlap one that is still being killed or is cleaning up.
            if self._stopping and (dying := [each for each, task in self._stopping.items() if task == id]):
                await asyncio.wait(dying, timeout=STOP_GRACE_SECONDS)
            work = execute_command(self._run_ctx, command)
            self._post(await (timed(work) if isinstance(command, CallModel) else work))
        except asyncio.CancelledError:
            # The core ignores this for a call that it stopped. Any other would be waited for until its deadline.
            self._post(e.CallFailed(id, call, Failure("error", "The call cancelled itself."), unknown=True))
        except Exception as error:
            self._fail(error)
        finally:
            self._calls.pop(call, None)
            self._heartbeats.pop(call, None)
            self._batches.pop(call, None)

    def _add_stall(self, seconds: float) -> None:
        self._stalled += seconds

    def _charge_stall(self, call: int, batch: int, seconds: float) -> None:
        """The tasks of a batch share one call of their function."""
        for each in [other for other, number in self._batches.items() if number == batch] if batch else [call]:
            self._stalls[each] = self._stalls.get(each, 0.0) + seconds

    def _stop(self, call: int, id: str) -> None:
        self._flusher.drop(call)
        if task := self._calls.pop(call, None):
            self._stopping[task] = id
            task.add_done_callback(self._stopping.pop)
            task.cancel()

    def _fail(self, error: BaseException) -> None:
        self._fault = error
        self._bell.set()

    def _post(self, event: e.Event) -> None:
        if isinstance(event, e.Heartbeat):
            self._heartbeats[event.call] = event
        else:
            self._arrived.append(event)
        self._bell.set()


class Flusher:
    def __init__(
        self,
        flush: Callable[[], "asyncio.Future[None]"],
        launch: Callable[[c.Call], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._flush, self._launch, self._fail = flush, launch, fail
        self._committed = self._flushed = 0
        self._weighty = 0
        """The last commit that holds something which might not come out the same a second time."""
        self._held: dict[int, tuple[int, c.Call]] = {}
        self._flushing: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def committed(self, events: Sequence[e.Event], state: State) -> None:
        self._committed += 1
        if not all(_idempotent(event, state) for event in events if type(event) not in _REPEATABLE):
            self._weighty = self._committed
            self._start()
        else:
            self._start_soon()

    def launch(self, command: c.Call, state: State) -> None:
        if (needed := self._needed(command, state)) <= self._flushed:
            self._launch(command)
        else:
            self._held[command.call] = (needed, command)
            self._start()

    def drop(self, call: int) -> None:
        self._held.pop(call, None)

    async def close(self) -> None:
        """Returns when all is on the disk. Nothing more is launched."""
        self._held.clear()
        self._weighty = 0
        if self._flushing is not None:
            await asyncio.wait([self._flushing])
        if self._timer is not None:
            self._timer.cancel()
        if self._flushed < self._committed:
            await self._flush()

    def _needed(self, command: c.Call, state: State) -> int:
        """The commit that must be on the disk first."""
        if isinstance(command, c.CallFunction):
            worker = state.policy.workers[command.job.worker]
            if worker.effect == "once" or worker.undo:
                return self._committed
            return self._weighty if worker.effect == "idempotent" else 0
        if isinstance(command, c.CallTool):
            reads = state.policy.workers[command.job.worker].tools[command.tool].effect == "read"
            return 0 if reads else self._committed
        return self._committed if isinstance(command, c.CallModel | c.Compensate) else 0

    def _start_soon(self) -> None:
        if self._timer is None and self._flushing is None:
            self._timer = asyncio.get_running_loop().call_later(LONGEST_LAG, self._start)

    def _start(self) -> None:
        if self._flushing is not None:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._flushing, upto = None, self._flush(), self._committed
        self._flushing.add_done_callback(lambda done: self._on_flushed(done, upto))

    def _on_flushed(self, done: "asyncio.Future[None]", upto: int) -> None:
        if error := done.exception():
            # No other flush follows, since one may succeed although the disk has lost what this one was for.
            self._held.clear()
            self._fail(error)
            return
        self._flushing = None
        self._flushed = upto
        for call, (needed, command) in list(self._held.items()):
            if needed <= upto:
                del self._held[call]
                self._launch(command)
        if self._held or self._weighty > upto:
            self._start()
        elif self._committed > upto:
            self._start_soon()


def _idempotent(event: e.Event, state: State) -> bool:
    if not isinstance(event, e.FunctionReturned) or (task := state.tasks.get(event.task)) is None:
        return False
    return state.worker(task).effect == "idempotent"
