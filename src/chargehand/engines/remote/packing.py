"""Puts a step's calls in envelopes. Sending one takes about a tenth of a second, so quick calls share."""

from collections.abc import Iterable

from chargehand.contracts import commands as c
from chargehand.core import State
from chargehand.store.dispatches import Envelope, Order

QUICK = 0.05
ENVELOPE_SECONDS = 0.25
MOST_IN_ENVELOPE = 200
QUEUE = 4

Kind = tuple[str, str, str]


class Packer:
    def __init__(self) -> None:
        self._seconds: dict[Kind, float] = {}
        self._kinds: dict[int, Kind] = {}
        self._unclaimed: dict[Kind, set[int]] = {}

    @property
    def congested(self) -> bool:
        """Envelopes of quick calls are queueing, so that it would pay to send fewer and fuller ones."""
        return any(
            len(each) > QUEUE and self._seconds.get(kind, QUICK) < QUICK for kind, each in self._unclaimed.items()
        )

    def claimed(self, call: int) -> None:
        if kind := self._kinds.get(call):
            self._unclaimed[kind].discard(call)

    def ended(self, call: int, seconds: float | None) -> None:
        """`seconds` is None for a call that was stopped. One slow call soon outweighs many quick ones."""
        self.claimed(call)
        if (kind := self._kinds.pop(call, None)) and seconds is not None:
            self._seconds[kind] = 0.9 * self._seconds.get(kind, seconds) + 0.1 * seconds

    def pack(self, orders: Iterable[Order], state: State) -> list[Envelope]:
        envelopes: list[Envelope] = []
        filling: dict[object, list[Order]] = {}
        for order in orders:
            command = order.command
            key, most = self._company(command, state)
            if key in filling and len(filling[key]) < most:
                filling[key].append(order)
                continue
            filling[key] = [order]
            if kind := self._kinds.get(command.call):
                self._unclaimed.setdefault(kind, set()).add(command.call)
            worker = command.team if isinstance(command, c.Route) else command.job.worker
            envelopes.append(Envelope(command.call, state.policy.workers[worker].pool, filling[key]))
        return envelopes

    def _company(self, command: c.Call, state: State) -> tuple[object, float]:
        """Which calls it may travel with, and how many. All of an envelope is in doubt when its process is lost."""
        if isinstance(command, c.CallFunction) and command.batch:
            return command.batch, float("inf")
        started = state.flights[command.call].started
        if started.once or started.kind in ("model", "undo") or state.tasks[started.task].losses:
            return None, 1
        kind = self._kinds[command.call] = (command.job.worker, started.kind, started.name * (started.kind == "tool"))
        seconds = self._seconds.get(kind, QUICK)
        return kind, 1 if seconds >= QUICK else min(MOST_IN_ENVELOPE, ENVELOPE_SECONDS / max(seconds, 1e-6))
