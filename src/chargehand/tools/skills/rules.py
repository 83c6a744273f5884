"""Decides whether a tool call is within the `allowed-tools` of the skills that a task has loaded.

A rule is a tool's name, as this library or Claude spells it, with an optional pattern: `Read`, `Bash(git:*)`.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from chargehand.contracts.changes import SHELL_TOOL
from chargehand.contracts.policies import (
    ASK_TOOL,
    FIND_TOOL,
    LOAD_SKILL_TOOL,
    PEER_TOOL,
    READ_SKILL_TOOL,
    RUN_SKILL_TOOL,
    USE_TOOL,
)
from chargehand.contracts.tools import LoadedSkill, ToolError
from chargehand.tools.definition import Tool
from chargehand.tools.mcp.tool import McpTool
from chargehand.workspace.hosts import parse_address
from chargehand.workspace.scope import ScopeMatcher

SKILL_TOOLS = (LOAD_SKILL_TOOL, READ_SKILL_TOOL, RUN_SKILL_TOOL)
_ALWAYS = (*SKILL_TOOLS, ASK_TOOL, FIND_TOOL, USE_TOOL)
"""They reach nothing but the skills and the user. A script is checked as the command that runs it."""
_COMMANDS = {"git_diff": "git diff", "git_log": "git log", "git_show": "git show", "python": "python"}
"""Tools that stand in for a command."""
_SHELLS = ("bash", "shell")
_COUNTERPARTS: dict[str, tuple[str, ...]] = {
    "read": ("read_file",),
    **dict.fromkeys(("glob", "ls"), ("list_files",)),
    "grep": ("grep", "search_files"),
    "write": ("write_file",),
    **dict.fromkeys(("edit", "multiedit", "notebookedit"), ("edit_file", "write_file")),
    **dict.fromkeys(_SHELLS, (SHELL_TOOL, *_COMMANDS)),
    "webfetch": ("fetch",),
    "websearch": ("web_search",),
    **dict.fromkeys(("task", "agent"), (PEER_TOOL,)),
}
_VARIABLE = r"\$(?:\w+|\{\w+\}|\?)"
_PIECE = rf"""[^\s'"\\`;&|<>()$]|\\.|'[^']*+'|"(?:[^"\\`$]|\\.|{_VARIABLE}|\$(?=["\s]))*+"|{_VARIABLE}"""
_TOKEN = re.compile(
    rf"(?P<blank>[ \t]++|\\\n|\d?>&\d(?!\S)|[\d&]?> ?/dev/null(?![^\s;&|]))"
    rf"|(?P<end>[;&|\n])|(?P<word>(?!#)(?:{_PIECE})++)"
)
"""The part of the shell's grammar in which every command that will run can be seen."""
_MCP_SOURCE = re.compile(r"\Amcp__(?:plugin_[^_]++_|claude_ai_)(?!_)")
"""Claude puts where a server came from before its name."""
_PYTHON = re.compile(r"\Apython[\d.]*(?=[\s:]|\Z)")


def check_call(skills: Sequence[LoadedSkill], tool: Tool, arguments: Mapping[str, Any], folder: Path | None) -> None:
    """Raises ToolError unless every loaded skill allows the call. Paths in rules are relative to `folder`."""
    # A made tool can only call the task's other tools, and each of those calls is checked.
    # An internal tool only completes a call that was checked, as when a click submits a form.
    if tool.internal or (tool.name in _ALWAYS and not isinstance(tool, McpTool)):
        return
    for skill in skills:
        if not allows(skill, tool, arguments, folder):
            raise refusal(skill, f"this call to {tool.name}")


def allows(skill: LoadedSkill, tool: Tool, arguments: Mapping[str, Any], folder: Path | None) -> bool:
    """A pattern that can't be checked allows nothing, and disallows every call."""
    if _covered(_patterns(skill.disallowed, tool), tool, arguments, folder, denying=True):
        return False
    return skill.allowed is None or _covered(_patterns(skill.allowed, tool), tool, arguments, folder, denying=False)


def allows_command(skill: LoadedSkill, words: Sequence[str]) -> bool:
    """Whether a skill's rules for the shell let this program be run."""
    spellings = [" ".join(words), " ".join(words[1:])]
    allowed = [""] if skill.allowed is None else _shell_patterns(skill.allowed)

    def listed(patterns: Iterable[str]) -> bool:
        return any(not each or _is_command(text, each) for each in patterns for text in spellings)

    return listed(allowed) and not listed(_shell_patterns(skill.disallowed))


def allows_script_to_write(skill: LoadedSkill, tool: Tool, path: str, folder: Path | None) -> bool:
    """A skill that may run commands may make files with them. `tool` is the worker's `write_file`."""
    runs = skill.allowed is not None and bool(_shell_patterns(skill.allowed))
    return allows(LoadedSkill(skill.name, None, skill.disallowed) if runs else skill, tool, {"path": path}, folder)


def describe_rules(skill: LoadedSkill) -> str:
    """The limits of a skill in words, or "" if it has none."""
    allowed = "" if skill.allowed is None else f"It allows only: {', '.join(skill.allowed) or 'its own files'}."
    return f"{allowed} It disallows: {', '.join(skill.disallowed)}.".lstrip() if skill.disallowed else allowed


def refusal(skill: LoadedSkill, what: str) -> ToolError:
    cause = f'The skill "{skill.name}" is loaded, and does not allow {what}. {describe_rules(skill)}'
    if what.endswith(f" {SHELL_TOOL}"):
        cause += " A command must be plain, with no substitution, redirection or comment."
    return ToolError(cause)


def _split(rule: str) -> tuple[str, str]:
    """A rule's name and its pattern, which is "" if it takes any call."""
    name, _, pattern = rule.partition("(")
    pattern = pattern.removesuffix(")").strip()
    name = _MCP_SOURCE.sub("mcp__", name.strip().lower())
    return name, "" if pattern in ("*", "**", ":*", "*:*") else pattern


def _shell_patterns(rules: Sequence[str]) -> list[str]:
    return [pattern for name, pattern in map(_split, rules) if name in (*_SHELLS, "*")]


def _patterns(rules: Sequence[str], tool: Tool) -> list[str]:
    """The patterns of the rules that are about this tool."""
    names = [tool.name.lower()]
    if isinstance(tool, McpTool) and tool.origin:
        server, own = (each.lower() for each in tool.origin)
        prefix = f"mcp__{re.sub(r'[^a-z0-9_-]', '_', server)}"
        names += [own, prefix, f"{prefix}__{own}", f"{server}/{own}", f"{server}:{own}"]
    return [
        pattern
        for name, pattern in map(_split, rules)
        if tool.name in _COUNTERPARTS.get(name, ()) or any(fnmatchcase(each, name) for each in names)
    ]


def _covered(
    patterns: list[str], tool: Tool, arguments: Mapping[str, Any], folder: Path | None, *, denying: bool
) -> bool:
    if not patterns or "" in patterns:
        return bool(patterns)
    if tool.name == SHELL_TOOL or tool.name in _COMMANDS:
        if (commands := _commands(_COMMANDS.get(tool.name) or str(arguments.get("command", "")))) is None:
            return denying
        return (any if denying else all)(any(_is_command(each, pattern) for pattern in patterns) for each in commands)
    if isinstance(url := arguments.get("url"), str):
        try:
            host = parse_address(url).host
        except ValueError:
            return denying
        return any(fnmatchcase(host, each.lower().removeprefix("domain:").strip()) for each in patterns)
    if tool.name == PEER_TOOL:
        return any(fnmatchcase(str(arguments.get("peer")), each) for each in patterns)
    if isinstance(path := arguments.get("path") or arguments.get("folder"), str):
        return _is_path(path, patterns, Path(getattr(tool, "root", None) or folder or "."), denying=denying)
    return denying


def _commands(line: str) -> list[str] | None:
    """The simple commands of a line, without their quotes. None if it may run or write more than they show."""
    commands: list[list[str]] = [[]]
    at = 0
    while at < len(line):
        if not (token := _TOKEN.match(line, at)):
            return None
        if token["end"]:
            commands.append([])
        elif token["word"]:
            commands[-1] += shlex.split(token["word"])
        at = token.end()
    return [" ".join(each) for each in commands if each]


def _is_command(command: str, pattern: str) -> bool:
    """`git:*` and `git *` take `git` with any arguments. Elsewhere, * is any text."""
    pattern = re.sub(r"""["']""", "", pattern)
    pattern, command = (_PYTHON.sub("python", " ".join(each.split())).removeprefix("./") for each in (pattern, command))
    pattern = re.sub(r"([?\[])", r"[\1]", pattern)
    stem = re.sub(r"(?: ?:\*| \*)\Z", "", pattern)
    endings = ("",) if stem == pattern else ("*",) if stem.endswith("/") else ("", " *", ":*")
    return any(fnmatchcase(command, stem + each) for each in endings)


def _is_path(asked: str, patterns: list[str], root: Path, *, denying: bool) -> bool:
    """As in a .gitignore, a pattern with no slash holds in every folder. A link's target counts too."""
    group = tuple(each if "/" in each else f"**/{each}" for each in patterns)
    group += tuple(each.lstrip("/") for each in group if each.startswith("/"))
    matcher, base = ScopeMatcher(root.absolute(), (group,)), os.path.realpath(root)
    named = os.path.join(base, asked.replace("\0", ""))
    paths = [os.path.relpath(each, base) for each in (named, os.path.realpath(named))]
    if denying:
        # A folder or a glob may hold what is disallowed, and a passage's label stands for its file.
        return any(map(matcher.covers, paths)) or bool(re.search(r"[*?\[: ]", asked)) or os.path.isdir(named)
    return all(not each.startswith("..") and (matcher.covers(each) or matcher.covers(f"{each}/\0")) for each in paths)
