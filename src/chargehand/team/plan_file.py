"""Reads a plan file, naming the line of each problem, and writes one."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import Plan, PlanError
from chargehand.steps.packets import read_packet
from chargehand.store.values import encode
from chargehand.team.data_file import read_document
from chargehand.team.document import Document, Place

T = TypeVar("T")


def read_plan(path: Path, check: Callable[[object], T]) -> T:
    """Returns what `check` makes of the file's data. Its PlanError becomes one `file:line: cause` a problem."""
    document = read_document(path)
    try:
        return check(document.data)
    except PlanError as error:
        raise located(error, document) from None


def read_data(path: Path) -> object:
    """The data in any YAML or JSON file."""
    return read_document(path).data


def located(error: PlanError, document: Document, start: Place = ()) -> ConfigError:
    """`start` is where the plan is in the document."""
    plan = document.data
    for step in start:
        plan = plan[step]
    # Problems are placed under "tasks" even where the plan is a bare list.
    skip = int(isinstance(plan, list))
    lines = (f"{document.where((*start, *place[skip:]))}: {cause}" for place, cause in error.problems)
    return ConfigError("\n".join(lines))


def dump_plan(plan: Plan) -> str:
    """YAML to edit, which reads back as the same plan. Keys at their defaults are left out."""
    from chargehand.team.yaml_text import dump_yaml

    def refuse(key: str | None, cause: str) -> None:
        raise ConfigError(f"The plan can't be written: {cause}")

    return dump_yaml({"tasks": [json.loads(encode(read_packet(task, refuse))) for task in plan.tasks]})
