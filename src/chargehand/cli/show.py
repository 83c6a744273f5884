"""The subcommands that only read the store: `list` and `show`.

The subcommand `stats`: the metrics of many runs, pooled.

The subcommand `export`: a run's events for an audit, or its trace for OpenTelemetry.

A trace as `show --trace` prints it: a tree in text, or a list as data.

Metrics in words and tables.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import to_builtins
from msgspec.structs import asdict

from chargehand.cli.output import Streams, format_usage
from chargehand.cli.report import report
from chargehand.contracts.errors import ChargehandError, ConfigError, suggest
from chargehand.contracts.limits import count, seconds
from chargehand.contracts.results import Coverage, Metrics, Result, TaskResult, WorkerMetrics
from chargehand.store import Journal, Store
from chargehand.store.journal import gc_paused
from chargehand.store.runs import RunInfo
from chargehand.team.runs import StoredRun, current_result
from chargehand.text.format import dollars, duration, percent, pluralize
from chargehand.text.terminal import as_json, hanging_indent, one_line, table
from chargehand.trace.build import Trace, trace_of
from chargehand.trace.diagnosis import critical_spans, diagnose, visible_error
from chargehand.trace.export import audit
from chargehand.trace.metrics import metrics_of
from chargehand.trace.otel import setting_of
from chargehand.trace.spans import Span
from chargehand.trace.unmetered import not_metered, unmetered_workers

LINES_A_WRITE = 200
_DATA = ("id", "parent", "layer", "kind", "name", "task", "worker", "attempt", "start", "end", "status", "usage")
_TALLIES = ("ATTEMPTS", "SUCCESS", "RETRIES", "ERRORS", "FAILED CHECKS")
_HEADING = ("WORKER", *_TALLIES, "P50", "P95", "P99", "QUEUE", "TOKENS", "COST")


def list_runs(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    runs = stored.list()
    with Store(stored.location) as store:
        found = {id: unmetered_workers(store.open(id, kept=False).load()) for id in store.ids_with_adapters()}
    unmetered = {id: workers for id, workers in found.items() if workers}
    if args.json:
        more = {id: {"unmetered": workers} for id, workers in unmetered.items()}
        streams.print_json([asdict(each) | more.get(each.id, {}) for each in runs])
    elif runs:
        rows = [_run_row(each, metered=each.id not in unmetered) for each in runs]
        streams.print(*table([("ID", "STATUS", "TEAM", "TOKENS", "UPDATED", "GOAL"), *rows]))
        streams.print_stderr(*not_metered(sorted({worker for each in unmetered.values() for worker in each})))
    else:
        streams.print_stderr(f"There are no runs in {stored.name}.")
    return 0


def _run_row(run: RunInfo, *, metered: bool) -> tuple[str, ...]:
    tokens = f"{run.tokens:,}{'' if metered else '+'}"
    return run.id, run.status, run.team, tokens, _when(run.updated), one_line(run.goal, 50)


def show(args: Namespace, streams: Streams) -> int:
    views = {"--task": args.task is not None, "--coverage": args.coverage, "--trace": args.trace}
    views["--html"] = args.html is not None
    if len(asked := [flag for flag, given in views.items() if given]) > 1:
        raise ConfigError(f"{' and '.join(asked)} each show something else. Give one at a time.")
    if args.html is not None:
        from chargehand.cli.view import write_report

        return write_report(args, streams)
    stored = StoredRun(args.store)
    if args.task is not None:
        said = stored.transcript(args.id, args.task)
        if args.json:
            streams.print_json([{"speaker": speaker, "text": text} for speaker, text in said])
        elif said:
            streams.print(*(f"[{speaker}] {hanging_indent(text)}" for speaker, text in said))
        else:
            streams.print_stderr(f'Task "{args.task}" has not started.')
        return 0
    if args.coverage:
        return _show_coverage(stored.show(args.id).coverage, streams, as_data=args.json)
    with Store(stored.location) as store, gc_paused():
        trace = trace_of(store.open(args.id))
        if args.trace and args.json:
            streams.print_json(span_data(trace))
        elif args.trace:
            streams.print(*span_lines(trace), *not_metered(unmetered_workers(trace.state)))
        else:
            _show_run(current_result(store, trace.journal, trace.state), trace, stored, streams, as_data=args.json)
    return 0


def _show_run(result: Result[Any], trace: Trace, stored: StoredRun, streams: Streams, *, as_data: bool) -> None:
    findings = diagnose(trace)
    if as_data:
        streams.print_json(result.to_dict() | to_builtins({"metrics": metrics_of(trace), "diagnosis": findings}))
        return
    if result.tasks:
        streams.print(*table([("TASK", "WORKER", "STATUS", "ATTEMPTS", "OUTPUT"), *map(_row, result.tasks)]))
    if result.output not in (None, {}):
        output = result.output if isinstance(result.output, str) else as_json(result.output, indent=2)
        streams.print("Output:", f"  {hanging_indent(output, '  ')}")
    streams.print(*report(result, stored, diagnosis=[each.message for each in findings]))


def _show_coverage(coverage: Coverage, streams: Streams, *, as_data: bool) -> int:
    rows = [
        (kind.replace("_", " ").removesuffix("s"), each) for kind, names in asdict(coverage).items() for each in names
    ]
    if as_data:
        streams.print_json(asdict(coverage))
    elif rows:
        streams.print(*table(rows))
    else:
        streams.print_stderr("The journal of this run lists no files in scope, and no failed task.")
    return 0


def _row(task: TaskResult) -> tuple[str, ...]:
    marks = {"stale": task.stale, "rolled back": task.rolled_back, f"replaced by {task.replaced_by}": task.replaced_by}
    status = ", ".join([task.status, *(mark for mark, applies in marks.items() if applies)])
    output = task.output if isinstance(task.output, str) else "" if task.output is None else as_json(task.output)
    return task.id, task.worker, status, str(task.attempts), one_line(output, 60)


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def stats(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    metrics = stored.metrics(_chosen(args, stored))
    if args.json:
        streams.print_json(msgspec.to_builtins(metrics))
    elif metrics.runs:
        streams.print(*format_metrics(metrics))
    else:
        streams.print_stderr(f"There are no {'such ' * bool(args.team or args.since)}runs in {stored.name}.")
    return 0


def _chosen(args: Namespace, stored: StoredRun) -> list[str]:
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


def export(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    setting = setting_of(args.otel or False)
    with Store(stored.location) as store:
        journal = store.open(args.id)
        if setting:
            return _send(journal, streams, content=setting == "content")
        _print(journal, streams)
        if controls := journal.inbox():
            wait = f"Left out: what is in the run's inbox ({len(controls):,}), which it has not acted on yet."
            streams.print_stderr(wait, f"Next: {stored.command('resume', args.id)}")
    return 0


def _print(journal: Journal, streams: Streams) -> None:
    lines = (f"{as_json(each, ascii=not streams.out.unicode)}\n" for each in audit(journal))
    try:
        while text := "".join(islice(lines, LINES_A_WRITE)):
            streams.out.write(text)
    except BrokenPipeError:
        pass  # as with `| head`, so the rest need not be read
    except OSError as error:
        raise ChargehandError(f"Can't write to stdout: {error.strerror}.") from None


def _send(journal: Journal, streams: Streams, *, content: bool) -> int:
    from chargehand.trace.otel.export import TraceExporter

    trace, causes = trace_of(journal), list[str]()
    try:
        sender = TraceExporter(trace, content=content, on_error=causes.append)
    except (ValueError, OSError, RuntimeError) as error:
        raise ConfigError(f"An OTEL_ variable can't be used: {error}") from None
    if not sender.send_spans():
        cause = causes[0] if causes else "no reason given"
        advice = "Check OTEL_EXPORTER_OTLP_ENDPOINT, which must take OTLP over HTTP, usually on port 4318."
        streams.print_stderr(
            f"error: The collector took {sender.sent:,} of {len(trace.ended):,} spans: {cause}. {advice}"
        )
        return 1
    said = [f"Sent {pluralize(sender.sent, 'span')}, as trace {sender.trace_id}."]
    if trace.ended and not sender.sent:
        said.append("OTEL_SDK_DISABLED or OTEL_TRACES_SAMPLER leaves this run out.")
    if unsent := len(trace.spans) - len(trace.ended):
        said.append(f"The run has not ended, which leaves {pluralize(unsent, 'span')} to be sent when it does.")
    causes.clear()
    if not sender.send_metrics():
        streams.print_stderr(*said, f"error: The collector gave {causes[0]}.")
        return 1
    streams.print_stderr(*said)
    return 0


def span_data(trace: Trace) -> list[dict[str, Any]]:
    critical = {span.id for span in critical_spans(trace)}
    return [
        msgspec.to_builtins({name: getattr(span, name) for name in _DATA})
        | {"error": span.error and {"kind": span.error.kind, "message": visible_error(trace, span)}}
        | {"process": span.process or None, "critical": span.id in critical}
        for span in trace.spans
    ]


def span_lines(trace: Trace) -> list[str]:
    critical = {span.id for span in critical_spans(trace)}
    rows = [
        (
            # `table` would squeeze plain spaces.
            f"{'· ' * depth}{one_line(_title(span), 70)}{' *' * (span.id in critical)}",
            span.layer,
            duration(span.start - trace.spans[0].start),
            "" if span.end is None else duration(span.end - span.start),
            "open" if span.end is None else span.status,
            one_line(", ".join(filter(None, _notes(trace, span))), 100),
        )
        for depth, span in _tree(trace)
    ]
    return table([("SPAN", "LAYER", "AT", "TOOK", "STATUS", "NOTES"), *rows])


def _tree(trace: Trace) -> Iterator[tuple[int, Span]]:
    children: dict[int | None, list[Span]] = {}
    for span in reversed(trace.spans):
        children.setdefault(span.parent, []).append(span)
    stack = [(0, span) for span in children[None]]
    while stack:
        depth, span = stack.pop()
        yield depth, span
        stack += ((depth + 1, each) for each in children.get(span.id, ()))


def _title(span: Span) -> str:
    if span.kind not in ("attempt", "team", "fan", "settled"):
        return span.kind if span.name == span.kind else f"{span.kind} {span.name}"
    again = f" #{span.attempt}" * (span.attempt > 1 and span.kind == "attempt")
    return f"{span.task} ({span.name}){again}" if span.role == "work" else f"{span.task}{again}"


def _notes(trace: Trace, span: Span) -> Iterator[str]:
    yield format_usage(span.usage)
    yield "from the record" * span.cached
    yield f"in a batch of {span.batch:,}" * (span.batch > 1)
    yield span.process and f"on {span.process}"
    yield span.by and f"by {span.by}"
    yield visible_error(trace, span)


def format_metrics(metrics: Metrics) -> Iterator[str]:
    totals = [pluralize(metrics.runs, "run"), pluralize(metrics.tasks, "task"), duration(metrics.seconds)]
    yield ", ".join(filter(None, [*totals, format_usage(metrics.usage)]))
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
