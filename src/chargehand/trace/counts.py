"""The counts behind the metrics. Unlike ratios, they can be added up across runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from chargehand.contracts.messages import Usage
from chargehand.contracts.metrics import Metrics, WorkerMetrics
from chargehand.trace.spans import plus


@dataclass
class WorkerCounts:
    attempts: int = 0
    successes: int = 0
    failures: int = 0
    """Attempts that ended in an error or a failed check."""
    retries: int = 0
    errors: int = 0
    failed_checks: int = 0
    queue_seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    queue_depth: int = 0
    usage: Usage | None = None

    def metrics(self) -> WorkerMetrics:
        judged, latencies = self.successes + self.failures, sorted(self.latencies)
        return WorkerMetrics(
            attempts=self.attempts,
            successes=self.successes,
            success_rate=_ratio(self.successes, judged) if judged else None,
            retries=self.retries,
            errors=self.errors,
            failed_checks=self.failed_checks,
            latency_p50_seconds=_percentile(latencies, 50),
            latency_p95_seconds=_percentile(latencies, 95),
            latency_p99_seconds=_percentile(latencies, 99),
            queue_depth=self.queue_depth,
            queue_seconds=round(self.queue_seconds, 6),
            usage=self.usage or Usage(),
        )


@dataclass
class Counts:
    runs: int = 0
    tasks: int = 0
    retried: int = 0
    corrected: int = 0
    duplicates: int = 0
    planning_tokens: int = 0
    slowest_wait: float = 0.0
    seconds: float = 0.0
    usage: Usage | None = None
    workers: dict[str, WorkerCounts] = field(default_factory=dict)
    unmetered: set[str] = field(default_factory=set)

    def worker(self, key: str) -> WorkerCounts:
        return self.workers.get(key) or self.workers.setdefault(key, WorkerCounts())

    def add(self, other: "Counts") -> None:
        _add(self, other)
        self.unmetered |= other.unmetered
        for key, each in other.workers.items():
            _add(self.worker(key), each)

    def metrics(self) -> Metrics:
        usage = self.usage or Usage()
        return Metrics(
            worker_calls_per_task=_ratio(sum(each.attempts for each in self.workers.values()), self.tasks),
            duplicate_delegations=self.duplicates,
            planning_token_share=_ratio(self.planning_tokens, usage.tokens),
            retry_rate=_ratio(self.retried, self.tasks),
            slowest_worker_wait_seconds=round(self.slowest_wait, 6),
            correction_rate=_ratio(self.corrected, self.tasks),
            runs=self.runs,
            tasks=self.tasks,
            seconds=round(self.seconds, 6),
            usage=usage,
            workers={key: self.workers[key].metrics() for key in sorted(self.workers)},
            unmetered=tuple(sorted(self.unmetered)),
        )


def _add(total: Counts | WorkerCounts, more: Counts | WorkerCounts) -> None:
    for name in (each.name for each in fields(total)):
        mine, theirs = getattr(total, name), getattr(more, name)
        if name == "queue_depth":
            setattr(total, name, max(mine, theirs))
        elif isinstance(theirs, Usage):
            setattr(total, name, plus(mine, theirs))
        elif isinstance(theirs, list):
            mine.extend(theirs)
        elif isinstance(theirs, int | float):
            setattr(total, name, mine + theirs)


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def _percentile(ordered: Sequence[float], percent: int) -> float | None:
    """By nearest rank, so that it is a time that some attempt took."""
    return round(ordered[math.ceil(len(ordered) * percent / 100) - 1], 6) if ordered else None
