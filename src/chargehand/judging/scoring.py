"""Applies a case's scorers to a run's answer. A scorer that could hang runs where it can be stopped."""

import asyncio
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from chargehand.agent.templates import prompt
from chargehand.contracts.errors import ChargehandError, ConfigError, suggest
from chargehand.contracts.results import Result
from chargehand.judging import scorers
from chargehand.judging.cases import CHECKS, Case
from chargehand.judging.scorers import Score
from chargehand.process.callables import name_of
from chargehand.process.executor import FunctionExecutor
from chargehand.routing import rule
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.model_resolver import ModelSpec
from chargehand.spec.worker import Worker
from chargehand.team.supervisor import Supervisor

Scorer = Callable[..., Any]


def find_scorers(given: Sequence[str | Scorer]) -> dict[str, Scorer | None]:
    """Resolves the `scorers` argument to functions by name. A built-in scorer maps to None."""
    found: dict[str, Scorer | None] = {}
    for each in [given] if isinstance(given, str) or callable(given) else given:
        if isinstance(each, str) and each in CHECKS:
            found[each] = None
            continue
        if isinstance(each, str) and not is_reference(each):
            raise ConfigError(
                f'There is no scorer "{each}", and your own is named as module:name. {suggest(each, CHECKS)}'
            )
        function = look_up(each, Path.cwd()) if isinstance(each, str) else each
        try:
            inspect.signature(function).bind(None, None, **dict.fromkeys(_keywords(function)))
        except (TypeError, ValueError):
            raise ConfigError(f"The scorer {each!r:.80} must be a function of (output, case).") from None
        name = name_of(function).strip("<>")
        names = (name, *(f"{name}#{number}" for number in range(2, len(found) + 3)))
        found[next(each for each in names if each not in found and each not in CHECKS)] = function
    return found


class ScorerRunner:
    """Runs the built-in scorers in this process, and regular expressions and the user's scorers in a pool."""

    def __init__(self, named: Mapping[str, Scorer | None], timeout: float) -> None:
        self.own = {name: function for name, function in named.items() if function is not None}
        self._timeout, self._executor = timeout, FunctionExecutor()

    async def open(self) -> None:
        """Raises ConfigError for a scorer that can't be sent to another process."""
        await self._executor.start(self.own.values())

    async def close(self) -> None:
        await self._executor.close()

    async def scores(self, case: Case, result: Result[Any], answer: Any) -> dict[str, Score]:
        """The case's scores by scorer, except the judge's."""
        scores = {}
        for name, wanted in case.checks.items():
            if name in ("status", "cites"):
                scores[name] = getattr(scorers, name)(result, wanted)
            elif answer is None:
                scores[name] = (0.0, "there is no output")
            elif name == "regex":
                scores[name] = await self._call(scorers.regex, answer, wanted)
            elif name != "judge":
                scores[name] = getattr(scorers, name)(answer, wanted)
                # What `run` prints has task ids or citation labels, and a case may have been copied from that.
                copied = name == "exact" or (name == "fields" and isinstance(result.output, dict))
                if copied and result.output != answer:
                    scores[name] = max(scores[name], getattr(scorers, name)(result.output, wanted), key=lambda s: s[0])
        for name, function in self.own.items():
            scores[name] = await self._call(function, answer, case.data, **dict.fromkeys(_keywords(function), result))
        return scores

    async def _call(self, function: Scorer, *args: Any, **keywords: Any) -> Score:
        """Calls a scorer. Its timeout starts when its code begins, and not while a process loads it."""
        try:
            async with asyncio.timeout(None) as deadline:

                def began() -> None:
                    with suppress(RuntimeError):
                        deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)

                return _score(await self._executor.call(function, deepcopy(args), keywords, began=began))
        except TimeoutError:
            return 0.0, f"the scorer was stopped after {self._timeout:g} s"
        except ChargehandError as error:
            return 0.0, f"the scorer failed: {error}"


def _keywords(function: Scorer) -> list[str]:
    return ["result"] if "result" in list(inspect.signature(function).parameters)[2:] else []


def _score(returned: Any) -> Score:
    value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, "")
    value = value.item() if hasattr(value, "item") and getattr(value, "ndim", None) == 0 else value  # NumPy's own
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        return 0.0, f"the scorer returned {returned!r:.60}, and not True, False or a number from 0 to 1"
    return float(value), str(reason or "")


def judge_team(model: ModelSpec) -> Supervisor:
    """The team of one model that judges answers.

    Each judgement is a run, so it has a deadline and a cap, and is paid for once.
    """
    judge = Worker(
        "judge",
        instructions=prompt("judge"),
        model=model,
        output={"reason": "string", "passes": "boolean"},
        evidence="off",
    )
    return Supervisor("judge", workers=[judge], supervise=False, routers=[rule(judge.name)])


def judge_inputs(case: Case, answer: Any) -> tuple[str, dict[str, Any]]:
    """The judge's goal and inputs. The judge is not told whether the answer is the team's or the baseline's."""
    expected = {"expected": case.data["expected"]} if "expected" in case.data else {}
    inputs = {"question": case.data["goal"], **expected, "answer": answer}
    return f"Does the answer meet this standard? {case.checks['judge']}", inputs


def judge_score(result: Result[Any]) -> Score:
    if result.status != "succeeded" or result.output is None:
        cause = result.error.message if result.error else "; ".join(each.message for each in result.waiting)
        return 0.0, f"the judge gave no ruling: {cause}"
    return float(result.output["passes"]), result.output["reason"]
