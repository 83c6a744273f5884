"""The arguments and flags that several subcommands share."""

import argparse
import os

_TEAM = "a team file, module:name, or a built-in team such as research"


def words(text: str) -> str:
    """Under an ASCII locale, Python passes the bytes of any other letter as surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return os.fsencode(text).decode(errors="replace")
    return text


def team(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("team", metavar="TEAM", help=_TEAM)


def goal(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("goal", metavar="GOAL", type=words, help="what the team is to do")


def run_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=words, help="the run")


def new_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--id", dest="new_id", metavar="ID", type=words, help="a name for the new run")


def setting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", metavar="DIR", help="the folder for the `files` tools")
    model(parser)


def model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="provider:model, or local, in place of the team's")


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
