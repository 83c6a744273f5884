"""The viewer's JSON endpoints that change no run, by name."""

from collections.abc import Callable, Mapping
from typing import Any

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.store import RunInfo
from chargehand.trace.metrics import metrics_of
from chargehand.viewer import results
from chargehand.viewer.cache import CachedRun, RunCache
from chargehand.viewer.changes import changes
from chargehand.viewer.comparison import comparison
from chargehand.viewer.conversations import conversation, conversations
from chargehand.viewer.diagnosis import diagnosis
from chargehand.viewer.images import image_data
from chargehand.viewer.made_tools import pending_tools
from chargehand.viewer.outcomes import outcome
from chargehand.viewer.output import rendered
from chargehand.viewer.runs import heading, rows
from chargehand.viewer.sources import Sources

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

    def get(self, name: str) -> str | None:
        return self._given.get(name) or None

    def number(self, name: str) -> int:
        if not (self[name].isdecimal() and len(self[name]) <= 18):
            raise ConfigError(f'"{name}" must be a whole number.')
        return int(self[name])


def inbox(run_cache: RunCache) -> dict[str, Any]:
    """What needs a person: the runs that wait, the latest that ended with something missing, and pending tools."""
    store = run_cache.store()
    runs, dismissed = store.list(), store.dismissed()
    waiting = [each for each in runs if each.status in ("running", "waiting")]
    ended = [each for each in runs if each.status in ("partial", "failed") and each.id not in dismissed]
    listed = {each.id: each for each in (*waiting[:MOST_OPEN], *ended[:MOST_ENDED])}
    run_cache.pending_work = {id: each for id, each in run_cache.pending_work.items() if id in listed}
    entries = (_inbox_card(run_cache, info) for info in listed.values())
    return {
        "store": store.name,
        "runs": [each for each in entries if each["status"] != "running" or each.get("open") or each.get("dead")],
        "unlisted": len(waiting) + len(ended) - len(listed),
        **pending_tools(store),
    }


def _inbox_card(run_cache: RunCache, info: RunInfo) -> dict[str, Any]:
    heading = {"id": info.id, "team": info.team, "goal": info.goal, "declined": info.declined}
    try:
        return heading | run_cache.status_of(info.id)
    except ChargehandError as error:  # One damaged run must not hide the requests of the others.
        nothing: dict[str, object] = {name: [] for name in ("requests", "answered", "recorded", "dead")}
        return heading | nothing | {"status": "waiting", "open": 0, "reasons": [str(error)]}


def _list_runs(run_cache: RunCache, query: Query) -> dict[str, Any]:
    store = run_cache.store()
    runs = store.list(MOST_RUNS + 1)
    return {"store": store.name, "runs": runs[:MOST_RUNS], "more": len(runs) > MOST_RUNS}


def _changes(run_cache: RunCache, query: Query) -> dict[str, Any]:
    """The rows that changed since the page's cursor, and the run's heading."""
    run = run_cache.run(query["run"])
    changed = run.since(query["since"])
    head = run_cache.with_resume(heading(run_cache.store(), run, run_cache.command), run.trace.seq)
    draft = run_cache.draft(run, live=head["live"])
    return {
        "cursor": run.cursor,
        "whole": changed is None,
        "rows": rows(run, run.state.tasks if changed is None else changed),
        "head": head | {"draft": rendered(draft) if draft else None},
    }


def _outcome(run_cache: RunCache, query: Query) -> dict[str, Any]:
    names = ("run", "instance", "kind", "request")
    return outcome(run_cache, **{name: query[name] for name in names}, seq=query.number("seq"))


def _conversation(run_cache: RunCache, query: Query) -> dict[str, Any]:
    last = query.number("last") if query.get("last") else None
    return conversation(run_cache.store(), query["id"], query.get("user"), last)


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
    "outcome": _outcome,
    "conversations": lambda run_cache, query: conversations(run_cache.store()),
    "conversation": _conversation,
    "spend": lambda run_cache, query: run_cache.spend.read(run_cache.store(), query.get("q") or ""),
    "run": _changes,
    "task": lambda run_cache, query: results.task(run_cache.run(query["run"]), query["task"]),
    "source": lambda run_cache, query: run_cache.run(query["run"]).once(Sources).of(query["cite"]),
    "image": lambda run_cache, query: image_data(run_cache.run(query["run"]).journal.values, query["image"]),
    **{name: _cached_endpoint(make) for name, make in RUN_ENDPOINTS.items()},
}
