"""The scheduler's queues and timers. None of this is recorded: it is rebuilt from the state on resume."""

import heapq
import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from heapq import heappop, heappush

from chargehand.contracts.errors import Failure
from chargehand.contracts.policies import ROOT
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.state import State, TaskState

Ticket = tuple[int, float, int, str]
"""A ready task's place in a queue: highest priority first, then the longest remaining path, then the oldest."""
Crowd = str | tuple[str, ...]
"""What a task waits for room in: a team, or any of several workers."""
TimerKey = tuple[str, str | int]
LatencySamples = list[tuple[float, float]]
"""For each of some replies, how much work it was and how many seconds it took, the least work first."""


def _ticket(task: TaskState) -> Ticket:
    return -task.priority, -task.rank, task.order, task.id


class PriorityLane:
    """Ready tasks that could share a batch, in the order of their tickets."""

    def __init__(self) -> None:
        self._heap: list[Ticket] = []
        self._ids: set[str] = set()

    def push(self, task: TaskState) -> None:
        if task.id not in self._ids:
            self._ids.add(task.id)
            heappush(self._heap, _ticket(task))

    def pop(self) -> str | None:
        if not self._heap:
            return None
        self._ids.remove(id := heappop(self._heap)[-1])
        return id


class SlotQueue:
    """Tasks that lack only a slot. A task that has since started, or been removed, may still be handed out."""

    def __init__(self) -> None:
        self._ready: list[Ticket] = []
        self._crowded: dict[Crowd, list[Ticket]] = {}
        self._queued: dict[Ticket, tuple[str, ...] | None] = {}
        """Every queued ticket, with the workers that it waits for room in, if any."""

    def offer(self, task: TaskState, workers: tuple[str, ...]) -> None:
        if self._queued.get(ticket := _ticket(task), ()) not in (None, workers):
            self._queued[ticket] = None
            heappush(self._ready, ticket)

    def crowd(self, task: TaskState, workers: tuple[str, ...]) -> None:
        """Takes back a task whose workers are all at their `concurrency`, until one of them has room."""
        self._queued[ticket := _ticket(task)] = workers
        heappush(self._crowded.setdefault(workers, []), ticket)

    def take(self, state: State) -> TaskState | None:
        """The best task for which the run, and each team above it, has a free slot."""
        root = state.tasks[ROOT]
        while root.running + state.background.running < state.rules(root).concurrency:
            if self._crowded:
                self._let_through(state)
            if not self._ready:
                return None
            ticket = heappop(self._ready)
            task = state.tasks.get(ticket[-1])
            if task is not None and task.team and (full := _full_team(state, task)):
                heappush(self._crowded.setdefault(full.id, []), ticket)
                continue
            del self._queued[ticket]
            if task is not None:
                # If this ticket is from before a restart, the task's current one must not go on waiting for room.
                if self._crowded and self._queued.get(own := _ticket(task)):
                    del self._queued[own]
                return task
        return None

    def _let_through(self, state: State) -> None:
        """Makes the best waiting task ready again, for each team or group of workers that now has room."""
        for crowd, tickets in list(self._crowded.items()):
            if isinstance(crowd, tuple):
                room = any(map(state.has_room, crowd))
            else:
                room = (team := state.tasks.get(crowd)) is None or team.kind != "team" or not _full(state, team)
            while room and tickets:
                ticket = heappop(tickets)
                if isinstance(crowd, str) or self._queued.get(ticket) == crowd:
                    self._queued[ticket], room = None, False
                    heappush(self._ready, ticket)
            if not tickets:
                del self._crowded[crowd]


def _full(state: State, team: TaskState) -> bool:
    return team.running >= state.rules(team).concurrency


def _full_team(state: State, task: TaskState) -> TaskState | None:
    return next((each for each in state.self_and_ancestors(task) if each.kind == "team" and _full(state, each)), None)


class Timers:
    """One time for each key. A time that was cleared or moved stays in the heap until it comes to the top."""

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


@dataclass(slots=True)
class ModelLatency:
    """How quickly a model has been answering."""

    calls: dict[int, tuple[float, float] | None] = field(default_factory=dict)
    """By number, the calls that will make the next sample, with the work and seconds of those that replied."""
    best: LatencySamples | None = None
    slow: int = 0
    """How many samples in a row were slow."""
    trial: tuple[LatencySamples, int | None] | None = None
    """While a lower limit is on trial: the sample that led to it, and the limit before."""


@dataclass(slots=True)
class ProviderLoad:
    """How a provider has been answering since its limit last fell, which was after call number `since`."""

    since: int = 0
    peak: int = 0
    good: int = 0
    safe: int | None = None
    """The limit before the last rise."""
    patience: int = 1
    """Rounds of good replies before the next rise."""
    latencies: dict[str, ModelLatency] = field(default_factory=dict)


class Scheduler:
    """What the core has yet to look at, and what each task that is held back is waiting for."""

    def __init__(self, *, timed: bool = True) -> None:
        self.timed = timed
        self.dirty: deque[str] = deque()
        """The tasks to advance, in order. `marked` has the same ids."""
        self.marked: set[str] = set()
        self.slots, self.background_slots = SlotQueue(), SlotQueue()
        """For the plan's tasks, and for background tasks, which get the slots that the plan leaves."""
        self.timers = Timers()
        self.queues: dict[str, OrderedDict[str, None]] = {}
        """Tasks held back by a budget, a rate, a provider or a breaker, by what holds them."""
        self.parked: set[str] = set()
        """The queues that the task now being advanced has joined."""
        self.blockers: dict[str, Failure] = {}
        """Why a queue can't move until the run is resumed."""
        self.limits: dict[int, CallTimeout] = {}
        self.probes: dict[str, tuple[str, int]] = {}
        self.dependencies_met: dict[str, int] = {}
        """How many of a task's dependencies are known to be met, so that none is looked at twice."""
        self.growing: dict[str, None] = {}
        """The fan-outs that have items yet to be made tasks."""
        self.lanes: dict[tuple[str | None, bool, str, int], PriorityLane] = {}
        """Ready tasks that can share a call, by team, worker and the largest batch that they may be in."""
        self.batches: dict[str, tuple[int, int]] = {}
        """For a task that has joined a batch and not yet been called, the batch's number and size."""
        self.provider_loads: dict[str, ProviderLoad] = {}
        self.warming: dict[str, tuple[int, float]] = {}
        """For each prompt prefix, the first call that had it and how long other calls wait for that call."""

    @property
    def has_time_budget_left(self) -> bool:
        """Whether the run has a budget of seconds, and some are left."""
        return ("run", ROOT) in self.timers.times

    def slots_for(self, task: TaskState) -> SlotQueue:
        return self.background_slots if task.origin.background else self.slots

    def mark(self, id: str) -> None:
        """Has the task advanced before the step ends."""
        if id not in self.marked:
            self.marked.add(id)
            self.dirty.append(id)

    def offer(self, state: State, task: TaskState, workers: tuple[str, ...]) -> None:
        """Queues a task that lacks only a slot, or a place in a batch of one of these workers."""
        self.slots_for(task).offer(task, workers)
        for key in workers:
            if state.policy.workers[key].batch > 1:
                self.lanes.setdefault(
                    (task.team, task.origin.background, key, task.assignment.batch_cap), PriorityLane()
                ).push(task)

    def park(self, task: TaskState, key: str, until: float | None = None, blocker: Failure | None = None) -> None:
        """Holds a task in the queue `key`, whose head is tried again in every step and at the time `until`."""
        key = _queue(task, key)
        self.queues.setdefault(key, OrderedDict())[task.id] = None
        self.parked.add(key)
        if until is not None and until < math.inf:
            self.timers.set(("queue", key), until)
        if blocker is not None:
            self.blockers[key] = blocker

    def keep_place(self, task: TaskState, *keys: str) -> None:
        """Keeps the task at the head of these queues. Otherwise all behind it would follow, only to be turned back."""
        self.parked.update(_queue(task, key) for key in keys)


def _queue(task: TaskState, key: str) -> str:
    """Background tasks have queues of their own, so that the plan's tasks never stand behind them."""
    return f"@{key}" if task.origin.background else key
