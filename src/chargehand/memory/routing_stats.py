"""Works out what an ended run teaches routers and the scheduler: tallies, task durations and classifier examples."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from chargehand.contracts.errors import kinds_blamed_on
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ANY, RoutingExample, RoutingStats
from chargehand.core import State
from chargehand.core.jobs import item_of, recalled_summaries
from chargehand.core.state import TaskState
from chargehand.routing.base import text_of
from chargehand.store import BlobStore

MAX_TIMED_TASKS = 2000
"""Only the longest tasks' times are kept, since their order matters most. The rest go by their worker's mean."""
MAX_EXAMPLES = 20
MAX_EXAMPLE_CHARS = 500
_WORKER_FAILURES = kinds_blamed_on("worker", "code")
"""The failures that may show a worker to be wrong for the work. An outage or a budget shows nothing."""
RoutingOutcome = tuple[TaskState, str, bool]
"""The task whose text is the example, the key of a worker or team, and whether that worker suits the text."""


def routing_stats_of(state: State, values: BlobStore) -> RoutingStats:
    return RoutingStats(state.tallies, _mean_seconds(state), examples_of(state, values))


def _mean_seconds(state: State) -> dict[str, float]:
    """The time taken, by task fingerprint. The items of a fan-out share a fingerprint, and so a mean."""
    taken: dict[str, list[float]] = {}
    for task in state.tasks.values():
        if task.end.seconds and task.status == "succeeded" and task.spec.fingerprint and task.role == "work":
            taken.setdefault(task.spec.fingerprint, []).append(task.end.seconds)
    means = ((fingerprint, round(sum(each) / len(each), 4)) for fingerprint, each in taken.items())
    return dict(nlargest(MAX_TIMED_TASKS, means, key=lambda pair: pair[1]))


def examples_of(state: State, values: BlobStore) -> list[RoutingExample]:
    """Examples for the classifier: the planner's choices that worked, and choices that failed."""
    examples = []
    for task, worker, succeeded in islice(_routing_outcomes(state), MAX_EXAMPLES):
        text = text_of(values.typed(task.packet, Packet).objective, values.get(item_of(state, task)[1]))
        examples.append(RoutingExample(worker, text[:MAX_EXAMPLE_CHARS], succeeded))
    return list(dict.fromkeys(examples))


def _routing_outcomes(state: State) -> Iterator[RoutingOutcome]:
    """A team has tasks only once its goal guardrails have cleared it, and its packet is then the goal as cleared.

    Text that came from untrusted content is left out, or that content would steer later runs.
    """
    for task in state.tasks.values():
        if task.guard.taint and not task.guard.taint_from_below:
            continue
        if task.supervisor is not None:
            yield from _goal_outcomes(state, task)
        if task.assignment.route is not None and task.spec.capability != ANY and _worker_failed(task):
            yield task, task.worker, False


def _goal_outcomes(state: State, team: TaskState) -> Iterator[RoutingOutcome]:
    """What a team's goal shows. A router's success is left out, so that the classifier never learns its own guesses."""
    work = state.work(team)
    # A goal that follows on from earlier results may make no sense alone.
    if not work or state.rules(team).plan is not None or recalled_summaries(state, team):
        return
    planned = [task for task in work if not task.origin.late]
    if len(planned) != 1 or planned[0].kind == "fan":
        if team.status == "succeeded":
            yield team, team.worker, False
    elif _worker_failed(only := planned[0]):
        yield team, only.worker, False
    elif team.status == only.status == "succeeded" and len(work) == 1 and only.spec.capability != ANY:
        # Where the planner named a capability, it was a router that chose among those with it.
        yield from (
            (team, key, True) for key in (state.capable_workers(only) if only.spec.capability else [only.worker])
        )


def _worker_failed(task: TaskState) -> bool:
    return task.status == "failed" and task.failure is not None and task.failure.kind in _WORKER_FAILURES
