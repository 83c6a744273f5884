"""The flags of `compare` and `eval`."""

import argparse
from collections.abc import Callable
from typing import Any

from chargehand.cli.flags import common, running


def compare(parser: argparse.ArgumentParser) -> None:
    common.run_id(parser)
    parser.add_argument("other", metavar="OTHER", nargs="?", type=common.words, help="the run to put beside it")
    common.as_json(parser)
    add = parser.add_argument_group("to try workers or models on one task of the run").add_argument
    add("--task", metavar="T", type=common.words, help="the recorded task")
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "type": common.words}
    add("--worker", dest="workers", metavar="W", help="its teammates to try (default: its own worker)", **many)
    add("--model", dest="models", metavar="M", help="the models to try each on (default: as recorded)", **many)
    add("--team", metavar="TEAM", help="the run's team, if it has moved or was started from Python")
    add("--allow-effects", action="store_true", help="run `once` workers, and tools that do more than read, unasked")
    _name(add, "comparison")
    common.caps(parser, "each run")
    parser.set_defaults(model=None, files=None)


def evaluate(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'A case is such as {"goal": "Where is the office?", "expected": "Lisbon"}. It may have an id, inputs and '
        "files, and a key for each built-in scorer with what that looks for."
    )
    common.team(parser)
    parser.add_argument("cases", metavar="CASES", help="a JSON Lines, JSON, YAML or CSV file")
    running.plan(parser)
    common.setting(parser)
    _name(parser.add_argument, "evaluation")
    parser.add_argument("--parallel", metavar="N", type=int, help="runs at a time (default: 4, or 1 on `local`)")
    parser.add_argument("--save", metavar="FILE", help="write the results here too")
    common.as_json(parser)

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

    common.caps(parser, "each run")
    add = parser.add_argument_group("caps for all the runs together").add_argument
    add("--total-tokens", metavar="N", type=int, help="input plus output")
    add("--total-usd", metavar="X", type=float, help="US dollars")


def _name(add: Callable[..., object], what: str) -> None:
    add("--id", dest="new_id", metavar="ID", type=common.words, help=f"a name for the {what}; one that exists goes on")
