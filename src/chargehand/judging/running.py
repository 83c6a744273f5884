"""Runs and scores every case, several at a time, for the team and for its baseline."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, get_args

from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import RequestKind
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Result
from chargehand.contracts.values import digest
from chargehand.core.ladder import MENDABLE
from chargehand.judging import judge
from chargehand.judging.cases import Case
from chargehand.judging.entrants import Entrant
from chargehand.judging.reports import CaseResult, Check, Scored
from chargehand.judging.scorers import answer_of
from chargehand.judging.scoring import Scoring
from chargehand.judging.sittings import Ran, Sitting
from chargehand.judging.spending import Purse, Spent
from chargehand.steps.wording import fitted
from chargehand.store.secrets import Redactor
from chargehand.store.values import encode
from chargehand.team.definition import PlanLike

LONGEST_REASON = 500
_POOR_ANSWERS = MENDABLE | {
    *("cannot", "refusal", "loop", "blocked", "denied", "budget", "no_majority", "nothing", "routing"),
    *("max_turns", "max_replans", "max_requests", "max_tasks"),
}
Job = tuple[Case, str]
"""A case, and who takes it: `team` or `baseline`."""


@dataclass
class Running:
    sitting: Sitting
    purse: Purse
    scoring: Scoring
    entrants: dict[str, Entrant]
    """The `team` and, where there are any, the `baseline` and the `judge`."""
    plan: PlanLike | None
    redact: Redactor
    tell: Callable[[str], None]
    judged: dict[str, Usage] = field(default_factory=dict)
    _scored: dict[tuple[str, str], Scored] = field(default_factory=dict)

    async def all(self, cases: list[Case], parallel: int) -> list[CaseResult]:
        jobs = deque((case, who) for case in cases for who in self.entrants if who != "judge")
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.scoring.close)
            await self.scoring.open()
            # Held open, a model that the runs share is loaded once.
            if not isinstance(model := self.entrants["team"].model, str | None):
                await model.open()
                stack.push_async_callback(model.close)
            self.sitting.begin()
            # When a share of the total is too small for a run, the rest go one at a time, with all that is left.
            for width in dict.fromkeys((parallel, 1)):
                await self._side_by_side(jobs, min(width, len(jobs)))
            self.purse.width = 0
            for job in jobs:
                if not await self._done(job):
                    self._scored[job[0].id, job[1]] = self._unpaid(job)
        scored = self._scored
        return [
            CaseResult(each.id, each.digest, scored[each.id, "team"], scored.get((each.id, "baseline")))
            for each in cases
        ]

    async def _side_by_side(self, jobs: deque[Job], width: int) -> None:
        self.purse.width, short = width, list[Job]()

        async def lane() -> None:
            while jobs and not short:
                if not await self._done(job := jobs.popleft()):
                    short.append(job)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(width):
                    group.create_task(lane())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        jobs.extendleft(reversed(short))

    def _id(self, job: Job) -> str:
        case, who = job
        label = "-".join([case.id] * case.named + [who] * (who != "team"))
        return self.sitting.run_id(label, digest(case.asked, str(case.files), self.entrants[who].fingerprint))

    async def _done(self, job: Job) -> bool:
        """False if the total budget did not reach."""
        case, who = job
        entrant, plan = self.entrants[who], self.plan if who == "team" else None
        files, inputs = case.files or self.entrants["team"].layout.folder, case.data.get("inputs")
        try:
            ran = await self.purse.run(entrant, self._id(job), case.data["goal"], plan, files=files, inputs=inputs)
            scored = self._scored[case.id, who] = await self._score(case, ran)
        except Spent:
            return False
        except ConfigError as error:
            raise ConfigError(f'Case "{case.id}": {error}') from None
        verdict = "waits" if scored.unfinished else "passed" if scored.score == 1 else "failed"
        self.tell(f"{case.id}{' (baseline)' * (who != 'team')} {verdict}")
        return True

    async def _score(self, case: Case, ran: Ran) -> Scored:
        result = ran.result
        asks = any(each.kind in get_args(RequestKind) for each in result.waiting)
        if _may_go_on(result) and not (asks and "waiting" in case.checks.get("status", ())):
            return _unscored(ran, _cause(result))
        answer = answer_of(result)
        exact = answer_of(ran.exact)
        scores = await self.scoring.scores(case, ran.exact, exact)
        if exact != answer:
            # These quote the start of the answer, and a secret that is cut in two can't be redacted.
            for name in scores.keys() & {"exact", "fields"}:
                scores[name] = (scores[name][0], "does not match" * (scores[name][0] < 1))
        if result.status == "waiting":
            scores.setdefault("status", (0.0, "it did not end within its caps"))
        crashed, cause = _crashed(result) and result.status not in case.checks.get("status", ()), _cause(result)
        if "judge" in case.checks and answer is not None:
            goal, inputs = judge.brief(case, answer)
            entrant = self.entrants["judge"]
            id = f"{result.id}.judge-{digest(goal, encode(inputs), entrant.fingerprint)[:10]}"
            ruled = (await self.purse.run(entrant, id, goal, inputs=inputs)).result
            self.judged[id] = ruled.usage
            if _may_go_on(ruled):
                return _unscored(ran, f"The judge waits: {_cause(ruled)}")
            scores["judge"] = judge.ruling(ruled)
            crashed = crashed or _crashed(ruled)
        checks = tuple(Check(name, score, self._fit(reason)) for name, (score, reason) in scores.items())
        score = min(each.score for each in checks)
        return replace(_unscored(ran, cause), unfinished=False, checks=checks, score=score, crashed=crashed)

    def _unpaid(self, job: Job) -> Scored:
        cause = "The total budget is used up."
        if (id := self._id(job)) in self.sitting.statuses:
            return _unscored(self.sitting.read(id), cause)
        return Scored(run=None, status="pending", cause=cause, unfinished=True)

    def _fit(self, reason: str) -> str:
        return fitted(self.redact(reason), LONGEST_REASON)


def _unscored(ran: Ran, cause: str) -> Scored:
    result, seconds, _ = ran
    return Scored(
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
    # A team or a fan-out only repeats the failures of its tasks.
    parents = {task.id.rpartition("[" if task.id.endswith("]") else "/")[0] for task in dead}
    causes = [task.error for task in dead if task.id not in parents] or [result.error]
    return any(cause is None or cause.kind not in _POOR_ANSWERS for cause in causes)


def _may_go_on(result: Result[Any]) -> bool:
    """A run that has used up its own caps has had its chance."""
    return result.status == "waiting" and not any(each.kind == "budget" for each in result.waiting)


def _cause(result: Result[Any]) -> str:
    if result.waiting:
        return f"{result.waiting[0].kind.replace('_', ' ')}: {result.waiting[0].message}"
    return result.error.message if result.error else ""
