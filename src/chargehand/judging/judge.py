"""A model as a scorer. Each of its rulings is a run, so it has a deadline and a cap, and is paid for once."""

from typing import Any

from chargehand.contracts.results import Result
from chargehand.judging.cases import Case
from chargehand.judging.scorers import Score
from chargehand.routing import rule
from chargehand.steps.wording import prompt
from chargehand.team.casting import Named
from chargehand.team.supervisor import Supervisor
from chargehand.team.workers import Worker


def judge_team(model: Named) -> Supervisor:
    judge = Worker(
        "judge",
        instructions=prompt("judge"),
        model=model,
        output={"reason": "string", "passes": "boolean"},
        evidence="off",
    )
    return Supervisor("judge", workers=[judge], supervise=False, routers=[rule(judge.name)])


def brief(case: Case, answer: Any) -> tuple[str, dict[str, Any]]:
    """The judge's goal and inputs. It is not told whose answer this is."""
    expected = {"expected": case.data["expected"]} if "expected" in case.data else {}
    inputs = {"question": case.data["goal"], **expected, "answer": answer}
    return f"Does the answer meet this standard? {case.checks['judge']}", inputs


def ruling(result: Result[Any]) -> Score:
    if result.status != "succeeded" or result.output is None:
        cause = result.error.message if result.error else "; ".join(each.message for each in result.waiting)
        return 0.0, f"the judge gave no ruling: {cause}"
    return float(result.output["passes"]), result.output["reason"]
