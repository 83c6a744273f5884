"""The `chargehand` command."""

from chargehand.cli.entry import main

__all__ = ["main"]
