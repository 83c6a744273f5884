"""Finds what an ended run has to teach a classifier: the planner's choices that worked, and failures."""

from collections.abc import Iterator
from itertools import islice

from chargehand.contracts.experience import Example
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ANY
from chargehand.core import State
from chargehand.core.jobs import item_of, recalled
from chargehand.core.ladder import MENDABLE
from chargehand.core.state import TaskState
from chargehand.routing.texts import text_of
from chargehand.store import Values

MOST = 20
LONGEST = 500
ITS_OWN = MENDABLE | {"cannot", "error", "max_turns", "loop"}
"""The failures that may show a worker to be wrong for the work. An outage or a budget shows nothing."""

Lesson = tuple[TaskState, str, bool]
"""The task whose text it is about, a worker's key or a team's, and whether the text speaks for it."""


def examples_of(state: State, values: Values) -> list[Example]:
    examples = []
    for task, worker, succeeded in islice(_lessons(state), MOST):
        text = text_of(values.typed(task.packet, Packet).objective, values.get(item_of(state, task)[1]))
        examples.append(Example(worker, text[:LONGEST], succeeded))
    return list(dict.fromkeys(examples))


def _lessons(state: State) -> Iterator[Lesson]:
    """A team has tasks only once its goal guardrails have cleared it, and its packet is then the goal as cleared.

    Text that came from untrusted content is left out, or that content would steer later runs.
    """
    for task in state.tasks.values():
        if task.taint and not task.taint_from_below:
            continue
        if task.lead is not None:
            yield from _of_goal(state, task)
        if task.route is not None and task.spec.capability != ANY and _let_down(task):
            yield task, task.worker, False


def _of_goal(state: State, team: TaskState) -> Iterator[Lesson]:
    """A router's success teaches nothing, so that the classifier never feeds on its own guesses."""
    work = state.work(team)
    # A goal that follows on from earlier results may make no sense alone.
    if not work or state.rules(team).plan is not None or recalled(state, team):
        return
    planned = [task for task in work if not task.late]
    if len(planned) != 1 or planned[0].kind == "fan":
        if team.status == "succeeded":
            yield team, team.worker, False
    elif _let_down(only := planned[0]):
        yield team, only.worker, False
    elif team.status == only.status == "succeeded" and len(work) == 1 and only.spec.capability != ANY:
        # Where the planner named a capability, it was a router that chose among those with it.
        yield from ((team, key, True) for key in (state.able(only) if only.spec.capability else [only.worker]))


def _let_down(task: TaskState) -> bool:
    return task.status == "failed" and task.failure is not None and task.failure.kind in ITS_OWN
