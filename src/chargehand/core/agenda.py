"""What the core has yet to look at. None of it is recorded: it is rebuilt from the state on resume."""

import heapq
from collections import OrderedDict, deque

from chargehand.contracts.errors import Failure
from chargehand.core.state import State, TaskState

TimerKey = tuple[str, str | int]
Ticket = tuple[float, int, str]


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


class Slots:
    """Tasks that lack only a slot, longest remaining path first."""

    def __init__(self) -> None:
        self._ready: list[Ticket] = []
        self._crowded: dict[str, list[Ticket]] = {}
        self._queued: set[Ticket] = set()

    def offer(self, task: TaskState) -> None:
        ticket = (-task.rank, task.order, task.id)
        if ticket not in self._queued:
            self._queued.add(ticket)
            heapq.heappush(self._ready, ticket)

    def take(self, state: State) -> TaskState | None:
        """The best task for which the run, and each team above it, has a free slot."""
        while not _full(state, state.root):
            for id, tickets in list(self._crowded.items()):
                team = state.tasks.get(id)
                if team is None or team.kind != "team" or not _full(state, team):
                    heapq.heappush(self._ready, heapq.heappop(tickets))
                    if not tickets:
                        del self._crowded[id]
            if not self._ready:
                return None
            ticket = heapq.heappop(self._ready)
            task = state.tasks.get(ticket[2])
            if task is not None and task.team and (full := _full_team(state, task)):
                heapq.heappush(self._crowded.setdefault(full.id, []), ticket)
                continue
            self._queued.remove(ticket)
            if task is not None:
                return task
        return None


def _full(state: State, team: TaskState) -> bool:
    return team.running >= state.rules(team).concurrency


def _full_team(state: State, task: TaskState) -> TaskState | None:
    return next((each for each in state.lineage(task) if each.kind == "team" and _full(state, each)), None)


class Agenda:
    def __init__(self) -> None:
        self.dirty: deque[str] = deque()
        self.marked: set[str] = set()
        self.slots = Slots()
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

    def mark(self, id: str) -> None:
        if id not in self.marked:
            self.marked.add(id)
            self.dirty.append(id)

    def park(self, task: TaskState, key: str, until: float | None = None, blocker: Failure | None = None) -> None:
        self.queues.setdefault(key, OrderedDict())[task.id] = None
        self.parked.add(key)
        if until is not None:
            self.timers.set(("queue", key), until)
        if blocker is not None:
            self.blockers[key] = blocker


class Limit:
    """How long a call in flight may take, counted from its first pulse, and how long it may be silent."""

    __slots__ = ("deadline", "failure", "seconds", "silence")

    def __init__(self, seconds: float, failure: Failure, silence: float | None = None) -> None:
        self.seconds = seconds
        self.failure = failure
        self.silence = silence
        self.deadline: float | None = None
