"""Runs user code where it can be stopped: on the event loop, in a pool process or in a thread."""
