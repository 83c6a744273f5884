"""Takes up a run on Temporal from a machine that lacks its team. Only the worker processes need the code."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.limits import Budget
from chargehand.contracts.results import Result, Update
from chargehand.engines.address import Address
from chargehand.store import Store
from chargehand.team import posting
from chargehand.team.caps import run_budget
from chargehand.team.session import Location
from chargehand.team.watching import Watcher
from chargehand.trace.results import result_of


async def rejoin(
    id: str,
    address: Address,
    *,
    store: Location,
    budget: Budget | None,
    wait: bool,
    watch: Callable[[Update], None] | None,
) -> Result[Any]:
    """The run keeps the team that it recorded."""
    with Store(store) as opened:
        journal = opened.open(id)
        watcher = Watcher(watch, journal)
        leased = posting.take_lease(opened, journal, str(address), changes=lambda _: budget not in (None, Budget()))
        state = journal.load()
        if not leased:
            await posting.attach(opened, journal, state, watcher, wait=wait)
        elif not state.ended or journal.inbox():
            caps, origin = run_budget(state.policy, state.root.budget, budget), state.origin
            link = await posting.connect(address, origin.name)
            first = e.RunResumed(state.policy, caps, replace(origin, engine=str(address)))
            await posting.hand_over(link, opened, journal, state, first, watcher, wait=wait)
        return result_of(id, state, journal.values, exact=True)
