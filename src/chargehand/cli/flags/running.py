"""The flags of the subcommands that start a run or take one up."""

import argparse

from chargehand.cli.flags import common, looking


def plan(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plan", metavar="FILE", help="a written plan, in YAML or JSON")


def continues(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--continue", dest="continues", metavar="ID", type=common.words, help="start from what this earlier run found"
    )


def user(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--user", metavar="NAME", type=common.words, help="whom the run is for: memory and the cache are kept apart"
    )


def driving(parser: argparse.ArgumentParser) -> None:
    common.setting(parser)
    stretch(parser)


def stretch(parser: argparse.ArgumentParser) -> None:
    common.caps(parser)
    parser.add_argument(
        "--cache", action=argparse.BooleanOptionalAction, help="reuse earlier runs' replies to the same requests"
    )
    parser.add_argument("--wait", action="store_true", help="stay live until people answer, instead of exiting 3")
    looking.otel(parser, "send its trace and metrics to OpenTelemetry (default: CHARGEHAND_OTEL)")
    common.engine(parser)
    common.as_json(parser)


def resuming(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--team", metavar="TEAM", help="the run's team, if it has moved or was started from Python")
    driving(parser)


def tasks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tasks", metavar="TASK", nargs="*", default=[], type=common.words, help="default: every dead task"
    )


def task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", type=common.words, help="the first task to run again")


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
    parser.add_argument(
        "--scope",
        metavar="PATTERN",
        action="append",
        default=[],
        type=common.words,
        help="only these paths, and any hidden files that it names (repeatable)",
    )


def extract(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("schema", metavar="SCHEMA", help="the fields of a row")
    parser.add_argument("folder", metavar="DIR", help="the folder of documents")
    parser.add_argument("--format", choices=("jsonl", "csv"), default="jsonl", help="default: jsonl")
    parser.add_argument(
        "--scope",
        metavar="PATTERN",
        action="append",
        default=[],
        type=common.words,
        help="only these files (repeatable)",
    )
    parser.set_defaults(files=None)
