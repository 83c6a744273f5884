"""Runs Temporal's activities in a worker process: coordinators and call batches, until the process drains."""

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
SHUTDOWN_SECONDS = 5.0
"""How long a drain with no activity left waits for Temporal's SDK, whose last poll may never return."""
FULL_SWEEP_EVERY = 5
"""One sweep in this many also looks for running runs that have no coordinator."""
MAX_COORDINATORS = 1000
MAX_WORKFLOW_TASKS = 4
"""More tasks would only queue in this process, where they time out and are sent again. On the server they don't."""
MAX_UNKNOWN_DELIVERIES = 20
"""After this many deliveries for a run that is not in this store, the run is taken to have been pruned."""

_log = logging.getLogger("chargehand")


class TeamHost(Protocol):
    """The part of the process that knows the team. Its methods raise ConfigError to refuse a run."""

    async def load_run(self, request: WorkflowInput) -> bool: ...

    async def coordinate(self, request: WorkflowInput, send: SendBatch, leave: asyncio.Event) -> bool:
        """Returns whether the run has ended or paused."""

    async def execute_batch(self, request: WorkflowInput) -> bool:
        """Returns whether every call of the batch has ended."""

    async def uncoordinated(self, *, running: bool) -> list[tuple[str, int, str]]: ...


class ClusterWorker:
    """One Temporal worker for workflows and coordinators, and one for each pool that the process serves."""

    def __init__(self, client: TemporalClient, host: TeamHost, pools: Sequence[str], slots: int) -> None:
        self._client, self._host = client, host
        self._last_warning: dict[str, str] = {}
        self._activities: set[asyncio.Task[bool]] = set()
        # A frozen process swallows one task for each poll that it has open, and each of those delays a takeover.
        shared: dict[str, Any] = {
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(1),
            "max_heartbeat_throttle_interval": timedelta(seconds=1),
            "graceful_shutdown_timeout": timedelta(days=365),
            "build_id": "chargehand",
        }
        self._workers = [
            Worker(
                client.client,
                task_queue=client.queue(),
                workflows=[RunWorkflow, CallsWorkflow],
                activities=[self._coordinate],
                max_concurrent_activities=MAX_COORDINATORS,
                max_cached_workflows=0,
                max_concurrent_workflow_tasks=MAX_WORKFLOW_TASKS,
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                **shared,
            ),
            *(
                Worker(
                    client.client,
                    task_queue=client.queue(pool),
                    activities=[self._perform],
                    max_concurrent_activities=slots,
                    **shared,
                )
                for pool in pools
            ),
        ]

    async def serve(self, drain: asyncio.Event) -> None:
        """Serves until `drain` is set. It then takes no more work, hands its runs over, and waits for its calls."""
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
                raise ChargehandError(f"Temporal at {self._client.address} stopped serving this process: {error}")

    async def _shut_down(self) -> None:
        """Waits for the activities, but only briefly for the SDK.

        A call's result is in the store by the time it ends, and Temporal delivers again any activity whose end it
        missed.
        """
        closing = [asyncio.create_task(each.shutdown()) for each in self._workers if each.is_running]
        while not all(each.done() for each in closing):
            if self._activities:
                await asyncio.wait(self._activities)
            elif (await asyncio.wait(closing, timeout=SHUTDOWN_SECONDS))[1] and not self._activities:
                return

    @activity.defn(name=SUPERVISE)
    async def _coordinate(self, request: WorkflowInput) -> None:
        leave = asyncio.Event()
        await self._run_activity(
            request, partial(self._host.coordinate, request, partial(self._client.send, request), leave), leave
        )

    @activity.defn(name=PERFORM)
    async def _perform(self, request: WorkflowInput) -> None:
        # Temporal may give up on a healthy attempt, as when it restarts. Only the store can stop a call.
        await self._run_activity(request, partial(self._host.execute_batch, request), asyncio.Event())

    async def _run_activity(
        self, request: WorkflowInput, work: Callable[[], Coroutine[Any, Any, bool]], leave: asyncio.Event
    ) -> None:
        """Runs `work` while heartbeating.

        Cancellation and shutdown only set `leave`. Unfinished work is redelivered.
        """
        task = asyncio.create_task(self._attempt(request, work, activity.info().attempt))
        self._activities.add(task)
        task.add_done_callback(self._activities.discard)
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
        self, request: WorkflowInput, work: Callable[[], Coroutine[Any, Any, bool]], attempt: int
    ) -> bool:
        try:
            if await self._host.load_run(request):
                return await work()
            if attempt == 3:
                self._warn(
                    request, f'Run "{request.id}" is not posted in this store. It was pruned, moved, or is in another.'
                )
            return attempt >= MAX_UNKNOWN_DELIVERIES
        except (ConfigError, StoreError) as error:
            self._warn(request, str(error))
            return False
        except Exception as error:  # If it reached Temporal, its text would be kept in the workflow's history.
            self._warn(request, Redactor()(f'Run "{request.id}" met a fault here: {type(error).__name__}: {error}'))
            return False

    async def _sweep(self) -> None:
        """Starts coordinators for runs that lack one: after a crash between a write to the store and its call to
        Temporal, or when a waiting run gets a control message.
        """
        for number in count():
            with suppress(StoreError):
                for run in await self._host.uncoordinated(running=number % FULL_SWEEP_EVERY == 0):
                    await self._client.start_run(*run)
            await asyncio.sleep(SWEEP_SECONDS)

    def _warn(self, request: WorkflowInput, message: str) -> None:
        """Logs a message once for each run, however often the run is redelivered."""
        if self._last_warning.get(request.id) != message:
            _log.warning("%s", message)
        self._last_warning[request.id] = message
        if len(self._last_warning) > MAX_COORDINATORS:
            del self._last_warning[next(iter(self._last_warning))]
