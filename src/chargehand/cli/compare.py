"""The subcommand `compare`, which puts two runs side by side, or tries workers and models on one recorded task."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial

from chargehand.agent.templates import as_text, preview
from chargehand.cli.driver import MAX_LISTED, model_settings_of, options_of, with_download_prompt
from chargehand.cli.output import Streams, format_cost, format_tokens
from chargehand.cli.report import describe_request, is_request
from chargehand.cli.run import find_team
from chargehand.cli.signals import StopSignal
from chargehand.cli.stats import format_delegation_metrics
from chargehand.contracts.errors import ConfigError
from chargehand.judging.trials import Trial, Trials, run_trials
from chargehand.process.loop import block_on
from chargehand.store import Store
from chargehand.store.blobs import encode
from chargehand.team.runs import StoredRun
from chargehand.text.format import duration, pluralize
from chargehand.text.terminal import hanging_indent, one_line, table
from chargehand.trace.build import trace_of
from chargehand.trace.compare import Comparison, RunSide, TaskPair, TaskSide
from chargehand.trace.compare import compare as compare_traces
from chargehand.trace.differences import Difference
from chargehand.trace.unmetered import not_metered

_TRIAL_FLAGS = (
    "workers",
    "models",
    "reasoning",
    "max_output_tokens",
    "team",
    "allow_effects",
    "new_id",
    "max_tokens",
    "max_usd",
    "max_calls",
    "max_time",
)
LONGEST_OUTPUT = 1000


def compare(args: Namespace, streams: Streams) -> int:
    if (args.other is None) == (args.task is None):
        raise ConfigError(
            "Name two runs, as in `compare A B`, or one and its task, as in `compare A --task T --model M`."
        )
    if args.task is not None:
        return _compare_trials(args, streams)
    if any(getattr(args, name) for name in _TRIAL_FLAGS):
        raise ConfigError("Two runs are compared as they were recorded. To run something, name one run and a --task.")
    with Store(args.store) as store:
        comparison = compare_traces(trace_of(store.open(args.id)), trace_of(store.open(args.other)))
    if args.json:
        streams.print_json(json.loads(encode(comparison)))
    else:
        streams.print(*format_comparison(comparison))
    return 0


def _compare_trials(args: Namespace, streams: Streams) -> int:
    stored, budget = StoredRun(args.store), options_of(args)["budget"]
    models = [options_of(Namespace(**vars(args) | {"model": each}))["model"] for each in args.models]
    team = find_team(streams, args.id, stored.origin(args.id), args.team)
    keywords = {"id": args.new_id, "budget": budget, "allow_effects": args.allow_effects, "store": stored.location}
    keywords |= model_settings_of(args)
    work = partial(
        run_trials, team, args.id, args.task, args.workers, models, progress=streams.print_stderr, **keywords
    )
    try:
        trials = with_download_prompt(streams, lambda: block_on(work()))
    except StopSignal as stop:
        streams.print_stderr("Interrupted. The same command goes on from here.")
        return stop.code
    if args.json:
        streams.print_json(json.loads(encode(trials)))
    else:
        streams.print(*format_trials(trials, stored))
    return 3 if any(each.status == "waiting" for each in trials.trials) else 0


def format_comparison(comparison: Comparison) -> Iterator[str]:
    a, b = comparison.a, comparison.b
    one, other = _figures(a), _figures(b)
    yield from table([("", f"A: {a.id}", f"B: {b.id}"), *((name, one[name], other[name]) for name in one)])
    yield from not_metered(sorted({*a.metrics.unmetered, *b.metrics.unmetered}))
    for title, differences in (("Goal", comparison.goal), ("Team", comparison.team), ("Patch", comparison.patch)):
        if differences:
            yield f"\n{title}:"
            yield from _differences(differences, "  ")
    differing = [each for each in comparison.tasks if each.differences or each.matched_by is None]
    yield f"\nTasks: {len(comparison.tasks) - len(differing):,} the same, {len(differing):,} not."
    divergence = comparison.parting
    for place, pair in enumerate(differing):
        ids = tuple(each and each.id for each in (pair.a, pair.b))
        if place < MAX_LISTED or (divergence and ids == (divergence.a, divergence.b)):
            yield f"  {_heading(pair)}"
            yield from _differences(pair.differences, "    ")
    if len(differing) > MAX_LISTED:
        yield "  --json lists the rest."
    yield ""
    for name, run in (("A", a), ("B", b)) if comparison.output else (("both", a),):
        yield f"Output of {name}: {_output(run.output)}"
    for name, run in (("A", a), ("B", b)):
        if run.error:
            yield f"Error of {name}: {one_line(run.error.message)}"
    yield f"\n{one_line(divergence.message, 600) if divergence else 'They came to the same results.'}"


def _figures(run: RunSide) -> dict[str, str]:
    return {
        "status": run.status,
        "tokens": format_tokens(run.usage, run.metrics.unmetered),
        "cost": format_cost(run.usage, run.metrics.unmetered, run.metrics.priced_usd),
        "time": duration(run.seconds),
        "worker tasks": f"{run.metrics.tasks:,}",
    } | format_delegation_metrics(run.metrics)


def _heading(pair: TaskPair) -> str:
    if pair.a is None or pair.b is None:
        task = pair.a or pair.b
        assert task is not None
        return one_line(f"{task.id}, only in {'A' if pair.a else 'B'} ({task.worker}, {task.status}): {task.objective}")
    name = pair.a.id if pair.a.id == pair.b.id else f"{pair.a.id} and {pair.b.id}"
    by = f", matched by {pair.matched_by}" if pair.matched_by != "id" else ""
    return one_line(f"{name}{by} (A: {_took(pair.a)}; B: {_took(pair.b)})", 500)


def _took(task: TaskSide) -> str:
    return (f"{task.usage.tokens:,} tokens, " if task.usage.tokens else "") + duration(task.seconds)


def _differences(differences: Sequence[Difference], indent: str) -> Iterator[str]:
    for each in differences:
        what = one_line(each.what)
        a, b = ("(none)" if side is None else one_line(side) for side in (each.a, each.b))
        if len(what + a + b) < 80:
            yield f"{indent}{what}: {a} -> {b}"
        else:
            yield from (f"{indent}{what}:", f"{indent}  A: {a}", f"{indent}  B: {b}")


def _output(output: object) -> str:
    return "(none)" if output is None else hanging_indent(preview(as_text(output), LONGEST_OUTPUT))


def format_trials(trials: Trials, stored: StoredRun) -> Iterator[str]:
    named = [("recorded", trials.recorded), *((str(number), each) for number, each in enumerate(trials.trials, 1))]
    yield one_line(f"Task {trials.task}: {trials.objective}") + "\n"
    heading = ("", "WORKER", "MODEL", "STATUS", "ATTEMPTS", "CHECKS", "TOOL CALLS", "TOKENS", "COST", "TIME")
    yield from table([heading, *((name, *_row(each)) for name, each in named)])
    yield from not_metered(sorted({worker for _, each in named for worker in each.unmetered}))
    for name, each in named:
        yield f"\n{name}: {stored.command('show', each.run, '--task', trials.task)}"
        if each.status == "succeeded":
            same = each is not trials.recorded and each.output == trials.recorded.output
            yield f"    {'The same output as recorded.' if same else _output(each.output)}"
        elif each.error:
            yield f"    {hanging_indent(each.error.message)}"
        for waiting in each.waiting if each is not trials.recorded else ():
            what = describe_request(waiting) if is_request(waiting) else f"{waiting.kind}: {waiting.message}"
            yield f"    Waits for {hanging_indent(what)}"
            if is_request(waiting):
                yield f"    {stored.command('approve', each.run, waiting.id)} [--deny]"
    if any(each.status == "waiting" for each in trials.trials):
        yield "\nThe same `compare` goes on with what waits, and pays for nothing twice."


def _row(trial: Trial) -> tuple[str, ...]:
    checks = [f"{trial.failed_checks:,} failed"] if trial.failed_checks else []
    if trial.evidence:
        checks.append(pluralize(len(trial.evidence), "quote"))
    if trial.unchecked:
        checks.append("no evidence")
    return (
        *(trial.worker, ", ".join(trial.models) or "-", trial.status, str(trial.attempts)),
        ", ".join(checks) or ("passed" if trial.status == "succeeded" else "-"),
        f"{trial.tool_calls:,}",
        *(
            format_tokens(trial.usage, trial.unmetered),
            format_cost(trial.usage, trial.unmetered),
            duration(trial.seconds),
        ),
    )
