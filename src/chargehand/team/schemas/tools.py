"""The schema of an entry of `tools`."""

from chargehand.contracts.tooling import Effect
from chargehand.team.schemas import parts as p
from chargehand.tools.definition import ScopeKind
from chargehand.tools.mcp.toolset import FOR_ALL, FOR_ONE

_SETTINGS: p.Keys = {
    "name": (p.TEXT, "What the model calls it."),
    "description": (p.TEXT, "What the model is told."),
    "approval": (p.FLAG, "A person must approve each call."),
    "trusted": (p.FLAG, "What it returns is free of strangers' text."),
    "harmless": (p.FLAG, "It needs no approval on account of untrusted content."),
    "breaker": (p.defined("breaker"), "Stops calling it after repeated failures."),
    "rate": (p.defined("rate"), "Limits its calls."),
}
_TIMEOUT: p.Keys = {"timeout": (p.DURATION, "For one call.")}
_HEADERS: p.Keys = {"headers": (p.by_name(p.TEXT), "Sent with each request. ${NAME} is read from the environment.")}
_ROOT: p.Keys = {"root": (p.TEXT, "The folder, relative to this file.")}
_MAX_BYTES: p.Keys = {"max_bytes": (p.COUNT, "The most for one call.")}

TOOL: p.Keys = {
    "function": (p.CODE, "module:name, found beside this file."),
    **_SETTINGS,
    **_TIMEOUT,
    "effect": (p.choice(Effect), "A `once` call is never repeated without a person's word."),
    "scope": (p.by_name(p.choice(ScopeKind)), "The arguments that a packet's scope applies to."),
    "thread": (p.FLAG, "Runs it in a thread, which can't be killed."),
    "undo": (p.CODE, "Reverses a call on rollback."),
    "fallback": (p.either(p.CODE, p.MAPPING), "Is called in its place when it is out of order."),
}
MCP: p.Keys = {
    "file": (p.TEXT, "A config file of Claude, Cursor or VS Code."),
    "servers": (p.TEXTS, "Only these."),
    "tools": (p.TEXTS, "Only those that match: TOOL or SERVER/TOOL, with * for any text."),
    "exclude": (p.TEXTS, "None that match."),
    "settings": (p.by_name(p.mapping({key: TOOL[key] for key in FOR_ONE})), "For the tools that match each pattern."),
    "trust_hints": (p.FLAG, "Whether a read-only hint gives the effect `read`. By default, a local server's does."),
    "start_timeout": (p.DURATION, "For a server to answer."),
    "restarts": (p.ZERO_OR_MORE, "How often in five minutes a server that died is started again."),
    **{key: TOOL[key] for key in FOR_ALL},
}


def _built_in(lone: p.Schema, keys: p.Keys) -> p.Schema:
    return p.either(lone, {"type": "null"}, p.mapping(keys | _SETTINGS))


BUILT_IN: p.Keys = {
    "files": (p.TEXT, "Lists, reads and searches this folder."),
    "mcp": (p.either(p.TEXT, p.mapping(MCP, "file")), "The tools of the MCP servers in a config file."),
    "git": (_built_in(p.TEXT, _ROOT), "Reads a repository's diffs and history."),
    "write_file": (_built_in(p.TEXT, _ROOT | _MAX_BYTES), "Writes files under a folder."),
    "fetch": (
        _built_in(p.TEXTS, {"hosts": (p.TEXTS, "Those that it may reach.")} | _HEADERS | _MAX_BYTES | _TIMEOUT),
        "Reads web pages of these hosts.",
    ),
    "web_search": (
        _built_in(p.TEXT, {"url": (p.TEXT, "A SearXNG server.")} | _HEADERS | _TIMEOUT),
        "Searches the web.",
    ),
    "python": (
        _built_in({"type": "null"}, {"max_memory": (p.COUNT, "In bytes.")} | _TIMEOUT),
        "Runs Python in a sandbox.",
    ),
}

ENTRY = p.either({"enum": ["files", "git", "python"]}, p.CODE, p.mapping(BUILT_IN), p.mapping(TOOL, "function"))
