"""Applies each event to the state. Nothing here makes a decision."""
