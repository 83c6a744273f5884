"""The time that an engine gives the core."""

import time


class Clock:
    """The journal keeps wall time, and a deadline must not jump when the wall clock does."""

    def __init__(self) -> None:
        self._epoch = time.time() - time.monotonic()

    def __call__(self) -> float:
        return self._epoch + time.monotonic()
