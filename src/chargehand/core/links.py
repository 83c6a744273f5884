"""Applies the events of tasks that no plan has: those that an event gives a subscriber, and peers' help."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.plans import TaskSpec
from chargehand.contracts.policies import HELP, ROOT, topic_key
from chargehand.contracts.values import digest
from chargehand.core import effects, secrecy, table, taint
from chargehand.core.jobs import item_of, item_origin
from chargehand.core.state import Link, Notice, State, TaskState

_TASK_TOPICS = {"succeeded": "task.succeeded", "failed": "task.failed", "skipped": "task.skipped"}
_RUN_TOPICS = {"succeeded": "run.succeeded", "failed": "run.failed"}


def note(state: State, event: e.Event) -> None:
    """Keeps an event that has just been applied for each of its subscribers, as things stand at that moment."""
    if isinstance(event, e.TaskEnded):
        if topic := (_RUN_TOPICS if event.task == ROOT else _TASK_TOPICS).get(event.status):
            _owe(state, topic, state.tasks[event.task], event.failure.message if event.failure else "")
    elif isinstance(event, e.Asked):
        task = state.tasks.get(event.about or event.task) or state.tasks[event.task]
        _owe(state, "request.opened", task, event.message, event.request)
    elif isinstance(event, e.CancelAsked | e.RollbackAsked):
        state.background.called_off = True
        state.background.owed.clear()
    elif isinstance(event, e.RetryAsked | e.Forked):
        state.background.called_off = False


def note_retry(state: State, task: TaskState, event: e.AttemptFailed) -> None:
    """It is noted before it is applied, which may give the task another worker."""
    _owe(state, "task.retrying", task, secrecy.tellable(state, task, event.failure).message)


def _owe(state: State, topic: str, task: TaskState, message: str, request: str = "") -> None:
    background = state.background
    if background.called_off or (not request and (task.role != "work" or task.kind == "fan")):
        return
    for worker in state.policy.subscriptions.get(topic_key(topic, task.worker, background=task.background), ()):
        link = _link(state, topic, task)
        if task.outcome is not None and not request:
            # The task itself may yet be run again, or removed.
            link.given = TaskState(task.id, TaskSpec(task.id, task.worker), task.worker, task.kind, task.packet)
            link.given.outcome, link.given.summary = task.outcome, task.summary
        link.has_item, link.item = item_of(state, task)
        link.origin = item_origin(state, task) if link.has_item else None
        background.notices += 1
        notice = Notice(worker, link, task.worker, message, request, task.links + 1, taint.carried(state, task))
        background.owed[background.notices] = notice


def _link(state: State, kind: str, source: TaskState) -> Link:
    """The source's packet is there on its own account even if it is its team's, since the two bind differently."""
    packets = state.packets(source)
    return Link(kind, source.id, packets if source.id and source.spec.packet else (*packets, source.packet))


def _notified(state: State, event: e.Notified) -> None:
    notice = state.background.owed.pop(event.notice)
    spec = TaskSpec(event.task, event.worker, event.packet, digest(event.worker, notice.link.kind, notice.link.source))
    task = TaskState(event.task, spec, event.worker, "model", event.packet, link=notice.link, taint=notice.taint)
    table.add_background(state, task, notice.links)


def _notice_dropped(state: State, event: e.NoticeDropped) -> None:
    del state.background.owed[event.notice]


def _help_asked(state: State, event: e.HelpAsked) -> None:
    asker, request = state.tasks[event.task], event.request
    spec = TaskSpec(event.helper, request.worker, request.packet, request.key)
    link = _link(state, HELP, asker)
    link.attempt, link.fingerprint = asker.attempts, request.fingerprint
    task = TaskState(event.helper, spec, request.worker, "model", request.packet, link=link)
    known = state.helped.get(task.id)
    task.taint = taint.carried(state, asker) or (known.taint if known else "")
    task.prompted_by = taint.carried(state, asker) if asker.kind == "model" else ""
    used = _done_once(state, asker)  # A later attempt may ask for the same in other words.
    task.late, task.used_before = asker.late or bool(used), (*asker.used_before, *used)
    task.model_planned = asker.model_planned or asker.kind == "model"
    table.add_help(state, asker, task)
    asker.helps = (asker.helps or {}) | {request.key: task.id}


def _done_once(state: State, asker: TaskState) -> tuple[str, ...]:
    """The `once` tools and workers that its earlier attempts called, themselves or through a peer."""
    own = ((key, call.attempt) for key in state.once for call in effects.own_calls(state, asker, key))
    every = (*own, *state.once_for.get(asker.id, {}).items())
    return tuple({key: None for key, attempt in every if attempt < asker.attempts})


def _help_refused(state: State, event: e.HelpRefused) -> None:
    asker = state.tasks[event.task]
    asker.helps = (asker.helps or {}) | {event.key: event.failure}
    asker.refusals += (event.failure.message,)


def help_ended(state: State, task: TaskState) -> None:
    asker = state.tasks[task.parent or ROOT]
    asker.idle, asker.taint = False, asker.taint or task.taint
    if task.status == "succeeded":
        kept = TaskState(task.id, task.spec, task.worker, task.kind, task.packet, taint=task.taint)
        kept.outcome, state.helped[task.id] = task.outcome, kept


def _forked(state: State, event: e.Forked) -> None:
    """What is run again from here is meant to be done anew, and a person's word was for the other run."""
    state.helped.clear()
    state.allowed.clear()


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.Notified: _notified,
    e.NoticeDropped: _notice_dropped,
    e.HelpAsked: _help_asked,
    e.HelpRefused: _help_refused,
    e.Forked: _forked,
}
