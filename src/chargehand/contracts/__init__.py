"""The data that the layers pass to each other, and the few helpers that every layer needs."""
