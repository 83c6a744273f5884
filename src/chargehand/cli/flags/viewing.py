"""The flags of `view`."""

import argparse


def view(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", metavar="N", type=int, default=0, help="default: any free one")
