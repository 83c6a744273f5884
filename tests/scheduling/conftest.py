"""A model behind a real server on loopback."""

from tests.supervision.conftest import serve

__all__ = ["serve"]
