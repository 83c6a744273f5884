"""Metrics in words and tables."""

from collections.abc import Iterator

from chargehand.cli.text import spend, table
from chargehand.contracts.metrics import Metrics, WorkerMetrics
from chargehand.trace.figures import counted, dollars, duration, percent
from chargehand.trace.unmetered import not_metered

_TALLIES = ("ATTEMPTS", "SUCCESS", "RETRIES", "ERRORS", "FAILED CHECKS")
_HEADING = ("WORKER", *_TALLIES, "P50", "P95", "P99", "QUEUE", "TOKENS", "COST")


def measured(metrics: Metrics) -> Iterator[str]:
    totals = [counted(metrics.runs, "run"), counted(metrics.tasks, "task"), duration(metrics.seconds)]
    yield ", ".join(filter(None, [*totals, spend(metrics.usage)]))
    yield from not_metered(metrics.unmetered)
    yield ""
    yield from table([(name.capitalize(), figure) for name, figure in of_the_split(metrics).items()])
    if metrics.workers:
        yield ""
        rows = (_row(name, each, metered=name not in metrics.unmetered) for name, each in metrics.workers.items())
        yield from table([_HEADING, *rows])


def of_the_split(metrics: Metrics) -> dict[str, str]:
    return {
        "worker calls per task": f"{metrics.worker_calls_per_task:.2f}",
        "duplicate delegations": f"{metrics.duplicate_delegations:,}",
        "planning token share": percent(metrics.planning_token_share),
        "retry rate": percent(metrics.retry_rate),
        "slowest worker wait": duration(metrics.slowest_worker_wait_seconds),
        "correction rate": percent(metrics.correction_rate),
    }


def _row(name: str, worker: WorkerMetrics, *, metered: bool) -> tuple[str, ...]:
    latencies = worker.latency_p50_seconds, worker.latency_p95_seconds, worker.latency_p99_seconds
    more = "" if metered else "+"
    return (
        name,
        f"{worker.attempts:,}",
        percent(worker.success_rate),
        *(f"{each:,}" for each in (worker.retries, worker.errors, worker.failed_checks)),
        *("-" if each is None else f"{each * 1000:.0f}ms" if each < 1 else duration(each) for each in latencies),
        f"{worker.queue_depth:,}",
        f"{worker.usage.tokens:,}{more}",
        "-" if worker.usage.usd is None else dollars(worker.usage.usd) + more,
    )
