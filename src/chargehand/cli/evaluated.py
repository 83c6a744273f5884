"""An evaluation in words and tables."""

from collections.abc import Iterator

from chargehand.cli.compared import MOST_LISTED, cost, tokens
from chargehand.cli.stored import Stored
from chargehand.cli.text import one_line, table
from chargehand.judging.reports import CaseResult, Evaluation, Scored, Totals
from chargehand.steps.wording import as_text
from chargehand.trace.figures import counted, duration
from chargehand.trace.unmetered import not_metered

MOST_ROWS = 50


def evaluated(evaluation: Evaluation, stored: Stored) -> Iterator[str]:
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
        yield f"Against the baseline, the team won {counted(won, 'case')}, lost {lost:,} and tied {tied:,}."
    yield from not_metered(evaluation.team.unmetered)
    if evaluation.judge.tokens:
        yield f"The judge took {evaluation.judge.tokens:,} tokens more (cost: {cost(evaluation.judge)})."
    yield from (one_line(each, 2000) for each in evaluation.notes)
    yield from (f"Regression: {one_line(each, 2000)}" for each in evaluation.regressions)
    yield from (f"The evaluation failed. {one_line(each, 2000)}" for each in evaluation.failures)
    if waiting:
        yield "The same `eval` goes on with what waits, and pays for nothing twice."
    yield f"Results: {evaluation.path}"


def _runs(case: CaseResult) -> list[Scored]:
    return [case.team, case.baseline] if case.baseline else [case.team]


def _cells(run: Scored) -> tuple[str, str, str]:
    verdict = "waits" if run.unfinished else {1.0: "pass", 0.0: "FAIL"}.get(run.score, f"{min(run.score, 0.99):.2f}")
    return "CRASH" if run.crashed else verdict, tokens(run.usage, run.unmetered), duration(run.seconds)


def _listed(title: str, runs: list[tuple[str, Scored]], stored: Stored) -> Iterator[str]:
    runs = [(id, run) for id, run in runs if run.score < 1 or run.crashed]
    if runs:
        yield f"\n{title}:"
    for id, run in runs[:MOST_LISTED]:
        yield f"  {one_line(id)}: {stored.command('show', run.run) if run.run else 'not started'}"
        for check in run.checks:
            if check.score < 1:
                yield f"    {one_line(check.scorer)}: {one_line(check.reason) or f'{check.score:.2f}'}"
        if run.cause:
            yield f"    {one_line(run.cause, 300)}"
        if run.output not in (None, {}) and not run.unfinished:
            yield f"    output: {one_line(as_text(run.output), 100)}"
    if len(runs) > MOST_LISTED:
        yield f"  and {len(runs) - MOST_LISTED:,} more"


def _column(totals: Totals, cases: int) -> dict[str, str]:
    waits = f", {totals.unfinished:,} waiting" * bool(totals.unfinished)
    return {
        "passed": f"{totals.passed:,} of {cases:,}{waits}",
        "score": f"{totals.score:.2f}",
        **{f"by {name}": f"{score:.2f}" for name, score in totals.scorers.items()},
        "tokens": tokens(totals.usage, totals.unmetered),
        "cost": cost(totals.usage, totals.unmetered),
        "time": duration(totals.seconds),
    }
