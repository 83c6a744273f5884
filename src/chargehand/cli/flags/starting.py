"""The flags of the subcommands that help to write a team."""

import argparse


def init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", nargs="?", default=".", help="where to write (default: here)")


def schema(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=("team", "plan"), help="the kind of file")
