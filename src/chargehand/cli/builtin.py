"""The subcommands `code`, `review` and `extract`, which turn their flags into the inputs of a built-in team."""

import os
from argparse import Namespace
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from chargehand.cli.driver import Driver
from chargehand.cli.output import Streams
from chargehand.cli.patch_review import with_review
from chargehand.contracts.results import Result
from chargehand.team.builtin import printer_of
from chargehand.team.builtin.code import CodeTeam
from chargehand.team.builtin.extract.printing import rows_printout
from chargehand.team.builtin.extract.rows import extraction_of
from chargehand.team.builtin.extract.schema import read_row_schema
from chargehand.team.builtin.extract.team import plan_for, require_documents
from chargehand.team.builtin.printing import Printout
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Options


def code(args: Namespace, streams: Streams) -> int:
    driver, team = Driver(args, streams, printer_of("code")), load_team("code")
    assert isinstance(team, CodeTeam)

    def launch(options: Options) -> Awaitable[Result[Any]]:
        options = options | Options(inputs={"check": args.check})
        return team.arun(args.goal, id=args.new_id, plan=args.plan, reviewed=args.review, **options)

    return driver.drive(with_review(driver, launch) if args.review else launch)


def review(args: Namespace, streams: Streams) -> int:
    driver, team = Driver(args, streams, printer_of("review")), load_team("review")
    given = Options(inputs={"base": args.base, "format": args.format, "fail_on": args.fail_on, "scope": args.scope})
    return driver.drive(lambda options: team.arun("Review this change.", id=args.new_id, **(options | given)))


def extract(args: Namespace, streams: Streams) -> int:
    """Starts an extraction or, if --id names one that exists, continues it."""

    def printout(result: Result[Any]) -> Printout:
        flags = [*(word for each in args.scope for word in ("--scope", each)), "--format", args.format]
        repeat = driver.stored.command("extract", args.schema, args.folder, *flags, "--id", result.id)
        extraction = extraction_of(driver.stored.location, result.id)
        return rows_printout(result, extraction, "json" if args.json else args.format, repeat)

    schema, folder = read_row_schema(args.schema), Path(os.path.expanduser(args.folder)).absolute()
    driver, team, id = Driver(args, streams, printout), load_team("extract"), args.new_id
    given = Options(files=folder, inputs={"schema": schema})
    if id is None or all(each.id != id for each in driver.stored.list()):
        require_documents(folder, args.folder, args.scope)
        goal, plan = f"Extract a row from each document in {args.folder}", plan_for(args.scope)
        return driver.drive(lambda options: team.arun(goal, id=id, plan=plan, **(options | given)))
    extraction_of(driver.stored.location, id).require_same(id, schema, folder, args.scope)
    if driver.stored.finished(id):
        return driver.print(driver.stored.show(id))
    return driver.drive(lambda options: team.aresume(id, **(options | given)), id)
