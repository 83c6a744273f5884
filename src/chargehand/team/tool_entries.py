"""The entries of `tools` in a team file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from chargehand.steps.packets import describe
from chargehand.team.mcp.entries import read_mcp
from chargehand.team.references import is_reference, look_up
from chargehand.tools import Tool, fetch, files, git, python, tool, web_search, write_file
from chargehand.tools.definition import KEYWORDS
from chargehand.tools.folder import Folder
from chargehand.tools.mcp.source import Source
from chargehand.tools.mcp.toolset import Mcp

if TYPE_CHECKING:
    from chargehand.team.entries import Entry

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


def _option(key: str, entry: "Entry") -> Any:
    if key == "root":
        return entry.path()
    return entry.expanded() if key in ("url", "headers") else entry.value if key == "hosts" else entry.converted()


def _built_in(name: str, entry: "Entry") -> Sequence[Tool | Source]:
    if name == "mcp":
        return [read_mcp(entry)]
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


def read_tools(entry: "Entry") -> list[Tool | Folder | Mcp | Source]:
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


def _tool(entry: "Entry") -> Tool | Folder:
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
        entry.refuse(f"unknown tool {describe(entry.value)}. Write files, {{files: FOLDER}}, {names} or module:name.")
    with entry.blamed():
        made: Tool = tool(function, **given)
        _ = made.spec
    return made
