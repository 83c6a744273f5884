"""The `review` subcommand: runs the built-in team on a git diff, and prints its report.

The `extract` subcommand: rows on stdout, and on stderr whatever is missing from them.
"""

import os
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from chargehand.agent.schema import OutputSchema
from chargehand.cli.csv_output import as_csv
from chargehand.cli.driver import EXIT_CODES, MAX_LISTED, Driver
from chargehand.cli.output import Streams, as_json, hanging_indent
from chargehand.cli.report import report, summary
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Result
from chargehand.team.builtin.extract import Row, extraction_of, plan_for, read_row_schema
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Options
from chargehand.text.format import pluralize
from chargehand.workspace.paging import all_hidden, some_of
from chargehand.workspace.scope import ScopedTree


def review(args: Namespace, streams: Streams) -> int:
    driver, team = ReviewDriver(args, streams), load_team("review")
    inputs = {"base": args.base, "format": args.format, "fail_on": args.fail_on, "scope": args.scope}

    def start(options: Any) -> Any:
        return team.arun("Review this change.", id=args.new_id, **options | {"inputs": inputs})

    return driver.drive(start)


class ReviewDriver(Driver):
    """Stdout gets the report and nothing else."""

    def print(self, result: Result[Any]) -> int:
        if self._json:
            return super().print(result)
        if written := (result.output or {}).get("report"):
            self.streams.print_exactly(written["text"], "utf-8")
        dead = result.dead
        if [task.id for task in dead] == ["verdict"] and dead[0].error:
            # The findings, or files that can't be reviewed, fail the change, and there is nothing to retry.
            self.streams.print_stderr(summary(result), dead[0].error.message)
        else:
            self.streams.print_stderr(*report(result, self.stored, MAX_LISTED))
        return EXIT_CODES.get(result.status, 1)


def extract(args: Namespace, streams: Streams) -> int:
    schema, folder = read_row_schema(args.schema), Path(os.path.expanduser(args.folder)).absolute()
    driver, team, id = _RowPrinter(args, streams), load_team("extract"), args.new_id
    given = Options(files=folder, inputs={"schema": schema})
    if id is None or all(each.id != id for each in driver.stored.list()):
        _require_documents(folder, args)
        goal, plan = f"Extract a row from each document in {args.folder}", plan_for(args.scope)
        return driver.drive(lambda options: team.arun(goal, id=id, plan=plan, **(options | given)))
    earlier = extraction_of(driver.stored.location, id)
    for what, same in (
        ("schema", earlier.schema == OutputSchema(schema).schema),
        ("folder", earlier.folder.resolve() == folder.resolve()),
        ("--scope", set(earlier.scope) == set(args.scope)),
    ):
        if not same:
            raise ConfigError(f'Run "{id}" exists, with another {what}. Give the same one, or choose another --id.')
    if driver.stored.finished(id):
        return driver.print(driver.stored.show(id))
    return driver.drive(lambda options: team.aresume(id, **(options | given)), id)


def _require_documents(folder: Path, args: Namespace) -> None:
    if os.path.isfile(folder):
        raise ConfigError(f'"{args.folder}" is a file. Name its folder, and add --scope {folder.name}.')
    if not os.path.isdir(folder):
        raise ConfigError(f'There is no folder "{args.folder}".')
    found = ScopedTree(folder, (tuple(args.scope),) if args.scope else ()).survey()
    if not found.paths and (hidden := found.hidden_files):
        raise ConfigError(f"{all_hidden(hidden)} Name them with --scope.")
    if not found.paths:
        matching = f" that match {', '.join(args.scope)}" if args.scope else ""
        raise ConfigError(f'There are no files in "{args.folder}"{matching}.')


class _RowPrinter(Driver):
    def __init__(self, args: Namespace, streams: Streams) -> None:
        super().__init__(args, streams)
        self._args = args

    def print(self, result: Result[Any]) -> int:
        extraction = extraction_of(self.stored.location, result.id)
        rows, failures = extraction.rows(result), extraction.failures(result)
        if self._args.json:
            checks = [{"file": row.file, "evidence": row.evidence, "unchecked": row.unchecked} for row in rows]
            failed = [{"file": file, "cause": cause} for file, cause in failures.items()]
            more = {"rows": [row.values for row in rows], "checks": msgspec.to_builtins(checks), "failures": failed}
            self.streams.print_json(result.to_dict() | more)
        elif self._args.format == "csv":
            self.streams.print_exactly(as_csv(extraction.columns, (row.values for row in rows)), "utf-8")
        elif rows:
            self.streams.print_exactly("\n".join(as_json(row.values) for row in rows), "utf-8")
        self.streams.print_stderr(*self._report(result, rows, failures, len({*extraction.files.values(), *failures})))
        return EXIT_CODES.get(result.status, 1) or int(bool(failures))

    def _report(self, result: Result[Any], rows: list[Row], failures: dict[str, str], documents: int) -> Iterator[str]:
        if failures:
            yield "Failed:"
            yield from (f"  {file}: {hanging_indent(cause)}" for file, cause in failures.items())
        elif result.error:
            yield f"Cause: {hanging_indent(result.error.message)}"
        yield from (f"warning: {hanging_indent(each)}" for each in result.warnings)
        yield from (f"Waiting for {each.kind}: {hanging_indent(each.message)}" for each in result.waiting)
        found = pluralize(sum(len(row.evidence) for row in rows), "value")
        yield f"{pluralize(len(rows), 'row')} from {pluralize(documents, 'document')}, with {found} found in the text."
        if unchecked := Counter(re.sub(r"\.\d+", "", path) for row in rows for path in row.unchecked):
            yield f"Unchecked: {', '.join(f'{name} ({number:,})' for name, number in unchecked.items())}."
        whole, part = len(result.coverage.read), len(result.coverage.partly_read)
        yield f"Coverage: {whole:,} read whole, {part:,} in part, {documents - whole - part:,} not read."
        if hidden := [path for path in result.coverage.left_out if path not in failures]:
            yield f"Left out as hidden, unless --scope names them: {some_of(hidden)}"
        yield summary(result)
        if result.status == "waiting":
            args = self._args
            flags = [*(word for each in args.scope for word in ("--scope", each)), "--format", args.format]
            again = self.stored.command("extract", args.schema, args.folder, *flags, "--id", result.id)
            yield f"Next: {again}{', with a higher cap' * any(each.kind == 'budget' for each in result.waiting)}"
