"""Helpers for testing teams without a real model, and against faults."""

from chargehand.testing.faults import Faults, crash_after
from chargehand.testing.scripted import ScriptedModel, call

__all__ = ["Faults", "ScriptedModel", "call", "crash_after"]
