"""The `agent`, `command` and `a2a` keywords: their values, and the function that a worker gets for each."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from chargehand.adapters.base import Adapter, AgentRequirements, AgentTask
from chargehand.agent.output import extract_json
from chargehand.agent.plans.parse import describe_value
from chargehand.agent.schema import InvalidValue, OutputSchema, is_prose, output_schema_of
from chargehand.agent.templates import as_text, compact_json, prompt, section, substitute_results
from chargehand.contracts.errors import ConfigError
from chargehand.process.callables import layers
from chargehand.process.loop import keep_loop
from chargehand.spec.entries import ConfigEntry, SettingError, ValueInFolder
from chargehand.spec.fields import FUNCTION, MAPPING, TEXT
from chargehand.spec.keywords import ValueType, any_of, by_name
from chargehand.store.redaction import register_secrets
from chargehand.tools.task import Task

KINDS = {"agent": "an agent", "command": "a command", "a2a": "a remote agent"}
"""The keywords that an adapter serves, and what an error message calls such a worker."""


class AdapterFunction:
    """The function of an `agent`, `command` or `a2a` worker. It passes each task to the worker's adapter."""

    def __init__(self, keyword: str, adapter: Adapter, output: Any, max_turns: int) -> None:
        self.keyword, self.adapter = keyword, adapter
        self._shape = None if output is None else OutputSchema(output)
        self._max_turns = max_turns

    async def __call__(self, task: Task) -> Any:
        if self.keyword == "agent":
            keep_loop()
        shape = self._shape or output_schema_of(task.expected_output)
        schema = shape.schema if shape else {"type": "string"}
        fields, required = (tuple(schema.get(key, ())) for key in ("properties", "required"))
        requirements = AgentRequirements(self._max_turns, schema.get("type") != "string", fields, required)
        form = (
            prompt("form_json", schema=compact_json(schema))
            if requirements.data and self.adapter.replies_in_text(requirements)
            else ""
        )
        objective, results = substitute_results(task.objective, task.results)
        text = _prompt(task, objective, results, form)
        agent_task = AgentTask(task, objective, text, requirements, f"{self.keyword} {self.adapter.location}")
        output = await self.adapter.run(agent_task)
        agent_task.end_round()
        return self._read(output, requirements, shape) if isinstance(output, str) else output

    def _read(self, text: str, requirements: AgentRequirements, shape: OutputSchema | None) -> Any:
        """Text that isn't the JSON that was wanted is left for the output check to refuse."""
        with suppress(InvalidValue, ValueError, RecursionError):
            if requirements.data:
                return extract_json(text)
            if shape is None and self.keyword == "command" and text.lstrip().startswith(("{", "[")):
                return json.loads(text)
        return text


def find_adapter_function(function: Any) -> AdapterFunction | None:
    """The `AdapterFunction` that a worker's function is or wraps, if there is one."""
    inside = () if function is None else layers(function)
    return next((each for each in inside if isinstance(each, AdapterFunction)), None)


def make_adapter(keyword: str, value: Any, env: Mapping[str, str] | None, headers: Mapping[str, str] | None) -> Adapter:
    """The adapter for one of `KINDS`. Adapters are imported only here, since each brings its library with it."""
    if keyword == "agent":
        from chargehand.adapters.registry import adapter_for

        return adapter_for(value)
    if keyword == "command":
        from chargehand.adapters.command import CommandAdapter
        from chargehand.spec.secrets import secrets_of

        register_secrets(list(secrets_of(env or {})), "a command's env")
        return CommandAdapter(value.value, env or {}, value.folder)
    if find_spec("a2a") is None:
        raise ConfigError('a2a needs the "a2a" extra. In the chargehand checkout, run `pip install ".[a2a]"`.')
    from chargehand.adapters.a2a import A2AAdapter

    return A2AAdapter(value, headers)


def _prompt(task: Task, objective: str, results: dict[str, Any], form: str) -> str:
    """The task as text for the agent. A task that has only an objective becomes just that objective."""
    said = "\n".join(compact_json({each["role"]: each["content"]}) for each in task.history)
    parts = (
        section("The conversation so far", said),
        section("The task now", objective) if said else objective,
        section("Item", "" if task.item is None else as_text(task.item)),
        section("Inputs", compact_json(task.inputs) if task.inputs else ""),
        section("Results of earlier tasks", "\n".join(f"[{id}] {as_text(each)}" for id, each in results.items())),
        section("In scope", ", ".join(task.scope)),
        section("Constraints", "; ".join(task.constraints)),
        section("Expected", task.expected_output if is_prose(task.expected_output) else ""),
        section("Done when", task.done_criteria),
        section("Notes from the user", "\n".join(task.notes)),
        section("Your last answer was not accepted", task.feedback),
        form,
    )
    return "\n\n".join(filter(None, parts))


def _check_command(key: str, value: object) -> ValueInFolder:
    placed = value if isinstance(value, ValueInFolder) else ValueInFolder(value, None)
    given = placed.value
    if isinstance(given, list | tuple) and given:
        given = tuple(_check_text(f"each word of {key}", each) for each in given)
    elif not isinstance(given, str):
        raise ConfigError(f"{key} must be a line for the shell, or a list of words, not {describe_value(given)}.")
    if not (_check_text(key, given) if isinstance(given, str) else given[0]).strip():
        raise ConfigError(f"{key} names no program.")
    return ValueInFolder(given, placed.folder)


def _check_variables(key: str, value: object) -> dict[str, str]:
    """No error here repeats a value, since it may be a secret."""
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must be a mapping of names and values.")
    for name in value:
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise SettingError(f"each name in {key} must be one word, with no = in it.", str(name))
    return {name: _check_text(f'"{name}" in {key}', each) for name, each in value.items()}


def _check_text(what: str, value: object) -> str:
    """A whole number passes for text. A file's `1.10` and `true` do not, since parsing has lost their spelling."""
    if type(value) is int or isinstance(value, Path):
        return str(value)
    if not isinstance(value, str) or "\0" in value:
        raise ConfigError(f"{what} must be text, with no NUL in it. In a file, put it in quotes.")
    return value


def _read_agent(entry: ConfigEntry) -> Any:
    if isinstance(entry.value, str) and (entry.value.lower().endswith(".md") or "://" in entry.value):
        entry.refuse("agent is module:name. Give a Markdown file as agent_file, and a URL as a2a.")
    if (found := entry.imported()) is None:
        entry.refuse(f'"{entry.value}" is None, not an agent.')
    return found


AGENT = ValueType(FUNCTION.schema, read=_read_agent)
COMMAND = ValueType(
    any_of(TEXT.schema, {"type": "array"}), _check_command, lambda entry: ValueInFolder(entry.value, entry.folder)
)
ENV = ValueType(MAPPING.schema, _check_variables, ConfigEntry.expanded)
HEADERS = replace(ENV, schema=by_name(TEXT.schema))
