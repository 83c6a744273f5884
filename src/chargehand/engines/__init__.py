"""Engines carry out the core's commands and feed the events back. An engine holds no policy."""
