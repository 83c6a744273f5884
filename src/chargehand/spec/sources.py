"""Makes a worker's function from its `agent`, `command` or `a2a`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chargehand.adapters.base import Adapter, AgentRequirements, AgentTask
from chargehand.agent.output import extract_json
from chargehand.agent.plans.parse import describe_value
from chargehand.agent.schema import InvalidValue, OutputSchema, is_prose, output_schema_of
from chargehand.agent.templates import as_text, compact_json, prompt, section, substitute_results
from chargehand.contracts.errors import ConfigError
from chargehand.process.callables import layers
from chargehand.process.loop import keep_loop
from chargehand.spec.fields import SettingError
from chargehand.store.redaction import register_secrets
from chargehand.tools.task import Task

if TYPE_CHECKING:
    from chargehand.spec.worker import Worker

KINDS = {"agent": "an agent", "command": "a command", "a2a": "a remote agent"}


@dataclass(frozen=True)
class ValueInFolder:
    """A value from a team file, with the folder that it works in."""

    value: Any
    folder: Path | None


class AdapterFunction:
    """Hands each task to an agent that does its work out of the supervisor's sight."""

    def __init__(self, keyword: str, adapter: Adapter, worker: "Worker") -> None:
        self.keyword, self.adapter = keyword, adapter
        self._shape = None if worker.output is None else OutputSchema(worker.output)
        self._max_turns = worker.max_turns

    async def __call__(self, task: Task) -> Any:
        if self.keyword == "agent":
            keep_loop()
        shape = self._shape or output_schema_of(task.expected_output)
        schema = shape.schema if shape else {"type": "string"}
        fields, required = (tuple(schema.get(key, ())) for key in ("properties", "required"))
        wanted = AgentRequirements(self._max_turns, schema.get("type") != "string", fields, required)
        form = (
            prompt("form_json", schema=compact_json(schema))
            if wanted.data and self.adapter.replies_in_text(wanted)
            else ""
        )
        objective, results = substitute_results(task.objective, task.results)
        text = _prompt(task, objective, results, form)
        assignment = AgentTask(task, objective, text, wanted, f"{self.keyword} {self.adapter.place}")
        output = await self.adapter.run(assignment)
        assignment.end_round()
        return self._read(output, wanted, shape) if isinstance(output, str) else output

    def _read(self, text: str, wanted: AgentRequirements, shape: OutputSchema | None) -> Any:
        """Text that isn't the JSON that was wanted is left for the output check to refuse."""
        with suppress(InvalidValue, ValueError, RecursionError):
            if wanted.data:
                return extract_json(text)
            if shape is None and self.keyword == "command" and text.lstrip().startswith(("{", "[")):
                return json.loads(text)
        return text


def _prompt(task: Task, objective: str, results: dict[str, Any], form: str) -> str:
    """A task with nothing but an objective is just those words."""
    parts = (
        objective,
        section("Item", "" if task.item is None else as_text(task.item)),
        section("Inputs", compact_json(task.inputs) if task.inputs else ""),
        section("Results of earlier tasks", "\n".join(f"[{id}] {as_text(each)}" for id, each in results.items())),
        section("Files in scope", ", ".join(task.scope)),
        section("Constraints", "; ".join(task.constraints)),
        section("Expected", task.expected_output if is_prose(task.expected_output) else ""),
        section("Done when", task.done_criteria),
        section("Notes from the user", "\n".join(task.notes)),
        section("Your last answer was not accepted", task.feedback),
        form,
    )
    return "\n\n".join(filter(None, parts))


def find_adapter_function(function: Any) -> AdapterFunction | None:
    inside = () if function is None else layers(function)
    return next((each for each in inside if isinstance(each, AdapterFunction)), None)


def adapt(keyword: str, worker: "Worker") -> AdapterFunction:
    """Each adapter is imported only here, with its library."""
    adapter: Adapter
    if keyword == "agent":
        from chargehand.adapters.registry import adapter_for

        adapter = adapter_for(worker.agent)
    elif keyword == "command":
        from chargehand.adapters.command import CommandAdapter
        from chargehand.spec.secrets import secrets_of

        placed: Any = worker.command
        register_secrets(list(secrets_of(worker.env or {})), "a command's env")
        adapter = CommandAdapter(placed.value, worker.env or {}, placed.folder)
    elif find_spec("a2a") is None:
        raise ConfigError('a2a needs the "a2a" extra. In the chargehand checkout, run `pip install ".[a2a]"`.')
    else:
        from chargehand.adapters.a2a import A2AAdapter

        adapter = A2AAdapter(worker.a2a or "", worker.headers)
    return AdapterFunction(keyword, adapter, worker)


def read_command(key: str, value: object) -> ValueInFolder:
    placed = value if isinstance(value, ValueInFolder) else ValueInFolder(value, None)
    given = placed.value
    if isinstance(given, list | tuple) and given:
        given = tuple(_word(f"each word of {key}", each) for each in given)
    elif not isinstance(given, str):
        raise ConfigError(f"{key} must be a line for the shell, or a list of words, not {describe_value(given)}.")
    if not (_word(key, given) if isinstance(given, str) else given[0]).strip():
        raise ConfigError(f"{key} names no program.")
    return ValueInFolder(given, placed.folder)


def read_variables(key: str, value: object) -> dict[str, str]:
    """No error here repeats a value, since it may be a secret."""
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must be a mapping of names and values.")
    for name in value:
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise SettingError(f"each name in {key} must be one word, with no = in it.", str(name))
    return {name: _word(f'"{name}" in {key}', each) for name, each in value.items()}


def _word(what: str, value: object) -> str:
    """A file's `1.10` and `true` are no longer as they were typed, so only a whole number passes for text."""
    if type(value) is int or isinstance(value, Path):
        return str(value)
    if not isinstance(value, str) or "\0" in value:
        raise ConfigError(f"{what} must be text, with no NUL in it. In a file, put it in quotes.")
    return value
