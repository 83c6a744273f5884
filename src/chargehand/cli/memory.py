"""The subcommand `memory`, which lists, searches, adds to and deletes what teams remember."""

import os
import time
from argparse import Namespace
from collections.abc import Sequence

import msgspec

from chargehand.cli.output import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.store.memory import Remembered
from chargehand.team.loader import load_team
from chargehand.team.memory import Memory
from chargehand.text.terminal import hanging_indent, one_line


def memory(args: Namespace, streams: Streams) -> int:
    act = {"list": _list, "search": _search, "add": _add, "delete": _delete}[args.action]
    if args.all and args.action != "delete":
        raise ConfigError("--all goes only with `memory delete`.")
    entries, note = act(Memory(args.store), team_name(args.team), args)
    if args.json:
        streams.print_json(msgspec.to_builtins(entries))
    elif args.action != "delete":
        streams.print(*(line for entry in entries for line in _lines(entry)))
    if note:
        streams.print_stderr(note)
    return 0


def _list(memory: Memory, team: str | None, args: Namespace) -> tuple[Sequence[Remembered], str]:
    if args.words:
        raise ConfigError("`memory list` takes only --team, --user and --kind. For words, use `memory search`.")
    entries = memory.list(team, kind=args.kind, user=args.user)
    return entries, "" if entries else "There are no entries."


def _search(memory: Memory, team: str | None, args: Namespace) -> tuple[Sequence[Remembered], str]:
    if not args.words:
        raise ConfigError('Say what to look for, as in: chargehand memory search "notice period"')
    entries = memory.list(team, kind=args.kind, user=args.user, query=" ".join(args.words))
    return entries, "" if entries else "No entry matches."


def _add(memory: Memory, team: str | None, args: Namespace) -> tuple[Sequence[Remembered], str]:
    if team is None or not args.words:
        raise ConfigError('Give the text and its team, as in: chargehand memory add "Prices are net." --team research')
    entry = memory.add(team, " ".join(args.words), kind=args.kind or "fact", user=args.user)
    whose = "" if args.user is None else f' for the user "{args.user}"'
    return [entry], f'It applies to each new run of the team named "{team}"{whose}.'


def _delete(memory: Memory, team: str | None, args: Namespace) -> tuple[Sequence[Remembered], str]:
    if bool(args.words) == args.all:
        raise ConfigError(
            "Either give the numbers of the entries to delete, or --all, with --team to spare the others."
        )
    listed = {str(entry.id): entry for entry in memory.list(team, kind=args.kind, user=args.user)}
    if missing := [word for word in args.words if word not in listed]:
        among = " of that team, user and kind" if team or args.kind or args.user else ""
        raise ConfigError(f"Memory has no entry {one_line(missing[0], 40)!r}{among}, so nothing was deleted.")
    entries = [listed[word] for word in dict.fromkeys(args.words or listed)]
    memory.delete(*(entry.id for entry in entries))
    return entries, f"Deleted {len(entries):,} {'entry' if len(entries) == 1 else 'entries'}."


def team_name(team: str | None) -> str | None:
    """Also accepts a team's file or module:name, as other commands do. Either would otherwise match no team."""
    if team is not None and (":" in team or os.sep in team or team.lower().endswith((".yaml", ".yml", ".json"))):
        return load_team(team).name
    return team


def _lines(entry: Remembered) -> list[str]:
    day = time.strftime("%Y-%m-%d", time.localtime(entry.at))
    origin = "added" if entry.run is None else f"run {entry.run}"
    whose = entry.user and f"user {entry.user}"
    marks = (entry.team, whose, entry.kind, day, origin, entry.status, "untrusted" if entry.untrusted else None)
    return [
        f"{entry.id}  {'  '.join(mark for mark in marks if mark)}",
        *([f"  asked: {one_line(entry.subject)}"] if entry.subject else []),
        *(f"  source: {one_line(label)}" for label in dict.fromkeys(each.label for each in entry.evidence)),
        f"    {hanging_indent(entry.text)}",
    ]
