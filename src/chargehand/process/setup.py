"""What a worker's set-up is, wherever it runs: how it is called, how it is ended, and how it fails.

How a function worker with a set-up, processes of its own or batches is to be run.
"""

import inspect
from collections.abc import Callable
from contextlib import AsyncContextDecorator, ContextDecorator, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.process.callables import Function, is_async, layers, name_of
from chargehand.process.errors import UserCodeError

SETUP_SECONDS = 540.0
WAIT_SECONDS = 570.0
"""The core allows a call ten minutes to begin. It is failed here first, where it is known that nothing ran."""
CLEANUP_SECONDS = 5.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_PATIENT_TRIES = 3
IDLE_SECONDS = 30.0


class SetupFailed(UserCodeError):
    """A call got no instance of its worker, so its function never ran."""

    @classmethod
    def by(cls, function: Function, cause: BaseException | str) -> "SetupFailed":
        return cls(f'Setting up "{name_of(function)}" failed', str(cause), getattr(cause, "traceback", ""))


def setup_timeout_error() -> str:
    return f"it was stopped after {SETUP_SECONDS:g} s."


@dataclass
class Backoff:
    """Set-ups that failed in a row. Each doubles the pause before the next."""

    count: int = 0
    at: float = float("-inf")
    last: SetupFailed | None = None

    @property
    def until(self) -> float:
        return self.at + min(_FIRST_PAUSE * 2.0 ** min(self.count - 1, 16), _LONGEST_PAUSE)

    @property
    def lasting(self) -> bool:
        return self.count >= _PATIENT_TRIES

    def add(self, failure: SetupFailed, started: float, now: float) -> None:
        """Those that ran side by side count as one."""
        self.count += started >= self.at
        self.at, self.last = now, failure

    def error(self) -> SetupFailed:
        """A copy, since an exception's traceback grows each time that it is raised."""
        assert self.last is not None
        return SetupFailed(*self.last.args)

    def refuse(self, now: float) -> None:
        """Calls wait out the first pauses. After that, a long queue would take hours to fail if they did."""
        if self.lasting and now < self.until:
            raise self.error()


def arguments_of(setup: Function, deps: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A parameter with a default keeps it, unless it is named `deps`."""
    try:
        signature = inspect.signature(setup)
    except ValueError:  # a builtin with no signature
        return (), {}
    ways: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((), {}), ((deps,), {})]
    if "deps" in signature.parameters and "deps" not in getattr(setup, "keywords", ()):
        ways.insert(0, ((), {"deps": deps}))
    for args, kwargs in ways:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return args, kwargs
    raise ConfigError("its setup must take no argument, or one, the run's deps.")


def manager_of(setup: Function, made: Any) -> Any:
    """The context manager to enter for what a set-up returned, or None to keep that as it is.

    A lock or a connection that a plain function returns is a context manager too, and is meant to be kept.
    """
    if inspect.isgenerator(made):
        return contextmanager(lambda: made)()
    if inspect.isasyncgen(made):
        return asynccontextmanager(lambda: made)()
    meant = isinstance(made, ContextDecorator | AsyncContextDecorator) or any(
        layer is type(made) for layer in layers(setup)
    )
    return made if meant and (hasattr(made, "__enter__") or hasattr(made, "__aenter__")) else None


@dataclass(frozen=True, kw_only=True)
class PoolConfig:
    function: Function
    thread: bool
    batch: bool
    setup: Function | None
    deps: Any
    warm: int
    most: int | None
    idle: float
    warn: Callable[[str], None]
    """Takes the failures that cost no attempt, and so would go unseen."""

    @property
    def pooled(self) -> bool:
        return not self.thread and not is_async(self.function)

    @property
    def kept(self) -> bool:
        """Whether the worker has instances of its own."""
        return self.setup is not None or (self.warm, self.idle) != (1, IDLE_SECONDS)
