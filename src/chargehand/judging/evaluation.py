"""Scores a team on cases, beside one agent."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget, amount, count, seconds
from chargehand.contracts.values import digest
from chargehand.judging.baseline import NoBaseline, lone_agent
from chargehand.judging.cases import CasesLike, gaps, read_cases
from chargehand.judging.entrants import Entrant, altered, enter
from chargehand.judging.judge import judge_team
from chargehand.judging.reports import Evaluation, Gates, saved_scores, totals
from chargehand.judging.running import Running
from chargehand.judging.scoring import Scorer, Scoring, find_scorers
from chargehand.judging.sittings import Sitting, write
from chargehand.judging.spending import Purse, total_usage
from chargehand.models import resolve
from chargehand.team.blocking import block_on
from chargehand.team.caps import run_budget
from chargehand.team.casting import Casting, Named
from chargehand.team.definition import PlanLike
from chargehand.team.layout import Layout
from chargehand.team.session import Location
from chargehand.team.supervisor import Supervisor
from chargehand.trace.unmetered import cap_notices

PARALLEL = 4
MOST_PARALLEL = 64


def evaluate(
    team: Supervisor,
    cases: CasesLike,
    *,
    scorers: Sequence[str | Scorer] = (),
    scorer_timeout: float | str = 60,
    judge_model: Named = None,
    baseline: bool = True,
    baseline_model: Named = None,
    allow_effects: bool = False,
    min_score: float | None = None,
    against: Location = None,
    tolerance: float = 0,
    match_baseline: bool = False,
    save: Location = None,
    id: str | None = None,
    plan: PlanLike | None = None,
    model: Named = None,
    files: Location = None,
    budget: Budget | None = None,
    total: Budget | None = None,
    parallel: int | None = None,
    deps: Any = None,
    store: Location = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Evaluation:
    """Runs the team on each case, and one agent too. `docs/evaluation.md` has every keyword.

    It returns whatever the scores, and raises ConfigError for a bad call, team or case.
    """
    _check(team, budget, total, min_score=min_score, tolerance=tolerance)
    named = find_scorers(scorers)
    scoring, read = Scoring(named, seconds("The scorers' timeout", scorer_timeout)), read_cases(cases, named)
    # What the team remembered of one case would help it with the next, and with the same one next time.
    team, model = altered(team, memory=False), None if model is None else resolve(model)
    folder = files or (read[0].files if all(each.files for each in read) else None)
    entrant = enter(Layout(team, folder, plan), Casting(model), budget)
    entrants, notes = {"team": entrant}, list[str]()
    try:
        if baseline:
            alone, notes = lone_agent(
                entrant, resolve(baseline_model) if baseline_model else None, effects=allow_effects
            )
            entrants["baseline"] = enter(Layout(alone, folder, None), Casting(None), budget)
    except NoBaseline as reason:
        notes.append(f"There is no baseline: {reason}")
    if match_baseline and "baseline" not in entrants:
        raise ConfigError(f"The team can't be held to a baseline. {notes[0] if notes else 'It is turned off.'}")
    if any("judge" in each.checks for each in read):
        judge = judge_team(judge_model or model or entrant.main_model)
        entrants["judge"] = enter(Layout(judge, None, None), Casting(None), budget)
    for each in entrants.values():
        run_budget(each.policy, total)
    notes += () if scoring.own else gaps(read)
    source = os.path.abspath(cases) if isinstance(cases, str | os.PathLike) else [each.asked for each in read]
    sitting = Sitting(store, "eval", digest(source, team.name, entrant.fingerprint), id, deps)
    reference, before = (None, None) if against is None else saved_scores(against, sitting.folder)
    if before is not None and not any(each.digest in before for each in read):
        raise ConfigError(f"{against} has no result for any of these cases with these scorers. Save new results.")
    _check_target(save, source)
    width = _width(parallel, entrants)

    progress(f"{'Going on with e' if sitting.statuses else 'E'}valuation {sitting.id}.")
    for notice in cap_notices(entrant.policy, run_budget(entrant.policy, entrant.budget, total)):
        progress(f"warning: {notice}")
    running = Running(
        sitting, Purse(sitting, total or Budget(), deps), scoring, entrants, plan, sitting.redact, progress
    )
    results = block_on(running.all(read, width))
    gates = Gates(min_score, before, tolerance, match_baseline)
    (regressions, remarks), failures = gates.verdict(results), gates.failures(results)
    waits = any(run.unfinished for each in results for run in (each.team, each.baseline) if run)
    evaluation = Evaluation(
        id=sitting.id,
        name=team.name,
        status="regressed" if regressions else "failed" if failures else "waiting" if waits else "passed",
        team=totals([each.team for each in results]),
        baseline=totals([each.baseline for each in results if each.baseline]) if "baseline" in entrants else None,
        judge=total_usage(running.judged.values()),
        regressions=tuple(regressions),
        failures=tuple(failures),
        notes=(*notes, *remarks),
        cases=tuple(results),
        path=str(sitting.folder / f"{sitting.id}.json"),
    )
    # Saved over the results that it fell short of, a regression would pass the next time.
    for target in filter(None, (evaluation.path, save)):
        if evaluation.status == "passed" or not _same_file(target, reference):
            write(Path(target).expanduser(), msgspec.json.format(msgspec.json.encode(evaluation)) + b"\n")
    if not waits:
        sitting.finish()
    return evaluation


def _check(team: object, budget: object, total: object, **shares: float | None) -> None:
    if not isinstance(team, Supervisor):
        raise ConfigError(f"The team must be a Supervisor, not {team!r:.80}. `load_team` reads one from a file.")
    if not isinstance(budget, Budget | None):
        raise ConfigError(f"budget must be a Budget, such as Budget(tokens=100_000), not {budget!r}.")
    if total is not None and (not isinstance(total, Budget) or (total.calls, total.seconds) != (None, None)):
        raise ConfigError(f"total must be a Budget of only tokens or usd, not {total!r}.")
    for name, share in shares.items():
        if share is not None and amount(name, share) > 1:
            raise ConfigError(f"{name} must be from 0 to 1, such as 0.8, not {share:g}.")


def _check_target(save: Location, cases: object) -> None:
    if save is None:
        return
    path = Path(save).expanduser()
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not os.path.isfile(path)):
        raise ConfigError(f"The results can't be saved as {save}. Name a file in a folder that exists.")
    if isinstance(cases, str) and _same_file(path, cases):
        raise ConfigError(f"{save} is the file of cases. Save the results under another name.")


def _same_file(one: str | os.PathLike[str], other: Location) -> bool:
    with suppress(OSError):
        return other is not None and os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    return False


def _width(parallel: int | None, entrants: dict[str, Entrant]) -> int:
    """The embedded model takes one call at a time, and runs that queued for it would all seem slow."""
    if parallel is None:
        providers = {profile.provider for each in entrants.values() for profile in each.policy.models.values()}
        return 1 if "local" in providers else PARALLEL
    if count("parallel", parallel) > MOST_PARALLEL:
        raise ConfigError(f"parallel can be at most {MOST_PARALLEL}, not {parallel:,}.")
    return parallel
