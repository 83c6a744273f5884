"""Helpers for testing teams without a real model."""

from chargehand.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
