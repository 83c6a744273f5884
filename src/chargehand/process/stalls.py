"""Measures how long each call's async code keeps the event loop from all other work."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

SHORTEST = 0.02
"""The shortest time between two awaits, in seconds, that counts as a stall."""

on_stall: ContextVar[Callable[[float], None] | None] = ContextVar("chargehand_on_stall", default=None)
"""An engine sets this for each call. It is given a stall's length as soon as the code yields to the loop."""

_listeners: dict[asyncio.AbstractEventLoop, list[Callable[[float], None]]] = {}


def timed(code: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """Wraps users' code that runs in the engine's own task for the call, so that its stalls are reported."""
    return _Timed(code, report) if (report := on_stall.get()) and asyncio.iscoroutine(code) else code


@contextmanager
def timing_tasks(listener: Callable[[float], None]) -> Iterator[None]:
    """Within the block, tasks that a call starts on this loop are timed as part of it. Other tasks are left alone.

    `listener` is told of each stall on the loop, whichever run's call it was.
    """
    loop = asyncio.get_running_loop()
    if loop not in _listeners:
        loop.set_task_factory(_TaskFactory(loop.get_task_factory()))
    _listeners.setdefault(loop, []).append(listener)
    try:
        yield
    finally:
        _listeners[loop].remove(listener)
        if not _listeners[loop]:
            del _listeners[loop]
            if isinstance(factory := loop.get_task_factory(), _TaskFactory):
                loop.set_task_factory(factory.previous)


class _Timed(Coroutine[Any, Any, Any]):
    """A coroutine that reports each step of another coroutine that takes too long."""

    __slots__ = ("_inner", "_report")

    def __init__(self, inner: Coroutine[Any, Any, Any], report: Callable[[float], None]) -> None:
        self._inner, self._report = inner, report

    def send(self, value: Any = None) -> Any:
        began = monotonic()
        try:
            return self._inner.send(value)
        finally:
            if (seconds := monotonic() - began) >= SHORTEST:
                self._stalled(seconds)

    def throw(self, *error: Any) -> Any:
        began = monotonic()
        try:
            return self._inner.throw(*error)
        finally:
            if (seconds := monotonic() - began) >= SHORTEST:
                self._stalled(seconds)

    def _stalled(self, seconds: float) -> None:
        self._report(seconds)
        for listener in _listeners.get(asyncio.get_running_loop(), ()):
            listener(seconds)

    def close(self) -> None:
        self._inner.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self

    __next__ = send

    def __getattr__(self, name: str) -> Any:
        """asyncio and anyio look at the state of a task's coroutine."""
        return getattr(self._inner, name)


class _TaskFactory:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, code: Any, **options: Any) -> Any:
        context = options.get("context")
        if (report := on_stall.get() if context is None else context.get(on_stall)) and asyncio.iscoroutine(code):
            code = _Timed(code, report)
        return self.previous(loop, code, **options) if self.previous else asyncio.Task(code, loop=loop, **options)
