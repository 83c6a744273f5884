"""The flags of `compare` and `eval`."""

import argparse

from chargehand.cli.flags import common


def compare(parser: argparse.ArgumentParser) -> None:
    common.run_id(parser)


def evaluate(parser: argparse.ArgumentParser) -> None:
    common.team(parser)
