"""Carries out each command of the core, and returns the event that records its outcome."""
