"""The `extract` subcommand: rows on stdout, and on stderr whatever is missing from them."""

import os
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from chargehand.cli.csv_text import as_csv
from chargehand.cli.driving import EXIT_CODES, Driver
from chargehand.cli.extracted import Row, extraction_of
from chargehand.cli.report import summary
from chargehand.cli.streams import Streams
from chargehand.cli.text import as_json, hanging
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Result
from chargehand.steps.shapes import Shape
from chargehand.team.builtin.extract import plan_for
from chargehand.team.finding import load_team
from chargehand.team.row_schema import read_row_schema
from chargehand.team.supervisor import Options
from chargehand.tools.folder.notices import all_hidden, some_of
from chargehand.tools.folder.tree import Tree
from chargehand.trace.figures import counted


def extract(args: Namespace, streams: Streams) -> int:
    schema, folder = read_row_schema(args.schema), Path(os.path.expanduser(args.folder)).absolute()
    driver, team, id = _Rows(args, streams), load_team("extract"), args.new_id
    given = Options(files=folder, inputs={"schema": schema})
    if id is None or all(each.id != id for each in driver.stored.list()):
        _require_documents(folder, args)
        goal, plan = f"Extract a row from each document in {args.folder}", plan_for(args.scope)
        return driver.drive(lambda options: team.arun(goal, id=id, plan=plan, **(options | given)))
    earlier = extraction_of(driver.stored.location, id)
    for what, same in (
        ("schema", earlier.schema == Shape(schema).schema),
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
    found = Tree(folder, (tuple(args.scope),) if args.scope else ()).survey()
    if not found.paths and (hidden := found.hidden_files):
        raise ConfigError(f"{all_hidden(hidden)} Name them with --scope.")
    if not found.paths:
        matching = f" that match {', '.join(args.scope)}" if args.scope else ""
        raise ConfigError(f'There are no files in "{args.folder}"{matching}.')


class _Rows(Driver):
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
        self.streams.tell(*self._report(result, rows, failures, len({*extraction.files.values(), *failures})))
        return EXIT_CODES.get(result.status, 1) or int(bool(failures))

    def _report(self, result: Result[Any], rows: list[Row], failures: dict[str, str], documents: int) -> Iterator[str]:
        if failures:
            yield "Failed:"
            yield from (f"  {file}: {hanging(cause)}" for file, cause in failures.items())
        elif result.error:
            yield f"Cause: {hanging(result.error.message)}"
        yield from (f"warning: {hanging(each)}" for each in result.warnings)
        yield from (f"Waiting for {each.kind}: {hanging(each.message)}" for each in result.waiting)
        found = counted(sum(len(row.evidence) for row in rows), "value")
        yield f"{counted(len(rows), 'row')} from {counted(documents, 'document')}, with {found} found in the text."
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
