"""Works out what an ended run has to teach later ones."""

from heapq import nlargest

from chargehand.contracts.experience import Experience
from chargehand.core import State
from chargehand.store import Values
from chargehand.team.examples import examples_of

MOST_TIMED = 2000
"""The longest tasks are those whose order matters. The rest go by their worker's mean."""


def experience_of(state: State, values: Values) -> Experience:
    return Experience(state.tallies, _seconds(state), examples_of(state, values))


def _seconds(state: State) -> dict[str, float]:
    """The items of a fan-out share a fingerprint, and so a mean."""
    taken: dict[str, list[float]] = {}
    for task in state.tasks.values():
        if task.seconds and task.status == "succeeded" and task.spec.fingerprint and task.role == "work":
            taken.setdefault(task.spec.fingerprint, []).append(task.seconds)
    means = ((fingerprint, round(sum(each) / len(each), 4)) for fingerprint, each in taken.items())
    return dict(nlargest(MOST_TIMED, means, key=lambda pair: pair[1]))
