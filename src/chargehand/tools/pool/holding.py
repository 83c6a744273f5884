"""Holds what a set-up made inside a pool process, which it never leaves."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from chargehand.tools.callables import Function, name_of
from chargehand.tools.pool.setups import arguments_of, manager_of

_held: Any = None
_endings = ExitStack()


class StandIn:
    """Is pickled in place of what a process holds, and is unpickled there as the thing itself."""

    def __reduce__(self) -> tuple[Callable[[], Any], tuple[()]]:
        return _get, ()


class Prepare:
    """Runs a set-up in the process that calls it, and says whether there is a clean-up to run."""

    def __init__(self, setup: Function) -> None:
        self.setup = setup
        self.__name__ = name_of(setup)

    def __call__(self, deps: Any = None) -> bool:
        global _held
        args, kwargs = arguments_of(self.setup, deps)
        _held = self.setup(*args, **kwargs)
        if inspect.isawaitable(_held):
            _held = _loop().run_until_complete(_held)
        if (manager := manager_of(self.setup, _held)) is None:
            return False
        if hasattr(manager, "__aenter__"):
            _held = _loop().run_until_complete(manager.__aenter__())
            _endings.callback(lambda: _loop().run_until_complete(manager.__aexit__(None, None, None)))
        else:
            _held = _endings.enter_context(manager)
        return True


def clean_up() -> None:
    _endings.close()


def _get() -> Any:
    return _held


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """It stays open, since closing it would end an async generator."""
    return asyncio.new_event_loop()
