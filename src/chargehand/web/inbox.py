"""The runs that need a person: those that wait, and the latest that ended with something missing."""

from typing import Any

from chargehand.contracts.errors import ChargehandError
from chargehand.store import RunInfo
from chargehand.web.shelf import Shelf
from chargehand.web.standing import needs_of, standing

MOST_OPEN = 100
MOST_ENDED = 10


def inbox(shelf: Shelf) -> dict[str, Any]:
    runs = shelf.store().list()
    waiting = [each for each in runs if each.status in ("running", "waiting")]
    ended = [each for each in runs if each.status in ("partial", "failed")]
    listed = {each.id: each for each in (*waiting[:MOST_OPEN], *ended[:MOST_ENDED])}
    shelf.needs = {id: each for id, each in shelf.needs.items() if id in listed}
    entries = (_listed(shelf, info) for info in listed.values())
    return {
        "runs": [each for each in entries if each["status"] != "running" or each.get("open") or each.get("dead")],
        "unlisted": len(waiting) + len(ended) - len(listed),
    }


def entry(shelf: Shelf, id: str, updated: float | None = None) -> dict[str, Any]:
    """A run is not read again while it has not been `updated`."""
    store = shelf.store()
    journal = store.open(id, kept=False)
    known, needs = shelf.needs.get(id, (None, None))
    if needs is None or known != updated:
        needs = needs_of(shelf.run(id).state if id in shelf.opened else journal.load(), journal)
    if updated is not None:
        shelf.needs[id] = updated, needs
    return standing(store, journal, needs, shelf.command)


def _listed(shelf: Shelf, info: RunInfo) -> dict[str, Any]:
    heading = {"id": info.id, "team": info.team, "goal": info.goal}
    try:
        return heading | entry(shelf, info.id, info.updated)
    except ChargehandError as error:  # One damaged run must not hide the requests of the others.
        return heading | {"status": "waiting", "requests": [], "open": 0, "dead": [], "reasons": [str(error)]}
