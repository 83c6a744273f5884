"""The subcommand `eval`, and its report."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from chargehand import judging
from chargehand.agent.templates import as_text
from chargehand.cli.driver import MAX_LISTED, options_of, with_download_prompt
from chargehand.cli.output import Streams, format_cost, format_tokens
from chargehand.cli.signals import StopSignal
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget, amount, count
from chargehand.judging.report import CaseResult, Evaluation, ScoredRun, Totals
from chargehand.team.loader import load_team
from chargehand.team.runs import StoredRun
from chargehand.text.format import duration, pluralize
from chargehand.text.terminal import one_line, table
from chargehand.trace.unmetered import not_metered

EXIT_CODES = {"passed": 0, "regressed": 1, "failed": 1, "waiting": 3}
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
    has_threshold = args.min_score is not None or args.against is not None or args.match_baseline
    if not has_threshold and evaluation.status == "passed" and evaluation.team.score < 1:
        streams.print_stderr(
            f"To exit 1 on a regression, give --min-score X, --against {evaluation.id} or --match-baseline."
        )
    return EXIT_CODES[evaluation.status]


def format_evaluation(evaluation: Evaluation, stored: StoredRun) -> Iterator[str]:
    cases, baseline = evaluation.cases, evaluation.baseline
    sides = ["TEAM", "BASELINE"] if baseline else ["TEAM"]
    shown = sorted(cases, key=lambda each: each.team.score)[:MOST_ROWS] if len(cases) > MOST_ROWS else cases
    rows = [(each.id, *(cell for run in _runs(each) for cell in _cells(run))) for each in shown]
    yield from table([("CASE", *(cell for side in sides for cell in (side, "TOKENS", "TIME"))), *rows])
    if len(cases) > MOST_ROWS:
        yield f"and {len(cases) - MOST_ROWS:,} more that scored no lower, which the saved results list"
    yield from _listed("Failed", [(each.id, each.team) for each in cases if not each.team.unfinished], stored)
    waiting = [(each.id, run) for each in cases for run in _runs(each) if run.unfinished]
    yield from _listed("Waiting", waiting, stored)
    columns = [_column(each, len(cases)) for each in (evaluation.team, baseline) if each]
    names = dict.fromkeys(name for each in columns for name in each)
    yield ""
    yield from table([("", *sides), *((name, *(each.get(name, "-") for each in columns)) for name in names)])
    yield ""
    if baseline:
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
    return "CRASH" if run.crashed else verdict, format_tokens(run.usage, run.unmetered), duration(run.seconds)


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
    waits = f", {totals.unfinished:,} waiting" if totals.unfinished else ""
    return {
        "passed": f"{totals.passed:,} of {cases:,}{waits}",
        "score": f"{totals.score:.2f}",
        **{f"by {name}": f"{score:.2f}" for name, score in totals.scorers.items()},
        "tokens": format_tokens(totals.usage, totals.unmetered),
        "cost": format_cost(totals.usage, totals.unmetered),
        "time": duration(totals.seconds),
    }
