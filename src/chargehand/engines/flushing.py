"""Gets commits onto the disk in the background, and holds back the calls that must not start before that.

A commit outlives the process at once, and a power cut once it has been flushed. Waiting for the disk takes longer than
a quick task does, so only a call that is paid for or can't be repeated waits for it.
"""

import asyncio
from collections.abc import Callable, Sequence

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.core import State

LONGEST_LAG = 0.5

_REPEATABLE = frozenset({e.AttemptStarted, e.Routed, e.ItemsAdded, e.CallStarted, e.Briefed, e.TaskEnded})
"""If these are lost, the same is decided again."""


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
        return self._committed if isinstance(command, c.TakeTurn | c.Undo) else 0

    def _start_soon(self) -> None:
        if self._timer is None and self._flushing is None:
            self._timer = asyncio.get_running_loop().call_later(LONGEST_LAG, self._start)

    def _start(self) -> None:
        if self._flushing is not None:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._flushing, upto = None, self._flush(), self._committed
        self._flushing.add_done_callback(lambda done: self._landed(done, upto))

    def _landed(self, done: "asyncio.Future[None]", upto: int) -> None:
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
