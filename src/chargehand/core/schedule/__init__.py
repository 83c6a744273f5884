"""Decides which tasks exist, which are ready, and which worker gets each."""
