"""The entries of `tools` in a team file: their keys, their reading and their JSON Schema.

`tool`, `mcp` and the built-in tools validate their own arguments, so the keywords here give no checks of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chargehand.agent.plans.parse import describe_value
from chargehand.contracts.tools import Effect
from chargehand.spec.entries import ConfigEntry
from chargehand.spec.fields import (
    BREAKER,
    COUNT,
    DURATION,
    FLAG,
    FUNCTION,
    MAPPING,
    PATH,
    RATE,
    TEXT,
    TEXTS,
    URL,
    ZERO_OR_MORE,
    checked_on_read,
    choice,
)
from chargehand.spec.imports import is_reference
from chargehand.spec.keywords import (
    Keyword,
    Keywords,
    Schema,
    ValueType,
    any_of,
    by_name,
    mapping_schema,
    one_or_list,
    read_keywords,
    schema_ref,
)
from chargehand.spec.tools import check_tools, mcp_source
from chargehand.tools import (
    Tool,
    browser,
    fetch,
    files,
    git,
    python,
    tool,
    toolsmith,
    web_search,
    workspace,
    write_file,
)
from chargehand.tools.definition import ScopeKind
from chargehand.tools.environment import Environment, environment_tools
from chargehand.tools.filesystem import Folder
from chargehand.tools.mcp.source import McpToolSource
from chargehand.tools.mcp.toolset import PER_TOOL_SETTINGS, SHARED_SETTINGS, Mcp, checked_settings, mcp


@dataclass(frozen=True)
class BuiltInTool:
    """A built-in tool that a team file can name."""

    make: Callable[..., Any]
    help: str
    main: Keywords = field(default_factory=dict)
    """The keyword, if there is one, whose value may be written in place of the tool's mapping."""
    others: Keywords = field(default_factory=dict)

    @property
    def schema(self) -> Schema:
        single = (keyword.type.schema for keyword in self.main.values())
        return any_of(*single, {"type": "null"}, mapping_schema({**self.main, **self.others, **_COMMON_KEYWORDS}))


def _read_entry(entry: ConfigEntry) -> Sequence[Tool | Folder | Mcp | McpToolSource]:
    """The tools that one entry of the list stands for."""
    if isinstance(entry.value, str) and entry.value in _NAMED:
        return _read_named(entry.value, replace(entry, value=None))
    if isinstance(entry.value, dict) and (name := next((key for key in entry.value if key in _NAMED), None)):
        for key in entry.value:
            if key != name:
                entry[key].refuse(f'"{key}" must go inside the {name} tool\'s own mapping, or in an entry of its own.')
        return _read_named(name, entry[name])
    if is_reference(entry.value):
        found = entry.imported()
        if isinstance(found, Mcp):
            return [found]
        if isinstance(found, Environment):
            with entry.locate_errors():
                return environment_tools(found)
        if isinstance(found, list | tuple) and found and all(isinstance(each, Tool) for each in found):
            return found
    return [_read_tool(entry)]


def _read_named(name: str, entry: ConfigEntry) -> Sequence[Tool | McpToolSource]:
    return [_read_mcp(entry)] if name == "mcp" else _read_built_in(name, entry)


def _read_built_in(name: str, entry: ConfigEntry) -> list[Tool]:
    built_in = BUILT_IN_TOOLS[name]
    main = next(iter(built_in.main), "")
    if isinstance(entry.value, dict):
        # Several tools can't share a name.
        keys = (*built_in.main, *built_in.others, *_COMMON_KEYWORDS)
        known = [key for key in keys if key != "name" or name not in (*_TOOL_SETS, "browser", "toolsmith")]
        given = {key: entry[key] for key in entry.keys(f"the {name} tool", known)}
    elif entry.value is not None and not main:
        entry.refuse(f"the {name} tool takes a mapping, such as {{timeout: 10}}, not {describe_value(entry.value)}.")
    else:
        given = {} if entry.value is None else {main: entry}
    if main and main not in given and name not in (*_TOOL_SETS, "web_search"):
        entry.refuse(f"the {name} tool needs its {main}. Write {{{name}: {main.upper()}}}.")
    options = {"root": entry.folder} if name in _TOOL_SETS else {}
    if main in given:
        options[main] = built_in.main[main].type.read(given[main])
    with given.get(main, entry).locate_errors():
        made = built_in.make(**options)
    # One keyword at a time, so that a bad value is reported on its own line.
    for key in (key for key in built_in.others if key in given):
        options[key] = built_in.others[key].type.read(given[key])
        with given[key].locate_errors():
            made = built_in.make(**options)
    made = tuple(environment_tools(made)) if isinstance(made, Environment) else made
    tools = list(made) if isinstance(made, tuple) else [made]
    for key in (key for key in _COMMON_KEYWORDS if key in given):
        setting = read_keywords(entry, _COMMON_KEYWORDS, [key])
        with given[key].locate_errors():
            tools = [tool(each, **setting) for each in tools]
    return tools


def _read_tool(entry: ConfigEntry) -> Tool | Folder:
    """Reads `files`, a `module:name`, or a mapping of a function and its settings."""
    if entry.value == "files":
        return files(entry.folder)
    if isinstance(entry.value, dict) and "files" in entry.value:
        entry.keys("the files tool", ["files"])
        return files(entry["files"].path())
    if isinstance(entry.value, dict):
        given = read_keywords(
            entry, TOOL_KEYWORDS, entry.keys("a tool", (*TOOL_KEYWORDS, "files", *_NAMED), ["function"])
        )
        function = given.pop("function")
        # One setting at a time, so that a bad value is reported on its own line.
        for key in sorted(given, key=lambda key: key != "name"):
            with entry[key].locate_errors():
                tool(function, **{each: given[each] for each in ("name", key) if each in given})
    elif is_reference(entry.value):
        function, given = entry.imported(), {}
        if isinstance(function, Folder):
            return function
    else:
        names = ", ".join(_NAMED)
        entry.refuse(
            f"unknown tool {describe_value(entry.value)}. Write files, {{files: FOLDER}}, {names} or module:name."
        )
    with entry.locate_errors():
        made: Tool = tool(function, **given)
        _ = made.spec  # Raises for a parameter that JSON can't fill.
    return made


def _read_fallback(entry: ConfigEntry) -> Any:
    # A plain function is not made a tool here, so that it takes the settings of the tool that it replaces.
    return entry.function() if isinstance(entry.value, str) else _read_tool(entry)


def _read_mcp(entry: ConfigEntry) -> McpToolSource:
    if entry.value is None:
        entry.refuse("mcp needs its config file. Write {mcp: FILE}.")
    keys = entry.keys("mcp", MCP_KEYWORDS, ["file"]) if isinstance(entry.value, dict) else []
    file, options = entry["file"] if keys else entry, {}
    path = file.path()
    with entry.locate_errors():
        selection = mcp(path)
    # One keyword at a time, so that a bad value is reported on its own line.
    for key in (key for key in keys if key != "file"):
        options[key] = MCP_KEYWORDS[key].type.read(entry[key])
        with entry[key].locate_errors():
            selection = mcp(path, **options)
    with file.locate_errors():
        return mcp_source(selection, entry.document.where(entry.place))


def _read_mcp_settings(entry: ConfigEntry) -> dict[str, dict[str, Any]]:
    if not isinstance(entry.value, dict):
        entry.refuse(f"settings must map tools to their settings, not {describe_value(entry.value)}.")
    found: dict[str, dict[str, Any]] = {pattern: {} for pattern in entry.value}
    for pattern, given in found.items():
        for key in entry[pattern].keys(f'the settings of "{pattern}"', PER_TOOL_SETTINGS):
            setting = entry[pattern][key]
            given[key] = setting.function() if key == "fallback" else TOOL_KEYWORDS[key].type.read(setting)
            with setting.locate_errors():
                checked_settings(pattern, {key: given[key]})
    return found


_FLAG = checked_on_read(FLAG)
_TIMEOUT = Keyword(DURATION, "For one call.")
_ROOT = Keyword(PATH, "The folder, relative to this file.")
_MAX_BYTES = Keyword(COUNT, "The most for one call.")
_HEADERS = Keyword(
    ValueType(by_name(TEXT.schema), read=ConfigEntry.expanded),
    "Sent with each request. ${NAME} is read from the environment.",
)
_COMMON_KEYWORDS = {
    "name": Keyword(TEXT, "What the model calls it."),
    "description": Keyword(TEXT, "What the model is told."),
    "approval": Keyword(_FLAG, "A person must approve each call."),
    "trusted": Keyword(_FLAG, "What it returns is free of strangers' text."),
    "harmless": Keyword(_FLAG, "It needs no approval on account of untrusted content."),
    "breaker": Keyword(BREAKER, "Stops calling it after repeated failures."),
    "rate": Keyword(RATE, "Limits its calls."),
}
"""The settings of `tool` that a built-in tool takes too."""
TOOL_KEYWORDS = {
    "function": Keyword(FUNCTION, "module:name, found beside this file."),
    **_COMMON_KEYWORDS,
    "timeout": _TIMEOUT,
    "effect": Keyword(choice(Effect), "A `once` call is never repeated without a person's approval."),
    "scope": Keyword(ValueType(by_name(choice(ScopeKind).schema)), "The arguments that a packet's scope applies to."),
    "thread": Keyword(_FLAG, "Runs it in a thread, which can't be killed."),
    "undo": Keyword(FUNCTION, "Reverses a call on rollback."),
    "fallback": Keyword(
        ValueType(any_of(FUNCTION.schema, MAPPING.schema), read=_read_fallback),
        "Is called in its place when it is out of order.",
    ),
}
_MCP_SETTINGS = ValueType(
    by_name(mapping_schema({key: TOOL_KEYWORDS[key] for key in PER_TOOL_SETTINGS})), read=_read_mcp_settings
)
MCP_KEYWORDS = {
    "file": Keyword(PATH, "A config file of Claude, Cursor or VS Code."),
    "servers": Keyword(TEXTS, "Only these."),
    "tools": Keyword(TEXTS, "Only those that match: TOOL or SERVER/TOOL, with * for any text."),
    "exclude": Keyword(TEXTS, "None that match."),
    "settings": Keyword(_MCP_SETTINGS, "For the tools that match each pattern."),
    "trust_hints": Keyword(
        _FLAG, "Whether a read-only hint gives the effect `read`. By default, a local server's does."
    ),
    "start_timeout": Keyword(DURATION, "For a server to answer."),
    "restarts": Keyword(ZERO_OR_MORE, "How often in five minutes a server that died is started again."),
    **{key: TOOL_KEYWORDS[key] for key in SHARED_SETTINGS},
}
BUILT_IN_TOOLS = {
    "git": BuiltInTool(git, "Reads a repository's diffs and history.", {"root": _ROOT}),
    "write_file": BuiltInTool(write_file, "Writes files under a folder.", {"root": _ROOT}, {"max_bytes": _MAX_BYTES}),
    "workspace": BuiltInTool(
        workspace,
        "Reads, edits and runs a copy of a repository.",
        {"root": _ROOT},
        {
            "check": Keyword(TEXT, "A command that must succeed on the merged changes."),
            "max_fixes": Keyword(ZERO_OR_MORE, "How many tasks may be added to fix conflicts and the check."),
            "timeout": Keyword(DURATION, "For one command, and for the check."),
            "toolchain": Keyword(
                ValueType(TEXTS.schema, read=lambda entry: [each.path() for each in entry.listed()]),
                "More folders that commands may read.",
            ),
        },
    ),
    "fetch": BuiltInTool(
        fetch,
        "Reads web pages of these hosts.",
        {"hosts": Keyword(TEXTS, "Those that it may reach.")},
        {"headers": _HEADERS, "max_bytes": _MAX_BYTES, "timeout": _TIMEOUT},
    ),
    "browser": BuiltInTool(
        browser,
        "Works the websites of these hosts in Chromium.",
        {"hosts": Keyword(TEXTS, "Those that it may reach.")},
        {
            "allow": Keyword(TEXTS, "The hosts or URLs to which changing requests go with no approval."),
            "reads": Keyword(TEXTS, "The hosts or URLs at which even a POST only reads."),
            "secrets": Keyword(
                ValueType(by_name(any_of(TEXT.schema, by_name(TEXT.schema))), read=ConfigEntry.expanded),
                "By host and name, what a worker may type without seeing it. ${NAME} is read from the environment.",
            ),
            "uploads": Keyword(PATH, "The folder whose files may be uploaded."),
            "downloads": Keyword(PATH, "The folder in which downloads are saved."),
            "max_bytes": Keyword(COUNT, "The most for one upload or download."),
            "timeout": Keyword(DURATION, "For one page to load."),
            "executable": Keyword(PATH, "Chromium or Chrome, if it is not on PATH."),
            "sandbox": Keyword(_FLAG, "Whether Chromium confines pages in its own sandbox."),
        },
    ),
    "web_search": BuiltInTool(
        web_search,
        "Searches the web.",
        {"url": Keyword(URL, "A SearXNG server. Without one, the provider of the worker's model searches.")},
        {"hosts": Keyword(TEXTS, "Those whose pages it may show."), "headers": _HEADERS, "timeout": _TIMEOUT},
    ),
    "toolsmith": BuiltInTool(
        toolsmith,
        "Writes tools with tests, and finds and calls those of the team's library.",
        others={"max_memory": Keyword(COUNT, "In bytes."), "timeout": _TIMEOUT},
    ),
    "python": BuiltInTool(
        python, "Runs Python in a sandbox.", others={"max_memory": Keyword(COUNT, "In bytes."), "timeout": _TIMEOUT}
    ),
}
_TOOL_SETS = ("git", "workspace")
"""The built-ins that are several tools, and whose folder is that of the team file by default."""
_NAMED = (*BUILT_IN_TOOLS, "mcp")

_NAMED_KEYWORDS = {
    "files": Keyword(PATH, "Lists, reads and searches this folder."),
    "mcp": Keyword(
        ValueType(any_of(TEXT.schema, mapping_schema(MCP_KEYWORDS, "file"))),
        "The tools of the MCP servers in a config file.",
    ),
    **{name: Keyword(ValueType(each.schema), each.help) for name, each in BUILT_IN_TOOLS.items()},
}
ENTRY_SCHEMA = any_of(
    {"enum": ["files", "git", "python", "toolsmith", "web_search", "workspace"]},
    FUNCTION.schema,
    mapping_schema(_NAMED_KEYWORDS),
    mapping_schema(TOOL_KEYWORDS, "function"),
)
TOOLS = ValueType(
    one_or_list(schema_ref("tool")),
    check_tools,
    lambda entry: [made for each in entry.listed() for made in _read_entry(each)],
)
