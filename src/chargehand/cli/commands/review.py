"""The `review` subcommand: runs the built-in team on a git diff, and prints its report."""

from argparse import Namespace
from typing import Any

from chargehand.cli.driving import EXIT_CODES, MOST_LISTED, Driver
from chargehand.cli.report import report, summary
from chargehand.cli.streams import Streams
from chargehand.contracts.results import Result
from chargehand.team.finding import load_team


def review(args: Namespace, streams: Streams) -> int:
    driver, team = Reporter(args, streams), load_team("review")
    inputs = {"base": args.base, "format": args.format, "fail_on": args.fail_on, "scope": args.scope}

    def start(options: Any) -> Any:
        return team.arun("Review this change.", id=args.new_id, **options | {"inputs": inputs})

    return driver.drive(start)


class Reporter(Driver):
    """Stdout gets the report and nothing else."""

    def print(self, result: Result[Any]) -> int:
        if self._json:
            return super().print(result)
        if written := (result.output or {}).get("report"):
            self.streams.print_exactly(written["text"], "utf-8")
        dead = result.dead
        if [task.id for task in dead] == ["verdict"] and dead[0].error:
            # The findings, or files that can't be reviewed, fail the change, and there is nothing to retry.
            self.streams.tell(summary(result), dead[0].error.message)
        else:
            self.streams.tell(*report(result, self.stored, MOST_LISTED))
        return EXIT_CODES.get(result.status, 1)
