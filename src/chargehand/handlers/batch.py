"""Handles `CallFunction` for a `batch` worker: one call serves several tasks, and each gets its own event."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.output import accept_object
from chargehand.agent.schema import InvalidValue
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.tools import RequestHandler
from chargehand.handlers import function
from chargehand.process.errors import UserCodeError
from chargehand.process.setup import SetupFailed
from chargehand.tools.task import BatchedTask, Task

_HEARTBEAT_SECONDS = 0.02
"""The least gap between heartbeats. Without one, their cost would grow with the square of the batch's size."""

_ItemResult = tuple[Any, Exception | None]
"""A task's output, or else what went wrong with the whole call."""


async def call_in_batch(run_ctx: RunContext, command: CallFunction) -> e.CallEvent:
    job = command.job
    task = function.task_of(run_ctx, job)
    batch = run_ctx.batches.get(command.batch) or _Batch(run_ctx, job.worker, command.batch)
    output, call_error = await batch.join(task, function.request_handler(run_ctx, command, []))
    if isinstance(call_error, ChargehandError | InvalidValue) and not isinstance(call_error, StoreError):
        # Smaller batches would fare no better with a set-up that fails.
        return replace(function.call_failed(run_ctx, command, call_error), alone=isinstance(call_error, SetupFailed))
    if call_error is not None:
        raise call_error
    try:
        if not isinstance(output, BaseException):
            return e.FunctionReturned(job.task, command.call, accept_object(run_ctx, job, output))
    except StoreError:
        raise
    except Exception as error:
        output = error
    cause = output if isinstance(output, ChargehandError | InvalidValue) else UserCodeError.of(output)
    return replace(function.call_failed(run_ctx, command, cause), alone=True)


@contextmanager
def reservation(run_ctx: RunContext, command: CallFunction) -> Iterator[None]:
    """For a command that has work to do first. Its batch waits until it has joined, or has left this block."""
    arrival = asyncio.get_running_loop().create_future()
    if command.batch:
        batch = run_ctx.batches.get(command.batch) or _Batch(run_ctx, command.job.worker, command.batch)
        batch.arrivals[command.job.task] = arrival
    try:
        yield
    finally:
        arrival.cancel()


@dataclass(frozen=True)
class _BatchItem:
    task: Task
    serve: RequestHandler
    result: asyncio.Future[_ItemResult]

    def end(self, output: Any, call_error: Exception | None) -> None:
        if not self.result.done():
            self.result.set_result((output, call_error))


class _Batch:
    """One call of the function. It takes the commands that arrive before the event loop's next turn."""

    def __init__(self, run_ctx: RunContext, worker: str, number: int) -> None:
        self._run_ctx, self._worker, self._number = run_ctx, worker, number
        self._items: dict[str, _BatchItem] = {}
        self.arrivals: dict[str, asyncio.Future[None]] = {}
        """By task, the reservations. Each is cancelled when it is no longer waited for."""
        self._last_heartbeat = 0.0
        self._abandoned = False
        self._call = asyncio.create_task(self._run())
        if number:
            run_ctx.batches[number] = self

    async def join(self, task: Task, serve: RequestHandler) -> _ItemResult:
        item = self._items[task.id] = _BatchItem(task, serve, asyncio.get_running_loop().create_future())
        if arrival := self.arrivals.get(task.id):
            arrival.cancel()
        try:
            return await item.result
        except asyncio.CancelledError:
            awaited: list[asyncio.Future[Any]] = [
                *self.arrivals.values(),
                *(each.result for each in self._items.values()),
            ]
            if not self._abandoned and all(each.done() for each in awaited):
                self._abandoned = True
                self._call.cancel()
            if self._abandoned:  # Each waits for the kill, so that its next attempt doesn't overlap this one.
                await asyncio.wait([self._call])
            raise

    async def _run(self) -> None:
        try:
            if self.arrivals:
                await asyncio.wait(self.arrivals.values())
        finally:
            self._run_ctx.batches.pop(self._number, None)
        if all(item.result.done() for item in self._items.values()):
            return
        taken: list[_BatchItem] = []

        def tasks(prepared: Any) -> list[Task]:
            taken[:] = (item for item in self._items.values() if not item.result.done())
            return [BatchedTask(**vars(item.task) | {"prepared": prepared}) for item in taken]

        try:
            outputs = await self._run_ctx.runner.warm_pools[self._worker].call(tasks, self._heartbeat, self._serve)
            _check_outputs(outputs, len(taken))
        except Exception as error:
            for item in self._items.values():
                item.end(None, error)
        else:
            for item, output in zip(taken, outputs, strict=True):
                item.end(output, None)

    def _heartbeat(self) -> None:
        self._last_heartbeat = time.monotonic()
        for item in self._items.values():
            item.serve("heartbeat", None)

    def _serve(self, kind: str, payload: Any) -> Any:
        if kind != "batched":
            return None
        id, kind, payload = payload
        if kind == "answer":
            raise ConfigError("A worker that takes a batch can't ask, since all its tasks would have to wait.")
        # No task's output comes before the call ends, so one task's heartbeat counts for all.
        if kind != "results" and time.monotonic() > self._last_heartbeat + _HEARTBEAT_SECONDS:
            self._heartbeat()
        return self._items[id].serve(kind, payload)


def _check_outputs(outputs: object, count: int) -> None:
    if isinstance(outputs, list | tuple) and len(outputs) == count:
        return
    got = f"a list of {len(outputs)}" if isinstance(outputs, list | tuple) else type(outputs).__name__
    raise InvalidValue(f"The function returned {got} for a batch of {count}. It must return a list, one output a task.")
