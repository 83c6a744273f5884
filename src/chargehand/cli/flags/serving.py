"""The flags of `serve`."""

import argparse

from chargehand.cli.flags import common


def serve(parser: argparse.ArgumentParser) -> None:
    common.team(parser)
