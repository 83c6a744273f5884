"""The order in which ready tasks start: highest priority first, and then the longest remaining path."""

from heapq import heappop, heappush

from chargehand.contracts.policies import ROOT
from chargehand.core.state import State, TaskState

Ticket = tuple[int, float, int, str]
Crowd = str | tuple[str, ...]
"""What a task waits for room in: a team, or any of some workers."""


def _ticket(task: TaskState) -> Ticket:
    return -task.priority, -task.rank, task.order, task.id


class Lane:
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


class Slots:
    """Tasks that lack only a slot. One that has since started, or gone, may still be handed out."""

    def __init__(self) -> None:
        self._ready: list[Ticket] = []
        self._crowded: dict[Crowd, list[Ticket]] = {}
        self._queued: dict[Ticket, tuple[str, ...] | None] = {}
        """With the workers that it is waiting for room in, if any."""

    def offer(self, task: TaskState, workers: tuple[str, ...]) -> None:
        if self._queued.get(ticket := _ticket(task), ()) not in (None, workers):
            self._queued[ticket] = None
            heappush(self._ready, ticket)

    def crowd(self, task: TaskState, workers: tuple[str, ...]) -> None:
        """Takes back a task whose workers have their hands full, until one has not."""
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
                # A ticket from before a restart may have brought it. Its own must not go on waiting for room.
                if self._crowded and self._queued.get(own := _ticket(task)):
                    del self._queued[own]
                return task
        return None

    def _let_through(self, state: State) -> None:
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
    return next((each for each in state.lineage(task) if each.kind == "team" and _full(state, each)), None)
