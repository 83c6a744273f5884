"""All that a page can ask the viewer, by name."""

from collections.abc import Callable, Mapping
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.trace.metrics import metrics_of
from chargehand.web import results
from chargehand.web.comparison import comparison
from chargehand.web.inbox import inbox
from chargehand.web.layers import diagnosis
from chargehand.web.rows import heading, rows
from chargehand.web.shelf import Shelf
from chargehand.web.sources import Sources
from chargehand.web.watched import Watched

MOST_RUNS = 10_000


class Query:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given

    def __getitem__(self, name: str) -> str:
        if name not in self._given:
            raise ConfigError(f'The request lacks "{name}".')
        return self._given[name]


def _runs(shelf: Shelf, query: Query) -> dict[str, Any]:
    store = shelf.store()
    runs = store.list(MOST_RUNS + 1)
    return {"store": store.name, "runs": runs[:MOST_RUNS], "more": len(runs) > MOST_RUNS}


def _changes(shelf: Shelf, query: Query) -> dict[str, Any]:
    run = shelf.run(query["run"])
    changed = run.since(query["since"])
    return {
        "cursor": run.cursor,
        "whole": changed is None,
        "rows": rows(run, run.state.tasks if changed is None else changed),
        "head": heading(shelf.store(), run, shelf.command),
    }


def _metrics(run: Watched) -> object:
    return metrics_of(run.trace)


def _of_the_run(make: Callable[[Watched], object]) -> Callable[[Shelf, Query], object]:
    return lambda shelf, query: shelf.run(query["run"]).once(make)


OF_A_RUN: dict[str, Callable[[Watched], Any]] = {
    "diagnosis": diagnosis,
    "metrics": _metrics,
    "answer": results.answer,
    "coverage": results.coverage,
}
QUESTIONS: dict[str, Callable[[Shelf, Query], object]] = {
    "runs": _runs,
    "inbox": lambda shelf, query: inbox(shelf),
    "compare": lambda shelf, query: comparison(shelf.run(query["a"]), shelf.run(query["b"])),
    "run": _changes,
    "task": lambda shelf, query: results.task(shelf.run(query["run"]), query["task"]),
    "source": lambda shelf, query: shelf.run(query["run"]).once(Sources).of(query["cite"]),
    **{name: _of_the_run(make) for name, make in OF_A_RUN.items()},
}
