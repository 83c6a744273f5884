"""The flags of the subcommands that change the store and drive nothing."""

import argparse

from chargehand.cli.flags import common


def approve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST", nargs="?", help="needed when several are open")
    parser.add_argument(
        "--note", metavar="TEXT", type=common.words, default="", help="the reason, for the worker and record"
    )
    reply = parser.add_mutually_exclusive_group()
    reply.add_argument("--deny", action="store_true", help="refuse the request")
    reply.add_argument("--for-run", action="store_true", help="approve, and allow that tool for the rest of the run")
    reply.add_argument(
        "--answer", metavar="TEXT", type=common.words, help="the answer to a question, or a task's output"
    )
    reply.add_argument(
        "--value", metavar="JSON", type=common.words, help="the same as data, or edited arguments or plan"
    )
    reply.add_argument("--from", dest="source", metavar="FILE", help="the same from a .json, .yaml or text file")


def note(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("note", metavar="NOTE", type=common.words, help="for the supervisor and every worker")


def prune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", default=[], type=common.words, help="the runs to delete")
    parser.add_argument("--older-than", metavar="AGE", help="delete the ended runs of this age, such as 30d")


def memory(parser: argparse.ArgumentParser) -> None:
    actions = ("list", "search", "add", "delete")
    parser.add_argument("action", nargs="?", choices=actions, default="list", help="default: list")
    parser.add_argument(
        "words",
        metavar="TEXT",
        nargs="*",
        default=[],
        type=common.words,
        help="what to search for or add, or entries' numbers",
    )
    parser.add_argument("--team", metavar="TEAM", type=common.words, help="a team's name, its file, or module:name")
    parser.add_argument("--user", metavar="NAME", type=common.words, help="only this user's entries, or add for them")
    parser.add_argument("--kind", choices=("fact", "outcome", "rule"), help="add takes fact (its default) or rule")
    parser.add_argument("--all", action="store_true", help="delete every entry, or all of --team, --user and --kind")
