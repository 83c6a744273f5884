"""The flags of the subcommands that help to write a team."""

import argparse

WORDS = "words"
STARTERS = {
    WORDS: ("Count the words",),
    "competitors": ("Report on our competitors", "--model", "local"),
    "publications": ("Build the dashboard", "--model", "local"),
    "refunds": ("Handle the return of order A7", "--model", "local"),
    "support": ("How long does a refund take?", "--model", "local"),
    "newsroom": ("Write today's front page", "--model", "local"),
    "sweep": ("Find the best setting",),
}
"""Each folder of `cli/starters`, with the goal and the flags to try it with."""


def init(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(list(STARTERS)[1:])
    parser.add_argument("name", metavar="NAME", nargs="?", help=f"{names}; any other is the folder for a plain start")
    parser.add_argument("folder", metavar="DIR", nargs="?", help="where to write (default: NAME, or with no NAME here)")


def schema(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("team", "plan"), help="the kind of file")
