"""The subcommands that only read the store: `list` and `show`."""

import time
from argparse import Namespace
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from chargehand.cli.report import report
from chargehand.cli.stored import Stored
from chargehand.cli.streams import Streams
from chargehand.cli.text import as_json, hanging, one_line, table
from chargehand.cli.traced import span_data, span_lines
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Coverage, Result, TaskResult
from chargehand.store import Store
from chargehand.store.bulk import in_bulk
from chargehand.store.runs import RunInfo
from chargehand.team.runs import standing
from chargehand.trace.diagnosis import diagnose
from chargehand.trace.metrics import metrics_of
from chargehand.trace.tracing import Trace, trace_of
from chargehand.trace.unmetered import not_metered, unmetered_workers


def list_runs(args: Namespace, streams: Streams) -> int:
    stored = Stored(args.store)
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
        streams.tell(*not_metered(sorted({worker for each in unmetered.values() for worker in each})))
    else:
        streams.tell(f"There are no runs in {stored.name}.")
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
        from chargehand.cli.commands.viewing import write_report

        return write_report(args, streams)
    stored = Stored(args.store)
    if args.task is not None:
        said = stored.transcript(args.id, args.task)
        if args.json:
            streams.print_json([{"speaker": speaker, "text": text} for speaker, text in said])
        elif said:
            streams.print(*(f"[{speaker}] {hanging(text)}" for speaker, text in said))
        else:
            streams.tell(f'Task "{args.task}" has not started.')
        return 0
    if args.coverage:
        return _show_coverage(stored.show(args.id).coverage, streams, as_data=args.json)
    with Store(stored.location) as store, in_bulk():
        trace = trace_of(store.open(args.id))
        if args.trace and args.json:
            streams.print_json(span_data(trace))
        elif args.trace:
            streams.print(*span_lines(trace), *not_metered(unmetered_workers(trace.state)))
        else:
            _show_run(standing(store, trace.journal, trace.state), trace, stored, streams, as_data=args.json)
    return 0


def _show_run(result: Result[Any], trace: Trace, stored: Stored, streams: Streams, *, as_data: bool) -> None:
    findings = diagnose(trace)
    if as_data:
        streams.print_json(result.to_dict() | to_builtins({"metrics": metrics_of(trace), "diagnosis": findings}))
        return
    if result.tasks:
        streams.print(*table([("TASK", "WORKER", "STATUS", "ATTEMPTS", "OUTPUT"), *map(_row, result.tasks)]))
    if result.output not in (None, {}):
        output = result.output if isinstance(result.output, str) else as_json(result.output, indent=2)
        streams.print("Output:", f"  {hanging(output, '  ')}")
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
        streams.tell("The journal of this run lists no files in scope, and no failed task.")
    return 0


def _row(task: TaskResult) -> tuple[str, ...]:
    marks = {"stale": task.stale, "rolled back": task.rolled_back, f"replaced by {task.replaced_by}": task.replaced_by}
    status = ", ".join([task.status, *(mark for mark, applies in marks.items() if applies)])
    output = task.output if isinstance(task.output, str) else "" if task.output is None else as_json(task.output)
    return task.id, task.worker, status, str(task.attempts), one_line(output, 60)


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
