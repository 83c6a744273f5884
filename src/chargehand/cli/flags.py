"""Declares the arguments of each subcommand. `--help` loads this module, so it imports nothing of the library."""

import argparse
import os
from collections.abc import Callable
from typing import Any

_TEAM = "a team file, module:name, or a built-in team such as research"
DEFAULT_STARTER = "words"
STARTERS = {
    DEFAULT_STARTER: ("Count the words",),
    "competitors": ("Report on our competitors", "--model", "local"),
    "publications": ("Build the dashboard", "--model", "local"),
    "refunds": ("Handle the return of order A7", "--model", "local"),
    "errands": ("Order two kettles", "--model", "openai:MODEL"),
    "support": ("How long does a refund take?", "--model", "local"),
    "assistant": ("Cancel my order A7", "--model", "local", "--user", "ann"),
    "newsroom": ("Write today's front page", "--model", "local"),
    "critic": ("Tell the staff that the office is closed on 3 May", "--model", "local"),
    "toolsmith": ("What do invoices 1 to 100 add up to, in cents?", "--model", "openai:MODEL"),
    "sweep": ("Find the best setting",),
    "skills": ("What do the claims of March total?", "--model", "openai:MODEL"),
}
"""Each folder of `cli/starters`, with the goal and the flags to try it with."""


def utf8_text(text: str) -> str:
    """Reads an argument as UTF-8. Under an ASCII locale, Python passes the bytes of other letters as surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        try:
            return os.fsencode(text).decode()
        except UnicodeDecodeError:
            raise argparse.ArgumentTypeError("it is not UTF-8 text") from None
    return text


def team(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("team", metavar="TEAM", help=_TEAM)


def goal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("goal", metavar="GOAL", type=utf8_text, help="what the team is to do")


def run_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=utf8_text, help="the run")


def new_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--id", dest="new_id", metavar="ID", type=utf8_text, help="a name for the new run")


def files_and_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", metavar="DIR", help="the folder for the `files` tools")
    model(parser)


def model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="provider:model, or local, in place of the team's")
    _model_settings(parser.add_argument)


def _model_settings(add: Callable[..., object]) -> None:
    add("--reasoning", metavar="LEVEL", help="for every model: none, minimal, low, medium, high, xhigh or max")
    add("--max-output-tokens", metavar="N", type=int, help="for one reply of every model, thinking included")


def caps(parser: argparse.ArgumentParser, of: str = "the whole run") -> None:
    caps = parser.add_argument_group(f"caps for {of}")
    caps.add_argument("--max-tokens", metavar="N", type=int, help="input plus output")
    caps.add_argument("--max-usd", metavar="X", type=float, help="US dollars")
    caps.add_argument("--max-calls", metavar="N", type=int, help="model calls")
    caps.add_argument("--max-time", metavar="TIME", help="running time, such as 90s or 5m")


def as_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", metavar="URL", help="local, or temporal://HOST:PORT/NAMESPACE (default: CHARGEHAND_ENGINE)"
    )


def plan(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plan", metavar="FILE", help="a written plan, in YAML or JSON")


def web(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--web", action="store_true", help="have `research` search the web, and any --files too")


def attach(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--attach", action="append", metavar="FILE", help="give the team this image or document; can be repeated"
    )


def continues(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--continue", dest="continues", metavar="ID", type=utf8_text, help="start from what this earlier run found"
    )


def conversation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--conversation", metavar="ID", type=utf8_text, help="start or go on with this conversation")


def conversations(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "show", "delete"), default="list", help="default: list")
    parser.add_argument("id", metavar="ID", nargs="?", type=utf8_text, help="the conversation to show or delete")
    parser.add_argument("--user", metavar="NAME", type=utf8_text, help="whose conversations")


def user(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--user", metavar="NAME", type=utf8_text, help="whom the run is for: memory and the cache are kept apart"
    )


def run_options(parser: argparse.ArgumentParser) -> None:
    files_and_model(parser)
    session_options(parser)


def session_options(parser: argparse.ArgumentParser) -> None:
    caps(parser)
    parser.add_argument(
        "--cache", action=argparse.BooleanOptionalAction, help="reuse earlier runs' replies to the same requests"
    )
    parser.add_argument("--wait", action="store_true", help="stay live until people answer, instead of exiting 3")
    otel(parser, "send its trace and metrics to OpenTelemetry (default: CHARGEHAND_OTEL)")
    engine(parser)
    as_json(parser)


def resume_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--team", metavar="TEAM", help="the run's team, if it has moved or was started from Python")
    run_options(parser)


def tasks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tasks", metavar="TASK", nargs="*", default=[], type=utf8_text, help="default: every dead task")


def task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", type=utf8_text, help="the first task to run again")


def work(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--pool", dest="pools", metavar="NAME", action="append", default=[], help="a pool to serve (repeatable)")
    add("--slots", metavar="N", type=int, default=8, help="calls at a time, for each pool (default: 8)")
    add("--deps", metavar="MODULE:NAME", help="the clients and credentials that tools and workers get")


def review(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base", metavar="REF", help="the branch or commit to compare with")
    parser.add_argument("--format", choices=("markdown", "sarif"), default="markdown", help="default: markdown")
    parser.add_argument(
        "--fail-on",
        metavar="SEVERITY",
        choices=("low", "medium", "high"),
        help="exit 1 if a finding is at least this severe: low, medium or high",
    )
    _scope(parser, "only these paths, and any hidden files that it names (repeatable)")


def code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("goal", metavar="GOAL", type=utf8_text, help="the change to make")
    parser.add_argument("--repo", dest="files", metavar="DIR", default=".", help="default: the current folder")
    parser.add_argument("--check", metavar="COMMAND", type=utf8_text, help="must succeed on the merged changes")
    parser.add_argument("--plan", metavar="FILE", help="a written plan, for the worker `coder`")
    parser.add_argument("--review", action="store_true", help="end with a review of the patch, on stderr")


def apply(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repo", metavar="DIR", help="default: the folder that the run began from")
    parser.add_argument("--force", action="store_true", help="even if the run did not succeed")


def extract(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("schema", metavar="SCHEMA", help="the fields of a row")
    parser.add_argument("folder", metavar="DIR", help="the folder of documents")
    parser.add_argument("--format", choices=("jsonl", "csv"), default="jsonl", help="default: jsonl")
    _scope(parser, "only these files (repeatable)")
    parser.set_defaults(files=None)


def approve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="?", help="needed when several are open")
    parser.add_argument(
        "--note", metavar="TEXT", type=utf8_text, default="", help="the reason, for the worker and record"
    )
    reply = parser.add_mutually_exclusive_group()
    reply.add_argument("--deny", action="store_true", help="refuse the request")
    reply.add_argument("--for-run", action="store_true", help="approve, and allow that tool for the rest of the run")
    reply.add_argument("--answer", metavar="TEXT", type=utf8_text, help="the answer to a question, or a task's output")
    reply.add_argument("--value", metavar="JSON", type=utf8_text, help="the same as data, or edited arguments or plan")
    reply.add_argument("--from", dest="source", metavar="FILE", help="the same from a .json, .yaml or text file")


def note(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("note", metavar="NOTE", type=utf8_text, help="for the supervisor and every worker")


def prune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", default=[], type=utf8_text, help="the runs to delete")
    parser.add_argument("--older-than", metavar="AGE", help="delete the ended runs of this age, such as 30d")


def memory(parser: argparse.ArgumentParser) -> None:
    actions = ("list", "search", "add", "delete")
    parser.add_argument("action", nargs="?", choices=actions, default="list", help="default: list")
    parser.add_argument(
        "words",
        metavar="TEXT",
        nargs="*",
        default=[],
        type=utf8_text,
        help="what to search for or add, or entries' numbers",
    )
    parser.add_argument("--team", metavar="TEAM", type=utf8_text, help="a team's name, its file, or module:name")
    parser.add_argument("--user", metavar="NAME", type=utf8_text, help="only this user's entries, or add for them")
    parser.add_argument("--kind", choices=("fact", "outcome", "rule"), help="add takes fact (its default) or rule")
    parser.add_argument("--all", action="store_true", help="delete every entry, or all of --team, --user and --kind")


def tools(parser: argparse.ArgumentParser) -> None:
    actions = ("list", "show", "approve", "delete")
    parser.add_argument("action", nargs="?", choices=actions, default="list", help="default: list")
    parser.add_argument("name", metavar="NAME", nargs="?", type=utf8_text, help="a tool's name")
    parser.add_argument("--team", metavar="TEAM", type=utf8_text, help="a team's name, its file, or module:name")
    parser.add_argument("--user", metavar="NAME", type=utf8_text, help='only this user\'s tools, or "" for no user')
    parser.add_argument("--version", dest="tool_version", metavar="N", type=int, help="only this version")
    parser.add_argument("--pending", action="store_true", help="list the versions that wait for approval")
    parser.add_argument("--all", action="store_true", help="delete every tool, or all of --team and --user")


def show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="T", type=utf8_text, help="print this task's transcript")
    parser.add_argument("--coverage", action="store_true", help="print what was read, partly read and never opened")
    parser.add_argument("--trace", action="store_true", help="print every attempt and call, as a tree")
    report = "write a self-contained report to FILE, or - for stdout (default: ID.html, or stdout if not a terminal)"
    parser.add_argument("--html", metavar="FILE", nargs="?", const=True, help=report)


def stats(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", default=[], type=utf8_text, help="default: every run")
    parser.add_argument("--team", metavar="NAME", type=utf8_text, help="only this team's runs")
    parser.add_argument("--since", metavar="TIME", help="only those started within this time, such as 12h or 7d")
    parser.add_argument("--last", metavar="N", type=int, help="only the newest N of them")


def export(parser: argparse.ArgumentParser) -> None:
    otel(parser, "send its trace and metrics to OpenTelemetry instead")


def otel(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--otel", action=_OtelAction, nargs=0, const=True, help=meaning)
    also = "the same, with prompts, arguments, outputs and errors"
    parser.add_argument("--otel-content", dest="otel", action=_OtelAction, nargs=0, const="content", help=also)


class _OtelAction(argparse.Action):
    """Makes --otel-content win over --otel, in either order."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: object, flag: object = None) -> None:
        namespace.otel = "content" if namespace.otel == "content" else self.const


def init(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(list(STARTERS)[1:])
    parser.add_argument("name", metavar="NAME", nargs="?", help=f"{names}; any other is the folder for a plain start")
    parser.add_argument("folder", metavar="DIR", nargs="?", help="where to write (default: NAME, or with no NAME here)")


def schema(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("team", "plan"), help="the kind of file")


def serve(parser: argparse.ArgumentParser) -> None:
    team(parser)
    plan(parser)
    files_and_model(parser)
    add = parser.add_argument
    add("--deps", metavar="MODULE:NAME", help="the clients and credentials that tools and workers get")
    engine(parser)
    add("--concurrency", metavar="N", type=int, default=8, help="runs at a time (default: 8)")
    add("--queue", metavar="N", type=int, default=100, help="runs that may wait for their turn (default: 100)")
    caps(parser)
    add = parser.add_argument_group("On a port").add_argument
    add("--host", metavar="ADDRESS", help="default: 127.0.0.1")
    add("--port", metavar="N", type=int, help="default: 8000; 0 for any free one")
    add("--token-file", metavar="FILE", help="the bearer token (default: $CHARGEHAND_SERVE_TOKEN, or a new one)")
    add("--users", metavar="FILE", help="lines of `USER: TOKEN`; such a token reaches only that user's runs")
    add = parser.add_argument_group("MCP").add_argument
    add("--mcp", action="store_true", help="serve MCP on stdin and stdout, and open no port")
    add("--allow-answers", action="store_true", help="let the calling model answer requests that are meant for people")


def view(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It prints one line to stdout, http://127.0.0.1:PORT/#/?token=TOKEN, and serves until Ctrl-C. "
        "A script sends the header `Authorization: Bearer TOKEN`, as to /api/runs."
    )
    parser.add_argument("--port", metavar="N", type=_port, help="on 127.0.0.1 (default: the store's usual one)")


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)


def compare(parser: argparse.ArgumentParser) -> None:
    run_id(parser)
    parser.add_argument("other", metavar="OTHER", nargs="?", type=utf8_text, help="the run to put beside it")
    as_json(parser)
    add = parser.add_argument_group("to try workers or models on one task of the run").add_argument
    add("--task", metavar="T", type=utf8_text, help="the recorded task")
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "type": utf8_text}
    add("--worker", dest="workers", metavar="W", help="its teammates to try (default: its own worker)", **many)
    add("--model", dest="models", metavar="M", help="the models to try each on (default: as recorded)", **many)
    _model_settings(add)
    add("--team", metavar="TEAM", help="the run's team, if it has moved or was started from Python")
    add("--allow-effects", action="store_true", help="run `once` workers, and tools that do more than read, unasked")
    _resumable_id(add, "comparison")
    caps(parser, "each run")
    parser.set_defaults(model=None, files=None)


def evaluate(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'A case is such as {"goal": "Where is the office?", "expected": "Lisbon"}. It may have an id, inputs and '
        "files, and a key for each built-in scorer with what that looks for."
    )
    team(parser)
    parser.add_argument("cases", metavar="CASES", help="a JSON Lines, JSON, YAML or CSV file")
    plan(parser)
    files_and_model(parser)
    _resumable_id(parser.add_argument, "evaluation")
    parser.add_argument("--parallel", metavar="N", type=int, help="runs at a time (default: 4, or 1 on `local`)")
    parser.add_argument("--save", metavar="FILE", help="write the results here too")
    as_json(parser)

    add = parser.add_argument_group("scoring").add_argument
    add(
        "--scorer",
        dest="scorers",
        metavar="NAME",
        action="append",
        default=[],
        help="for every case: exact, contains, regex, fields, cites, status, judge or module:name (repeatable)",
    )
    add("--scorer-timeout", metavar="TIME", default="60s", help="for one call of a scorer (default: 60s)")
    add("--judge-model", metavar="M", help="for the cases that ask for a judge (default: the team's)")

    add = parser.add_argument_group("the baseline, one agent with the team's model and tools").add_argument
    add("--no-baseline", dest="baseline", action="store_false", help="run only the team")
    add("--baseline-model", metavar="M", help="in place of the team's")
    add("--allow-effects", action="store_true", help="run it even if a tool does more than read")

    add = parser.add_argument_group("what is a regression, and exits 1 (default: nothing)").add_argument
    add("--min-score", metavar="X", type=float, help="a score below this, from 0 to 1")
    add("--against", metavar="FILE|ID", help="a case that scores lower than in these saved results")
    add("--tolerance", metavar="X", type=float, default=0.0, help="the share of the cases that may (default: 0)")
    add("--match-baseline", action="store_true", help="a score below the baseline's")

    caps(parser, "each run")
    add = parser.add_argument_group("caps for all the runs together").add_argument
    add("--total-tokens", metavar="N", type=int, help="input plus output")
    add("--total-usd", metavar="X", type=float, help="US dollars")


def _resumable_id(add: Callable[..., object], what: str) -> None:
    add("--id", dest="new_id", metavar="ID", type=utf8_text, help=f"a name for the {what}; one that exists goes on")


def _scope(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--scope", metavar="PATTERN", action="append", default=[], type=utf8_text, help=help)
