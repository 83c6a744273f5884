"""The flags of the subcommands that only read the store."""

import argparse

from chargehand.cli.flags import common


def show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="T", type=common.words, help="print this task's transcript")
    parser.add_argument("--coverage", action="store_true", help="print what was read, partly read and never opened")
    parser.add_argument("--trace", action="store_true", help="print every attempt and call, as a tree")
    report = "write a self-contained report to FILE, or - for stdout (default: ID.html, or stdout if not a terminal)"
    parser.add_argument("--html", metavar="FILE", nargs="?", const=True, help=report)


def stats(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", default=[], type=common.words, help="default: every run")
    parser.add_argument("--team", metavar="NAME", type=common.words, help="only this team's runs")
    parser.add_argument("--since", metavar="TIME", help="only those started within this time, such as 12h or 7d")
    parser.add_argument("--last", metavar="N", type=int, help="only the newest N of them")


def export(parser: argparse.ArgumentParser) -> None:
    otel(parser, "send its trace and metrics to OpenTelemetry instead")


def otel(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--otel", action=_Otel, nargs=0, const=True, help=meaning)
    also = "the same, with prompts, arguments, outputs and errors"
    parser.add_argument("--otel-content", dest="otel", action=_Otel, nargs=0, const="content", help=also)


class _Otel(argparse.Action):
    """The two flags mean the same in either order."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: object, flag: object = None) -> None:
        namespace.otel = "content" if namespace.otel == "content" else self.const
