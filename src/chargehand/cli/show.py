"""The subcommands that print runs from the store: `list` and `show`."""

import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import to_builtins
from msgspec.structs import asdict

from chargehand.cli.output import Streams, format_usage
from chargehand.cli.report import report
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Coverage, Result, TaskResult
from chargehand.store import Store
from chargehand.store.journal import gc_paused
from chargehand.store.runs import RunInfo
from chargehand.team.runs import StoredRun, current_result
from chargehand.text.format import duration, run_status
from chargehand.text.terminal import as_json, hanging_indent, one_line, table
from chargehand.trace.build import Trace, trace_of
from chargehand.trace.delays import critical_spans
from chargehand.trace.diagnosis import diagnose, visible_error
from chargehand.trace.metrics import metrics_of
from chargehand.trace.spans import Span, attempt_name, attempts_by_round
from chargehand.trace.unmetered import not_metered, unmetered_workers

_SPAN_FIELDS = ("id", "parent", "layer", "kind", "name", "task", "worker", "attempt", "start", "end", "status", "usage")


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
        lines = stored.transcript(args.id, args.task)
        if args.json:
            streams.print_json([{"speaker": speaker, "text": text} for speaker, text in lines])
        elif lines:
            streams.print(*(f"[{speaker}] {hanging_indent(text)}" for speaker, text in lines))
        else:
            streams.print_stderr(f'Task "{args.task}" has not started.')
        return 0
    if args.coverage:
        return _show_coverage(stored.show(args.id).coverage, streams, as_data=args.json)
    with Store(stored.location) as store, gc_paused():
        trace = trace_of(store.open(args.id))
        if args.trace and args.json:
            streams.print_json(_span_data(trace))
        elif args.trace:
            streams.print(*_span_lines(trace), *not_metered(unmetered_workers(trace.state)))
        else:
            _show_run(current_result(store, trace.journal, trace.state), trace, stored, streams, as_data=args.json)
    return 0


def _run_row(run: RunInfo, *, metered: bool) -> tuple[str, ...]:
    tokens = f"{run.tokens:,}{'' if metered else '+'}"
    status = run_status(run.status, declined=run.declined)
    return run.id, status, run.team, tokens, _when(run.updated), one_line(run.goal, 50)


def _show_run(result: Result[Any], trace: Trace, stored: StoredRun, streams: Streams, *, as_data: bool) -> None:
    findings = diagnose(trace)
    if as_data:
        streams.print_json(result.to_dict() | to_builtins({"metrics": metrics_of(trace), "diagnosis": findings}))
        return
    if result.tasks:
        looped: dict[str, list[Span]] = {}
        for span in trace.spans:
            if span.round:
                looped.setdefault(span.task, []).append(span)
        rows = (row for task in result.tasks for row in _task_rows(task, attempts_by_round(looped.get(task.id, ()))))
        streams.print(*table([("TASK", "WORKER", "STATUS", "ATTEMPTS", "OUTPUT"), *rows]))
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
        if coverage.unobserved:
            streams.print_stderr("An unobserved file went to a function or a script. What those open can't be seen.")
    else:
        streams.print_stderr("No file tool had files in scope, and no task failed. What functions open can't be seen.")
    return 0


def _task_rows(task: TaskResult, attempts: dict[int, int]) -> Iterator[tuple[str, ...]]:
    """The task's row, and under it one for each round if a loop ran it again. `attempts` is by round."""
    marks = {"stale": task.stale, "rolled back": task.rolled_back, f"replaced by {task.replaced_by}": task.replaced_by}
    status = ", ".join([task.status, *(mark for mark, applies in marks.items() if applies)])
    most = max(attempts.values(), default=task.attempts)
    yield task.id, task.worker, status, str(most), _output_cell(task.reason or task.output)
    for each in task.rounds if len(task.rounds) > 1 else ():
        yield f"· round {each.round}", "", each.status, str(attempts.get(each.round, 0)), _output_cell(each.output)


def _output_cell(output: object) -> str:
    return one_line(output if isinstance(output, str) else "" if output is None else as_json(output), 60)


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def _span_data(trace: Trace) -> list[dict[str, Any]]:
    critical = {span.id for span in critical_spans(trace)}
    return [
        msgspec.to_builtins({name: getattr(span, name) for name in _SPAN_FIELDS})
        | {"error": span.error and {"kind": span.error.kind, "message": visible_error(trace, span)}}
        | {"process": span.process or None, "critical": span.id in critical}
        for span in trace.spans
    ]


def _span_lines(trace: Trace) -> list[str]:
    critical = {span.id for span in critical_spans(trace)}
    rows = [
        (
            # `table` would squeeze plain spaces.
            f"{'· ' * depth}{one_line(_title(span), 70)}{' *' if span.id in critical else ''}",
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
    again = f" #{span.attempt}" if span.attempt > 1 and span.kind == "attempt" else ""
    if span.round:
        again = f", {attempt_name(span)}"
    return f"{span.task} ({span.name}){again}" if span.role == "work" else f"{span.task}{again}"


def _notes(trace: Trace, span: Span) -> Iterator[str]:
    yield format_usage(span.usage)
    yield "from the record" if span.cached else ""
    yield f"in a batch of {span.batch:,}" if span.batch > 1 else ""
    yield span.process and f"on {span.process}"
    yield span.by and f"by {span.by}"
    yield visible_error(trace, span)
