"""The legal changes of status, for a task and for the run, by the event that makes each change.

                 AttemptStarted            TaskEnded
        pending ----------------> running -----------> succeeded, failed, skipped, cancelled
           ^  <----------------    |   ^                              |
           |     AttemptFailed     v   | TaskPaused, TaskContinued    |
           |                      waiting                             |
           +------------------------ TasksReset ----------------------+

`Step` checks each event against these tables before it applies or records the event, so an illegal change never
reaches a journal. Reading a journal checks nothing: what was recorded has happened, whichever version decided it.
"""

from collections.abc import Mapping
from typing import NamedTuple, get_args

from chargehand.contracts import events as e
from chargehand.contracts.commands import TaskStatus
from chargehand.core.invariants import InvariantError
from chargehand.core.state import ENDED, State


class Transition(NamedTuple):
    """An event may move from any status in `sources` to any in `targets`."""

    sources: frozenset[str]
    targets: frozenset[str]


_PENDING, _RUNNING, _WAITING = frozenset({"pending"}), frozenset({"running"}), frozenset({"waiting"})
_OPEN = _PENDING | _RUNNING | _WAITING
_RUN_ENDED = frozenset(get_args(e.RunStatus)) - _OPEN

TASK_TRANSITIONS: Mapping[type[e.Event], Transition] = {
    # A task can wait before its attempt, for approval to run a `once` worker.
    e.AttemptStarted: Transition(_PENDING | _WAITING, _RUNNING),
    # An attempt can fail before it starts, on an open breaker or an empty budget.
    e.AttemptFailed: Transition(_OPEN, _PENDING),
    e.TaskPaused: Transition(_OPEN, _WAITING),
    e.TaskContinued: Transition(_WAITING, _RUNNING),
    e.TaskEnded: Transition(_OPEN, ENDED),
    # The run's own task, when another run has undone work that the answer rests on.
    e.AnswerWithdrawn: Transition(frozenset({"succeeded"}), frozenset({"failed"})),
    # Every running task gives up its slot, except for teams and fan-outs, which hold none.
    e.RunPaused: Transition(_RUNNING, _WAITING),
    e.RunResumed: Transition(_RUNNING, _WAITING),
}
RESTART = Transition(_PENDING | ENDED, _PENDING)
"""For the `fresh` tasks of a `TasksReset`. A task that is under way must be ended first, which stops its calls."""
REOPEN = Transition(frozenset(get_args(TaskStatus)), _RUNNING)
"""For the `reopened` teams and fan-outs of a `TasksReset`, which keep their children."""

RUN_TRANSITIONS: Mapping[type[e.Event], Transition] = {
    # A run whose process was killed is still `running`. A run that has ended resumes for a retry, fork or rollback.
    e.RunResumed: Transition(_RUNNING | _WAITING | _RUN_ENDED, _RUNNING),
    e.RunPaused: Transition(_RUNNING, _WAITING),
    e.RunEnded: Transition(_RUNNING, _RUN_ENDED),
    # A run whose subscribers are still at work goes on running.
    e.AnswerWithdrawn: Transition(_RUNNING | _RUN_ENDED, _RUNNING | {"partial"}),
}

STATUS_EVENTS = frozenset({*TASK_TRANSITIONS, *RUN_TRANSITIONS, e.TasksReset})
"""No other event changes a status."""


def check(state: State, event: e.Event) -> None:
    """Raises InvariantError if one of the `STATUS_EVENTS` is illegal in this state."""
    if isinstance(event, e.TaskEvent):
        sources, targets = TASK_TRANSITIONS[type(event)]
        status = state.tasks[event.task].status
        if status not in sources or (type(event) is e.TaskEnded and event.status not in targets):
            raise _illegal(event, f'task "{event.task}"', status)
    elif isinstance(event, e.TasksReset):
        for rule, ids in ((RESTART, event.fresh), (REOPEN, event.reopened)):
            for id in ids:
                if (status := state.tasks[id].status) not in rule.sources:
                    raise _illegal(event, f'task "{id}"', status)
    else:
        rule = RUN_TRANSITIONS[type(event)]
        if state.status not in rule.sources or (isinstance(event, e.RunEnded) and event.status not in rule.targets):
            raise _illegal(event, "the run", state.status)
        if isinstance(event, e.AnswerWithdrawn) and state.root.status not in TASK_TRANSITIONS[type(event)].sources:
            raise _illegal(event, "the run's own task", state.root.status)


def _illegal(event: e.Event, subject: str, status: str) -> InvariantError:
    return InvariantError("transitions", f"{event} is illegal while {subject} is {status}.")
