"""The review that follows `code --review`. It is a second run, which `resume` of either run starts or continues."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import count
from typing import Any

from chargehand.cli.driver import Driver
from chargehand.cli.report import summary
from chargehand.contracts.results import Result
from chargehand.team.builtin.printing import Printout
from chargehand.team.runs import StoredRun
from chargehand.team.supervisor import Options

Launch = Callable[[Options], Awaitable[Result[Any]]]
_SUFFIX = re.compile(r"-review\d*$")


def reviewed_run(stored: StoredRun, id: str) -> str | None:
    """The run of `code --review` that has this id, or whose review has it."""
    teams = {each.id: each.team for each in stored.list()}
    coded = _SUFFIX.sub("", id) if teams.get(id) == "review" else id
    return coded if teams.get(coded) == "code" and stored.origin(coded).reviewed else None


def with_review(driver: Driver, launch: Launch) -> Launch:
    """Follows a successful run with the review of its patch, which the driver then prints too."""
    from chargehand.team.builtin.code import printout
    from chargehand.team.builtin.code.review import review_goal, review_patch

    stored, reviews = driver.stored, list[Result[Any]]()

    async def run_and_review(options: Options) -> Result[Any]:
        if _is_due(result := await launch(options)):
            goals = {each.id: each.goal for each in stored.list() if each.team == "review"}
            earlier = [each for each in goals if each != result.id == _SUFFIX.sub("", each)]
            # A retry can change the patch, and the new patch gets a review of its own.
            begun = next((each for each in earlier if goals[each] == review_goal(result)), None)
            names = (f"{result.id}-review{number if number > 1 else ''}" for number in count(1))
            id = begun or next(each for each in names if each not in earlier)
            if not begun or not stored.finished(id):
                await review_patch(result, id, options, earlier=earlier)
            reviews.append(stored.show(id))
        return result

    def print_both(result: Result[Any]) -> Printout:
        printed = printout(result)
        if not reviews:
            if _is_due(result):
                driver.streams.print_stderr(f"The review has not ended. Next: {stored.command('resume', result.id)}")
            return printed
        text = (reviews[0].output or {}).get("report", {}).get("text", "")
        driver.streams.print_stderr(*text.splitlines(), summary(reviews[0]))
        review = {"id": reviews[0].id, "status": reviews[0].status, "report": text}
        return replace(printed, json={**printed.json, "review": review}, incomplete=reviews[0].status != "succeeded")

    driver.printer = print_both
    return run_and_review


def _is_due(result: Result[Any]) -> bool:
    return result.status == "succeeded" and bool(result.patch)
