"""The entry point: lists the subcommands, parses the command line and calls the handler.

Handlers are named by strings and imported on use, so that `--help` loads none of the library.
"""

import argparse
import gc
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from chargehand.cli import flags, signals
from chargehand.cli.output import Streams

_EPILOG = """\
start here:
  chargehand init
  chargehand run research "QUESTION" --files DIR

exit codes:
  0  succeeded     1  partial, failed or cancelled     2  a bad call, team or plan
  3  waiting       130, 143  Ctrl-C, SIGTERM; `resume` goes on after these three
"""
_STORE = "the folder or postgresql:// URL where runs are kept (default: $CHARGEHAND_STORE, or .chargehand)"
COMMANDS: Sequence[tuple[str, str, str, Sequence[Callable[[argparse.ArgumentParser], None]]]] = (
    ("init", "init:init", "write a starter team, or one of the examples", [flags.init]),
    ("schema", "init:schema", "print the JSON Schema of team or plan files", [flags.schema]),
    (
        "check",
        "check:check",
        "check a team and a plan without running them",
        [flags.team, flags.plan, flags.files_and_model],
    ),
    (
        "plan",
        "check:plan",
        "print the plan for a goal, to edit and run",
        [flags.team, flags.goal, flags.files_and_model, flags.caps],
    ),
    (
        "run",
        "run:run",
        "run a team on a goal",
        [
            flags.team,
            flags.goal,
            flags.plan,
            flags.new_id,
            flags.user,
            flags.continues,
            flags.conversation,
            flags.attach,
            flags.web,
            flags.run_options,
        ],
    ),
    (
        "chat",
        "chat:chat",
        "hold a conversation with a team",
        [flags.team, flags.conversation, flags.user, flags.attach, flags.run_options],
    ),
    ("review", "builtin:review", "review a git diff", [flags.review, flags.new_id, flags.user, flags.run_options]),
    (
        "code",
        "builtin:code",
        "change a repository, and print one checked diff",
        [flags.code, flags.new_id, flags.user, flags.model, flags.session_options],
    ),
    ("apply", "manage:apply", "put a run's patch into the working tree", [flags.run_id, flags.apply]),
    (
        "extract",
        "builtin:extract",
        "turn a folder of documents into one row each",
        [flags.extract, flags.new_id, flags.user, flags.model, flags.session_options],
    ),
    ("resume", "run:resume", "go on with a run from where it stopped", [flags.run_id, flags.resume_options]),
    ("list", "show:list_runs", "list the runs, newest first", [flags.as_json]),
    (
        "show",
        "show:show",
        "print a run's tasks, diagnosis and what it waits for",
        [flags.run_id, flags.show, flags.as_json],
    ),
    ("view", "view:view", "show the runs in a local web page", [flags.view]),
    ("stats", "stats:stats", "print the metrics of runs and their workers", [flags.stats, flags.as_json]),
    ("export", "export:export", "print a run's events as JSON Lines", [flags.run_id, flags.export]),
    ("compare", "compare:compare", "put two runs, or workers on one task, side by side", [flags.compare]),
    ("eval", "eval:evaluate", "score a team on a file of cases, beside one agent", [flags.evaluate]),
    ("approve", "manage:approve", "approve, deny, edit or answer a request", [flags.run_id, flags.approve]),
    ("steer", "manage:steer", "give a note to a run that has not ended", [flags.run_id, flags.note]),
    ("cancel", "run:cancel", "end a run", [flags.run_id, flags.resume_options]),
    (
        "retry",
        "run:retry",
        "run dead tasks again, with what depends on them",
        [flags.run_id, flags.tasks, flags.resume_options],
    ),
    ("rollback", "run:rollback", "undo what a run did, the latest first", [flags.run_id, flags.resume_options]),
    (
        "fork",
        "run:fork",
        "copy a run, and run the copy again from a task",
        [flags.run_id, flags.task, flags.new_id, flags.resume_options],
    ),
    ("serve", "serve:serve", "serve a team over HTTP, as a chat model or to agents", [flags.serve]),
    (
        "work",
        "worker:work",
        "serve a team's runs, as one of many processes",
        [flags.team, flags.work, flags.engine],
    ),
    ("pools", "worker:pools", "print each pool's backlog and oldest wait", [flags.as_json]),
    ("memory", "memory:memory", "list, search, add to or delete what teams remember", [flags.memory, flags.as_json]),
    ("tools", "tools:tools", "list, show, approve or delete the tools that workers made", [flags.tools, flags.as_json]),
    ("conversations", "chat:conversations", "list, show or delete conversations", [flags.conversations, flags.as_json]),
    ("prune", "manage:prune", "delete runs and free their space", [flags.prune]),
)
"""Each subcommand's name, handler, summary, and the functions that add its arguments."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit code.

    The process's standard streams and signals are taken over for good, so call this only as a program's last act.
    """
    streams = Streams()
    try:
        signals.install()
        args = build_parser(streams).parse_args(argv)
        streams.divert()
        code = _dispatch(args, streams)
    except signals.StopSignal as stop:
        streams.print_stderr("Interrupted.")
        code = stop.code
    return signals.exit_process(code or int(streams.lost))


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
    for name, handler, summary, groups in COMMANDS:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(handler=handler)
        for add in groups:
            add(command)
        command.add_argument("--store", metavar="DIR|URL", default=argparse.SUPPRESS, help=_STORE)
    return parser


def load_handler(reference: str) -> Callable[[Namespace, Streams], int]:
    """Imports the handler that `COMMANDS` names as `module:function`."""
    module, _, name = reference.partition(":")
    handler: Callable[[Namespace, Streams], int] = getattr(import_module(f"chargehand.cli.{module}"), name)
    return handler


def _dispatch(args: Namespace, streams: Streams) -> int:
    # The library's objects last as long as the process, so collections during its import and at the exit, a fifth of a
    # short command, would free nothing. User code is loaded after the freeze, so its files are still closed at exit.
    gc.disable()
    # Imported late, so that --help loads none of the library.
    from chargehand.contracts.errors import ChargehandError

    try:
        handler = load_handler(args.handler)
        gc.freeze()
        gc.enable()
        return handler(args, streams)
    except ChargehandError as error:
        streams.print_stderr(f"error: {error}")
        return 2


class _Parser(argparse.ArgumentParser):
    def __init__(self, streams: Streams, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)
        self.streams = streams

    def error(self, message: str) -> NoReturn:
        # argparse quotes the arguments that it can't place, and a store's URL may hold a password.
        message = re.sub(r"(?<=://)[^\n]*(?:@|password=)\S*", "...", message)
        self.streams.print_stderr(f"{self.format_usage()}error: {message}")
        raise SystemExit(2)

    def print_help(self, file: object = None) -> None:
        self.streams.print(self.format_help())


class _Subparser(_Parser):
    """Lets flags stand between arguments, as in `approve ID --deny REQUEST`."""

    _inside = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Intermixed parsing calls this method again, and before Python 3.12 it loses a `--`.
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
