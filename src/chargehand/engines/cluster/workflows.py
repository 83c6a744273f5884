"""The two workflows. Each runs one activity until it succeeds, so its history is a dozen events for any run.

Live runs replay these after an upgrade. Change their names, their commands or `WorkflowInput` only under
`workflow.patched`.
"""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

SUPERVISE, PERFORM = "chargehand.supervise", "chargehand.perform"
HEARTBEAT_TIMEOUT = timedelta(seconds=4)
# Only the delivery is tried again. A call that has been claimed is never made a second time but by the core's decision.
_REDELIVERY = RetryPolicy(timedelta(seconds=0.5), 1.5, timedelta(seconds=2))


@dataclass
class WorkflowInput:
    """All that passes through Temporal: ids, and never a run's content."""

    id: str
    run: int
    nonce: str
    queue: str
    envelope: int = 0
    """The number of the call batch, for `CallsWorkflow`. Temporal's histories store the field under this name."""


@workflow.defn(name="chargehand.run", sandboxed=False)
class RunWorkflow:
    """Keeps one coordinator alive until the run ends or waits."""

    @workflow.run
    async def run(self, request: WorkflowInput) -> None:
        await _until_done(SUPERVISE, request)


@workflow.defn(name="chargehand.calls", sandboxed=False)
class CallsWorkflow:
    """Delivers one call batch to its pool."""

    @workflow.run
    async def run(self, request: WorkflowInput) -> None:
        await _until_done(PERFORM, request)


async def _until_done(activity: str, request: WorkflowInput) -> None:
    await workflow.execute_activity(
        activity,
        request,
        task_queue=request.queue,
        start_to_close_timeout=timedelta(days=365),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=_REDELIVERY,
    )
