"""Routers, which choose the worker for a task or for a whole goal.

`docs/guides/routing.md` says how they combine.
"""

from chargehand.routing.base import least_loaded
from chargehand.routing.classification import classifier
from chargehand.routing.preferences import affinity, track_record
from chargehand.routing.rules import rule

__all__ = ["affinity", "classifier", "least_loaded", "rule", "track_record"]
