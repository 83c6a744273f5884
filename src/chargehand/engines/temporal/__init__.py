"""Temporal as the queue and the watchman: it finds a process for each supervisor and each envelope of calls."""
