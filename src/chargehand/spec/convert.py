"""One value in a team file, and its conversion to what the Python keyword of the same name takes.

The entries of `tools` in a team file.

Reads the `routers` of a team file.

The `mcp` entry of `tools` in a team file.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from chargehand import models
from chargehand.agent.plans.parse import as_number, describe_value, read_budget, read_flag, unknown_key
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Breaker, Budget, Price, Rate, seconds
from chargehand.routing import affinity, classifier, least_loaded, rule, track_record
from chargehand.routing.base import Router
from chargehand.routing.rules import as_router
from chargehand.spec import fields
from chargehand.spec.document import Document
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.sources import ValueInFolder
from chargehand.spec.worker import mcp_source
from chargehand.tools import Tool, fetch, files, git, python, tool, web_search, write_file
from chargehand.tools.definition import KEYWORDS
from chargehand.tools.filesystem import Folder
from chargehand.tools.mcp.source import McpToolSource
from chargehand.tools.mcp.toolset import PER_TOOL_SETTINGS, SHARED_SETTINGS, Mcp, checked_settings, mcp

# For each: what makes it, and its keywords. A lone value stands for the first.
_MAKERS: dict[str, tuple[Callable[..., Router], tuple[str, ...]]] = {
    "rule": (rule, ("to", "objective", "inputs", "item", "scope")),
    "classifier": (classifier, ("model", "similarity", "margin")),
    "affinity": (affinity, ("key",)),
    "track_record": (track_record, ("by", "min_attempts", "tolerance")),
    "least_loaded": (least_loaded, ()),
}
_REQUIRED = ("to", "key")
_NUMBERS = ("similarity", "margin", "min_attempts", "tolerance")
_MODEL_KEYS = ("name", "price", "context_tokens", "max_output_tokens", "concurrency", "timeout", "rate", "breaker")
_NUMBER_KEYS = (
    *("attempts", "concurrency", "context_tokens", "max_output_tokens"),
    *("max_turns", "max_packets", "max_replans", "max_hops", "max_depth", "max_tasks"),
    *("max_bytes", "max_memory", "max_queued", "warm", "batch"),
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_TOOL_KEYS = ("function", *KEYWORDS)
# For each: what makes it, the keyword that a lone value stands for, and its other keywords.
_BUILT_IN: dict[str, tuple[Callable[..., Any], str, tuple[str, ...]]] = {
    "git": (git, "root", ()),
    "write_file": (write_file, "root", ("max_bytes",)),
    "fetch": (fetch, "hosts", ("headers", "max_bytes", "timeout")),
    "web_search": (web_search, "url", ("headers", "timeout")),
    "python": (python, "", ("max_memory", "timeout")),
}
_NAMED = (*_BUILT_IN, "mcp")
_BUILT_IN_SETTINGS = ("name", "description", "approval", "trusted", "harmless", "breaker", "rate")
_KEYS = (
    "file",
    "servers",
    "tools",
    "exclude",
    "settings",
    "trust_hints",
    "start_timeout",
    "restarts",
    *SHARED_SETTINGS,
)


def read_routers(entry: "ConfigEntry") -> list[Router]:
    return [_router(each) for each in entry.listed()]


def _router(entry: "ConfigEntry") -> Router:
    if is_reference(entry.value):
        with entry.blamed():
            return as_router(look_up(entry.value, entry.folder))
    if isinstance(entry.value, str) and entry.value in _MAKERS:
        return _made(entry.value, entry, {})
    if not isinstance(entry.value, dict) or not entry.value:
        hint = suggest(str(entry.value)[:60], [*_MAKERS, "module:name"])
        entry.refuse(f"unknown router {describe_value(entry.value)}. {hint}")
    name = next((key for key in entry.value if key in _MAKERS), None)
    if name is None:
        first = next(iter(entry.value))
        entry[first].refuse(f"unknown router {describe_value(first)}. {suggest(first[:60], _MAKERS)}")
    for key in entry.value:
        if key != name:
            entry[key].refuse(f'"{key}" must go inside the mapping of {name}, or in an entry of its own.')
    inner, known = entry[name], _MAKERS[name][1]
    if inner.value in (None, {}):
        return _made(name, inner, {})
    if not known:
        inner.refuse(f"{name} takes no settings.")
    if not isinstance(inner.value, dict):
        return _made(name, inner, {known[0]: inner})
    keys = inner.keys(name, known)
    # A condition left empty would make a rule take more than was meant.
    for key in (key for key in inner.value if key not in keys and name == "rule"):
        inner[key].refuse(f"rule: {key} is empty. Give it a value, or remove it.")
    return _made(name, inner, {key: inner[key] for key in keys})


def _made(name: str, entry: "ConfigEntry", given: dict[str, "ConfigEntry"]) -> Router:
    make, known = _MAKERS[name]
    for key in known:
        if key in _REQUIRED and key not in given:
            entry.refuse(f'{name}: "{key}" is missing.')
    options: dict[str, Any] = {}
    # One keyword at a time, so that a bad one is reported on its own line.
    for key in (key for key in known if key in given):
        options[key] = _router_option(key, given[key])
        with given[key].blamed():
            make(**options)
    with entry.blamed():
        return make(**options)


def _router_option(key: str, entry: "ConfigEntry") -> Any:
    if key == "model" and isinstance(entry.value, str):
        path = entry.path()
        return path if entry.value.startswith(".") or os.path.isdir(path) else entry.value
    return as_number(entry.value) if key in _NUMBERS else entry.value


@dataclass(frozen=True)
class ConfigEntry:
    document: Document
    place: tuple[str | int, ...]
    value: Any

    def __getitem__(self, step: str | int) -> "ConfigEntry":
        return ConfigEntry(self.document, (*self.place, step), self.value[step])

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
            inner = error.place if isinstance(error, fields.SettingError) else ()
            raise self.document.error((*self.place, *inner), str(error)) from None

    def keys(self, what: str, known: Collection[str], required: Collection[str] = ()) -> list[str]:
        """The keys of this mapping that have a value."""
        if not isinstance(self.value, dict):
            self.refuse(f"{what} must be a mapping of keys and values, not {describe_value(self.value)}.")
        for key in self.value:
            if key not in known:
                self[key].refuse(f"{what}: {unknown_key(key, known)}")
        for key in required:
            if self.value.get(key) is None:
                self.refuse(f'{what}: "{key}" is missing.')
        return [key for key, value in self.value.items() if value is not None]

    def listed(self) -> list["ConfigEntry"]:
        """One value stands for a list of it."""
        return [self[index] for index in range(len(self.value))] if isinstance(self.value, list) else [self]

    def path(self) -> Path:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            self.refuse(f"{self.key} must be a path, not {describe_value(self.value)}.")
        return self.folder / os.path.expanduser(self.value)

    def code(self) -> Any:
        with self.blamed():
            found = look_up(self.value, self.folder)
        if not callable(found):
            self.refuse(f'"{self.value}" must be a function, not {describe_value(found)}.')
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


def _flag(entry: ConfigEntry) -> bool:
    with entry.blamed():
        return read_flag(entry.key, entry.value)


def _output(entry: ConfigEntry) -> Any:
    with entry.blamed():
        return look_up(entry.value, entry.folder) if is_reference(entry.value) else entry.value


def _agent(entry: ConfigEntry) -> Any:
    if isinstance(entry.value, str) and (entry.value.lower().endswith(".md") or "://" in entry.value):
        entry.refuse("agent is module:name. Give a Markdown file as agent_file, and a URL as a2a.")
    with entry.blamed():
        found = look_up(entry.value, entry.folder)
    if found is None:
        entry.refuse(f'"{entry.value}" is None, not an agent.')
    return found


def _budget(entry: ConfigEntry) -> Budget:
    for key in entry.keys("budget", Budget.__struct_fields__):
        with entry[key].blamed():
            read_budget("budget", {key: entry.value[key]})
    return read_budget("budget", entry.value)


def _limit(kind: type[msgspec.Struct]) -> Callable[[ConfigEntry], Any]:
    def convert(entry: ConfigEntry) -> Any:
        required = [field.name for field in msgspec.structs.fields(kind) if field.required]
        if not isinstance(entry.value, dict):
            names = ", ".join(kind.__struct_fields__)
            entry.refuse(f"{entry.key} must be a mapping with the keys {names}, not {describe_value(entry.value)}.")
        keys = entry.keys(entry.key, kind.__struct_fields__, required)
        given = {
            key: entry[key].converted() if key in ("per", "cooldown", "last_good") else as_number(entry.value[key])
            for key in keys
        }
        with entry.blamed():
            return kind(**given)

    return convert


def _duration(read: fields.Validator) -> Callable[[ConfigEntry], Any]:
    def convert(entry: ConfigEntry) -> Any:
        with entry.blamed():
            return read(entry.key, entry.value)

    return convert


def _model(entry: ConfigEntry) -> Any:
    limits = {}
    named = entry
    if isinstance(entry.value, dict):
        limits = {key: entry[key].converted() for key in entry.keys("model", _MODEL_KEYS, ["name"]) if key != "name"}
        named = entry["name"]
    if not isinstance(name := named.value, str):
        named.refuse(f"a model must be a name such as openai:MODEL, not {describe_value(name)}.")
    source = name.removeprefix("local:")
    if source not in (name, "") and (source.startswith(".") or os.path.exists(entry.folder / source)):
        name = f"local:{entry.folder / source}"
    with named.blamed():
        models.resolve(name)
    with entry.blamed():
        return models.resolve(name, **limits) if limits else name


def _guardrails(entry: ConfigEntry) -> dict[str, list[Any]]:
    if not isinstance(entry.value, dict):
        entry.refuse(
            f"guardrails must be a mapping from a point to its functions, such as {{answer: module:name}}, "
            f"not {describe_value(entry.value)}."
        )
    points = entry.keys("guardrails", entry.value)
    return {point: [each.code() for each in entry[point].listed()] for point in points}


def _verifier(entry: ConfigEntry) -> Any:
    try:
        return read_flag(entry.key, entry.value)
    except ConfigError:
        return _model(entry)


def _providers(entry: ConfigEntry) -> Any:
    if not isinstance(entry.value, dict):
        return entry.value
    each = {name: entry[name] for name in entry.value}
    return {
        name: {key: limits[key].converted() for key in limits.keys(f'provider "{name}"', ("concurrency", "rate"))}
        for name, limits in each.items()
    }


def _rules(entry: ConfigEntry) -> list[str]:
    for each in entry.listed():
        if not isinstance(each.value, str):
            each.refuse(f"a rule must be text, not {describe_value(each.value)}. Put it in quotes if it has a colon.")
    return [each.value for each in entry.listed()]


_CONVERTERS: dict[str, Callable[[ConfigEntry], Any]] = {
    **dict.fromkeys(_NUMBER_KEYS, lambda entry: as_number(entry.value)),
    **dict.fromkeys(("a2a", "env", "headers"), ConfigEntry.expanded),
    "agent": _agent,
    "agent_file": lambda entry: ValueInFolder(entry.path(), entry.folder),
    "approval": _flag,
    "breaker": _limit(Breaker),
    "budget": _budget,
    "command": lambda entry: ValueInFolder(entry.value, entry.folder),
    "cooldown": _duration(fields.pause),
    # Tools that follow YAML 1.1 write `off` back as false.
    "evidence": lambda entry: "off" if entry.value is False else entry.value,
    "fallback": lambda entry: [each.value for each in entry.listed()],
    "fallback_models": lambda entry: [_model(each) for each in entry.listed()],
    "function": ConfigEntry.code,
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
    "setup": ConfigEntry.code,
    "thread": _flag,
    "tiers": lambda entry: [_model(each) for each in entry.listed()],
    "tools": lambda entry: [made for each in entry.listed() for made in read_tools(each)],
    "trusted": _flag,
    "undo": ConfigEntry.code,
    "verifier": _verifier,
}


def _tool_option(key: str, entry: "ConfigEntry") -> Any:
    if key == "root":
        return entry.path()
    return entry.expanded() if key in ("url", "headers") else entry.value if key == "hosts" else entry.converted()


def _built_in(name: str, entry: "ConfigEntry") -> Sequence[Tool | McpToolSource]:
    if name == "mcp":
        return [read_mcp(entry)]
    make, main, others = _BUILT_IN[name]
    if isinstance(entry.value, dict):
        known = [key for key in (main, *others, *_BUILT_IN_SETTINGS) if key and (name, key) != ("git", "name")]
        given = {key: entry[key] for key in entry.keys(f"the {name} tool", known)}
    elif entry.value is not None and not main:
        entry.refuse(f"the {name} tool takes a mapping, such as {{timeout: 10}}, not {describe_value(entry.value)}.")
    else:
        given = {} if entry.value is None else {main: entry}
    if main and main not in given and name != "git":
        entry.refuse(f"the {name} tool needs its {main}. Write {{{name}: {main.upper()}}}.")
    options = {"root": entry.folder} if name == "git" else {}
    if main in given:
        options[main] = _tool_option(main, given[main])
    with given.get(main, entry).blamed():
        made = make(**options)
    # One keyword at a time, so that a bad one is reported on its own line.
    for key in (key for key in others if key in given):
        options[key] = _tool_option(key, given[key])
        with given[key].blamed():
            made = make(**options)
    tools = list(made) if isinstance(made, tuple) else [made]
    for key in (key for key in _BUILT_IN_SETTINGS if key in given):
        setting = {key: given[key].converted()}
        with given[key].blamed():
            tools = [tool(each, **setting) for each in tools]
    return tools


def read_tools(entry: "ConfigEntry") -> list[Tool | Folder | Mcp | McpToolSource]:
    """One entry can stand for several tools."""
    if isinstance(entry.value, str) and entry.value in _NAMED:
        return [*_built_in(entry.value, replace(entry, value=None))]
    if isinstance(entry.value, dict) and (name := next((key for key in entry.value if key in _NAMED), None)):
        for key in entry.value:
            if key != name:
                entry[key].refuse(f'"{key}" must go inside the {name} tool\'s own mapping, or in an entry of its own.')
        return [*_built_in(name, entry[name])]
    if is_reference(entry.value):
        with entry.blamed():
            found = look_up(entry.value, entry.folder)
        if isinstance(found, Mcp):
            return [found]
        if isinstance(found, list | tuple) and found and all(isinstance(each, Tool) for each in found):
            return list(found)
    return [_tool(entry)]


def _tool(entry: "ConfigEntry") -> Tool | Folder:
    if entry.value == "files":
        return files(entry.folder)
    if isinstance(entry.value, dict) and "files" in entry.value:
        entry.keys("the files tool", ["files"])
        return files(entry["files"].path())
    if isinstance(entry.value, dict):
        keys = entry.keys("a tool", (*_TOOL_KEYS, "files", *_NAMED), ["function"])
        function = entry["function"].code()
        given = {key: entry[key].converted() for key in keys if key not in ("function", "fallback")}
        if "fallback" in keys:
            spare = entry["fallback"]
            # Left as a plain function, it takes the terms of the tool that it stands in for.
            given["fallback"] = spare.code() if isinstance(spare.value, str) else _tool(spare)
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
        names = ", ".join(_NAMED)
        entry.refuse(
            f"unknown tool {describe_value(entry.value)}. Write files, {{files: FOLDER}}, {names} or module:name."
        )
    with entry.blamed():
        made: Tool = tool(function, **given)
        _ = made.spec
    return made


def read_mcp(entry: "ConfigEntry") -> McpToolSource:
    if entry.value is None:
        entry.refuse("mcp needs its config file. Write {mcp: FILE}.")
    keys = entry.keys("mcp", _KEYS, ["file"]) if isinstance(entry.value, dict) else []
    file, options = entry["file"] if keys else entry, {}
    path = file.path()
    with entry.blamed():
        choice = mcp(path)
    # One keyword at a time, so that a bad one is reported on its own line.
    for key in (key for key in keys if key != "file"):
        options[key] = _mcp_option(key, entry[key])
        with entry[key].blamed():
            choice = mcp(path, **options)
    with file.blamed():
        return mcp_source(choice, entry.document.where(entry.place))


def _mcp_option(key: str, entry: "ConfigEntry") -> Any:
    if key == "settings":
        if not isinstance(entry.value, dict):
            entry.refuse(f"settings must map tools to their settings, not {describe_value(entry.value)}.")
        return {pattern: _settings(entry[pattern]) for pattern in entry.value}
    if key == "trust_hints":
        with entry.blamed():
            return read_flag(key, entry.value)
    return as_number(entry.value) if key == "restarts" else entry.converted() if key in SHARED_SETTINGS else entry.value


def _settings(entry: "ConfigEntry") -> dict[str, Any]:
    given = {}
    for key in entry.keys(f'the settings of "{entry.key}"', PER_TOOL_SETTINGS):
        given[key] = entry[key].code() if key == "fallback" else entry[key].converted()
        with entry[key].blamed():
            checked_settings(entry.key, {key: given[key]})
    return given
