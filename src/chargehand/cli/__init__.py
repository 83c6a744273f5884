"""The `chargehand` command."""

from chargehand.cli.main import main

__all__ = ["main"]
