"""The `tool` decorator, and the immutable definition of a tool that it makes."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Literal, get_args, overload

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Breaker, Rate, seconds
from chargehand.contracts.messages import ToolSpec
from chargehand.contracts.tools import Effect, ToolContext
from chargehand.process.callables import Function, name_of

ScopeKind = Literal["path", "host", "id"]
# What every provider accepts.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_SETTINGS: dict[str, tuple[Any, str]] = {
    "description": (str | None, "text"),
    "approval": (bool, "True or False"),
    "trusted": (bool | None, "True or False"),
    "harmless": (bool, "True or False"),
    "scope": (Mapping | None, 'a mapping from an argument to its kind, such as {"url": "host"}'),
    "thread": (bool, "True or False"),
    "undo": (Callable | None, "a function"),
    "breaker": (Breaker | None, "a Breaker, such as Breaker(failures=5)"),
    "rate": (Rate | None, "a Rate, such as Rate(10, per=60)"),
}
_INHERITED = ("effect", "declares_effect", "approval", "trusted", "harmless", "scope", "timeout", "thread")
_NOT_SETTINGS = ("function", "declares_effect", "repeatable", "internal", "needs_vision", "environment")


if TYPE_CHECKING:
    from typing_extensions import ParamSpec, TypeVar

    from chargehand.tools.schema import Parameters

    # The defaults let a bare `Tool` mean any tool. Python has them only from 3.13.
    P = ParamSpec("P", default=...)
    R = TypeVar("R", default=Any)
else:
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R")


@dataclass(frozen=True, eq=False, repr=False)
class Tool(Generic[P, R]):
    """A function that a model may call, with its settings. Calling it calls the function."""

    function: Callable[P, R]
    _: KW_ONLY
    name: str
    description: str | None = None
    """The description as given. `spec.description` falls back on the docstring."""
    effect: Effect = "once"
    approval: bool = False
    trusted: bool | None = None
    harmless: bool = False
    scope: Mapping[str, ScopeKind] | None = None
    timeout: float | None = None
    thread: bool = False
    undo: Function | None = None
    fallback: "Tool | None" = None
    breaker: Breaker | None = None
    rate: Rate | None = None
    declares_effect: bool = False
    """Whether `effect` was written out. It is not a setting: `tool` works it out."""
    repeatable: bool = False
    """A built-in `once` tool that sets a state, as a write does, so that a repeat needs no approval."""
    internal: bool = False
    """A built-in tool that no model is offered. It is called only as another tool's follow-up."""
    needs_vision: bool = False
    """A built-in tool that is of no use without images, and so is offered only to a model that can see."""
    environment: Any = None
    """The `Environment` whose session the tool works in."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} can't be a tool's name. Pass name= with up to 64 letters, digits, _ or -, "
                "starting with a letter."
            )
        if self.effect not in get_args(Effect):
            hint = suggest(str(self.effect), get_args(Effect))
            raise ConfigError(f'Tool "{self.name}": {self.effect!r} is not an effect. {hint}')
        for setting, (kind, wanted) in _SETTINGS.items():
            if not isinstance(value := getattr(self, setting), kind):
                raise ConfigError(f'Tool "{self.name}": {setting} must be {wanted}, not {value!r}.')
        if self.scope:
            vars(self).update(scope=dict(self.scope))
            names: Collection[str] = self.scope
            # A function with no signature is reported when its parameters are read.
            with suppress(TypeError, ValueError):
                names = inspect.signature(self.function).parameters
            self._check_scope(names)
        vars(self).update(__wrapped__=self.function, __name__=self.name, __doc__=self.function.__doc__)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Binds a decorated method to its object. A tool that a class merely holds stays as it is."""
        home = getattr(self.function, "__qualname__", "").rpartition(".")[0]
        if instance is None or isinstance(self.function, MethodType):
            return self
        if all(base.__qualname__ != home for base in type(instance).__mro__):
            return self
        return replace(self, function=MethodType(self.function, instance))

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        # The cached validator is large, and a pool process has no use for it.
        kept = {field.name for field in fields(self)} | {"__wrapped__", "__name__", "__doc__"}
        return {name: value for name, value in vars(self).items() if name in kept}

    @property
    def taints(self) -> bool:
        """Whether what it returns is untrusted content. A tool that is declared `once` returns only its receipt."""
        if self.trusted is None:
            return not (self.declares_effect and self.effect == "once")
        return not self.trusted

    @property
    def data_function(self) -> Function:
        """The function for a call from a made tool's code, which needs data where a model needs text."""
        return self.function

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is told. Raises ConfigError for a parameter that JSON can't fill."""
        description = self._parameters.summary if self.description is None else self.description
        return ToolSpec(self.name, description, self._parameters.schema)

    def bind(self, arguments: str, context: ToolContext) -> dict[str, Any]:
        """Turns the model's JSON into keyword arguments, or raises a ToolError that tells it what to correct.

        The arguments named in `scope` are held to the context's scope, and a path among them is made absolute.
        """
        bound = self._parameters.bind(arguments, context, self.scope or ())
        if not self.scope:
            return bound
        from chargehand.workspace.access import check_in_scope  # Only tools with a scope need the workspace.

        return bound | {name: check_in_scope(name, kind, bound[name], context) for name, kind in self.scope.items()}

    def _check_scope(self, arguments: Collection[str]) -> None:
        for name, kind in (self.scope or {}).items():
            if kind not in (kinds := get_args(ScopeKind)):
                raise ConfigError(f'Tool "{self.name}": {kind!r} is not a kind of scope. {suggest(str(kind), kinds)}')
            if name not in arguments:
                hint = suggest(str(name), arguments)
                raise ConfigError(f'Tool "{self.name}": scope names "{name}", which is not an argument. {hint}')

    @cached_property
    def _parameters(self) -> "Parameters":
        from chargehand.tools.schema import Parameters  # Pydantic is slow to import.

        parameters = Parameters(self.name, self.function)
        self._check_scope(parameters.schema["properties"])
        return parameters


KEYWORDS = tuple(field.name for field in fields(Tool) if field.name not in _NOT_SETTINGS)
"""The settings that `tool` takes."""


class _Decorator:
    """What `tool(...)` returns when it is given settings and no function."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def __call__(self, fn: Callable[P, R]) -> Tool[P, R]:
        if not callable(fn):
            raise ConfigError(f'A tool must be a function, not {fn!r}. Settings are keywords: @tool(name="...").')
        given = {setting: value for setting, value in self._settings.items() if value is not None}
        name = given.setdefault("name", name_of(fn))
        if "effect" in given:
            given["declares_effect"] = True
        if "timeout" in given:
            given["timeout"] = seconds(f'Tool "{name}": timeout', given["timeout"])
        if "fallback" in given:
            earlier = {key: getattr(fn, key) for key in _INHERITED} if isinstance(fn, Tool) else {}
            given["fallback"] = _fallback(name, given["fallback"], earlier | given)
        return replace(fn, **given) if isinstance(fn, Tool) else Tool(fn, **given)


def _fallback(name: str, fallback: object, settings: dict[str, Any]) -> Tool:
    """Makes a tool's fallback a tool. A plain function stands in for the original, so it gets the tool's settings."""
    if isinstance(fallback, Tool):
        # It gets the same arguments, so it must not be a way round the scope.
        return replace(fallback, scope=settings["scope"]) if settings.get("scope") and not fallback.scope else fallback
    if not callable(fallback):
        raise ConfigError(f'Tool "{name}": fallback must be a function or a tool, not {fallback!r}.')
    own_name = name_of(fallback)
    inherited = {key: settings[key] for key in _INHERITED if key in settings}
    return Tool(fallback, name=own_name if _NAME.fullmatch(own_name) else name, **inherited)


@overload
def tool(
    fn: Callable[P, R],
    *,
    name: str | None = ...,
    description: str | None = ...,
    effect: Effect = ...,
    approval: bool = ...,
    trusted: bool | None = ...,
    harmless: bool = ...,
    scope: Mapping[str, ScopeKind] | None = ...,
    timeout: float | str | None = ...,
    thread: bool = ...,
    undo: Function | None = ...,
    fallback: Function | None = ...,
    breaker: Breaker | None = ...,
    rate: Rate | None = ...,
) -> Tool[P, R]: ...


@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    effect: Effect = ...,
    approval: bool = ...,
    trusted: bool | None = ...,
    harmless: bool = ...,
    scope: Mapping[str, ScopeKind] | None = ...,
    timeout: float | str | None = ...,
    thread: bool = ...,
    undo: Function | None = ...,
    fallback: Function | None = ...,
    breaker: Breaker | None = ...,
    rate: Rate | None = ...,
) -> _Decorator: ...


def tool(fn: Function | None = None, **settings: Any) -> Tool | _Decorator:
    """Makes a function a tool. Its type hints and docstring tell the model how to call it.

    Given a tool, it makes a copy with the named settings changed.

    Args:
        name: What the model calls it. The function's name by default.
        description: In place of the docstring's.
        effect: `read`, `idempotent`, or `once` (the default), which is never repeated without a person's approval.
        approval: A person must approve each call.
        trusted: Whether what it returns is free of strangers' text. By default that is assumed only of a tool
            that declares `effect="once"`.
        harmless: A `once` tool that needs no approval even after the task has read untrusted content.
        scope: The arguments that a packet's scope applies to, each with its kind: `path`, `host` or `id`.
        timeout: For one call: seconds, or text such as `30s`.
        thread: Runs it in a thread, which can't be killed, for code that can't leave this process.
        undo: Reverses a call on rollback.
        fallback: Is called in its place when it is unavailable.
        breaker: Stops calling it after repeated failures.
        rate: Limits its calls over all the tasks of a run.
    """
    for setting in settings:
        if setting not in KEYWORDS:
            raise ConfigError(f'A tool has no setting "{setting}". {suggest(setting, KEYWORDS)}')
    decorator = _Decorator(settings)
    return decorator if fn is None else decorator(fn)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Builtin(Tool):
    """A built-in tool. It always declares its effect, and never gets the run's `deps`."""

    declares_effect: bool = True
    vet: Function | None = None
    """Takes the call's arguments and may raise ToolError, so that nobody is asked to approve what would be refused."""

    def bind(self, arguments: str, context: ToolContext) -> dict[str, Any]:
        # Built-in tools have no use for the run's clients, which may be unable to leave this process.
        bound = super().bind(arguments, replace(context, deps=None))
        if self.vet is not None:
            self.vet(**bound)
        return bound


def root_of(tool: str, root: str | PathLike[str]) -> Path:
    """The absolute path of the folder that a built-in tool was given. Raises ConfigError if it is not a path."""
    if not isinstance(root, str | PathLike) or "\0" in str(root):
        raise ConfigError(f"{tool} takes the path of a folder, not {root!r}.")
    return Path(root).expanduser().absolute()
