"""What the core has yet to look at. None of it is recorded: it is rebuilt from the state on resume."""

import heapq
import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from chargehand.contracts.errors import Failure
from chargehand.contracts.policies import ROOT
from chargehand.core.limits import Limit
from chargehand.core.slots import Lane, Slots
from chargehand.core.state import State, TaskState

TimerKey = tuple[str, str | int]


class Timers:
    def __init__(self) -> None:
        self.times: dict[TimerKey, float] = {}
        self._heap: list[tuple[float, TimerKey]] = []

    def set(self, key: TimerKey, at: float) -> None:
        if self.times.get(key) == at:
            return
        self.times[key] = at
        heapq.heappush(self._heap, (at, key))
        if len(self._heap) > 2 * len(self.times) + 1024:
            self._heap = sorted((at, key) for key, at in self.times.items())

    def clear(self, key: TimerKey) -> None:
        self.times.pop(key, None)

    def next(self) -> float | None:
        while self._heap and self.times.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now: float) -> TimerKey | None:
        at = self.next()
        if at is None or at > now:
            return None
        key = heapq.heappop(self._heap)[1]
        del self.times[key]
        return key


Sample = list[tuple[float, float]]
"""How much work each of some replies was and how many seconds it took, the least work first."""


@dataclass(slots=True)
class Watch:
    """How quickly a model has been answering."""

    calls: dict[int, tuple[float, float] | None] = field(default_factory=dict)
    """Those that will make the next sample."""
    best: Sample | None = None
    slow: int = 0
    """Samples in a row."""
    trial: tuple[Sample, int | None] | None = None
    """While a lower limit has yet to prove itself: the sample that led to it, and the limit before."""


@dataclass(slots=True)
class Pace:
    """How a provider has been answering since its limit last fell, which was after call number `since`."""

    since: int = 0
    peak: int = 0
    good: int = 0
    safe: int | None = None
    """The limit before the last rise."""
    patience: int = 1
    """Rounds of good replies before the next rise."""
    watches: dict[str, Watch] = field(default_factory=dict)


class Agenda:
    def __init__(self, *, timed: bool = True) -> None:
        self.timed = timed
        self.dirty: deque[str] = deque()
        self.marked: set[str] = set()
        self.slots, self.spare_slots = Slots(), Slots()
        """For the plan's tasks, and for those in the background, which get what it leaves."""
        self.timers = Timers()
        self.queues: dict[str, OrderedDict[str, None]] = {}
        """Tasks held back by a budget, a rate, a provider or a breaker, by what holds them."""
        self.parked: set[str] = set()
        """The queues that the task now being advanced has joined."""
        self.blockers: dict[str, Failure] = {}
        """Why a queue can't move until the run is resumed."""
        self.limits: dict[int, Limit] = {}
        self.probes: dict[str, tuple[str, int]] = {}
        self.met: dict[str, int] = {}
        """How many of a task's dependencies are known to be met, so that none is looked at twice."""
        self.growing: dict[str, None] = {}
        """The fans that have items yet to be made tasks."""
        self.lanes: dict[tuple[str | None, bool, str, int], Lane] = {}
        """Ready tasks that can share a call, by team, worker and the largest batch that they may be in."""
        self.batches: dict[str, tuple[int, int]] = {}
        """For a task that has boarded one and not yet been called, the batch's number and size."""
        self.paces: dict[str, Pace] = {}
        self.warming: dict[str, tuple[int, float]] = {}
        """For each prefix, the first call that had it and how long the others wait for that."""

    @property
    def on_the_clock(self) -> bool:
        """The run has a budget of seconds, and some are left."""
        return ("run", ROOT) in self.timers.times

    def slots_for(self, task: TaskState) -> Slots:
        return self.spare_slots if task.background else self.slots

    def mark(self, id: str) -> None:
        if id not in self.marked:
            self.marked.add(id)
            self.dirty.append(id)

    def offer(self, state: State, task: TaskState, workers: tuple[str, ...]) -> None:
        """The task lacks only a slot, or a place in a batch of one of these workers."""
        self.slots_for(task).offer(task, workers)
        for key in workers:
            if state.policy.workers[key].batch > 1:
                self.lanes.setdefault((task.team, task.background, key, task.batch_cap), Lane()).push(task)

    def park(self, task: TaskState, key: str, until: float | None = None, blocker: Failure | None = None) -> None:
        key = _queue(task, key)
        self.queues.setdefault(key, OrderedDict())[task.id] = None
        self.parked.add(key)
        if until is not None and until < math.inf:
            self.timers.set(("queue", key), until)
        if blocker is not None:
            self.blockers[key] = blocker

    def keep_place(self, task: TaskState, *keys: str) -> None:
        """It stays at the head of any of these queues. Otherwise all behind it would follow, only to be turned back."""
        self.parked.update(_queue(task, key) for key in keys)


def _queue(task: TaskState, key: str) -> str:
    """The plan's tasks never stand behind one from the background."""
    return f"@{key}" if task.background else key
