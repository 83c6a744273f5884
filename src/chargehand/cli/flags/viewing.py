"""The flags of `view`."""

import argparse


def view(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It prints one line to stdout, http://127.0.0.1:PORT/#/?token=TOKEN, and serves until Ctrl-C. "
        "A script sends the header `Authorization: Bearer TOKEN`, as to /api/runs."
    )
    parser.add_argument("--port", metavar="N", type=_port, default=0, help="on 127.0.0.1 (default: any free one)")


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)
