"""A worker: a model with tools, a plain function, an agent from elsewhere, or a person."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, get_args, overload

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Budget, Rate, count, seconds
from chargehand.contracts.policies import Context, OnUntrusted
from chargehand.contracts.tooling import Effect
from chargehand.models import Model
from chargehand.steps.crew import CiteBy, Evidence
from chargehand.steps.packets import read_budget, unknown_key
from chargehand.team import adapting, settings
from chargehand.team.toolbelt import ToolEntry, read_tools
from chargehand.tools import Tool
from chargehand.tools.callables import docstring_of, is_async, name_of
from chargehand.tools.folder import Folder
from chargehand.tools.pool.setups import arguments_of
from chargehand.tools.pool.terms import IDLE_SECONDS

_MODEL_ONLY = (
    *("instructions", "rules", "tools", "model", "fallback_models", "ask", "max_turns", "context"),
    *("evidence", "cite_by", "verifier", "search_first", "read_first", "on_untrusted", "tiers", "cache"),
)
_FUNCTION_ONLY = ("effect", "heartbeat", "trusted", "setup", "warm", "idle", "batch")
_OWN_CODE_ONLY = ("setup", "warm", "idle", "batch", "peers")
_ONLY_WITH = {"env": "command", "headers": "a2a"}
_HARMLESS = (("evidence", "off"), ("trusted", True))
_MOST_WARM = 256

Guardrails = Mapping[str, Callable[..., Any] | Sequence[Callable[..., Any]]]


@dataclass(frozen=True, eq=False, repr=False)
class Worker(settings.Keywords):
    """Does one bounded task at a time, and sees only that task's packet. `docs/teams.md` has every keyword."""

    name: str
    description: str = ""
    _: KW_ONLY
    instructions: str = ""
    rules: Sequence[str] = ()
    tools: Sequence[ToolEntry | Sequence[Tool]] = ()
    output: Any = None
    model: str | Model | None = None
    fallback_models: Sequence[str | Model] = ()
    evidence: Evidence = "optional"
    cite_by: CiteBy | None = None
    verifier: str | Model | bool | None = None
    guardrails: Guardrails | None = None
    on_untrusted: OnUntrusted | None = None
    trusted: bool | None = None
    context: Context = "packet"
    ask: bool = False
    search_first: bool = False
    read_first: bool = False
    max_turns: int = 20
    function: Callable[..., Any] | None = None
    effect: Effect = "idempotent"
    heartbeat: float | str | None = None
    thread: bool = False
    person: bool = False
    timeout: float | str | None = None
    attempts: int = 3
    backoff: float | str = 0.5
    fallback: Sequence[str] = ()
    undo: Callable[..., Any] | None = None
    budget: Budget | None = None
    breaker: Breaker | None = None
    rate: Rate | None = None
    capabilities: Sequence[str] = ()
    examples: Sequence[str] = ()
    concurrency: int | None = None
    tiers: Sequence[str | Model] = ()
    cache: bool | None = None
    setup: Callable[..., Any] | None = None
    warm: int = 1
    idle: float | str = IDLE_SECONDS
    batch: int | None = None
    pool: str | None = None
    on: Sequence[str] = ()
    peers: Sequence[str] = ()
    agent: Any = None
    command: str | Sequence[str] | adapting.Placed | None = None
    env: Mapping[str, str] | None = None
    a2a: str | None = None
    headers: Mapping[str, str] | None = None
    agent_file: str | os.PathLike[str] | adapting.Placed | None = None

    def __post_init__(self) -> None:
        source = self._source()
        if source == "agent_file":
            self._read_file()
        settings.settle(self, "worker", _RULES)
        if source in adapting.KINDS:
            self._adapt(source)
        if self.trusted is None:
            vars(self).update(trusted=source not in adapting.KINDS)
        self._check_kind(source)
        self._check_pool()
        settings.check_tiers(self, "worker")
        for key in ("search_first", "read_first"):
            if getattr(self, key) and self.folder is None:
                raise settings.SettingError(f'worker "{self.name}": {key} needs the `files` tools.', key)
        if self.function is not None:
            vars(self).update(__wrapped__=self.function, __doc__=self.function.__doc__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A function worker is still its function, for tests and for other code."""
        if self.function is None:
            raise TypeError(f'Worker "{self.name}" has no function. Run it in a Supervisor.')
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"

    @property
    def folder(self) -> Folder | None:
        return next((each for each in self.tools if isinstance(each, Folder)), None)

    def _source(self) -> str:
        """The keyword that says who does its work, if that is not written here."""
        given = [key for key in (*adapting.KINDS, "agent_file") if getattr(self, key) is not None]
        # A copy of a worker is given the function that was made for it.
        if given and self.function is not None and adapting.adapted_in(self.function) is None:
            given.insert(0, "function")
        if len(given) > 1:
            raise settings.SettingError(f'worker "{self.name}" has both {given[0]} and {given[1]}. Keep one.', given[1])
        for key, needed in _ONLY_WITH.items():
            if getattr(self, key) is not None and needed not in given:
                raise settings.SettingError(f'worker "{self.name}" has no {needed}, so it takes no {key}.', key)
        return given[0] if given else ""

    def _read_file(self) -> None:
        from chargehand.team.agent_file import AgentFileWarning, read_agent_file, warnings_of

        overridden = self._given - {"description"} | ({"description"} if self.description else set())
        with settings.blamed(self, "worker", "agent_file"):
            kept, keywords = read_agent_file(self.agent_file, overridden)
        # A copy has been warned of, and a team file does it with its own line.
        new = kept is not self.agent_file and not isinstance(self.agent_file, adapting.Placed)
        vars(self).update(keywords, agent_file=kept)
        for warning in warnings_of(self) if new else ():
            warnings.warn(warning, AgentFileWarning, stacklevel=4)

    def _adapt(self, source: str) -> None:
        if self.function is None or isinstance(self.function, adapting.Adapted):
            with settings.blamed(self, "worker", source):
                made = adapting.adapt(source, self)
            vars(self).update(function=made, description=self.description or made.adapter.description)

    def _check_pool(self) -> None:
        if self.concurrency is not None and self.warm > self.concurrency:
            message = f"it can't keep {self.warm} warm, as its concurrency is {self.concurrency}."
            raise settings.SettingError(f'worker "{self.name}": {message}', "warm")
        if self.warm > _MOST_WARM:
            raise settings.SettingError(f'worker "{self.name}": warm can be at most {_MOST_WARM}.', "warm")
        if self.function is not None and (self.thread or is_async(self.function)):
            useless = {"warm": self.warm > 1 or not (self.warm or self.setup), "idle": self.idle != IDLE_SECONDS}
            for key in filter(useless.get, useless):
                cause = "an async or `thread` function has one instance for the whole run"
                raise settings.SettingError(f'worker "{self.name}": {cause}, so this {key} would do nothing.', key)
        if self.batch is not None and self.effect == "once":
            message = "a `once` worker takes no batch, since one failure would leave all of it in doubt."
            raise settings.SettingError(f'worker "{self.name}": {message}', "batch")

    def _check_kind(self, source: str) -> None:
        """A keyword that would have no effect on this kind of worker is a mistake."""
        idle: tuple[str, ...]
        if source in adapting.KINDS:
            kind, idle = adapting.KINDS[source], (*_MODEL_ONLY, *_OWN_CODE_ONLY, "person")
            if (made := adapting.adapted_in(self.function)) and made.adapter.counts_turns:
                idle = tuple(key for key in idle if key != "max_turns")
        elif self.function is not None:
            kind, idle = "a function", (*_MODEL_ONLY, "person")
        elif self.person:
            kind, idle = "a person", (*_MODEL_ONLY, *_FUNCTION_ONLY, "timeout", "concurrency", "agent_file")
        else:
            kind, idle = "a model", _FUNCTION_ONLY
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in idle and value != field.default and (field.name, value) not in _HARMLESS:
                raise settings.SettingError(f'worker "{self.name}" is {kind}, so it takes no {field.name}.', field.name)
        unseen = "whose tools are its own" if source else "which calls no tools"
        for point in self.guardrails or ():
            if point != "output" and (self.function is not None or self.person):
                message = f'worker "{self.name}" is {kind}, {unseen}, so it takes no guardrail on {point}.'
                raise settings.SettingError(message, "guardrails", point)


def summary_of(function: Callable[..., Any]) -> str:
    """The first paragraph of its docstring."""
    return docstring_of(function).split("\n\n")[0].replace("\n", " ")


def _function(key: str, value: object) -> object:
    function = settings.code(key, value)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ConfigError(f"its {key} must take one argument, the task.") from None
    except ValueError:
        pass  # a builtin with no signature to check
    return function


def _setup(key: str, value: object) -> object:
    arguments_of(settings.code(key, value), None)
    return value


_RULES: dict[str, settings.Rule] = {
    "name": settings.name,
    "description": settings.text,
    "instructions": settings.text,
    "tools": read_tools,
    "output": settings.output,
    "model": settings.model,
    "fallback_models": settings.list_of(settings.model),
    "evidence": settings.one_of(*get_args(Evidence)),
    "cite_by": settings.one_of(*get_args(CiteBy)),
    "verifier": settings.verifier,
    "guardrails": settings.guardrails("arguments", "result", "output"),
    "on_untrusted": settings.one_of(*get_args(OnUntrusted)),
    "trusted": settings.flag,
    "context": settings.one_of(*get_args(Context)),
    "rules": settings.one_or_more(settings.text),
    "read_first": settings.flag,
    "ask": settings.flag,
    "search_first": settings.flag,
    "max_turns": count,
    "function": _function,
    "effect": settings.one_of(*get_args(Effect)),
    "heartbeat": seconds,
    "thread": settings.flag,
    "person": settings.flag,
    "timeout": seconds,
    "attempts": count,
    "backoff": settings.pause,
    "fallback": settings.list_of(settings.name),
    "undo": settings.code,
    "budget": read_budget,
    "breaker": settings.kind(Breaker, "a Breaker"),
    "rate": settings.kind(Rate, "a Rate"),
    "capabilities": settings.one_or_more(settings.name),
    "examples": settings.one_or_more(settings.text),
    "concurrency": count,
    "tiers": settings.list_of(settings.model),
    "cache": settings.flag,
    "setup": _setup,
    "warm": settings.zero_or_more,
    "idle": seconds,
    "batch": count,
    "pool": settings.name,
    "on": settings.one_or_more(settings.text),
    "peers": settings.one_or_more(settings.name),
    "command": adapting.read_command,
    "env": adapting.read_variables,
    "a2a": settings.kind(str, "a URL"),
    "headers": adapting.read_variables,
}


@overload
def worker(function: Callable[..., Any], /, **keywords: Any) -> Worker: ...


@overload
def worker(**keywords: Any) -> Callable[[Callable[..., Any]], Worker]: ...


def worker(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Makes a function a worker, named after it and described by its docstring. It takes `Worker`'s keywords."""
    for key in keywords:
        if key not in _RULES or key == "function":
            raise ConfigError(f"@worker: {unknown_key(key, _RULES.keys() - {'function'})}")

    def decorate(function: Callable[..., Any]) -> Worker:
        if not callable(function):
            raise ConfigError(
                f'@worker takes a function, not {function!r}. Settings are keywords: @worker(name="...").'
            )
        defaults: dict[str, Any] = {"name": name_of(function).strip("<>"), "description": summary_of(function)}
        return Worker(**defaults | keywords, function=function)

    return decorate if function is None else decorate(function)
