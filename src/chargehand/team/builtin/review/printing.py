"""What the command prints for a review: the report on stdout, and nothing else."""

from typing import Any

from chargehand.contracts.results import Result
from chargehand.team.builtin.printing import Printout


def printout(result: Result[Any]) -> Printout:
    report, dead = (result.output or {}).get("report"), result.dead
    text = report["text"] if report else ""
    if [task.id for task in dead] == ["verdict"] and dead[0].error:
        # The findings, or files that can't be reviewed, fail the change, and there is nothing to retry.
        return Printout(text, before_summary=(), after_summary=[dead[0].error.message])
    return Printout(text)
