"""Measures runs from their traces. `docs/guides/observability.md` has the definitions."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

from chargehand.contracts.errors import NOT_WORKERS_FAULT, REPAIRABLE, UNCOUNTED, ConfigError
from chargehand.contracts.ids import failed_task_of
from chargehand.contracts.messages import Usage
from chargehand.contracts.policies import qualify
from chargehand.contracts.results import Metrics, WorkerMetrics
from chargehand.core.jobs import input_digest
from chargehand.core.state import TaskState
from chargehand.store import Store
from chargehand.trace.build import Trace, trace_of
from chargehand.trace.spans import BILLED_KINDS, Span, add_usage
from chargehand.trace.unmetered import unmetered_workers

_FAILED_CHECKS = REPAIRABLE | {"blocked"}
_NOT_JUDGED = NOT_WORKERS_FAULT | UNCOUNTED
Verdict = Literal["success", "failed_check", "error"]


def metrics_of(trace: Trace) -> Metrics:
    return counts_of(trace).metrics()


def combined_metrics(store: Store, ids: str | Sequence[str]) -> Metrics:
    """The metrics of one or more runs, pooled. If the runs are of several teams, worker names include the team's."""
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
            counts.workers = {qualify(runs[id].team, key): each for key, each in counts.workers.items()}
            counts.unmetered = {qualify(runs[id].team, key) for key in counts.unmetered}
        total.add(counts)
    return total.metrics()


@dataclass
class WorkerCounts:
    """The counts behind one worker's metrics."""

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
    priced_usd: float = 0.0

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
            priced_usd=round(self.priced_usd, 9),
        )


@dataclass
class Counts:
    """The counts behind the metrics. Unlike ratios, they can be added up across runs."""

    runs: int = 0
    tasks: int = 0
    later_rounds: int = 0
    """How many times a loop ran one of the tasks again."""
    retried: int = 0
    corrected: int = 0
    duplicates: int = 0
    planning_tokens: int = 0
    slowest_wait: float = 0.0
    seconds: float = 0.0
    usage: Usage | None = None
    workers: dict[str, WorkerCounts] = field(default_factory=dict)
    unmetered: set[str] = field(default_factory=set)
    unpriced: set[str] = field(default_factory=set)
    priced_usd: float = 0.0

    def worker(self, key: str) -> WorkerCounts:
        return self.workers.get(key) or self.workers.setdefault(key, WorkerCounts())

    def add(self, other: "Counts") -> None:
        _add(self, other)
        self.unmetered |= other.unmetered
        self.unpriced |= other.unpriced
        for key, each in other.workers.items():
            _add(self.worker(key), each)

    def metrics(self) -> Metrics:
        usage, attempts = self.usage or Usage(), sum(each.attempts for each in self.workers.values())
        return Metrics(
            worker_calls_per_task=_ratio(attempts, self.tasks + self.later_rounds),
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
            unpriced=tuple(sorted(self.unpriced)),
            priced_usd=round(self.priced_usd, 9),
        )


def verdict_on(attempt: Span) -> Verdict | None:
    """How an attempt counts. None if it is still running, or was cut short by something other than its worker."""
    if attempt.status == "succeeded":
        return "success"
    if attempt.status != "failed" or attempt.error is None or attempt.recovery == "split":
        return None
    kind = attempt.error.kind
    return "failed_check" if kind in _FAILED_CHECKS else None if kind in _NOT_JUDGED else "error"


def is_work(span: Span) -> bool:
    """Whether the span is a worker's attempt, and not a supervisor's."""
    return span.kind == "attempt" and span.role == "work"


def counts_of(trace: Trace, since: float = 0.0) -> Counts:
    """Counts a run. Spans that ended before `since` are left out, since a fork begins with a copy of another run."""
    spans = [span for span in trace.spans if span.end is None or span.end >= since]
    attempts = list(filter(is_work, spans))
    counts = Counts(runs=1, seconds=trace.running(max(since, trace.spans[0].start), None))
    tried, retried, corrected = set[str](), set(), set()
    for span in attempts:
        counts.later_rounds += span.attempt_in_round == 1 and span.task in tried
        tried.add(span.task)
        verdict = count_attempt(trace, counts.worker(span.worker), span)
        if span.retry:
            retried.add(span.task)
        if verdict == "failed_check" or span.repairs or span.rewritten:
            corrected.add(span.task)
    for span in spans:
        if span.usage is not None and span.kind in BILLED_KINDS:
            counts.usage = add_usage(counts.usage, span.usage)
            counts.priced_usd += span.usage.usd or 0.0
            if span.usage.usd is None:
                counts.unpriced.add(span.name)
            counts.planning_tokens += span.usage.tokens * (span.layer == "planning")
            if span.role == "work":
                worker = counts.worker(span.worker)
                worker.usage = add_usage(worker.usage, span.usage)
                worker.priced_usd += span.usage.usd or 0.0
    counts.unmetered = counts.workers.keys() & set(unmetered_workers(trace.state))
    corrected |= tried.intersection(_overruled(trace))
    counts.tasks, counts.retried, counts.corrected = len(tried), len(retried), len(corrected)
    given = {span.task for span in spans if span.role == "work"} if since else None
    counts.duplicates = sum(given is None or task.id in given for task, _ in duplicates(trace))
    counts.slowest_wait = sum(stragglers(trace, spans).values(), 0.0)
    for key, depth in _queue_depths(trace, attempts).items():
        counts.worker(key).queue_depth = depth
    return counts


def count_attempt(trace: Trace, worker: WorkerCounts, span: Span) -> Verdict | None:
    """Adds one attempt to its worker's counts, and returns its verdict."""
    verdict = verdict_on(span)
    worker.attempts += 1
    worker.retries += span.retry
    worker.failed_checks += span.repairs + (verdict == "failed_check")
    if verdict is not None:
        worker.latencies.append(span.seconds)
        worker.successes += verdict == "success"
        worker.failures += verdict != "success"
        worker.errors += verdict == "error"
    if span.ready < span.start:
        worker.queue_seconds += trace.running(span.ready, span.start)
    return verdict


def duplicates(trace: Trace) -> Iterator[tuple[TaskState, TaskState]]:
    """Pairs each task that repeats an earlier request of its team to the same worker with the earlier task."""
    state = trace.state
    given = [
        task
        for task in state.tasks.values()
        if task.role == "work"
        and task.id
        and task.origin.link is None
        and (task.attempts or task.status in ("succeeded", "failed"))
    ]
    # A digest for every task would take longer than all the other metrics together.
    alike = Counter((task.team, task.spec.fingerprint, task.item) for task in given)
    first: dict[object, TaskState] = {}
    for task in given:
        if task.kind != "fan" and alike[task.team, task.spec.fingerprint, task.item] > 1:
            original = first.setdefault((task.team, input_digest(state, task)), task)
            if original is not task and not state.rules(state.team_of(task)).vote:
                yield task, original


def stragglers(trace: Trace, spans: Iterable[Span]) -> dict[str, float]:
    """By task, the seconds for which it was the only one under way, after others that ran beside it had ended."""
    lifetimes: list[tuple[Span, float]] = []
    open_: dict[str, Span] = {}
    for span in spans:
        if span.kind == "attempt" and not span.unplanned:
            first = open_.pop(span.task, span)
            if span.recovery:
                open_[span.task] = first
            else:
                lifetimes.append((first, trace.at if span.end is None else span.end))
    edges = sorted(
        (at, change, first.id)
        for first, end in lifetimes
        if end > first.start
        for at, change in ((first.start, 1), (end, -1))
    )
    waits: dict[str, float] = {}
    running: set[int] = set()
    alone_since: float | None = None
    for at, change, id in edges:
        if alone_since is not None and at > alone_since and is_work(alone := trace.spans[next(iter(running))]):
            waits[alone.task] = waits.get(alone.task, 0.0) + trace.running(alone_since, at)
        (running.add if change > 0 else running.remove)(id)
        alone_since = at if change < 0 and len(running) == 1 else None
    return waits


def _add(total: Counts | WorkerCounts, more: Counts | WorkerCounts) -> None:
    for name in (each.name for each in fields(total)):
        mine, theirs = getattr(total, name), getattr(more, name)
        if name == "queue_depth":
            setattr(total, name, max(mine, theirs))
        elif isinstance(theirs, Usage):
            setattr(total, name, add_usage(mine, theirs))
        elif isinstance(theirs, list):
            mine.extend(theirs)
        elif isinstance(theirs, int | float):
            setattr(total, name, mine + theirs)


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def _percentile(ordered: Sequence[float], percent: int) -> float | None:
    """Uses the nearest rank, so that the result is a time that some attempt took."""
    return round(ordered[math.ceil(len(ordered) * percent / 100) - 1], 6) if ordered else None


def _overruled(trace: Trace) -> Iterator[str]:
    """Tasks that a review replaced, or for which a person gave an output after they had failed."""
    state = trace.state
    for task in state.tasks.values():
        if task.end.replaced_by is not None:
            yield from (each.id for each in (task, *state.below(task)))
        for slot, answer in task.waits.answers.items():
            if answer.given is not None and (failed := failed_task_of(slot)) is not None:
                yield failed


def _queue_depths(trace: Trace, attempts: Iterable[Span]) -> dict[str, int]:
    edges: dict[str, list[tuple[float, int]]] = {}
    for span in attempts:
        if span.ready < span.start:
            edges.setdefault(span.worker, []).extend(((span.ready, 1), (span.start, -1)))
    for task, count in () if trace.state.ended else _queued_now(trace):
        edges.setdefault(task.worker, []).append((trace.causes.ready(task)[0], count))
    depths = {}
    for worker, changes in edges.items():
        depth = most = 0
        for _, change in sorted(changes):
            depth += change
            most = max(most, depth)
        depths[worker] = most
    return depths


def _queued_now(trace: Trace) -> Iterator[tuple[TaskState, int]]:
    state = trace.state
    for task in state.tasks.values():
        if task.role != "work" or not task.id:
            continue
        if task.fan.later and not task.ended and task.children and state.source_of(task) is None:
            if (item := state.tasks[task.children[0]]).leaf:
                yield item, task.fan.later
        elif task.leaf and task.status == "pending":
            held = task.waits.requests or task.retry.not_before > trace.at
            if not held and all(state.current_task(id).ended for id in task.after):
                yield task, 1
