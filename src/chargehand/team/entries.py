"""One value in a team file, and its conversion to what the Python keyword of the same name takes."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from chargehand import models
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Budget, Price, Rate, seconds
from chargehand.steps.packets import as_number, describe, read_budget, read_flag, unknown_key
from chargehand.team import settings
from chargehand.team.document import Document
from chargehand.team.references import is_reference, look_up
from chargehand.team.router_entries import read_routers
from chargehand.tools import Tool, fetch, files, git, python, tool, web_search, write_file
from chargehand.tools.folder import Folder

_MODEL_KEYS = ("name", "price", "context_tokens", "max_output_tokens", "concurrency", "timeout", "rate", "breaker")
_NUMBER_KEYS = (
    *("attempts", "concurrency", "context_tokens", "max_output_tokens"),
    *("max_turns", "max_packets", "max_replans", "max_hops", "max_depth", "max_tasks"),
    *("max_bytes", "max_memory", "max_queued", "warm", "batch"),
)
_TOOL_KEYS = tuple(field.name for field in fields(Tool))
# For each: what makes it, the keyword that a lone value stands for, and its other keywords.
_BUILT_IN: dict[str, tuple[Callable[..., Any], str, tuple[str, ...]]] = {
    "git": (git, "root", ()),
    "write_file": (write_file, "root", ("max_bytes",)),
    "fetch": (fetch, "hosts", ("headers", "max_bytes", "timeout")),
    "web_search": (web_search, "url", ("headers", "timeout")),
    "python": (python, "", ("max_memory", "timeout")),
}
_BUILT_IN_SETTINGS = ("name", "description", "approval", "trusted", "harmless", "breaker", "rate")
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

    def converted(self) -> Any:
        return _CONVERTERS[self.key](self) if self.key in _CONVERTERS else self.value


def _code(entry: Entry) -> Any:
    with entry.blamed():
        found = look_up(entry.value, entry.folder)
    if not callable(found):
        entry.refuse(f'"{entry.value}" must be a function, not {describe(found)}.')
    return found


def _flag(entry: Entry) -> bool:
    with entry.blamed():
        return read_flag(entry.key, entry.value)


def _output(entry: Entry) -> Any:
    with entry.blamed():
        return look_up(entry.value, entry.folder) if is_reference(entry.value) else entry.value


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
    return {point: [_code(each) for each in entry[point].listed()] for point in points}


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


def _expanded(entry: Entry) -> Any:
    """Fills in `${NAME}` from the environment, so that a credential need not be written in the file."""
    if isinstance(entry.value, dict):
        return {key: _expanded(entry[key]) for key in entry.value}
    if not isinstance(entry.value, str):
        return entry.value
    for name in _VARIABLE.findall(entry.value):
        if not os.environ.get(name):
            entry.refuse(f"the environment variable {name} is not set.")
    return _VARIABLE.sub(lambda found: os.environ[found[1]], entry.value)


def _option(key: str, entry: Entry) -> Any:
    if key == "root":
        return entry.path()
    return _expanded(entry) if key in ("url", "headers") else entry.value if key == "hosts" else entry.converted()


def _built_in(name: str, entry: Entry) -> list[Tool]:
    make, main, others = _BUILT_IN[name]
    if isinstance(entry.value, dict):
        known = [key for key in (main, *others, *_BUILT_IN_SETTINGS) if key and (name, key) != ("git", "name")]
        given = {key: entry[key] for key in entry.keys(f"the {name} tool", known)}
    elif entry.value is not None and not main:
        entry.refuse(f"the {name} tool takes a mapping, such as {{timeout: 10}}, not {describe(entry.value)}.")
    else:
        given = {} if entry.value is None else {main: entry}
    if main and main not in given and name != "git":
        entry.refuse(f"the {name} tool needs its {main}. Write {{{name}: {main.upper()}}}.")
    options = {"root": entry.folder} if name == "git" else {}
    if main in given:
        options[main] = _option(main, given[main])
    with given.get(main, entry).blamed():
        made = make(**options)
    # One keyword at a time, so that a bad one is reported on its own line.
    for key in (key for key in others if key in given):
        options[key] = _option(key, given[key])
        with given[key].blamed():
            made = make(**options)
    tools = list(made) if isinstance(made, tuple) else [made]
    for key in (key for key in _BUILT_IN_SETTINGS if key in given):
        setting = {key: given[key].converted()}
        with given[key].blamed():
            tools = [tool(each, **setting) for each in tools]
    return tools


def _tools(entry: Entry) -> list[Tool | Folder]:
    """One entry can stand for several tools."""
    if isinstance(entry.value, str) and entry.value in _BUILT_IN:
        return [*_built_in(entry.value, Entry(entry.document, entry.place, None))]
    if isinstance(entry.value, dict) and (name := next((key for key in entry.value if key in _BUILT_IN), None)):
        for key in entry.value:
            if key != name:
                entry[key].refuse(f'"{key}" must go inside the {name} tool\'s own mapping, or in an entry of its own.')
        return [*_built_in(name, entry[name])]
    if is_reference(entry.value):
        with entry.blamed():
            found = look_up(entry.value, entry.folder)
        if isinstance(found, list | tuple) and found and all(isinstance(each, Tool) for each in found):
            return list(found)
    return [_tool(entry)]


def _tool(entry: Entry) -> Tool | Folder:
    if entry.value == "files":
        return files(entry.folder)
    if isinstance(entry.value, dict) and "files" in entry.value:
        entry.keys("the files tool", ["files"])
        return files(entry["files"].path())
    if isinstance(entry.value, dict):
        keys = entry.keys("a tool", (*_TOOL_KEYS, "files", *_BUILT_IN), ["function"])
        function = _code(entry["function"])
        given = {key: entry[key].converted() for key in keys if key not in ("function", "fallback")}
        if "fallback" in keys:
            # Left as a plain function, it takes the terms of the tool that it stands in for.
            given["fallback"] = (_code if isinstance(entry.value["fallback"], str) else _tool)(entry["fallback"])
        # One setting at a time, so that a bad one is reported on its own line.
        for key in sorted(given, key=lambda key: key != "name"):
            with entry[key].blamed():
                tool(function, **{each: given[each] for each in ("name", key) if each in given})
    elif is_reference(entry.value):
        with entry.blamed():
            function, given = look_up(entry.value, entry.folder), {}
        if isinstance(function, Folder):
            return function
    else:
        names = ", ".join(_BUILT_IN)
        entry.refuse(f"unknown tool {describe(entry.value)}. Write files, {{files: FOLDER}}, {names} or module:name.")
    with entry.blamed():
        made: Tool = tool(function, **given)
        _ = made.spec
    return made


_CONVERTERS: dict[str, Callable[[Entry], Any]] = {
    **dict.fromkeys(_NUMBER_KEYS, lambda entry: as_number(entry.value)),
    "approval": _flag,
    "breaker": _limit(Breaker),
    "budget": _budget,
    "cooldown": _duration(settings.pause),
    # Tools that follow YAML 1.1 write `off` back as false.
    "evidence": lambda entry: "off" if entry.value is False else entry.value,
    "fallback": lambda entry: [each.value for each in entry.listed()],
    "fallback_models": lambda entry: [_model(each) for each in entry.listed()],
    "function": _code,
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
    "setup": _code,
    "thread": _flag,
    "tiers": lambda entry: [_model(each) for each in entry.listed()],
    "tools": lambda entry: [made for each in entry.listed() for made in _tools(each)],
    "trusted": _flag,
    "undo": _code,
    "verifier": _verifier,
}
