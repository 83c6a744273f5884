"""The subcommand `stats`: the metrics of many runs, pooled."""

import time
from argparse import Namespace
from collections.abc import Iterator

import msgspec

from chargehand.cli.stored import Stored
from chargehand.cli.streams import Streams
from chargehand.cli.text import counted, dollars, duration, spend, table
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import count, seconds
from chargehand.contracts.metrics import Metrics, WorkerMetrics

_WORKERS = (
    "WORKER",
    "ATTEMPTS",
    "SUCCESS",
    "RETRIES",
    "ERRORS",
    "FAILED CHECKS",
    "P50",
    "P95",
    "P99",
    "QUEUE",
    "TOKENS",
    "COST",
)


def stats(args: Namespace, streams: Streams) -> int:
    stored = Stored(args.store)
    metrics = stored.metrics(_chosen(args, stored))
    if args.json:
        streams.print_json(msgspec.to_builtins(metrics))
    elif metrics.runs:
        streams.print(*_lines(metrics))
    else:
        streams.tell(f"There are no {'such ' * bool(args.team or args.since)}runs in {stored.name}.")
    return 0


def _chosen(args: Namespace, stored: Stored) -> list[str]:
    oldest = 0.0 if args.since is None else time.time() - seconds("--since", args.since)
    most = None if args.last is None else count("--last", args.last)
    runs, named = stored.list(), set(args.ids)
    for kind, wanted, known in (
        ("run", args.ids, {each.id for each in runs}),
        ("run of team", [args.team] if args.team and runs else [], {each.team for each in runs}),
    ):
        if missing := next((each for each in wanted if each not in known), None):
            raise ConfigError(f'There is no {kind} "{missing}" in {stored.name}. {suggest(missing, known)}')
    chosen = (each for each in runs if each.created >= oldest and args.team in (None, each.team))
    return [each.id for each in chosen if not named or each.id in named][:most]


def _lines(metrics: Metrics) -> Iterator[str]:
    totals = [counted(metrics.runs, "run"), counted(metrics.tasks, "task"), duration(metrics.seconds)]
    yield ", ".join(filter(None, [*totals, spend(metrics.usage)]))
    yield ""
    yield from table(
        [
            ("Worker calls per task", f"{metrics.worker_calls_per_task:.2f}"),
            ("Duplicate delegations", f"{metrics.duplicate_delegations:,}"),
            ("Planning token share", _percent(metrics.planning_token_share)),
            ("Retry rate", _percent(metrics.retry_rate)),
            ("Slowest worker wait", duration(metrics.slowest_worker_wait_seconds)),
            ("Correction rate", _percent(metrics.correction_rate)),
        ]
    )
    if metrics.workers:
        yield ""
        yield from table([_WORKERS, *(_row(*each) for each in metrics.workers.items())])


def _row(name: str, worker: WorkerMetrics) -> tuple[str, ...]:
    latencies = worker.latency_p50_seconds, worker.latency_p95_seconds, worker.latency_p99_seconds
    return (
        name,
        f"{worker.attempts:,}",
        _percent(worker.success_rate),
        *(f"{each:,}" for each in (worker.retries, worker.errors, worker.failed_checks)),
        *("-" if each is None else f"{each * 1000:.0f}ms" if each < 1 else duration(each) for each in latencies),
        f"{worker.queue_depth:,}",
        f"{worker.usage.tokens:,}",
        "-" if worker.usage.usd is None else dollars(worker.usage.usd),
    )


def _percent(share: float | None) -> str:
    """Never rounded to none or to all, which would hide one failure in a thousand."""
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")
