"""`evaluate`: runs a team and its single-agent baseline on cases, and scores them."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack, get_args

import msgspec
from msgspec.structs import replace

from chargehand.agent.templates import safe_preview
from chargehand.contracts.errors import ConfigError, kinds_blamed_on
from chargehand.contracts.events import RequestKind
from chargehand.contracts.limits import Budget, amount, count, seconds
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import digest
from chargehand.contracts.results import Result, innermost
from chargehand.judging.baseline import NoBaseline, single_agent_baseline
from chargehand.judging.candidate import Candidate, copy_with, make_candidate, paid_by
from chargehand.judging.cases import Case, CasesLike, read_cases, unchecked_notes
from chargehand.judging.report import CaseResult, Check, Evaluation, ScoredRun, Thresholds, saved_scores, totals
from chargehand.judging.runner import (
    BudgetExhausted,
    EvalSession,
    SpendTracker,
    TimedResult,
    total_usage,
    write_json,
)
from chargehand.judging.scorers import answer_of
from chargehand.judging.scoring import Scorer, ScorerRunner, find_scorers, judge_inputs, judge_score, judge_team
from chargehand.models import resolve
from chargehand.process.loop import block_on
from chargehand.runtime.launch import Launcher
from chargehand.spec.checks import run_budget
from chargehand.spec.model_resolver import ModelSpec
from chargehand.spec.team import PlanLike
from chargehand.store.blobs import encode
from chargehand.store.database import StoreLocation
from chargehand.store.redaction import Redactor
from chargehand.team.supervisor import Options, Supervisor
from chargehand.trace.unmetered import cap_notices

PARALLEL = 4
MAX_PARALLEL = 64
MAX_REASON_CHARS = 500
_POOR_ANSWERS = kinds_blamed_on("worker", "supervisor", "limit") | {"nothing"}
"""The kinds of failure that count as a low score. Any other kind counts as a crash."""
Job = tuple[Case, str]
"""A case, and the side that runs it: `team` or `baseline`."""


def evaluate(
    team: Supervisor,
    cases: CasesLike,
    *,
    scorers: Sequence[str | Scorer] = (),
    scorer_timeout: float | str = 60,
    judge_model: ModelSpec = None,
    baseline: bool = True,
    baseline_model: ModelSpec = None,
    allow_effects: bool = False,
    min_score: float | None = None,
    against: StoreLocation = None,
    tolerance: float = 0,
    match_baseline: bool = False,
    save: StoreLocation = None,
    id: str | None = None,
    plan: PlanLike | None = None,
    model: ModelSpec = None,
    reasoning: str | None = None,
    max_output_tokens: int | None = None,
    files: StoreLocation = None,
    budget: Budget | None = None,
    total: Budget | None = None,
    parallel: int | None = None,
    deps: Any = None,
    store: StoreLocation = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Evaluation:
    """Runs the team on each case, and one agent too. `docs/guides/evaluation.md` has every keyword.

    Returns whatever the scores are. Raises ConfigError for a bad call, team or case.
    """
    _check_arguments(team, budget, total, min_score=min_score, tolerance=tolerance)
    named = find_scorers(scorers)
    scoring, read = ScorerRunner(named, seconds("The scorers' timeout", scorer_timeout)), read_cases(cases, named)
    # What the team remembered of one case would help it with the next, and with the same one next time.
    team, model = paid_by(team, copy_with(team, memory=False)), None if model is None else resolve(model)
    folder = files or (read[0].files if all(each.files for each in read) else None)
    options = Options(files=folder, budget=budget, reasoning=reasoning, max_output_tokens=max_output_tokens)
    candidate = _candidate(team, plan, **options | Options(model=model))
    candidates, notes = {"team": candidate}, list[str]()
    try:
        if baseline:
            alone, notes = single_agent_baseline(
                candidate, resolve(baseline_model) if baseline_model else None, effects=allow_effects
            )
            candidates["baseline"] = _candidate(paid_by(team, alone), None, **options)
    except NoBaseline as reason:
        notes.append(f"There is no baseline: {reason}")
    if match_baseline and "baseline" not in candidates:
        raise ConfigError(f"The team can't be held to a baseline. {notes[0] if notes else 'It is turned off.'}")
    if any("judge" in each.checks for each in read):
        # The judge goes without the run's settings, so that scores under different ones can be compared.
        plain = _candidate(team, plan, files=folder, model=model, budget=budget) if candidate.settings else candidate
        judge = judge_team(judge_model or model or plain.main_model)
        candidates["judge"] = _candidate(paid_by(team, judge), None, budget=budget)
    for each in candidates.values():
        run_budget(each.policy, total)
    notes += () if scoring.own else unchecked_notes(read)
    source = os.path.abspath(cases) if isinstance(cases, str | os.PathLike) else [each.asked for each in read]
    session = EvalSession(store, "eval", digest(source, team.name, candidate.fingerprint), id, deps)
    reference, before = (None, None) if against is None else saved_scores(against, session.folder)
    if before is not None and not any(each.digest in before for each in read):
        raise ConfigError(f"{against} has no result for any of these cases with these scorers. Save new results.")
    _check_target(save, source)
    width = _parallelism(parallel, candidates)

    progress(f"{'Going on with e' if session.statuses else 'E'}valuation {session.id}.")
    for notice in cap_notices(candidate.policy, run_budget(candidate.policy, candidate.budget, total)):
        progress(f"warning: {notice}")
    runner = EvalRunner(
        session, SpendTracker(session, total or Budget(), deps), scoring, candidates, plan, session.redact, progress
    )
    results = block_on(runner.run_all(read, width))
    thresholds = Thresholds(min_score, before, tolerance, match_baseline)
    (regressions, remarks), failures = thresholds.verdict(results), thresholds.failures(results)
    waits = any(run.unfinished for each in results for run in (each.team, each.baseline) if run)
    evaluation = Evaluation(
        id=session.id,
        name=team.name,
        status="regressed" if regressions else "failed" if failures else "waiting" if waits else "passed",
        team=totals([each.team for each in results]),
        baseline=totals([each.baseline for each in results if each.baseline]) if "baseline" in candidates else None,
        judge=total_usage(runner.judged.values()),
        regressions=tuple(regressions),
        failures=tuple(failures),
        notes=(*notes, *remarks),
        cases=tuple(results),
        path=str(session.folder / f"{session.id}.json"),
    )
    # Saved over the results that it fell short of, a regression would pass the next time.
    for target in filter(None, (evaluation.path, save)):
        if evaluation.status == "passed" or not _same_file(target, reference):
            write_json(Path(target).expanduser(), msgspec.json.format(msgspec.json.encode(evaluation)) + b"\n")
    if not waits:
        session.finish()
    return evaluation


def _candidate(team: Supervisor, plan: PlanLike | None, **options: Unpack[Options]) -> Candidate:
    """Raises the ConfigError that a run would, and calls nothing."""
    launcher = Launcher(team, **options)
    return make_candidate(launcher, launcher.compile(plan))


def _check_arguments(team: object, budget: object, total: object, **shares: float | None) -> None:
    if not isinstance(team, Supervisor):
        raise ConfigError(f"The team must be a Supervisor, not {team!r:.80}. `load_team` reads one from a file.")
    if not isinstance(budget, Budget | None):
        raise ConfigError(f"budget must be a Budget, such as Budget(tokens=100_000), not {budget!r}.")
    if total is not None and (not isinstance(total, Budget) or (total.calls, total.seconds) != (None, None)):
        raise ConfigError(f"total must be a Budget of only tokens or usd, not {total!r}.")
    for name, share in shares.items():
        if share is not None and amount(name, share) > 1:
            raise ConfigError(f"{name} must be from 0 to 1, such as 0.8, not {share:g}.")


def _check_target(save: StoreLocation, cases: object) -> None:
    """Refuses a `save` path that can't be written or that is the file of cases, before anything runs."""
    if save is None:
        return
    path = Path(save).expanduser()
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not os.path.isfile(path)):
        raise ConfigError(f"The results can't be saved as {save}. Name a file in a folder that exists.")
    if isinstance(cases, str) and _same_file(path, cases):
        raise ConfigError(f"{save} is the file of cases. Save the results under another name.")


def _same_file(one: str | os.PathLike[str], other: StoreLocation) -> bool:
    with suppress(OSError):
        return other is not None and os.path.samefile(os.path.expanduser(one), os.path.expanduser(other))
    return False


def _parallelism(parallel: int | None, candidates: dict[str, Candidate]) -> int:
    """How many runs go at once. The embedded model takes one call at a time, so queued runs would all seem slow."""
    if parallel is None:
        providers = {profile.provider for each in candidates.values() for profile in each.policy.models.values()}
        return 1 if "local" in providers else PARALLEL
    if count("parallel", parallel) > MAX_PARALLEL:
        raise ConfigError(f"parallel can be at most {MAX_PARALLEL}, not {parallel:,}.")
    return parallel


@dataclass
class EvalRunner:
    """Runs and scores every case, several at a time, for the team and for its baseline."""

    session: EvalSession
    spend_tracker: SpendTracker
    scoring: ScorerRunner
    candidates: dict[str, Candidate]
    """The `team` and, where there are any, the `baseline` and the `judge`."""
    plan: PlanLike | None
    redact: Redactor
    on_progress: Callable[[str], None]
    judged: dict[str, Usage] = field(default_factory=dict)
    _scored: dict[tuple[str, str], ScoredRun] = field(default_factory=dict)

    async def run_all(self, cases: list[Case], parallel: int) -> list[CaseResult]:
        jobs = deque((case, side) for case in cases for side in self.candidates if side != "judge")
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.scoring.close)
            await self.scoring.open()
            # Held open, a model that the runs share is loaded once.
            if not isinstance(model := self.candidates["team"].model, str | None):
                await model.open()
                stack.push_async_callback(model.close)
            self.session.begin()
            # When a share of the total is too small for a run, the rest go one at a time, with all that is left.
            for width in dict.fromkeys((parallel, 1)):
                await self._run_parallel(jobs, min(width, len(jobs)))
            self.spend_tracker.width = 0
            for job in jobs:
                if not await self._run_job(job):
                    self._scored[job[0].id, job[1]] = self._over_budget(job)
        scored = self._scored
        return [
            CaseResult(each.id, each.digest, scored[each.id, "team"], scored.get((each.id, "baseline")))
            for each in cases
        ]

    async def _run_parallel(self, jobs: deque[Job], width: int) -> None:
        self.spend_tracker.width, unfunded = width, list[Job]()

        async def work() -> None:
            while jobs and not unfunded:
                if not await self._run_job(job := jobs.popleft()):
                    unfunded.append(job)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(width):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        jobs.extendleft(reversed(unfunded))

    def _id(self, job: Job) -> str:
        case, side = job
        label = "-".join(([case.id] if case.named else []) + ([side] if side != "team" else []))
        return self.session.run_id(label, digest(case.asked, str(case.files), self.candidates[side].fingerprint))

    async def _run_job(self, job: Job) -> bool:
        """Runs and scores one job. Returns False if the total budget was not enough."""
        case, side = job
        candidate, plan = self.candidates[side], self.plan if side == "team" else None
        files, inputs = case.files or self.candidates["team"].compiler.folder, case.data.get("inputs")
        try:
            ran = await self.spend_tracker.run(
                candidate, self._id(job), case.data["goal"], plan, files=files, inputs=inputs
            )
            scored = self._scored[case.id, side] = await self._score(case, ran)
        except BudgetExhausted:
            return False
        except ConfigError as error:
            raise ConfigError(f'Case "{case.id}": {error}') from None
        verdict = "waits" if scored.unfinished else "passed" if scored.score == 1 else "failed"
        self.on_progress(f"{case.id}{' (baseline)' if side != 'team' else ''} {verdict}")
        return True

    async def _score(self, case: Case, ran: TimedResult) -> ScoredRun:
        result = ran.result
        asks = any(each.kind in get_args(RequestKind) for each in result.waiting)
        if _can_continue(result) and not (asks and "waiting" in case.checks.get("status", ())):
            return _unscored(ran, _cause(result))
        answer = answer_of(result)
        exact = answer_of(ran.exact)
        scores = await self.scoring.scores(case, ran.exact, exact)
        if exact != answer:
            # These quote the start of the answer, and a secret that is cut in two can't be redacted.
            for name in scores.keys() & {"exact", "fields"}:
                scores[name] = (scores[name][0], "does not match" if scores[name][0] < 1 else "")
        if result.status == "waiting":
            scores.setdefault("status", (0.0, "it did not end within its caps"))
        crashed, cause = _crashed(result) and result.status not in case.checks.get("status", ()), _cause(result)
        if "judge" in case.checks and answer is not None:
            goal, inputs = judge_inputs(case, answer)
            candidate = self.candidates["judge"]
            id = f"{result.id}.judge-{digest(goal, encode(inputs), candidate.fingerprint)[:10]}"
            judgement = (await self.spend_tracker.run(candidate, id, goal, inputs=inputs)).result
            self.judged[id] = judgement.usage
            if _can_continue(judgement):
                return _unscored(ran, f"The judge waits: {_cause(judgement)}")
            scores["judge"] = judge_score(judgement)
            crashed = crashed or _crashed(judgement)
        checks = tuple(Check(name, score, self._clean_reason(reason)) for name, (score, reason) in scores.items())
        score = min(each.score for each in checks)
        return replace(_unscored(ran, cause), unfinished=False, checks=checks, score=score, crashed=crashed)

    def _over_budget(self, job: Job) -> ScoredRun:
        cause = "The total budget is used up."
        if (id := self._id(job)) in self.session.statuses:
            return _unscored(self.session.read(id), cause)
        return ScoredRun(run=None, status="pending", cause=cause, unfinished=True)

    def _clean_reason(self, reason: str) -> str:
        return safe_preview(self.redact(reason), MAX_REASON_CHARS)


def _unscored(ran: TimedResult, cause: str) -> ScoredRun:
    result, seconds, _ = ran
    return ScoredRun(
        run=result.id,
        status=result.status,
        cause=cause,
        unfinished=True,
        output=result.output,
        usage=result.usage,
        seconds=seconds,
        unmetered=result.unmetered,
    )


def _crashed(result: Result[Any]) -> bool:
    """Whether the run fell short for any cause but a worker's own poor answer, or a limit that it was given."""
    if result.status in ("succeeded", "waiting"):
        return False
    dead = [task for task in result.dead if not task.optional]
    causes = [task.error for task in innermost(dead)] or [result.error]
    return any(cause is None or cause.kind not in _POOR_ANSWERS for cause in causes)


def _can_continue(result: Result[Any]) -> bool:
    """Whether the run waits for something other than its own caps. A run that used those up is scored as it is."""
    return result.status == "waiting" and not any(each.kind == "budget" for each in result.waiting)


def _cause(result: Result[Any]) -> str:
    if result.waiting:
        return f"{result.waiting[0].kind.replace('_', ' ')}: {result.waiting[0].message}"
    return result.error.message if result.error else ""
