"""Routers, which choose the worker for a task or for a whole goal. `docs/routing.md` says how they compose."""

from chargehand.routing.base import least_loaded
from chargehand.routing.classification import classifier
from chargehand.routing.rules import affinity, rule, track_record

__all__ = ["affinity", "classifier", "least_loaded", "rule", "track_record"]
