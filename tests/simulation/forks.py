"""The run that a fork leaves behind. It may be rolled back at any time, and undo what the two share."""

from copy import deepcopy

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.core import Core, State
from chargehand.core.invariants import require
from tests.simulation.effects import Effects


class Source:
    def __init__(self, effects: Effects) -> None:
        self.effects = effects
        self._state: State | None = None
        self._claims: dict[int, str] = {}
        """The ids of the effects that the fork has begun to undo, by call. They stand for the store's claims."""
        self._done: set[str] = set()
        self._undos: dict[str, c.Compensate] = {}

    @property
    def exists(self) -> bool:
        return self._state is not None

    def keep(self, state: State) -> None:
        self._state = deepcopy(state)

    def roll_back(self, now: float, fork: State) -> list[e.Event]:
        """Plays the source's rollback on a core of its own, and returns the events that this sends to the fork."""
        core, self._state = Core(self._state), None
        claimed = self._done | {id for call, id in self._claims.items() if call in fork.in_flight}
        batch: list[e.Event] = [e.RunResumed(), e.RollbackRequested()]
        events: list[e.Event] = []
        while batch:
            undos = [each for each in core.handle(now, *batch).commands if isinstance(each, c.Compensate)]
            batch = [e.CompensationReturned(each.job.task, each.call) for each in undos]
            for each in undos:
                if each.compensation not in claimed:
                    self._undos[each.compensation] = each
                    events.append(e.UndoneElsewhere(each.compensation, "source"))
        return events

    def started(self, command: c.Call) -> None:
        if isinstance(command, c.Compensate):
            self._claims[command.call] = command.compensation

    def recorded(self, event: e.Event) -> None:
        if isinstance(event, e.CompensationReturned):
            self._done.add(self._claims[event.call])
        elif isinstance(event, e.UndoneElsewhere) and event.compensation not in self._done:
            undo = self._undos[event.compensation]
            require((undo.job.task, undo.result) not in self.effects.undone, "undo", "undone in both runs:", undo)
            self._done.add(event.compensation)
            self.effects.undo(undo)
