"""Makes one call of a function for several tasks' commands, and ends each command in an event of its own."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.tooling import Serve
from chargehand.steps import calls
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import accept_object
from chargehand.steps.shapes import Invalid
from chargehand.tools.pool import Raised, SetupFailed
from chargehand.tools.task import BatchedTask, Task

_PULSE_SECONDS = 0.02
"""Without a gap, a heartbeat for each task would cost the square of their number."""

_Ending = tuple[Any, Exception | None]
"""A task's output, or else what went wrong with the whole call."""


async def call_function(desk: Desk, command: CallFunction) -> e.CallEvent:
    job = command.job
    task = calls.task_of(desk, job)
    batch = desk.batches.get(command.batch) or _Batch(desk, job.worker, command.batch)
    output, fault = await batch.join(task, calls.serving(desk, command, []))
    if isinstance(fault, ChargehandError | Invalid) and not isinstance(fault, StoreError):
        # Smaller batches would fare no better with a set-up that fails.
        return replace(calls.failed(desk, command, fault), alone=isinstance(fault, SetupFailed))
    if fault is not None:
        raise fault
    try:
        if not isinstance(output, BaseException):
            return e.FunctionReturned(job.task, command.call, accept_object(desk, job, output))
    except StoreError:
        raise
    except Exception as error:
        output = error
    cause = output if isinstance(output, ChargehandError | Invalid) else Raised.of(output)
    return replace(calls.failed(desk, command, cause), alone=True)


@dataclass(frozen=True)
class _Seat:
    task: Task
    serve: Serve
    ending: asyncio.Future[_Ending]

    def end(self, output: Any, fault: Exception | None) -> None:
        if not self.ending.done():
            self.ending.set_result((output, fault))


class _Batch:
    """Takes the commands that come before the loop's next turn."""

    def __init__(self, desk: Desk, worker: str, number: int) -> None:
        self._desk, self._worker, self._number = desk, worker, number
        self._seats: dict[str, _Seat] = {}
        self._pulsed = 0.0
        self._abandoned = False
        self._call = asyncio.create_task(self._make())
        if number:
            desk.batches[number] = self

    async def join(self, task: Task, serve: Serve) -> _Ending:
        seat = self._seats[task.id] = _Seat(task, serve, asyncio.get_running_loop().create_future())
        try:
            return await seat.ending
        except asyncio.CancelledError:
            if not self._abandoned and all(each.ending.done() for each in self._seats.values()):
                self._abandoned = True
                self._call.cancel()
            if self._abandoned:  # Each waits for the kill, so that its next attempt doesn't overlap this one.
                await asyncio.wait([self._call])
            raise

    async def _make(self) -> None:
        self._desk.batches.pop(self._number, None)
        taken: list[_Seat] = []

        def tasks(prepared: Any) -> list[Task]:
            taken[:] = (seat for seat in self._seats.values() if not seat.ending.done())
            return [BatchedTask(**vars(seat.task) | {"prepared": prepared}) for seat in taken]

        try:
            outputs = await self._desk.runner.stations[self._worker].call(tasks, self._pulse, self._serve)
            _check(outputs, len(taken))
        except Exception as error:
            for seat in self._seats.values():
                seat.end(None, error)
        else:
            for seat, output in zip(taken, outputs, strict=True):
                seat.end(output, None)

    def _pulse(self) -> None:
        self._pulsed = time.monotonic()
        for seat in self._seats.values():
            seat.serve("heartbeat", None)

    def _serve(self, kind: str, payload: Any) -> Any:
        if kind != "batched":
            return None
        id, kind, payload = payload
        if kind == "answer":
            raise ConfigError("A worker that takes a batch can't ask, since all its tasks would have to wait.")
        # No task's output comes before the call ends, so a sign of life from one is one from all.
        if kind != "results" and time.monotonic() > self._pulsed + _PULSE_SECONDS:
            self._pulse()
        return self._seats[id].serve(kind, payload)


def _check(outputs: object, count: int) -> None:
    if isinstance(outputs, list | tuple) and len(outputs) == count:
        return
    got = f"a list of {len(outputs)}" if isinstance(outputs, list | tuple) else type(outputs).__name__
    raise Invalid(f"The function returned {got} for a batch of {count}. It must return a list, one output a task.")
