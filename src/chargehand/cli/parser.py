"""The subcommands and their flags. It imports nothing of the library, so that `--help` is quick."""

import argparse
import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from chargehand.cli.streams import Streams

_EPILOG = """\
start here:
  chargehand init
  chargehand run research "QUESTION" --files DIR

exit codes:
  0  succeeded     1  partial, failed or cancelled     2  a bad call, team or plan
  3  waiting       130, 143  Ctrl-C, SIGTERM; `resume` goes on after these three
"""
_TEAM = "a team file, module:name, or a built-in team such as research"
_STORE = "the folder or postgresql:// URL where runs are kept (default: $CHARGEHAND_STORE, or .chargehand)"


class _Parser(argparse.ArgumentParser):
    def __init__(self, streams: Streams, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)
        self.streams = streams

    def error(self, message: str) -> NoReturn:
        # It quotes the arguments that it can't place, and a store's URL may hold a password.
        message = re.sub(r"(?<=://)[^\n]*(?:@|password=)\S*", "...", message)
        self.streams.tell(f"{self.format_usage()}error: {message}")
        raise SystemExit(2)

    def print_help(self, file: object = None) -> None:
        self.streams.print(self.format_help())


class _Subparser(_Parser):
    """Lets flags stand between arguments, as in `approve ID --deny REQUEST`."""

    _inside = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Intermixed parsing calls back here, and before Python 3.12 it loses a `--`.
        if self._inside or "--" in args:
            return super().parse_known_args(args, namespace)
        self._inside = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._inside = False


class _Version(argparse.Action):
    def __call__(self, parser: Any, namespace: object, values: object, option_string: object = None) -> None:
        from importlib.metadata import version

        parser.streams.print(f"chargehand {version('chargehand')}")
        parser.exit()


def build_parser(streams: Streams) -> argparse.ArgumentParser:
    parser = _Parser(
        streams,
        prog="chargehand",
        description="Runs a team of LLM agents under a supervisor.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    parser.add_argument("--store", metavar="DIR|URL", help=_STORE)
    factory: Any = partial(_Subparser, streams)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, parser_class=factory)
    for name, handler, summary, groups in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(handler=handler)
        for add in groups:
            add(command)
        command.add_argument("--store", metavar="DIR|URL", default=argparse.SUPPRESS, help=_STORE)
    return parser


def _words(text: str) -> str:
    """Under an ASCII locale, Python passes the bytes of any other letter as surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return os.fsencode(text).decode(errors="replace")
    return text


def _team(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("team", metavar="TEAM", help=_TEAM)


def _goal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("goal", metavar="GOAL", type=_words, help="what the team is to do")


def _id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=_words, help="the run")


def _new_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--id", dest="new_id", metavar="ID", type=_words, help="a name for the new run")


def _plan(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plan", metavar="FILE", help="a written plan, in YAML or JSON")


def _continue(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--continue", dest="continues", metavar="ID", type=_words, help="start from what this earlier run found"
    )


def _setting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", metavar="DIR", help="the folder for the `files` tools")
    _model(parser)


def _model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="provider:model, or local, in place of the team's")


def _caps(parser: argparse.ArgumentParser) -> None:
    caps = parser.add_argument_group("caps for the whole run")
    caps.add_argument("--max-tokens", metavar="N", type=int, help="input plus output")
    caps.add_argument("--max-usd", metavar="X", type=float, help="US dollars")
    caps.add_argument("--max-calls", metavar="N", type=int, help="model calls")
    caps.add_argument("--max-time", metavar="TIME", help="running time, such as 90s or 5m")


def _json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _driving(parser: argparse.ArgumentParser) -> None:
    _setting(parser)
    _stretch(parser)


def _stretch(parser: argparse.ArgumentParser) -> None:
    _caps(parser)
    parser.add_argument(
        "--cache", action=argparse.BooleanOptionalAction, help="reuse earlier runs' replies to the same requests"
    )
    parser.add_argument("--wait", action="store_true", help="stay live until people answer, instead of exiting 3")
    _engine(parser)
    _json(parser)


def _engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", metavar="URL", help="local, or temporal://HOST:PORT/NAMESPACE (default: CHARGEHAND_ENGINE)"
    )


def _work(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pool", dest="pools", metavar="NAME", action="append", default=[], help="a pool to serve (repeatable)")
    add("--slots", metavar="N", type=int, default=8, help="calls at a time, for each pool (default: 8)")
    add("--deps", metavar="MODULE:NAME", help="the clients and credentials that tools and workers get")


def _resuming(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--team", metavar="TEAM", help="the run's team, if it has moved or was started from Python")
    _driving(parser)


def _show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="T", type=_words, help="print this task's transcript")
    parser.add_argument("--coverage", action="store_true", help="print what was read, partly read and never opened")


def _review(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base", metavar="REF", help="the branch or commit to compare with")
    parser.add_argument("--format", choices=("markdown", "sarif"), default="markdown", help="default: markdown")
    parser.add_argument(
        "--fail-on",
        metavar="SEVERITY",
        choices=("low", "medium", "high"),
        help="exit 1 if a finding is at least this severe: low, medium or high",
    )


def _extract(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("schema", metavar="SCHEMA", help="the fields of a row")
    parser.add_argument("folder", metavar="DIR", help="the folder of documents")
    parser.add_argument("--format", choices=("jsonl", "csv"), default="jsonl", help="default: jsonl")
    parser.add_argument(
        "--scope", metavar="PATTERN", action="append", default=[], type=_words, help="only these files (repeatable)"
    )
    parser.set_defaults(files=None)


def _init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", nargs="?", default=".", help="where to write (default: here)")


def _approve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="?", help="needed when several are open")
    parser.add_argument("--note", metavar="TEXT", type=_words, default="", help="the reason, for the worker and record")
    reply = parser.add_mutually_exclusive_group()
    reply.add_argument("--deny", action="store_true", help="refuse the request")
    reply.add_argument("--answer", metavar="TEXT", type=_words, help="the answer to a question, or a task's output")
    reply.add_argument("--value", metavar="JSON", type=_words, help="the same as data, or edited arguments or plan")
    reply.add_argument("--from", dest="source", metavar="FILE", help="the same from a .json, .yaml or text file")


def _note(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("note", metavar="NOTE", type=_words, help="for the supervisor and every worker")


def _tasks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", metavar="TASK", nargs="*", default=[], type=_words, help="default: every dead task")


def _task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", type=_words, help="the first task to run again")


def _prune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", default=[], type=_words, help="the runs to delete")
    parser.add_argument("--older-than", metavar="AGE", help="delete the ended runs of this age, such as 30d")


def _memory(parser: argparse.ArgumentParser) -> None:
    actions = ("list", "search", "add", "delete")
    parser.add_argument("action", nargs="?", choices=actions, default="list", help="default: list")
    parser.add_argument(
        "words",
        metavar="TEXT",
        nargs="*",
        default=[],
        type=_words,
        help="what to search for or add, or entries' numbers",
    )
    parser.add_argument("--team", metavar="TEAM", type=_words, help="a team's name, its file, or module:name")
    parser.add_argument("--kind", choices=("fact", "outcome", "rule"), help="add takes fact (its default) or rule")
    parser.add_argument("--all", action="store_true", help="delete every entry, or all of --team and --kind")


_COMMANDS: Sequence[tuple[str, str, str, Sequence[Any]]] = (
    ("init", "teams:init", "write a starter team that runs with no model", [_init]),
    ("check", "teams:check", "check a team and a plan without running them", [_team, _plan, _setting]),
    ("plan", "teams:plan", "print the plan for a goal, to edit and run", [_team, _goal, _setting, _caps]),
    ("run", "running:run", "run a team on a goal", [_team, _goal, _plan, _new_id, _continue, _driving]),
    ("review", "review:review", "review a git diff", [_review, _new_id, _driving]),
    (
        "extract",
        "extract:extract",
        "turn a folder of documents into one row each",
        [_extract, _new_id, _model, _stretch],
    ),
    ("resume", "running:resume", "go on with a run from where it stopped", [_id, _resuming]),
    ("list", "looking:list_runs", "list the runs, newest first", [_json]),
    ("show", "looking:show", "print a run's tasks and what it waits for", [_id, _show, _json]),
    ("approve", "words:approve", "approve, deny, edit or answer a request", [_id, _approve]),
    ("steer", "words:steer", "give a note to a run that has not ended", [_id, _note]),
    ("cancel", "running:cancel", "end a run", [_id, _resuming]),
    ("retry", "running:retry", "run dead tasks again, with what depends on them", [_id, _tasks, _resuming]),
    ("rollback", "running:rollback", "undo what a run did, the latest first", [_id, _resuming]),
    ("fork", "running:fork", "copy a run, and run the copy again from a task", [_id, _task, _new_id, _resuming]),
    ("work", "working:work", "serve a team's runs, as one of many processes", [_team, _work, _engine]),
    ("pools", "working:pools", "print each pool's backlog and oldest wait", [_json]),
    ("memory", "memory:memory", "list, search, add to or delete what teams remember", [_memory, _json]),
    ("prune", "words:prune", "delete runs and free their space", [_prune]),
)
