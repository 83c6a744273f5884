"""The viewer's read-only JSON endpoints, by name."""

from collections.abc import Callable, Mapping
from typing import Any

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.store import RunInfo
from chargehand.trace.metrics import metrics_of
from chargehand.viewer import results
from chargehand.viewer.cache import CachedRun, RunCache
from chargehand.viewer.changes import changes
from chargehand.viewer.comparison import comparison
from chargehand.viewer.diagnosis import diagnosis
from chargehand.viewer.images import image_data
from chargehand.viewer.runs import heading, rows
from chargehand.viewer.sources import Sources
from chargehand.viewer.status import pending_work_of, run_status

MOST_RUNS = 10_000
MOST_OPEN = 100
MOST_ENDED = 10


class Query:
    """The parameters of a request. A missing one raises ConfigError."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given

    def __getitem__(self, name: str) -> str:
        if name not in self._given:
            raise ConfigError(f'The request lacks "{name}".')
        return self._given[name]


def inbox(run_cache: RunCache) -> dict[str, Any]:
    """The runs that need a person: those that wait, and the latest that ended with something missing."""
    runs = run_cache.store().list()
    waiting = [each for each in runs if each.status in ("running", "waiting")]
    ended = [each for each in runs if each.status in ("partial", "failed")]
    listed = {each.id: each for each in (*waiting[:MOST_OPEN], *ended[:MOST_ENDED])}
    run_cache.pending_work = {id: each for id, each in run_cache.pending_work.items() if id in listed}
    entries = (_inbox_card(run_cache, info) for info in listed.values())
    return {
        "runs": [each for each in entries if each["status"] != "running" or each.get("open") or each.get("dead")],
        "unlisted": len(waiting) + len(ended) - len(listed),
    }


def status_of(run_cache: RunCache, id: str, updated: float | None = None) -> dict[str, Any]:
    """The status of a run. Its journal is read again only if `updated` is None or differs from the last call's."""
    store = run_cache.store()
    journal = store.open(id, kept=False)
    known, pending_work = run_cache.pending_work.get(id, (None, None))
    if pending_work is None or known != updated:
        pending_work = pending_work_of(run_cache.run(id).state if id in run_cache.opened else journal.load(), journal)
    if updated is not None:
        run_cache.pending_work[id] = updated, pending_work
    return run_status(store, journal, pending_work, run_cache.command)


def _inbox_card(run_cache: RunCache, info: RunInfo) -> dict[str, Any]:
    heading = {"id": info.id, "team": info.team, "goal": info.goal}
    try:
        return heading | status_of(run_cache, info.id, info.updated)
    except ChargehandError as error:  # One damaged run must not hide the requests of the others.
        return heading | {"status": "waiting", "requests": [], "open": 0, "dead": [], "reasons": [str(error)]}


def _list_runs(run_cache: RunCache, query: Query) -> dict[str, Any]:
    store = run_cache.store()
    runs = store.list(MOST_RUNS + 1)
    return {"store": store.name, "runs": runs[:MOST_RUNS], "more": len(runs) > MOST_RUNS}


def _changes(run_cache: RunCache, query: Query) -> dict[str, Any]:
    """The rows that changed since the page's cursor, and the run's heading."""
    run = run_cache.run(query["run"])
    changed = run.since(query["since"])
    return {
        "cursor": run.cursor,
        "whole": changed is None,
        "rows": rows(run, run.state.tasks if changed is None else changed),
        "head": heading(run_cache.store(), run, run_cache.command),
    }


def _metrics(run: CachedRun) -> object:
    return metrics_of(run.trace)


def _cached_endpoint(make: Callable[[CachedRun], object]) -> Callable[[RunCache, Query], object]:
    return lambda run_cache, query: run_cache.run(query["run"]).once(make)


RUN_ENDPOINTS: dict[str, Callable[[CachedRun], Any]] = {
    "diagnosis": diagnosis,
    "metrics": _metrics,
    "answer": results.answer,
    "coverage": results.coverage,
    "changes": changes,
}
ENDPOINTS: dict[str, Callable[[RunCache, Query], object]] = {
    "runs": _list_runs,
    "inbox": lambda run_cache, query: inbox(run_cache),
    "compare": lambda run_cache, query: comparison(run_cache.run(query["a"]), run_cache.run(query["b"])),
    "run": _changes,
    "task": lambda run_cache, query: results.task(run_cache.run(query["run"]), query["task"]),
    "source": lambda run_cache, query: run_cache.run(query["run"]).once(Sources).of(query["cite"]),
    "image": lambda run_cache, query: image_data(run_cache.run(query["run"]).journal.values, query["image"]),
    **{name: _cached_endpoint(make) for name, make in RUN_ENDPOINTS.items()},
}
