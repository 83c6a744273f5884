"""One value in a team file, and its conversion to what the Python keyword of the same name takes."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from chargehand import models
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Budget, Price, Rate, seconds
from chargehand.steps.packets import as_number, describe, read_budget, read_flag, unknown_key
from chargehand.team import settings
from chargehand.team.adapting import Placed
from chargehand.team.document import Document
from chargehand.team.references import is_reference, look_up
from chargehand.team.router_entries import read_routers
from chargehand.team.tool_entries import read_tools

_MODEL_KEYS = ("name", "price", "context_tokens", "max_output_tokens", "concurrency", "timeout", "rate", "breaker")
_NUMBER_KEYS = (
    *("attempts", "concurrency", "context_tokens", "max_output_tokens"),
    *("max_turns", "max_packets", "max_replans", "max_hops", "max_depth", "max_tasks"),
    *("max_bytes", "max_memory", "max_queued", "warm", "batch"),
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Entry:
    document: Document
    place: tuple[str | int, ...]
    value: Any

    def __getitem__(self, step: str | int) -> "Entry":
        return Entry(self.document, (*self.place, step), self.value[step])

    @property
    def key(self) -> str:
        return next((step for step in reversed(self.place) if isinstance(step, str)), "")

    @property
    def folder(self) -> Path:
        return Path(os.path.expanduser(self.document.path)).absolute().parent

    def refuse(self, cause: str) -> NoReturn:
        raise self.document.error(self.place, cause) from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives this entry's line to an error, or the line of the keyword within it that the error names."""
        try:
            yield
        except ConfigError as error:
            inner = error.place if isinstance(error, settings.SettingError) else ()
            raise self.document.error((*self.place, *inner), str(error)) from None

    def keys(self, what: str, known: Collection[str], required: Collection[str] = ()) -> list[str]:
        """The keys of this mapping that have a value."""
        if not isinstance(self.value, dict):
            self.refuse(f"{what} must be a mapping of keys and values, not {describe(self.value)}.")
        for key in self.value:
            if key not in known:
                self[key].refuse(f"{what}: {unknown_key(key, known)}")
        for key in required:
            if self.value.get(key) is None:
                self.refuse(f'{what}: "{key}" is missing.')
        return [key for key, value in self.value.items() if value is not None]

    def listed(self) -> list["Entry"]:
        """One value stands for a list of it."""
        return [self[index] for index in range(len(self.value))] if isinstance(self.value, list) else [self]

    def path(self) -> Path:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            self.refuse(f"{self.key} must be a path, not {describe(self.value)}.")
        return self.folder / os.path.expanduser(self.value)

    def code(self) -> Any:
        with self.blamed():
            found = look_up(self.value, self.folder)
        if not callable(found):
            self.refuse(f'"{self.value}" must be a function, not {describe(found)}.')
        return found

    def expanded(self) -> Any:
        """Fills in `${NAME}` from the environment, so that a credential need not be written in the file."""
        if isinstance(self.value, dict):
            return {key: self[key].expanded() for key in self.value}
        if not isinstance(self.value, str):
            return self.value
        for name in _VARIABLE.findall(self.value):
            if not os.environ.get(name):
                self.refuse(f"the environment variable {name} is not set.")
        return _VARIABLE.sub(lambda found: os.environ[found[1]], self.value)

    def converted(self) -> Any:
        return _CONVERTERS[self.key](self) if self.key in _CONVERTERS else self.value


def _flag(entry: Entry) -> bool:
    with entry.blamed():
        return read_flag(entry.key, entry.value)


def _output(entry: Entry) -> Any:
    with entry.blamed():
        return look_up(entry.value, entry.folder) if is_reference(entry.value) else entry.value


def _agent(entry: Entry) -> Any:
    if isinstance(entry.value, str) and (entry.value.lower().endswith(".md") or "://" in entry.value):
        entry.refuse("agent is module:name. Give a Markdown file as agent_file, and a URL as a2a.")
    with entry.blamed():
        found = look_up(entry.value, entry.folder)
    if found is None:
        entry.refuse(f'"{entry.value}" is None, not an agent.')
    return found


def _budget(entry: Entry) -> Budget:
    for key in entry.keys("budget", Budget.__struct_fields__):
        with entry[key].blamed():
            read_budget("budget", {key: entry.value[key]})
    return read_budget("budget", entry.value)


def _limit(kind: type[msgspec.Struct]) -> Callable[[Entry], Any]:
    def convert(entry: Entry) -> Any:
        required = [field.name for field in msgspec.structs.fields(kind) if field.required]
        if not isinstance(entry.value, dict):
            names = ", ".join(kind.__struct_fields__)
            entry.refuse(f"{entry.key} must be a mapping with the keys {names}, not {describe(entry.value)}.")
        keys = entry.keys(entry.key, kind.__struct_fields__, required)
        given = {
            key: entry[key].converted() if key in ("per", "cooldown", "last_good") else as_number(entry.value[key])
            for key in keys
        }
        with entry.blamed():
            return kind(**given)

    return convert


def _duration(read: settings.Rule) -> Callable[[Entry], Any]:
    def convert(entry: Entry) -> Any:
        with entry.blamed():
            return read(entry.key, entry.value)

    return convert


def _model(entry: Entry) -> Any:
    limits = {}
    named = entry
    if isinstance(entry.value, dict):
        limits = {key: entry[key].converted() for key in entry.keys("model", _MODEL_KEYS, ["name"]) if key != "name"}
        named = entry["name"]
    if not isinstance(name := named.value, str):
        named.refuse(f"a model must be a name such as openai:MODEL, not {describe(name)}.")
    source = name.removeprefix("local:")
    if source not in (name, "") and (source.startswith(".") or os.path.exists(entry.folder / source)):
        name = f"local:{entry.folder / source}"
    with named.blamed():
        models.resolve(name)
    with entry.blamed():
        return models.resolve(name, **limits) if limits else name


def _guardrails(entry: Entry) -> dict[str, list[Any]]:
    if not isinstance(entry.value, dict):
        entry.refuse(
            f"guardrails must be a mapping from a point to its functions, such as {{answer: module:name}}, "
            f"not {describe(entry.value)}."
        )
    points = entry.keys("guardrails", entry.value)
    return {point: [each.code() for each in entry[point].listed()] for point in points}


def _verifier(entry: Entry) -> Any:
    try:
        return read_flag(entry.key, entry.value)
    except ConfigError:
        return _model(entry)


def _providers(entry: Entry) -> Any:
    if not isinstance(entry.value, dict):
        return entry.value
    each = {name: entry[name] for name in entry.value}
    return {
        name: {key: limits[key].converted() for key in limits.keys(f'provider "{name}"', ("concurrency", "rate"))}
        for name, limits in each.items()
    }


def _rules(entry: Entry) -> list[str]:
    for each in entry.listed():
        if not isinstance(each.value, str):
            each.refuse(f"a rule must be text, not {describe(each.value)}. Put it in quotes if it has a colon.")
    return [each.value for each in entry.listed()]


_CONVERTERS: dict[str, Callable[[Entry], Any]] = {
    **dict.fromkeys(_NUMBER_KEYS, lambda entry: as_number(entry.value)),
    **dict.fromkeys(("a2a", "env", "headers"), Entry.expanded),
    "agent": _agent,
    "agent_file": lambda entry: Placed(entry.path(), entry.folder),
    "approval": _flag,
    "breaker": _limit(Breaker),
    "budget": _budget,
    "command": lambda entry: Placed(entry.value, entry.folder),
    "cooldown": _duration(settings.pause),
    # Tools that follow YAML 1.1 write `off` back as false.
    "evidence": lambda entry: "off" if entry.value is False else entry.value,
    "fallback": lambda entry: [each.value for each in entry.listed()],
    "fallback_models": lambda entry: [_model(each) for each in entry.listed()],
    "function": Entry.code,
    "guardrails": _guardrails,
    "harmless": _flag,
    "intensity": _limit(Rate),
    "last_good": _flag,
    "model": _model,
    "output": _output,
    "per": _duration(seconds),
    "price": _limit(Price),
    "providers": _providers,
    "rate": _limit(Rate),
    "routers": read_routers,
    "rules": _rules,
    "setup": Entry.code,
    "thread": _flag,
    "tiers": lambda entry: [_model(each) for each in entry.listed()],
    "tools": lambda entry: [made for each in entry.listed() for made in read_tools(each)],
    "trusted": _flag,
    "undo": Entry.code,
    "verifier": _verifier,
}
