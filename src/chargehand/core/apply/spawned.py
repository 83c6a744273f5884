"""Applies the events of tasks that are in no plan: subscribers' tasks, and help from peers."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.plans import TaskSpec, digest
from chargehand.contracts.policies import HELP, ROOT, topic_key
from chargehand.core import redaction
from chargehand.core.apply import effects, table, taint
from chargehand.core.jobs import item_of, item_origin
from chargehand.core.state import GuardState, PendingNotification, SpawnLink, State, TaskOrigin, TaskState

_TASK_TOPICS = {"succeeded": "task.succeeded", "failed": "task.failed", "skipped": "task.skipped"}
_RUN_TOPICS = {"succeeded": "run.succeeded", "failed": "run.failed"}


def queue_notifications(state: State, event: e.Event) -> None:
    """Queues a notification for each subscriber to an event that has just been applied."""
    if isinstance(event, e.TaskEnded):
        if topic := (_RUN_TOPICS if event.task == ROOT else _TASK_TOPICS).get(event.status):
            _queue_for_subscribers(
                state, topic, state.tasks[event.task], event.failure.message if event.failure else ""
            )
    elif isinstance(event, e.RequestOpened):
        task = state.tasks.get(event.about or event.task) or state.tasks[event.task]
        _queue_for_subscribers(state, "request.opened", task, event.message, event.request)
    elif isinstance(event, e.CancelRequested | e.RollbackRequested):
        state.background.cancelled = True
        state.background.pending_notifications.clear()
    elif isinstance(event, e.RetryRequested | e.RunForked):
        state.background.cancelled = False


def queue_retry_notifications(state: State, task: TaskState, event: e.AttemptFailed) -> None:
    """Call this before the event is applied, since applying it may give the task another worker."""
    _queue_for_subscribers(state, "task.retrying", task, redaction.redacted_failure(state, task, event.failure).message)


def help_ended(state: State, task: TaskState) -> None:
    """Wakes the asker, passes the helper's taint to it, and keeps a successful outcome for reuse."""
    asker = state.tasks[task.parent or ROOT]
    asker.waits.idle, asker.guard.taint = False, asker.guard.taint or task.guard.taint
    if task.status == "succeeded":
        kept = TaskState(
            task.id, task.spec, task.worker, task.kind, task.packet, guard=GuardState(taint=task.guard.taint)
        )
        kept.outcome, kept.end.snapshots = task.outcome, task.end.snapshots
        state.completed_help[task.id] = kept


def _queue_for_subscribers(state: State, topic: str, task: TaskState, message: str, request: str = "") -> None:
    background = state.background
    if background.cancelled or (not request and (task.role != "work" or task.kind == "fan")):
        return
    for worker in state.policy.subscriptions.get(topic_key(topic, task.worker, background=task.origin.background), ()):
        link = _link(state, topic, task)
        if task.outcome is not None and not request:
            # The task itself may yet be run again, or removed.
            link.given = TaskState(task.id, TaskSpec(task.id, task.worker), task.worker, task.kind, task.packet)
            link.given.outcome, link.given.end.summary = task.outcome, task.end.summary
            link.given.end.snapshots = task.end.snapshots
        link.has_item, link.item = item_of(state, task)
        link.origin = item_origin(state, task) if link.has_item else None
        background.notification_count += 1
        notice = PendingNotification(
            worker, link, task.worker, message, request, task.origin.links + 1, taint.carried_taint(state, task)
        )
        background.pending_notifications[background.notification_count] = notice


def _link(state: State, kind: str, source: TaskState) -> SpawnLink:
    """The source's packet is listed even if it is also its team's packet, since the two bind a task differently."""
    packets = state.packets(source)
    return SpawnLink(kind, source.id, packets if source.id and source.spec.packet else (*packets, source.packet))


def _subscriber_notified(state: State, event: e.SubscriberNotified) -> None:
    notice = state.background.pending_notifications.pop(event.notice)
    spec = TaskSpec(event.task, event.worker, event.packet, digest(event.worker, notice.link.kind, notice.link.source))
    task = TaskState(
        event.task,
        spec,
        event.worker,
        "model",
        event.packet,
        origin=TaskOrigin(link=notice.link),
        guard=GuardState(taint=notice.taint),
    )
    table.add_background(state, task, notice.links)


def _notification_dropped(state: State, event: e.NotificationDropped) -> None:
    del state.background.pending_notifications[event.notice]


def _helper_added(state: State, event: e.HelperAdded) -> None:
    asker, request = state.tasks[event.task], event.request
    spec = TaskSpec(event.helper, request.worker, request.packet, request.key)
    link = _link(state, HELP, asker)
    link.attempt, link.fingerprint = asker.attempts, request.fingerprint
    task = TaskState(event.helper, spec, request.worker, "model", request.packet, origin=TaskOrigin(link=link))
    known = state.completed_help.get(task.id)
    task.guard.taint = taint.carried_taint(state, asker) or (known.guard.taint if known else None)
    task.origin.prompted_by = taint.carried_taint(state, asker) if asker.kind == "model" else None
    used = _used_by_earlier_attempts(state, asker)  # A later attempt may ask for the same in other words.
    task.origin.late, task.origin.used_before = asker.origin.late or bool(used), (*asker.origin.used_before, *used)
    task.origin.model_planned = asker.origin.model_planned or asker.kind == "model"
    table.add_help(state, asker, task)
    asker.waits.help_requests = (asker.waits.help_requests or {}) | {request.key: task.id}


def _used_by_earlier_attempts(state: State, asker: TaskState) -> tuple[str, ...]:
    """The `once` tools and workers that the asker's earlier attempts called, directly or through a peer."""
    own = ((key, call.attempt) for key in state.once for call in effects.own_calls(state, asker, key))
    every = (*own, *state.once_for.get(asker.id, {}).items())
    return tuple({key: None for key, attempt in every if attempt < asker.attempts})


def _help_refused(state: State, event: e.HelpRefused) -> None:
    asker = state.tasks[event.task]
    asker.waits.help_requests = (asker.waits.help_requests or {}) | {event.key: event.failure}
    asker.guard.refusals += (event.failure.message,)


def _run_forked(state: State, event: e.RunForked) -> None:
    """A fork is meant to do its work anew, and what a person allowed was allowed for the other run."""
    state.completed_help.clear()
    state.allowed.clear()


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.SubscriberNotified: _subscriber_notified,
    e.NotificationDropped: _notification_dropped,
    e.HelperAdded: _helper_added,
    e.HelpRefused: _help_refused,
    e.RunForked: _run_forked,
}
