"""Launches a run on an engine and drives it to its end."""
