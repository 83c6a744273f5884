"""A worker process: it takes supervisors and envelopes from Temporal until it is told to drain."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any, Protocol

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.engines.cluster.coordinator import SendBatch
from chargehand.engines.cluster.temporal import TemporalClient
from chargehand.engines.cluster.workflows import PERFORM, SUPERVISE, CallsWorkflow, RunWorkflow, WorkflowInput
from chargehand.store.redaction import Redactor

BEAT_SECONDS = 0.5
SWEEP_SECONDS = 1.0
PARTING_SECONDS = 5.0
"""How long a drain with nothing in hand waits for Temporal's SDK, whose last poll may never return."""
RUNNING_SWEEP = 5
"""Every so many sweeps also look for runs that are under way with no supervisor."""
MOST_SUPERVISORS = 1000
MOST_WORKFLOW_TASKS = 4
"""More would only queue here, where they time out and are sent again, and not on the server, where they don't."""
MOST_STRAYS = 20
"""Deliveries of a ticket whose run this store doesn't have, before it is taken to have been pruned."""

_log = logging.getLogger("chargehand")


class TeamHost(Protocol):
    """The side of the process that knows the team. Its methods raise ConfigError to refuse a run."""

    async def knows(self, ticket: WorkflowInput) -> bool: ...

    async def supervise(self, ticket: WorkflowInput, send: SendBatch, leave: asyncio.Event) -> bool:
        """Says whether the run has ended or paused."""

    async def deliver(self, ticket: WorkflowInput) -> bool:
        """Says whether every call of the envelope has ended."""

    async def unsupervised(self, *, running: bool) -> list[tuple[str, int, str]]: ...


class ClusterWorker:
    def __init__(self, link: TemporalClient, host: TeamHost, pools: Sequence[str], slots: int) -> None:
        self._link, self._host = link, host
        self._said: dict[str, str] = {}
        self._in_hand: set[asyncio.Task[bool]] = set()
        # A frozen process swallows one task for each poll that it has open, and each of those delays a takeover.
        shared: dict[str, Any] = {
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(1),
            "max_heartbeat_throttle_interval": timedelta(seconds=1),
            "graceful_shutdown_timeout": timedelta(days=365),
            "build_id": "chargehand",
        }
        self._workers = [
            Worker(
                link.client,
                task_queue=link.queue(),
                workflows=[RunWorkflow, CallsWorkflow],
                activities=[self._supervise],
                max_concurrent_activities=MOST_SUPERVISORS,
                max_cached_workflows=0,
                max_concurrent_workflow_tasks=MOST_WORKFLOW_TASKS,
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                **shared,
            ),
            *(
                Worker(
                    link.client,
                    task_queue=link.queue(pool),
                    activities=[self._perform],
                    max_concurrent_activities=slots,
                    **shared,
                )
                for pool in pools
            ),
        ]

    async def serve(self, drain: asyncio.Event) -> None:
        """On `drain` it takes nothing more, hands its supervisors over, and returns when its calls have ended."""
        running = [asyncio.create_task(worker.run()) for worker in self._workers]
        others = [asyncio.create_task(self._sweep()), asyncio.create_task(drain.wait())]
        try:
            await asyncio.wait([*running, *others], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in others:
                task.cancel()
            await self._shut_down()
        for task in (*running, others[0]):
            if task.done() and not task.cancelled() and (error := task.exception()):
                raise ChargehandError(f"Temporal at {self._link.address} stopped serving this process: {error}")

    async def _shut_down(self) -> None:
        """All that its calls did is in the store by the time they end. What Temporal is not told, it delivers again."""
        closing = [asyncio.create_task(each.shutdown()) for each in self._workers if each.is_running]
        while not all(each.done() for each in closing):
            if self._in_hand:
                await asyncio.wait(self._in_hand)
            elif (await asyncio.wait(closing, timeout=PARTING_SECONDS))[1] and not self._in_hand:
                return

    @activity.defn(name=SUPERVISE)
    async def _supervise(self, ticket: WorkflowInput) -> None:
        leave = asyncio.Event()
        await self._see_through(
            ticket, partial(self._host.supervise, ticket, partial(self._link.send, ticket), leave), leave
        )

    @activity.defn(name=PERFORM)
    async def _perform(self, ticket: WorkflowInput) -> None:
        # Temporal may give up on an attempt that is well, as when it restarts. Only the store can stop a call.
        await self._see_through(ticket, partial(self._host.deliver, ticket), asyncio.Event())

    async def _see_through(
        self, ticket: WorkflowInput, work: Callable[[], Coroutine[Any, Any, bool]], leave: asyncio.Event
    ) -> None:
        task = asyncio.create_task(self._attempt(ticket, work, activity.info().attempt))
        self._in_hand.add(task)
        task.add_done_callback(self._in_hand.discard)
        while not task.done():
            try:
                if not (await asyncio.wait([task], timeout=BEAT_SECONDS))[0]:
                    activity.heartbeat()
            except asyncio.CancelledError:
                if not activity.is_cancelled():
                    raise
                leave.set()
            if activity.is_worker_shutdown():
                leave.set()
        if not task.result():
            raise ApplicationError("Left for a later delivery.", category=ApplicationErrorCategory.BENIGN)

    async def _attempt(
        self, ticket: WorkflowInput, work: Callable[[], Coroutine[Any, Any, bool]], attempt: int
    ) -> bool:
        try:
            if await self._host.knows(ticket):
                return await work()
            if attempt == 3:
                self._say(
                    ticket, f'Run "{ticket.id}" is not posted in this store. It was pruned, moved, or is in another.'
                )
            return attempt >= MOST_STRAYS
        except (ConfigError, StoreError) as error:
            self._say(ticket, str(error))
            return False
        except Exception as error:  # Left to Temporal, its text would be kept in the workflow's history.
            self._say(ticket, Redactor()(f'Run "{ticket.id}" met a fault here: {type(error).__name__}: {error}'))
            return False

    async def _sweep(self) -> None:
        """Makes good a crash between a write to the store and its call to Temporal, and wakes runs that have word."""
        for number in count():
            with suppress(StoreError):
                for run in await self._host.unsupervised(running=number % RUNNING_SWEEP == 0):
                    await self._link.start_run(*run)
            await asyncio.sleep(SWEEP_SECONDS)

    def _say(self, ticket: WorkflowInput, message: str) -> None:
        """Once for each run, however often its tickets come back."""
        if self._said.get(ticket.id) != message:
            _log.warning("%s", message)
        self._said[ticket.id] = message
        if len(self._said) > MOST_SUPERVISORS:
            del self._said[next(iter(self._said))]
