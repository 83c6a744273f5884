"""From the command line to an exit code."""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from chargehand.cli import signals
from chargehand.cli.parser import build_parser
from chargehand.cli.streams import Streams


def main(argv: Sequence[str] | None = None) -> int:
    """Takes over the process's standard streams and signals for good, so call it only as a program's last act."""
    streams = Streams()
    try:
        signals.install()
        args = build_parser(streams).parse_args(argv)
        streams.divert()
        code = _dispatch(args, streams)
    except signals.Stop as stop:
        streams.tell("Interrupted.")
        code = stop.code
    return signals.leave(code or int(streams.lost))


def _dispatch(args: Namespace, streams: Streams) -> int:
    # Imported late, so that --help loads none of the library.
    from chargehand.contracts.errors import ChargehandError

    module, _, name = args.handler.partition(":")
    try:
        code: int = getattr(import_module(f"chargehand.cli.commands.{module}"), name)(args, streams)
    except ChargehandError as error:
        streams.tell(f"error: {error}")
        return 2
    return code
