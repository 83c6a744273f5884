"""The flags of the subcommands that only read the store."""

import argparse

from chargehand.cli.flags import common


def show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="T", type=common.words, help="print this task's transcript")
    parser.add_argument("--coverage", action="store_true", help="print what was read, partly read and never opened")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained report, or print it with -")


def stats(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--team", metavar="NAME", type=common.words, help="only this team's runs")


def export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--otel", action="store_true", help="send its trace and metrics to OpenTelemetry instead")
