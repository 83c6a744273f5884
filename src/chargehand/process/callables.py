"""Looks through partials, decorators and callable objects to the function that a user wrote."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

Function = Callable[..., Any]

_MAX_LAYERS = 50


def layers(function: Function) -> Iterator[Any]:
    """Yields the callable, then each callable that it wraps."""
    layer: Any = function
    for _ in range(_MAX_LAYERS):
        yield layer
        if isinstance(layer, partial):
            layer = layer.func
        elif inspect.ismethod(layer):
            layer = layer.__func__
        elif hasattr(layer, "__wrapped__"):
            layer = layer.__wrapped__
        elif inspect.isroutine(layer) or inspect.isclass(layer):
            return
        else:
            layer = type(layer).__call__


def name_of(function: Function) -> str:
    for layer in layers(function):
        if isinstance(name := getattr(layer, "__name__", None), str):
            return name
        if not isinstance(layer, partial):
            return type(layer).__name__
    return type(function).__name__


def docstring_of(function: Function) -> str:
    for layer in layers(function):
        describes_partial = isinstance(layer, partial) and "__doc__" not in vars(layer)
        if not describes_partial and layer.__doc__ and not inspect.ismethoddescriptor(layer):
            return inspect.cleandoc(layer.__doc__)
    return ""


def is_async(function: Function) -> bool:
    """Whether the outermost code is `async def`. A plain function that wraps a coroutine may block, so it is not."""
    if isinstance(function, FunctionType) and function.__code__.co_flags & inspect.CO_COROUTINE:
        return True
    for layer in layers(function):
        if inspect.iscoroutinefunction(layer):
            return True
        if inspect.isfunction(layer):
            return False
    return False
