"""One narrow `Model` protocol, and the providers behind it."""

from chargehand.models.protocol import Model, Progress
from chargehand.models.specs import check, resolve

__all__ = ["Model", "Progress", "check", "resolve"]
