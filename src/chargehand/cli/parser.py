"""The subcommands. It imports nothing of the library, so that `--help` is quick."""

import argparse
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from chargehand.cli.flags import common, judging, looking, running, serving, starting, tending, viewing
from chargehand.cli.streams import Streams

_EPILOG = """\
start here:
  chargehand init
  chargehand run research "QUESTION" --files DIR

exit codes:
  0  succeeded     1  partial, failed or cancelled     2  a bad call, team or plan
  3  waiting       130, 143  Ctrl-C, SIGTERM; `resume` goes on after these three
"""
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


_COMMANDS: Sequence[tuple[str, str, str, Sequence[Any]]] = (
    ("init", "starting:init", "write a starter team, or one of the examples", [starting.init]),
    ("schema", "starting:schema", "print the JSON Schema of team or plan files", [starting.schema]),
    (
        "check",
        "teams:check",
        "check a team and a plan without running them",
        [common.team, running.plan, common.setting],
    ),
    (
        "plan",
        "teams:plan",
        "print the plan for a goal, to edit and run",
        [common.team, common.goal, common.setting, common.caps],
    ),
    (
        "run",
        "running:run",
        "run a team on a goal",
        [common.team, common.goal, running.plan, common.new_id, running.user, running.continues, running.driving],
    ),
    ("review", "review:review", "review a git diff", [running.review, common.new_id, running.user, running.driving]),
    (
        "extract",
        "extract:extract",
        "turn a folder of documents into one row each",
        [running.extract, common.new_id, running.user, common.model, running.stretch],
    ),
    ("resume", "running:resume", "go on with a run from where it stopped", [common.run_id, running.resuming]),
    ("list", "looking:list_runs", "list the runs, newest first", [common.as_json]),
    (
        "show",
        "looking:show",
        "print a run's tasks, diagnosis and what it waits for",
        [common.run_id, looking.show, common.as_json],
    ),
    ("view", "viewing:view", "show the runs in a local web page", [viewing.view]),
    ("stats", "stats:stats", "print the metrics of runs and their workers", [looking.stats, common.as_json]),
    ("export", "export:export", "print a run's events as JSON Lines", [common.run_id, looking.export]),
    ("compare", "compare:compare", "put two runs, or workers on one task, side by side", [judging.compare]),
    ("eval", "evaluate:evaluate", "score a team on a file of cases, beside one agent", [judging.evaluate]),
    ("approve", "words:approve", "approve, deny, edit or answer a request", [common.run_id, tending.approve]),
    ("steer", "words:steer", "give a note to a run that has not ended", [common.run_id, tending.note]),
    ("cancel", "running:cancel", "end a run", [common.run_id, running.resuming]),
    (
        "retry",
        "running:retry",
        "run dead tasks again, with what depends on them",
        [common.run_id, running.tasks, running.resuming],
    ),
    ("rollback", "running:rollback", "undo what a run did, the latest first", [common.run_id, running.resuming]),
    (
        "fork",
        "running:fork",
        "copy a run, and run the copy again from a task",
        [common.run_id, running.task, common.new_id, running.resuming],
    ),
    ("serve", "serving:serve", "serve a team over HTTP, A2A or MCP", [serving.serve]),
    (
        "work",
        "working:work",
        "serve a team's runs, as one of many processes",
        [common.team, running.work, common.engine],
    ),
    ("pools", "working:pools", "print each pool's backlog and oldest wait", [common.as_json]),
    ("memory", "memory:memory", "list, search, add to or delete what teams remember", [tending.memory, common.as_json]),
    ("prune", "words:prune", "delete runs and free their space", [tending.prune]),
)
