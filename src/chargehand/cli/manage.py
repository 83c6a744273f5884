"""The subcommands that change the store and drive nothing: `approve`, `steer` and `prune`.

The subcommand that lists, searches, adds to and deletes from teams' memory.
"""

import os
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from chargehand.cli.output import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import seconds
from chargehand.spec.data_file import read_data
from chargehand.store.memory import Remembered
from chargehand.team.loader import load_team
from chargehand.team.runs import Memory, StoredRun
from chargehand.text.format import pluralize
from chargehand.text.terminal import hanging_indent, one_line


def approve(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    if args.deny:
        done = f"Denied {stored.deny(args.id, args.request, note=args.note)}."
    elif args.for_run:
        request = stored.approve(args.id, args.request, note=args.note, for_run=True)
        done = f"Approved {request}, and allowed its tool for the rest of the run."
    elif (args.answer, args.value, args.source) == (None, None, None):
        done = f"Approved {stored.approve(args.id, args.request, note=args.note)}."
    else:
        done = f"Answered {stored.answer(args.id, args.request, value=_value(args), note=args.note)}."
    streams.print_stderr(f"{done} {_what_follows(stored, args.id)}")
    return 0


def steer(args: Namespace, streams: Streams) -> int:
    stored = StoredRun(args.store)
    stored.steer(args.id, args.note)
    streams.print_stderr(f"Noted. {_what_follows(stored, args.id)}")
    return 0


def prune(args: Namespace, streams: Streams) -> int:
    if bool(args.ids) == (args.older_than is not None):
        raise ConfigError("Either name the runs to prune, or give --older-than, such as --older-than 30d.")
    age = None if args.ids else seconds("--older-than", args.older_than)
    pruned = StoredRun(args.store).prune(args.ids, older_than=age)
    streams.print(*pruned)
    streams.print_stderr(f"Pruned {pluralize(len(pruned), 'run')}.")
    return 0


def _value(args: Namespace) -> Any:
    if args.answer is not None:
        return args.answer
    if args.value is not None:
        try:
            return msgspec.json.decode(args.value)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ConfigError(f"--value: {error}. For plain text, use --answer.") from None
    path = Path(args.source)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return read_data(path)
    try:
        return path.read_text("utf-8-sig").removesuffix("\n")
    except OSError as error:
        raise ConfigError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text.") from None


def _what_follows(stored: StoredRun, id: str) -> str:
    if stored.live(id) or stored.finished(id):
        return "The live run acts on it."
    if stored.posted(id):
        return f"A worker process acts on it. Follow it: {stored.command('resume', id)}"
    return f"Next: {stored.command('resume', id)}"


def memory(args: Namespace, streams: Streams) -> int:
    act = {"list": _list, "search": _search, "add": _add, "delete": _delete}[args.action]
    if args.all and args.action != "delete":
        raise ConfigError("--all goes only with `memory delete`.")
    entries, note = act(Memory(args.store), _name(args.team), args)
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


def _name(team: str | None) -> str | None:
    """Other commands take a team's file or module:name, which would otherwise pass for a name that no team has."""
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
