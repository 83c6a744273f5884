"""Routers, which choose the worker for a task or for a whole goal. `docs/routing.md` says how they compose."""

from chargehand.routing.affinities import affinity
from chargehand.routing.classifying import classifier
from chargehand.routing.records import track_record
from chargehand.routing.routers import least_loaded
from chargehand.routing.rules import rule

__all__ = ["affinity", "classifier", "least_loaded", "rule", "track_record"]
