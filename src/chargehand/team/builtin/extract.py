"""The team that turns a folder of documents into one checked row for each.

Reads the fields of a row from a file, from inline shorthand, or from a class.

Reads a run of the extract team back as rows, the place of each value, and the documents that have no row.
"""

import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from chargehand.agent.roles.extractor.fields import RowField, fields_of, file_column
from chargehand.agent.schema import OutputSchema
from chargehand.agent.templates import prompt
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Packet
from chargehand.contracts.results import Result, TaskResult
from chargehand.engines.base import engine_of
from chargehand.runtime.launch import Session
from chargehand.spec.data_file import read_document
from chargehand.spec.document import DocumentBuilder, ParseError
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.inheritance import ModelResolver
from chargehand.spec.team import PlanLike
from chargehand.spec.worker import Worker
from chargehand.spec.yaml import parse_yaml
from chargehand.store import Store
from chargehand.team.supervisor import Options, Supervisor
from chargehand.tools import files
from chargehand.workspace.scope import ScopedTree

ROWS = "rows"
"""The task that fans out over the files."""
_NO_SCHEMA = (
    "The extract team needs the fields of a row. Name them like this:\n"
    "  chargehand extract 'title: string, total: number' DIR\n"
    "A JSON or YAML file, or module:Class, can stand in place of the fields. "
    'From Python, pass inputs={"schema": ...}.'
)


def extract() -> Supervisor:
    return _Extract(
        "extract",
        "Turns each document in a folder into one checked row, with the fields of the `schema` input.",
        workers=[_extractor()],
        plan=plan_for(()),
        supervise=False,
    )


def plan_for(scope: Sequence[str]) -> PlanLike:
    task = {"id": ROWS, "worker": "extractor", "objective": prompt("extract_task"), "for_each": "files"}
    return [{**task, "scope": list(scope)} if scope else task]


def _extractor(output: object = None) -> Worker:
    description = "Reads one document until it has the fields of its row."
    return Worker("extractor", description, tools=[files(".")], read_first=True, output=output)


class _Extract(Supervisor):
    """The schema is read, and the team fitted to it and to the model, before a run starts."""

    async def arun(
        self, goal: str, *, id: str | None = None, plan: PlanLike | None = None, **options: Unpack[Options]
    ) -> Result[Any]:
        inputs = self._session(options).inputs
        if not isinstance(inputs, dict) or "schema" not in inputs:
            raise ConfigError(_NO_SCHEMA)
        schema = read_row_schema(inputs["schema"])
        options["inputs"] = {**inputs, "schema": OutputSchema(schema).schema}
        return await self._fitted(options, None, schema).start(goal, id, plan)

    async def aresume(self, id: str, **options: Unpack[Options]) -> Result[Any]:
        """A run records a class as its JSON Schema, so the class is given again for its validators to go on."""
        schema = (self._session(options).inputs or {}).get("schema")
        options["inputs"] = None
        with Store(options.get("store")) as store:
            origin = store.open(id).load().origin
        return await self._fitted(options, origin, schema and read_row_schema(schema)).resume(id)

    def _fitted(self, options: Options, origin: Origin | None, schema: object) -> Session:
        if engine_of(options.get("engine"), origin.engine if origin else None) is not None:
            if isinstance(schema, type):
                raise ConfigError("A class can't be sent to other machines. Give the row's fields, or its JSON Schema.")
            return Session(team=self, **options)  # Worker processes have the team as it is built, and take no other.
        resolver, team = ModelResolver(None, (origin.model or origin.default_model) if origin else None), copy(self)
        [key] = resolver.keys(options.get("model"), ())
        # The embedded model keeps one document's prompt cached, and would read it again if another came between.
        concurrency = resolver.models[key].profile.concurrency or self.concurrency
        vars(team).update(workers=(_extractor(schema if isinstance(schema, type) else None),), concurrency=concurrency)
        return Session(team=team, **options)


def read_row_schema(given: object) -> Any:
    """A class, or else a JSON Schema. Raises ConfigError."""
    where, found = "The schema", given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and (os.path.exists(given) or ":" not in given)):
        where, found = os.fspath(given), read_document(Path(given)).data
    elif isinstance(given, str):
        found = _referred(given) if is_reference(given) else _inline(given)
    try:
        schema = OutputSchema({} if found is None or isinstance(found, str) else found).schema
        fields_of(schema)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{where}: it is nested too deeply.") from None
    return found if isinstance(found, type) else schema


def _referred(reference: str) -> Any:
    try:
        return look_up(reference, Path.cwd())
    except ConfigError as error:
        raise ConfigError(
            f'The schema: {error} For inline fields, put a space after the colon: "title: string".'
        ) from None


def _inline(text: str) -> Any:
    builder = DocumentBuilder()
    # Braces are awkward in a shell, so the outer pair may be left out.
    braced = text if text.lstrip().startswith("{") or "\n" in text else f"{{{text}}}"
    try:
        parse_yaml(braced, builder)
        return builder.document(Path("The schema")).data
    except ParseError as error:
        raise ConfigError(f"The schema is neither a file nor shorthand such as {{title: string}}: {error}") from None


@dataclass(frozen=True)
class Row:
    file: str
    values: dict[str, Any]
    evidence: dict[str, Passage]
    """By the path of a value, such as `total` or `items.0.price`."""
    unchecked: list[str]
    """The paths of the values that are not in the document's words."""


@dataclass(frozen=True)
class Extraction:
    """What a run was asked for."""

    schema: Schema
    folder: Path
    scope: tuple[str, ...]
    files: dict[str, str]
    """By task."""

    @property
    def columns(self) -> list[str]:
        return [file_column(self.schema), *(field.name for field in fields_of(self.schema))]

    def rows(self, result: Result[Any]) -> list[Row]:
        fields = fields_of(self.schema)
        return [_row(file, task, fields) for file, task in self._documents(result) if task.status == "succeeded"]

    def failures(self, result: Result[Any]) -> dict[str, str]:
        """The cause for each file. A broken link or a closed folder gets no task, so those are looked for here."""
        entries = ScopedTree(self.folder, (self.scope,) if self.scope else ()).walk() if self.folder.is_dir() else []
        causes = {entry.path: f"It can't be read: {entry.problem}." for entry in entries if entry.problem}
        causes |= {
            file: task.error.message.removeprefix(f"{file}: ") for file, task in self._documents(result) if task.error
        }
        return dict(sorted(causes.items()))

    def _documents(self, result: Result[Any]) -> list[tuple[str, TaskResult]]:
        return [(self.files[task.id], task) for task in result.tasks if task.id in self.files]


def extraction_of(store: str | Path, id: str) -> Extraction:
    with Store(store) as opened:
        journal = opened.open(id)
        state, values = journal.load(), journal.values.exact
        schema = values.typed(state.root.packet, Packet).inputs.get("schema") if state.root.packet else None
        plan = state.rules(state.root).plan
        packet = next((spec.packet for spec in plan.specs if spec.id == ROWS), None) if plan else None
        if not isinstance(schema, dict) or packet is None:
            raise ConfigError(f'Run "{id}" exists, and is not an extraction. Choose another --id.')
        files = {task.id: values.get(task.item) for task in state.tasks.values() if task.index is not None}
        folder = Path(state.origin.folder or state.origin.directory or ".")
        return Extraction(schema, folder, tuple(values.typed(packet, Packet).scope), files)


def _row(file: str, task: TaskResult, fields: list[RowField]) -> Row:
    parts = [part for field in fields for part in field.parts(task.output.get(field.name), task.evidence)]
    places = {".".join(map(str, part.path)): part.place for part in parts}
    evidence = {path: place.passage for path, place in places.items() if place}
    return Row(file, task.output, evidence, [path for path in places if path not in evidence])
