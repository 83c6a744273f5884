"""The results of an evaluation, as they are returned and saved, and what counts as a regression."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import msgspec
from msgspec import Struct

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Usage
from chargehand.judging.runner import total_usage
from chargehand.text.format import pluralize

MAX_NAMED = 10
_ROUNDING = 1e-9


class Check(Struct, frozen=True):
    """One scorer's score for one run, from 0 to 1."""

    scorer: str
    score: float
    reason: str = ""


class ScoredRun(Struct, frozen=True, kw_only=True):
    """One run of one case."""

    run: str | None
    """The run's id, or None if it has not started."""
    status: str
    score: float = 0.0
    """The lowest score of the checks. The case passes at 1."""
    checks: tuple[Check, ...] = ()
    cause: str = ""
    """Why the run did not succeed."""
    unfinished: bool = False
    """The run waits for a person, for quota or for the total budget, and so has no score yet."""
    output: Any = None
    usage: Usage = Usage()
    seconds: float = 0.0
    unmetered: tuple[str, ...] = ()
    """The workers whose spending `usage` leaves out."""
    crashed: bool = False
    """The run or its judge failed in code or at a server, and the case does not expect that `status`."""


class CaseResult(Struct, frozen=True):
    id: str
    digest: str
    team: ScoredRun
    baseline: ScoredRun | None = None


class Totals(Struct, frozen=True):
    """The mean scores and the total spending of one side, over all the cases."""

    score: float
    passed: int
    unfinished: int
    scorers: dict[str, float]
    usage: Usage
    seconds: float
    unmetered: tuple[str, ...] = ()


class Evaluation(Struct, frozen=True, kw_only=True):
    """What `evaluate` returns."""

    id: str
    name: str
    """The team's name."""
    status: Literal["passed", "regressed", "failed", "waiting"]
    team: Totals
    baseline: Totals | None = None
    judge: Usage = Usage()
    regressions: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    """Why the evaluation fails whatever the scores, as when runs crashed."""
    notes: tuple[str, ...] = ()
    cases: tuple[CaseResult, ...]
    path: str = ""
    """The file that the results are saved in."""

    def to_dict(self) -> dict[str, Any]:
        """The results as `--json` prints them, and as they are saved."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain


def totals(runs: Sequence[ScoredRun]) -> Totals:
    scores: dict[str, list[float]] = {}
    for check in (check for each in runs for check in each.checks):
        scores.setdefault(check.scorer, []).append(check.score)
    return Totals(
        fmean(each.score for each in runs),
        sum(each.score == 1 for each in runs),
        sum(each.unfinished for each in runs),
        {name: fmean(each) for name, each in scores.items()},
        total_usage(each.usage for each in runs),
        round(sum(each.seconds for each in runs), 3),
        tuple(sorted({name for each in runs for name in each.unmetered})),
    )


def saved_scores(named: str | os.PathLike[str], folder: Path) -> tuple[Path, dict[str, float]]:
    """The file of earlier results, named by its path or by its evaluation's id, and its scores by case digest."""
    path = Path(named).expanduser()
    if not os.path.exists(path) and os.path.isfile(by_id := folder / f"{named}.json"):
        path = by_id
    try:
        saved = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Evaluation)
    except OSError as error:
        raise ConfigError(f"{named}: {error.strerror}. Name a file from --save, or an evaluation's id.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{named}: these are not the results of an evaluation: {error}.") from None
    return path, {each.digest: each.team.score for each in saved.cases if not each.team.unfinished}


@dataclass(frozen=True)
class Thresholds:
    """The conditions for an evaluation to pass.

    An unfinished case may yet pass, so a regression is reported only where that would not remove it.
    """

    min_score: float | None
    before: dict[str, float] | None
    tolerance: float
    match_baseline: bool

    def verdict(self, cases: Sequence[CaseResult]) -> tuple[list[str], list[str]]:
        """The regressions, and notes on what is not one."""
        regressions: list[str] = []
        notes: list[str] = []
        score = fmean(each.team.score for each in cases)
        best = fmean(1.0 if each.team.unfinished else each.team.score for each in cases)
        if self.min_score is not None and best < self.min_score - _ROUNDING:
            regressions.append(f"The score is {score:.3g}, below the minimum of {self.min_score:g}.")
        if (alone := fmean(each.baseline.score if each.baseline else 0 for each in cases)) > best + _ROUNDING:
            loss = f"One agent scores {alone:.3g}, and the team only {score:.3g}."
            (regressions if self.match_baseline else notes).append(loss)
        if (before := self.before) is not None:
            shared = [each for each in cases if each.digest in before]
            changes = {each.id: each.team.score - before[each.digest] for each in shared if not each.team.unfinished}
            if worse := [id for id, change in changes.items() if change < -_ROUNDING]:
                allowed = len(worse) <= self.tolerance * len(shared) + _ROUNDING
                fell = f"Worse than the saved results{', within the tolerance' if allowed else ''}: {_named(worse)}."
                (notes if allowed else regressions).append(fell)
            if better := [id for id, change in changes.items() if change > _ROUNDING]:
                notes.append(f"Better than the saved results: {_named(better)}.")
            if new := [each.id for each in cases if each.digest not in before]:
                notes.append(f"New or edited, and so not compared with the saved results: {_named(new)}.")
        if not self.match_baseline:
            notes += _baseline_crashes(cases)
        return regressions, notes

    def failures(self, cases: Sequence[CaseResult]) -> list[str]:
        """Failures that no score makes up for, since the runs did not get far enough to be judged on their answers."""
        found = []
        if crashed := [each.id for each in cases if each.team.crashed]:
            found.append(f"Runs crashed in {len(crashed):,} of {pluralize(len(cases), 'case')}: {_named(crashed)}.")
        elif all(each.team.status == "failed" and each.team.score < 1 for each in cases):
            found.append("Every run of the team failed.")
        return found + (_baseline_crashes(cases) if self.match_baseline else [])


def _baseline_crashes(cases: Sequence[CaseResult]) -> list[str]:
    crashed = [each.id for each in cases if each.baseline and each.baseline.crashed]
    if not crashed:
        return []
    return [f"The baseline crashed, so it is no measure of the team in these cases: {_named(crashed)}."]


def _named(ids: list[str]) -> str:
    return ", ".join(ids[:MAX_NAMED]) + (f" and {len(ids) - MAX_NAMED:,} more" if len(ids) > MAX_NAMED else "")
