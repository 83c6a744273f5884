"""The subcommand `stats`, which prints the pooled metrics of many runs, and what was spent by user and day."""

import time
from argparse import Namespace
from collections.abc import Iterator, Sequence

import msgspec

from chargehand.cli.output import Streams, format_usage
from chargehand.contracts.allowances import Spend
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import count, seconds
from chargehand.contracts.results import Metrics, WorkerMetrics
from chargehand.team.runs import StoredRun
from chargehand.text.format import dollars, duration, percent, pluralize
from chargehand.text.terminal import table
from chargehand.trace.unmetered import not_metered

_MOST_SPEND_ROWS = 200
_TALLIES = ("ATTEMPTS", "SUCCESS", "RETRIES", "ERRORS", "FAILED CHECKS")
_HEADING = ("WORKER", *_TALLIES, "P50", "P95", "P99", "QUEUE", "TOKENS", "COST")


def stats(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    oldest = 0.0 if args.since is None else max(0.0, time.time() - seconds("--since", args.since))
    # The ledger is kept by day and not by run, so it can't be narrowed to some runs.
    spend = None if args.ids or args.last is not None else stored.spend(args.team, since=oldest)
    metrics = stored.metrics(_chosen(args, stored, oldest, has_spend=bool(spend)))
    if args.json:
        streams.print_json(msgspec.to_builtins(metrics) | ({"spend": msgspec.to_builtins(spend)} if spend else {}))
    elif metrics.runs or spend:
        lines = [*format_metrics(metrics)] if metrics.runs else []
        streams.print(*lines, *([""] if lines and spend else []), *_format_spend(spend or ()))
    else:
        streams.print_stderr(f"There are no {'such ' if args.team or args.since else ''}runs in {stored.name}.")
    return 0


def _chosen(args: Namespace, stored: StoredRun, oldest: float, *, has_spend: bool) -> list[str]:
    most = None if args.last is None else count("--last", args.last)
    runs, named = stored.list(), set(args.ids)
    for kind, wanted, known in (
        ("run", args.ids, {each.id for each in runs}),
        ("run of team", [args.team] if args.team and runs and not has_spend else [], {each.team for each in runs}),
    ):
        if missing := next((each for each in wanted if each not in known), None):
            raise ConfigError(f'There is no {kind} "{missing}" in {stored.name}. {suggest(missing, known)}')
    chosen = (each for each in runs if each.created >= oldest and args.team in (None, each.team))
    return [each.id for each in chosen if not named or each.id in named][:most]


def _format_spend(spend: Sequence[Spend]) -> Iterator[str]:
    rows = [
        (
            each.day.isoformat(),
            each.team,
            each.user or "(no user)",
            f"{each.calls:,}",
            f"{each.tokens:,}",
            "-" if each.unpriced and not each.usd else dollars(each.usd) + ("+" if each.unpriced else ""),
        )
        for each in spend[:_MOST_SPEND_ROWS]
    ]
    if rows:
        yield from table([("DAY (UTC)", "TEAM", "USER", "CALLS", "TOKENS", "COST"), *rows])
    if len(spend) > len(rows):
        yield f"And {len(spend) - len(rows):,} more. --json has them all."


def format_metrics(metrics: Metrics) -> Iterator[str]:
    totals = [pluralize(metrics.runs, "run"), pluralize(metrics.tasks, "task"), duration(metrics.seconds)]
    yield ", ".join(filter(None, [*totals, format_usage(metrics.usage)]))
    if metrics.unpriced and metrics.priced_usd:
        models = ", ".join(metrics.unpriced)
        yield f"The cost is at least {dollars(metrics.priced_usd)}. No price is known for {models}."
    yield from not_metered(metrics.unmetered)
    yield ""
    yield from table([(name.capitalize(), figure) for name, figure in format_delegation_metrics(metrics).items()])
    if metrics.workers:
        yield ""
        rows = (
            _metrics_row(name, each, metered=name not in metrics.unmetered) for name, each in metrics.workers.items()
        )
        yield from table([_HEADING, *rows])


def format_delegation_metrics(metrics: Metrics) -> dict[str, str]:
    return {
        "worker calls per task": f"{metrics.worker_calls_per_task:.2f}",
        "duplicate delegations": f"{metrics.duplicate_delegations:,}",
        "planning token share": percent(metrics.planning_token_share),
        "retry rate": percent(metrics.retry_rate),
        "slowest worker wait": duration(metrics.slowest_worker_wait_seconds),
        "correction rate": percent(metrics.correction_rate),
    }


def _metrics_row(name: str, worker: WorkerMetrics, *, metered: bool) -> tuple[str, ...]:
    latencies = worker.latency_p50_seconds, worker.latency_p95_seconds, worker.latency_p99_seconds
    more, usd = "" if metered else "+", worker.usage.usd
    return (
        name,
        f"{worker.attempts:,}",
        percent(worker.success_rate),
        *(f"{each:,}" for each in (worker.retries, worker.errors, worker.failed_checks)),
        *("-" if each is None else f"{each * 1000:.0f}ms" if each < 1 else duration(each) for each in latencies),
        f"{worker.queue_depth:,}",
        f"{worker.usage.tokens:,}{more}",
        dollars(usd) + more if usd is not None else f"{dollars(worker.priced_usd)}+" if worker.priced_usd else "-",
    )
