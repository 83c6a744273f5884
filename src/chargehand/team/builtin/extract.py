"""The team that turns a folder of documents into one checked row for each."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Unpack

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.contracts.results import Result
from chargehand.engines.address import engine_of
from chargehand.steps.shapes import Shape
from chargehand.steps.wording import prompt
from chargehand.store import Store
from chargehand.team.casting import Casting
from chargehand.team.definition import PlanLike
from chargehand.team.row_schema import read_row_schema
from chargehand.team.session import Session
from chargehand.team.supervisor import Options, Supervisor
from chargehand.team.workers import Worker
from chargehand.tools import files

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
        options["inputs"] = {**inputs, "schema": Shape(schema).schema}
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
        casting, team = Casting(None, (origin.model or origin.default_model) if origin else None), copy(self)
        [key] = casting.keys(options.get("model"), ())
        # The embedded model keeps one document's prompt cached, and would read it again if another came between.
        concurrency = casting.models[key].profile.concurrency or self.concurrency
        vars(team).update(workers=(_extractor(schema if isinstance(schema, type) else None),), concurrency=concurrency)
        return Session(team=team, **options)
