"""The metrics of many runs as one."""

from collections.abc import Sequence

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.metrics import Metrics
from chargehand.contracts.policies import within
from chargehand.store import Store
from chargehand.trace.counts import Counts
from chargehand.trace.metrics import counts_of, metrics_of
from chargehand.trace.tracing import trace_of


def pooled(store: Store, ids: str | Sequence[str]) -> Metrics:
    """Where the runs are of several teams, each worker goes by its team's name too."""
    if isinstance(ids, str):
        return metrics_of(trace_of(store.open(ids)))
    if not isinstance(ids, Sequence):
        raise ConfigError(f"Name a run by its id, or several in a list, not by {repr(ids)[:80]}.")
    runs, total = {each.id: each for each in store.list()}, Counts()
    journals = {journal.id: journal for journal in (store.open(id, kept=False) for id in ids)}
    mixed = len({runs[id].team for id in journals}) > 1
    while journals:
        id, journal = journals.popitem()
        counts = counts_of(trace_of(journal), since=runs[id].created)
        if mixed:
            counts.workers = {within(runs[id].team, key): each for key, each in counts.workers.items()}
            counts.unmetered = {within(runs[id].team, key) for key in counts.unmetered}
        total.add(counts)
    return total.metrics()
