"""Routers that filter workers: rules with conditions on the packet, and a user's own functions."""

import asyncio
import inspect
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError, suggest
from chargehand.process.callables import name_of
from chargehand.process.errors import UserCodeError
from chargehand.routing.base import Filter, Router, RoutingRequest, field_of, format_names
from chargehand.workspace.scope import ScopeMatcher

_MAX_INLINE_CHARS = 2000
"""Even `.*x` takes quadratic time, so a longer objective is searched in a process that can be killed."""
SEARCH_SECONDS = 30.0
_Conditions = tuple[tuple[str, tuple[Any, ...]], ...]
"""Field paths, each with the values that it may have."""


def rule(
    to: str | Sequence[str],
    *,
    objective: str | re.Pattern[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    item: Any = None,
    scope: str | Sequence[str] | None = None,
) -> Router:
    """Sends what meets all the conditions to a worker, a capability or a list of them.

    Args:
        objective: A regular expression to find in the objective or goal, in either case.
        inputs: The value that each of these inputs must have, or a list of those that it may have.
        item: The same for the fields of a `for_each` item, or the value of the item itself.
        scope: Paths or glob patterns that the task's whole scope must lie within.
    """
    targets = _texts("to", to, "the name of a worker or a capability")
    if not isinstance(inputs, Mapping | None):
        raise ConfigError(f"rule: inputs must map each name to its value, as {{tier: gold}} does, not {inputs!r:.80}.")
    pattern = None if objective is None else _pattern(objective)
    of_inputs = _conditions("inputs", inputs or {})
    of_item = _conditions("item", {} if item is None else item if isinstance(item, Mapping) else {"": item})
    paths = () if scope is None else _texts("scope", scope, "a path or a glob pattern")
    # The fields are named without their values, which may be private.
    on = [
        *([f"/{pattern.pattern[:60]}/"] if pattern else []),
        *(f"inputs.{path}" for path, _ in of_inputs),
        *(f"item.{path}".removesuffix(".") for path, _ in of_item),
        *(["scope"] if paths else []),
    ]
    reason = f"the rule on {' and '.join(on) or 'every task'} names {format_names(targets)}"
    return Rule(
        targets, pattern, of_inputs, of_item, ScopeMatcher(Path(os.devnull), (paths,)) if paths else None, reason
    )


def as_router(value: object) -> Router:
    """The router for an entry of `routers`. Raises ConfigError."""
    if isinstance(value, Router):
        return value
    if not callable(value):
        raise ConfigError(f"a router must come from chargehand.routing, or be a function, not {value!r:.80}.")
    name = name_of(value)
    if str(getattr(value, "__module__", "")).startswith(f"{__package__}."):
        raise ConfigError(f"{name} makes a router, so call it: {name}(...).")
    try:
        inspect.signature(value).bind(None, None)
    except TypeError:
        raise ConfigError(f'router "{name}" must take two arguments: the task, and the names to choose from.') from None
    except ValueError:
        pass  # Some built-in callables have no signature to check.
    return FunctionRouter(value, name)


@dataclass(frozen=True, eq=False)
class Rule(Filter):
    """The router that `rule` makes."""

    targets: tuple[str, ...]
    objective: re.Pattern[str] | None
    inputs: _Conditions
    item: _Conditions
    scope: ScopeMatcher | None
    reason: str

    async def keep(self, request: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        holds = (
            _has(request.task.inputs, self.inputs)
            and _has(request.task.item, self.item)
            and self._covers(request)
            and await self._matches(request)
        )
        kept = request.routing_ctx.named(self.targets, names) if holds else []
        return (kept, self.reason) if kept else (None, "no rule applies")

    def _covers(self, request: RoutingRequest) -> bool:
        if self.scope is None:
            return True
        paths = request.paths()
        return bool(paths) and all(self.scope.admits(posixpath.normpath(path)) for path in paths)

    async def _matches(self, request: RoutingRequest) -> bool:
        text, memo = request.task.objective, request.routing_ctx.memo
        if self.objective is None or (len(text) <= _MAX_INLINE_CHARS and _is_safe_inline(self.objective)):
            return self.objective is None or _found(self.objective, text)
        # The tasks of a fan-out have one objective, and share one search.
        async with memo.setdefault((self, text, "lock"), asyncio.Lock()):
            if (self, text) not in memo:
                try:
                    async with asyncio.timeout(SEARCH_SECONDS):
                        memo[self, text] = await request.call(_found, self.objective, text)
                except TimeoutError:
                    memo[self, text] = None
        if memo[self, text] is None:
            raise ChargehandError(
                f"The rule on /{self.objective.pattern[:60]}/ was stopped after searching the objective for "
                f"{SEARCH_SECONDS:g} s. Write the pattern so that its repeats can't match the same text."
            )
        return bool(memo[self, text])


@dataclass(frozen=True)
class FunctionRouter(Filter):
    """A user's function of a task and the candidates' names, which returns a name, several names or None."""

    code: Callable[..., Any]
    name: str

    async def keep(self, request: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        who, workers = f'router "{self.name}"', request.routing_ctx.workers
        try:
            choice = await request.call(self.code, request.task, list(names))
        except StoreError:
            raise
        except ChargehandError as error:
            cause = (
                f"{error.type_name}: {error.message}".removesuffix(": ") if isinstance(error, UserCodeError) else error
            )
            raise ChargehandError(f"The {who} failed: {cause}") from error
        if choice is None:
            return None, f"{who} made no choice"
        targets = list(choice) if isinstance(choice, list | tuple | set | frozenset) else [choice]
        for target in targets:
            if not isinstance(target, str):
                kind = type(target).__name__
                raise ChargehandError(f"The {who} must return a name, a list of names or None, not {kind}.")
            if target not in workers and not request.routing_ctx.named([target], workers):
                raise ChargehandError(f'The {who} chose an unknown "{target[:80]}". {suggest(target[:80], names)}')
        if not targets:
            return [], f"{who} allows no worker"
        if kept := request.routing_ctx.named(targets, names):
            return kept, f"{who} chose {format_names(kept)}"
        return None, f"{who} chose {format_names(targets)}, which can't take it"


def _texts(key: str, value: object, what: str) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not texts or not all(isinstance(each, str) and each.strip() and "\0" not in each for each in texts):
        raise ConfigError(f'rule: "{key}" must be {what}, or a list of them, not {value!r:.80}.')
    return texts


def _pattern(objective: object) -> re.Pattern[str]:
    if isinstance(objective, re.Pattern) and isinstance(objective.pattern, str):
        return objective
    if not isinstance(objective, str) or not objective:
        raise ConfigError(
            f'rule: objective must be a regular expression, as "refund|invoice" is, not {objective!r:.80}.'
        )
    try:
        return re.compile(objective, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        cause = f"objective is not a regular expression ({error}). Put \\ before a character that stands for itself."
        raise ConfigError(f"rule: {cause}") from None


def _conditions(key: str, fields: Mapping[Any, Any], above: str = "") -> _Conditions:
    conditions: _Conditions = ()
    for name, value in fields.items():
        path, values = f"{above}{name}", tuple(value) if isinstance(value, list | tuple | set) else (value,)
        if isinstance(value, Mapping) and value:
            conditions += _conditions(key, value, f"{path}.")
        elif values and all(isinstance(each, str | int | float | None) for each in values):
            conditions += ((path, values),)
        else:
            where = f"{key}.{path}".removesuffix(".")
            raise ConfigError(f"rule: {where} must be text, a number, true, false, null or a list of those.")
    return conditions


def _has(value: object, conditions: _Conditions) -> bool:
    return all(_among(field_of(value, path), values) for path, values in conditions)


def _among(found: object, values: tuple[Any, ...]) -> bool:
    """Whether `found` is one of the values. Booleans match only booleans, though to Python True equals 1."""
    return any(found == each and isinstance(found, bool) == isinstance(each, bool) for each in values)


@lru_cache(maxsize=256)
def _is_safe_inline(pattern: re.Pattern[str]) -> bool:
    """Whether a search takes quadratic time at worst: one repeat, not of a group, few choices and no back-reference.

    It errs towards no, which only costs a trip to another process.
    """
    text = re.sub(r"\\[^1-9]", "x", pattern.pattern)
    if pattern.flags & re.VERBOSE or re.search(r"\)[*+{]|\\[1-9]|\(\?[^:]", text):
        return False
    return len(re.findall(r"[*+{]", text)) <= 1 and len(re.findall(r"\(\??|\?", text)) <= 3


def _found(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.search(text) is not None
