"""The journal and its latest snapshot, in the store's own encodings."""

import operator
from functools import reduce

import msgspec

from chargehand.contracts import events as e
from chargehand.core import State, apply_event
from chargehand.core.invariants import require
from chargehand.store import snapshots

_EVENTS = msgspec.json.Decoder(list[reduce(operator.or_, e.ALL)])


class Disk:
    def __init__(self) -> None:
        self._steps: list[tuple[float, bytes]] = []
        self._snapshot = (0, snapshots.pack_snapshot(snapshots.dump_snapshot(State())))
        self._replica, self._replayed = State(), 0

    def commit(self, events: list[e.Event], at: float) -> None:
        self._steps.append((at, msgspec.json.encode(events)))

    def snapshot(self, state: State) -> None:
        self._snapshot = (len(self._steps), snapshots.pack_snapshot(snapshots.dump_snapshot(state)))

    def recover(self, live: State | None) -> State:
        """The snapshot and its tail, which must agree with the whole journal, and with `live` if it is given."""
        self._fold(self._replica, self._replayed)
        self._replayed = len(self._steps)
        require(live is None or self._replica == live, "replay", "the journal gives another state")
        start, sealed = self._snapshot
        state = snapshots.load_snapshot(*sealed)
        require(state is not None, "replay", "the snapshot can't be read")
        self._fold(state, start)
        require(state == self._replica, "replay", "the snapshot and its tail give another state")
        return state

    def _fold(self, state: State, start: int) -> None:
        for at, body in self._steps[start:]:
            for event in _EVENTS.decode(body):
                apply_event(state, event, at)
