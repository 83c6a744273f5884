"""The subcommand `eval`.

The subcommand `compare`: two runs, or several workers or models on one recorded task.

Two runs, or the trials of one task, in words and tables.

An evaluation in words and tables.
"""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from chargehand import judging
from chargehand.agent.templates import as_text, preview
from chargehand.cli.driver import options_of, with_download_prompt
from chargehand.cli.output import Streams
from chargehand.cli.report import describe_request, is_request
from chargehand.cli.run import find_team
from chargehand.cli.show import format_delegation_metrics
from chargehand.cli.signals import StopSignal
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget, amount, count
from chargehand.contracts.messages import Usage
from chargehand.judging.report import CaseResult, Evaluation, ScoredRun, Totals
from chargehand.process.loop import block_on
from chargehand.store import Store
from chargehand.store.blobs import encode
from chargehand.team.loader import load_team
from chargehand.team.runs import StoredRun
from chargehand.text.format import dollars, duration, pluralize
from chargehand.text.terminal import hanging_indent, one_line, table
from chargehand.trace import compare as trace_compare
from chargehand.trace.build import trace_of
from chargehand.trace.compare import Comparison, Difference, RunSide, TaskPair, TaskSide
from chargehand.trace.unmetered import not_metered

if TYPE_CHECKING:
    from chargehand.judging.trials import Trial, Trials

EXIT_CODES = {"passed": 0, "regressed": 1, "failed": 1, "waiting": 3}
_FOR_TRIALS = ("workers", "models", "team", "allow_effects", "new_id", "max_tokens", "max_usd", "max_calls", "max_time")
MAX_LISTED = 20
LONGEST_OUTPUT = 1000
MOST_ROWS = 50


def evaluate(args: Namespace, streams: Streams) -> int:
    if args.tolerance and args.against is None:
        raise ConfigError("--tolerance is for a comparison with saved results. Name them with --against.")
    options, stored, team = options_of(args), StoredRun(args.store), load_team(args.team)
    total = Budget(
        tokens=None if args.total_tokens is None else count("--total-tokens", args.total_tokens),
        usd=None if args.total_usd is None else amount("--total-usd", args.total_usd),
    )
    same = (
        *("scorers", "scorer_timeout", "judge_model", "baseline", "baseline_model", "allow_effects"),
        *("min_score", "against", "tolerance", "match_baseline", "save", "plan", "parallel"),
    )
    keywords: dict[str, Any] = {name: getattr(args, name) for name in same} | dict(options)
    keywords |= {"id": args.new_id, "total": total, "store": stored.location, "progress": streams.print_stderr}
    try:
        evaluation = with_download_prompt(streams, lambda: judging.evaluate(team, args.cases, **keywords))
    except StopSignal as stop:
        streams.print_stderr("Interrupted. The same command goes on from here.")
        return stop.code
    if args.json:
        streams.print_json(evaluation.to_dict())
    else:
        streams.print(*format_evaluation(evaluation, stored))
    gated = args.min_score is not None or args.against is not None or args.match_baseline
    if not gated and evaluation.status == "passed" and evaluation.team.score < 1:
        streams.print_stderr(
            f"To exit 1 on a regression, give --min-score X, --against {evaluation.id} or --match-baseline."
        )
    return EXIT_CODES[evaluation.status]


def compare(args: Namespace, streams: Streams) -> int:
    if (args.other is None) == (args.task is None):
        raise ConfigError(
            "Name two runs, as in `compare A B`, or one and its task, as in `compare A --task T --model M`."
        )
    if args.task is not None:
        return _try_out(args, streams)
    if any(getattr(args, name) for name in _FOR_TRIALS):
        raise ConfigError("Two runs are compared as they were recorded. To run something, name one run and a --task.")
    with Store(args.store) as store:
        comparison = trace_compare.compare(trace_of(store.open(args.id)), trace_of(store.open(args.other)))
    if args.json:
        streams.print_json(json.loads(encode(comparison)))
    else:
        streams.print(*format_comparison(comparison))
    return 0


def _try_out(args: Namespace, streams: Streams) -> int:
    from chargehand.judging.trials import run_trials

    stored, budget = StoredRun(args.store), options_of(args)["budget"]
    models = [options_of(Namespace(**vars(args) | {"model": each}))["model"] for each in args.models]
    team = find_team(streams, args.id, stored.origin(args.id), args.team)
    terms = {"id": args.new_id, "budget": budget, "allow_effects": args.allow_effects, "store": stored.location}
    work = partial(run_trials, team, args.id, args.task, args.workers, models, progress=streams.print_stderr, **terms)
    try:
        trials = with_download_prompt(streams, lambda: block_on(work()))
    except StopSignal as stop:
        streams.print_stderr("Interrupted. The same command goes on from here.")
        return stop.code
    if args.json:
        streams.print_json(json.loads(encode(trials)))
    else:
        streams.print(*trial_lines(trials, stored))
    return 3 if any(each.status == "waiting" for each in trials.trials) else 0


def tokens(usage: Usage, unmetered: Sequence[str]) -> str:
    """A plus marks a figure that leaves out unmetered workers."""
    return f"{usage.tokens:,}{'+' * bool(unmetered)}"


def format_cost(usage: Usage, unmetered: Sequence[str] = ()) -> str:
    if usage.usd is not None:
        return dollars(usage.usd) + "+" * bool(unmetered)
    return "unknown" if usage.tokens or unmetered else "-"


def format_comparison(comparison: Comparison) -> Iterator[str]:
    a, b = comparison.a, comparison.b
    one, other = _figures(a), _figures(b)
    yield from table([("", f"A: {a.id}", f"B: {b.id}"), *((name, one[name], other[name]) for name in one)])
    yield from not_metered(sorted({*a.metrics.unmetered, *b.metrics.unmetered}))
    for title, differences in (("Goal", comparison.goal), ("Team", comparison.team)):
        if differences:
            yield f"\n{title}:"
            yield from _differences(differences, "  ")
    differing = [each for each in comparison.tasks if each.differences or each.matched_by is None]
    yield f"\nTasks: {len(comparison.tasks) - len(differing):,} the same, {len(differing):,} not."
    parting = comparison.parting
    for place, pair in enumerate(differing):
        ids = tuple(each and each.id for each in (pair.a, pair.b))
        if place < MAX_LISTED or (parting and ids == (parting.a, parting.b)):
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
    yield f"\n{one_line(parting.message, 600) if parting else 'They came to the same results.'}"


def _figures(run: RunSide) -> dict[str, str]:
    return {
        "status": run.status,
        "tokens": tokens(run.usage, run.metrics.unmetered),
        "cost": format_cost(run.usage, run.metrics.unmetered),
        "time": duration(run.seconds),
        "worker tasks": f"{run.metrics.tasks:,}",
    } | format_delegation_metrics(run.metrics)


def _heading(pair: TaskPair) -> str:
    if pair.a is None or pair.b is None:
        task = pair.a or pair.b
        assert task is not None
        return one_line(f"{task.id}, only in {'A' if pair.a else 'B'} ({task.worker}, {task.status}): {task.objective}")
    name = pair.a.id if pair.a.id == pair.b.id else f"{pair.a.id} and {pair.b.id}"
    by = f", matched by {pair.matched_by}" * (pair.matched_by != "id")
    return one_line(f"{name}{by} (A: {_took(pair.a)}; B: {_took(pair.b)})", 500)


def _took(task: TaskSide) -> str:
    return f"{task.usage.tokens:,} tokens, " * bool(task.usage.tokens) + duration(task.seconds)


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


def trial_lines(tried: "Trials", stored: StoredRun) -> Iterator[str]:
    named = [("recorded", tried.recorded), *((str(number), each) for number, each in enumerate(tried.trials, 1))]
    yield one_line(f"Task {tried.task}: {tried.objective}") + "\n"
    heading = ("", "WORKER", "MODEL", "STATUS", "ATTEMPTS", "CHECKS", "TOOL CALLS", "TOKENS", "COST", "TIME")
    yield from table([heading, *((name, *_row(each)) for name, each in named)])
    yield from not_metered(sorted({worker for _, each in named for worker in each.unmetered}))
    for name, each in named:
        yield f"\n{name}: {stored.command('show', each.run, '--task', tried.task)}"
        if each.status == "succeeded":
            same = each is not tried.recorded and each.output == tried.recorded.output
            yield f"    {'The same output as recorded.' if same else _output(each.output)}"
        elif each.error:
            yield f"    {hanging_indent(each.error.message)}"
        for waiting in each.waiting if each is not tried.recorded else ():
            what = describe_request(waiting) if is_request(waiting) else f"{waiting.kind}: {waiting.message}"
            yield f"    Waits for {hanging_indent(what)}"
            if is_request(waiting):
                yield f"    {stored.command('approve', each.run, waiting.id)} [--deny]"
    if any(each.status == "waiting" for each in tried.trials):
        yield "\nThe same `compare` goes on with what waits, and pays for nothing twice."


def _row(trial: "Trial") -> tuple[str, ...]:
    checks = [f"{trial.failed_checks:,} failed"] * bool(trial.failed_checks)
    checks += [pluralize(len(trial.evidence), "quote")] * bool(trial.evidence) + ["no evidence"] * trial.unchecked
    return (
        *(trial.worker, ", ".join(trial.models) or "-", trial.status, str(trial.attempts)),
        ", ".join(checks) or ("passed" if trial.status == "succeeded" else "-"),
        f"{trial.tool_calls:,}",
        *(tokens(trial.usage, trial.unmetered), format_cost(trial.usage, trial.unmetered), duration(trial.seconds)),
    )


def format_evaluation(evaluation: Evaluation, stored: StoredRun) -> Iterator[str]:
    cases, alone = evaluation.cases, evaluation.baseline
    sides = ["TEAM", "BASELINE"] if alone else ["TEAM"]
    shown = sorted(cases, key=lambda each: each.team.score)[:MOST_ROWS] if len(cases) > MOST_ROWS else cases
    rows = [(each.id, *(cell for run in _runs(each) for cell in _cells(run))) for each in shown]
    yield from table([("CASE", *(cell for side in sides for cell in (side, "TOKENS", "TIME"))), *rows])
    if len(cases) > MOST_ROWS:
        yield f"and {len(cases) - MOST_ROWS:,} more that scored no lower, which the saved results list"
    yield from _listed("Failed", [(each.id, each.team) for each in cases if not each.team.unfinished], stored)
    waiting = [(each.id, run) for each in cases for run in _runs(each) if run.unfinished]
    yield from _listed("Waiting", waiting, stored)
    columns = [_column(each, len(cases)) for each in (evaluation.team, alone) if each]
    names = dict.fromkeys(name for each in columns for name in each)
    yield ""
    yield from table([("", *sides), *((name, *(each.get(name, "-") for each in columns)) for name in names)])
    yield ""
    if alone:
        pairs = [_runs(each) for each in cases if not any(run.unfinished for run in _runs(each))]
        won, lost = sum(a.score > b.score for a, b in pairs), sum(a.score < b.score for a, b in pairs)
        tied = len(pairs) - won - lost
        yield f"Against the baseline, the team won {pluralize(won, 'case')}, lost {lost:,} and tied {tied:,}."
    yield from not_metered(evaluation.team.unmetered)
    if evaluation.judge.tokens:
        yield f"The judge took {evaluation.judge.tokens:,} tokens more (cost: {format_cost(evaluation.judge)})."
    yield from (one_line(each, 2000) for each in evaluation.notes)
    yield from (f"Regression: {one_line(each, 2000)}" for each in evaluation.regressions)
    yield from (f"The evaluation failed. {one_line(each, 2000)}" for each in evaluation.failures)
    if waiting:
        yield "The same `eval` goes on with what waits, and pays for nothing twice."
    yield f"Results: {evaluation.path}"


def _runs(case: CaseResult) -> list[ScoredRun]:
    return [case.team, case.baseline] if case.baseline else [case.team]


def _cells(run: ScoredRun) -> tuple[str, str, str]:
    verdict = "waits" if run.unfinished else {1.0: "pass", 0.0: "FAIL"}.get(run.score, f"{min(run.score, 0.99):.2f}")
    return "CRASH" if run.crashed else verdict, tokens(run.usage, run.unmetered), duration(run.seconds)


def _listed(title: str, runs: list[tuple[str, ScoredRun]], stored: StoredRun) -> Iterator[str]:
    runs = [(id, run) for id, run in runs if run.score < 1 or run.crashed]
    if runs:
        yield f"\n{title}:"
    for id, run in runs[:MAX_LISTED]:
        yield f"  {one_line(id)}: {stored.command('show', run.run) if run.run else 'not started'}"
        for check in run.checks:
            if check.score < 1:
                yield f"    {one_line(check.scorer)}: {one_line(check.reason) or f'{check.score:.2f}'}"
        if run.cause:
            yield f"    {one_line(run.cause, 300)}"
        if run.output not in (None, {}) and not run.unfinished:
            yield f"    output: {one_line(as_text(run.output), 100)}"
    if len(runs) > MAX_LISTED:
        yield f"  and {len(runs) - MAX_LISTED:,} more"


def _column(totals: Totals, cases: int) -> dict[str, str]:
    waits = f", {totals.unfinished:,} waiting" * bool(totals.unfinished)
    return {
        "passed": f"{totals.passed:,} of {cases:,}{waits}",
        "score": f"{totals.score:.2f}",
        **{f"by {name}": f"{score:.2f}" for name, score in totals.scorers.items()},
        "tokens": tokens(totals.usage, totals.unmetered),
        "cost": format_cost(totals.usage, totals.unmetered),
        "time": duration(totals.seconds),
    }
