"""What each keyword of a worker may hold, and which of them go together."""

import inspect
from dataclasses import fields
from typing import TYPE_CHECKING, get_args

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Rate, count, seconds
from chargehand.contracts.policies import Context, OnUntrusted
from chargehand.contracts.tooling import Effect
from chargehand.steps.crew import CiteBy, Evidence
from chargehand.steps.packets import read_budget
from chargehand.team import adapting, settings
from chargehand.team.toolbelt import read_tools
from chargehand.tools.callables import is_async
from chargehand.tools.pool.setups import arguments_of
from chargehand.tools.pool.terms import IDLE_SECONDS

if TYPE_CHECKING:
    from chargehand.team.workers import Worker

_MODEL_ONLY = (
    *("instructions", "rules", "tools", "model", "fallback_models", "ask", "max_turns", "context"),
    *("evidence", "cite_by", "verifier", "search_first", "read_first", "tiers", "cache"),
)
_FUNCTION_ONLY = ("effect", "heartbeat", "trusted", "setup", "warm", "idle", "batch")
_OWN_CODE_ONLY = ("setup", "warm", "idle", "batch", "peers")
_ONLY_WITH = {"env": "command", "headers": "a2a"}
_HARMLESS = (("evidence", "off"), ("trusted", True))
_MOST_WARM = 256


def source_of(worker: "Worker") -> str:
    """The keyword that says who does its work, if that is not written here."""
    given = [key for key in (*adapting.KINDS, "agent_file") if getattr(worker, key) is not None]
    # A copy of a worker is given the function that was made for it.
    if given and worker.function is not None and adapting.adapted_in(worker.function) is None:
        given.insert(0, "function")
    if len(given) > 1:
        raise settings.SettingError(f'worker "{worker.name}" has both {given[0]} and {given[1]}. Keep one.', given[1])
    for key, needed in _ONLY_WITH.items():
        if getattr(worker, key) is not None and needed not in given:
            raise settings.SettingError(f'worker "{worker.name}" has no {needed}, so it takes no {key}.', key)
    return given[0] if given else ""


def check_pool(worker: "Worker") -> None:
    if worker.concurrency is not None and worker.warm > worker.concurrency:
        message = f"it can't keep {worker.warm} warm, as its concurrency is {worker.concurrency}."
        raise settings.SettingError(f'worker "{worker.name}": {message}', "warm")
    if worker.warm > _MOST_WARM:
        raise settings.SettingError(f'worker "{worker.name}": warm can be at most {_MOST_WARM}.', "warm")
    if worker.function is not None and (worker.thread or is_async(worker.function)):
        useless = {"warm": worker.warm > 1 or not (worker.warm or worker.setup), "idle": worker.idle != IDLE_SECONDS}
        for key in filter(useless.get, useless):
            cause = "an async or `thread` function has one instance for the whole run"
            raise settings.SettingError(f'worker "{worker.name}": {cause}, so this {key} would do nothing.', key)
    if worker.batch is not None and worker.effect == "once":
        message = "a `once` worker takes no batch, since one failure would leave all of it in doubt."
        raise settings.SettingError(f'worker "{worker.name}": {message}', "batch")


def check_kind(worker: "Worker", source: str) -> None:
    """A keyword that would have no effect on this kind of worker is a mistake."""
    idle: tuple[str, ...]
    if source in adapting.KINDS:
        kind, idle = adapting.KINDS[source], (*_MODEL_ONLY, *_OWN_CODE_ONLY, "person")
        if (made := adapting.adapted_in(worker.function)) and made.adapter.counts_turns:
            idle = tuple(key for key in idle if key != "max_turns")
    elif worker.function is not None:
        kind, idle = "a function", (*_MODEL_ONLY, "person")
    elif worker.person:
        kind, idle = "a person", (*_MODEL_ONLY, *_FUNCTION_ONLY, "timeout", "concurrency", "agent_file")
    else:
        kind, idle = "a model", _FUNCTION_ONLY
    if kind != "a model" and (worker.person or worker.effect != "once"):
        idle += ("on_untrusted",)
    for field in fields(worker):
        value = getattr(worker, field.name)
        if field.name in idle and value != field.default and (field.name, value) not in _HARMLESS:
            raise settings.SettingError(f'worker "{worker.name}" is {kind}, so it takes no {field.name}.', field.name)
    unseen = "whose tools are its own" if source else "which calls no tools"
    for point in worker.guardrails or ():
        if point != "output" and (worker.function is not None or worker.person):
            message = f'worker "{worker.name}" is {kind}, {unseen}, so it takes no guardrail on {point}.'
            raise settings.SettingError(message, "guardrails", point)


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


RULES: dict[str, settings.Rule] = {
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
