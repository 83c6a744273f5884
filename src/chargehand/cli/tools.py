"""The subcommand `tools`, which lists, shows, approves and deletes the tools that workers have made."""

import shlex
import time
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import msgspec

from chargehand.cli.memory import team_name
from chargehand.cli.output import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.store.tool_library import LibraryTool
from chargehand.team.tool_library import ToolLibrary
from chargehand.text.terminal import one_line, table

_Answer = tuple[Any, Sequence[str], str]
"""The data for --json, the lines for a person, and a note for stderr."""


def tools(args: Namespace, streams: Streams) -> int:
    if args.all and args.action != "delete":
        raise ConfigError("--all goes only with `tools delete`.")
    if args.pending and args.action != "list":
        raise ConfigError("--pending goes only with `tools list`.")
    if args.action == "list" or args.all:
        if args.name is not None or args.tool_version is not None:
            raise ConfigError(f"`tools {'delete --all' if args.all else 'list'}` takes no tool's name or version.")
    elif args.name is None:
        raise ConfigError(f"Name the tool, as in: chargehand tools {args.action} count_words")
    act = {"list": _list, "show": _show, "approve": _approve, "delete": _delete}[args.action]
    data, lines, note = act(ToolLibrary(args.store), {"team": team_name(args.team), "user": args.user}, args)
    if args.json:
        streams.print_json(msgspec.to_builtins(data))
    elif lines:
        streams.print(*lines)
    if note:
        streams.print_stderr(note)
    return 0


def _list(library: ToolLibrary, whose: dict[str, Any], args: Namespace) -> _Answer:
    found = library.list(**whose, pending=args.pending)
    rows = [
        (each.name, str(each.version), each.team, each.user or "", _status(each), str(each.uses), each.description)
        for each in found
    ]
    lines = table([("NAME", "VERSION", "TEAM", "USER", "STATUS", "USES", "DESCRIPTION"), *rows]) if rows else []
    note = "" if found else "No tool awaits approval." if args.pending else "There are no tools."
    if not args.pending and (waiting := len(library.list(**whose, pending=True))):
        note = f"{note} {waiting:,} {'awaits' if waiting == 1 else 'await'} approval: chargehand tools list --pending"
    return found, lines, note.strip()


def _show(library: ToolLibrary, whose: dict[str, Any], args: Namespace) -> _Answer:
    tool, versions = library.get(args.name, **whose, version=args.tool_version), library.versions(args.name, **whose)
    failures = f", and the last {tool.failures} failed, in run {tool.failed_in}" if tool.failures else ""
    facts = {
        "description": tool.description,
        "team": tool.team,
        "user": tool.user,
        "version": f"{tool.version}, {_status(tool)}",
        "made": f"{time.strftime('%Y-%m-%d %H:%M', time.localtime(tool.at))}, in run {tool.run}",
        "approved by": tool.approved_by,
        "calls": ", ".join(tool.calls),
        "uses": f"{tool.uses:,}{failures}",
        "other versions": ", ".join(f"{each.version} ({each.status})" for each in versions if each != tool),
    }
    lines = [f"{tool.name}{one_line(tool.signature, 1000)}"]
    lines += [f"  {label}: {one_line(text, 1000)}" for label, text in facts.items() if text]
    for heading, source in (("Code", tool.code), ("Tests", tool.tests)):
        lines += ["", f"{heading}:", *(f"    {line}".rstrip() for line in source.strip("\n").split("\n"))]
    return tool, lines, "" if tool.status == "active" else f"To let runs use it: {_approval_command(tool, args)}"


def _approve(library: ToolLibrary, whose: dict[str, Any], args: Namespace) -> _Answer:
    tool = library.approve(args.name, **whose, version=args.tool_version)
    stays = " What it returns still counts as untrusted." if tool.untrusted else ""
    return tool, [], f'Runs of the team "{tool.team}" now get version {tool.version} of {tool.name}.{stays}'


def _delete(library: ToolLibrary, whose: dict[str, Any], args: Namespace) -> _Answer:
    gone = library.clear(**whose) if args.all else library.delete(args.name, **whose, version=args.tool_version)
    return gone, [], f"Deleted {len(gone):,} {'version' if len(gone) == 1 else 'versions'}."


def _status(tool: LibraryTool) -> str:
    return f"{tool.status}, untrusted" if tool.untrusted else tool.status


def _approval_command(tool: LibraryTool, args: Namespace) -> str:
    words = ["chargehand", "tools", "approve", tool.name, "--version", str(tool.version)]
    if args.team is not None:
        words += ["--team", tool.team]
    if args.user is not None:
        words += ["--user", tool.user or ""]
    return shlex.join(words)
