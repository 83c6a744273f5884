"""Routes by conditions on the packet.

Routes by a function of the user's.

Sends tasks with the same key to the same worker.

Prefers the workers that did best in the team's earlier runs.
"""

import asyncio
import inspect
import json
import math
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal, get_args

from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError, suggest
from chargehand.contracts.limits import amount, count
from chargehand.contracts.policies import WorkerStats
from chargehand.process.callables import name_of
from chargehand.process.errors import UserCodeError
from chargehand.routing.base import Filter, Preference, Ranks, Router, RoutingRequest, field_of, format_names
from chargehand.workspace.scope import ScopeMatcher

LONGEST_INLINE = 2000
"""A pattern as plain as `.*x` takes quadratic time, so a longer objective is searched where that can be killed."""
SEARCH_SECONDS = 30.0
Wanted = tuple[tuple[str, tuple[Any, ...]], ...]
"""Paths, each with the values that it may lead to."""
_KEY = re.compile(r"item|(inputs|item)\.[^.].{0,200}")
Measure = Literal["success", "cost", "latency"]


@dataclass(frozen=True, eq=False)
class Rule(Filter):
    targets: tuple[str, ...]
    objective: re.Pattern[str] | None
    inputs: Wanted
    item: Wanted
    scope: ScopeMatcher | None
    reason: str

    async def keep(self, case: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        holds = (
            _has(case.task.inputs, self.inputs)
            and _has(case.task.item, self.item)
            and self._covers(case)
            and await self._matches(case)
        )
        kept = case.routing_ctx.named(self.targets, names) if holds else []
        return (kept, self.reason) if kept else (None, "no rule applies")

    def _covers(self, case: RoutingRequest) -> bool:
        if self.scope is None:
            return True
        paths = case.paths()
        return bool(paths) and all(self.scope.admits(posixpath.normpath(path)) for path in paths)

    async def _matches(self, case: RoutingRequest) -> bool:
        text, memo = case.task.objective, case.routing_ctx.memo
        if self.objective is None or (len(text) <= LONGEST_INLINE and _is_tame(self.objective)):
            return self.objective is None or _found(self.objective, text)
        # The tasks of a fan-out have one objective, and share one search.
        async with memo.setdefault((self, text, "lock"), asyncio.Lock()):
            if (self, text) not in memo:
                try:
                    async with asyncio.timeout(SEARCH_SECONDS):
                        memo[self, text] = await case.call(_found, self.objective, text)
                except TimeoutError:
                    memo[self, text] = None
        if memo[self, text] is None:
            raise ChargehandError(
                f"The rule on /{self.objective.pattern[:60]}/ was stopped after searching the objective for "
                f"{SEARCH_SECONDS:g} s. Write the pattern so that its repeats can't match the same text."
            )
        return bool(memo[self, text])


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
    of_inputs = _wanted("inputs", inputs or {})
    of_item = _wanted("item", {} if item is None else item if isinstance(item, Mapping) else {"": item})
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


def _wanted(key: str, fields: Mapping[Any, Any], above: str = "") -> Wanted:
    wanted: Wanted = ()
    for name, value in fields.items():
        path, values = f"{above}{name}", tuple(value) if isinstance(value, list | tuple | set) else (value,)
        if isinstance(value, Mapping) and value:
            wanted += _wanted(key, value, f"{path}.")
        elif values and all(isinstance(each, str | int | float | None) for each in values):
            wanted += ((path, values),)
        else:
            where = f"{key}.{path}".removesuffix(".")
            raise ConfigError(f"rule: {where} must be text, a number, true, false, null or a list of those.")
    return wanted


def _has(value: object, wanted: Wanted) -> bool:
    return all(_among(field_of(value, path), values) for path, values in wanted)


def _among(found: object, values: tuple[Any, ...]) -> bool:
    """To Python, True is equal to 1."""
    return any(found == each and isinstance(found, bool) == isinstance(each, bool) for each in values)


@lru_cache(maxsize=256)
def _is_tame(pattern: re.Pattern[str]) -> bool:
    """Whether a search takes quadratic time at worst: one repeat, not of a group, few choices and no back-reference.

    It errs towards no, which only costs a trip to another process.
    """
    text = re.sub(r"\\[^1-9]", "x", pattern.pattern)
    if pattern.flags & re.VERBOSE or re.search(r"\)[*+{]|\\[1-9]|\(\?[^:]", text):
        return False
    return len(re.findall(r"[*+{]", text)) <= 1 and len(re.findall(r"\(\??|\?", text)) <= 3


def _found(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.search(text) is not None


@dataclass(frozen=True)
class FunctionRouter(Filter):
    code: Callable[..., Any]
    name: str

    async def keep(self, case: RoutingRequest, names: list[str]) -> tuple[list[str] | None, str]:
        who, workers = f'router "{self.name}"', case.routing_ctx.workers
        try:
            said = await case.call(self.code, case.task, list(names))
        except StoreError:
            raise
        except ChargehandError as error:
            cause = (
                f"{error.type_name}: {error.message}".removesuffix(": ") if isinstance(error, UserCodeError) else error
            )
            raise ChargehandError(f"The {who} failed: {cause}") from error
        if said is None:
            return None, f"{who} made no choice"
        targets = list(said) if isinstance(said, list | tuple | set | frozenset) else [said]
        for target in targets:
            if not isinstance(target, str):
                kind = type(target).__name__
                raise ChargehandError(f"The {who} must return a name, a list of names or None, not {kind}.")
            if target not in workers and not case.routing_ctx.named([target], workers):
                raise ChargehandError(f'The {who} chose an unknown "{target[:80]}". {suggest(target[:80], names)}')
        if not targets:
            return [], f"{who} allows no worker"
        if kept := case.routing_ctx.named(targets, names):
            return kept, f"{who} chose {format_names(kept)}"
        return None, f"{who} chose {format_names(targets)}, which can't take it"


def as_router(value: object) -> Router:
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


@dataclass(frozen=True)
class _Affinity(Preference):
    key: str

    def rank(self, case: RoutingRequest, names: list[str]) -> tuple[Ranks, str]:
        """Rendezvous hashing: adding or removing a worker moves only the keys that it gains or had."""
        source, _, path = self.key.partition(".")
        value = field_of(case.task.item if source == "item" else case.task.inputs, path)
        if value is None:
            return [names], f"it has no {self.key}"
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        seed = blake2b(text.encode(errors="replace")).digest()
        ordered = sorted(names, key=lambda name: blake2b(seed + name.encode()).digest())
        return [[name] for name in ordered], f'its {self.key} has an affinity for "{ordered[0]}"'


def affinity(key: str) -> Router:
    """Prefers the same worker for the same value of `key`, such as `inputs.customer` or `item.id`, in every run."""
    if not isinstance(key, str) or not _KEY.fullmatch(key):
        raise ConfigError(f"affinity: the key must be inputs.NAME, item.FIELD or item, not {key!r:.80}.")
    return _Affinity(key)


@dataclass(frozen=True)
class _TrackRecord(Preference):
    by: Measure
    min_attempts: int
    tolerance: float

    def rank(self, case: RoutingRequest, names: list[str]) -> tuple[Ranks, str]:
        routing_ctx = case.routing_ctx
        tallies = {
            name: routing_ctx.experience.tallies.get(routing_ctx.workers[name].key, WorkerStats()) for name in names
        }
        known = {name: tally for name, tally in tallies.items() if tally.attempts >= self.min_attempts}
        if len(known) < 2:
            return [names], "too few workers have a track record"
        unit = self._unit(list(known.values()))
        spent = {
            name: getattr(each, unit) / each.successes if each.successes else math.inf for name, each in known.items()
        }
        ranks: Ranks = []
        for name in sorted(known, key=spent.__getitem__):
            if not ranks or spent[name] > spent[ranks[-1][0]] * (1 + self.tolerance):
                ranks.append([])
            ranks[-1].append(name)
        best = ranks[0][0]
        figure = f"{spent[best]:,.3g}" if spent[best] < 100 else f"{spent[best]:,.0f}"
        reason = f'"{best}" has the best record for {self.by} ({figure} {unit} for each success)'
        if not known[best].successes:
            reason = "no worker has succeeded yet"
        if untried := [name for name in names if name not in known]:
            reason += f", and {format_names(untried)} had too few attempts to judge"
        ranks[0] += untried
        return ranks, reason

    def _unit(self, tallies: list[WorkerStats]) -> str:
        """A model with no price is not free, so money is compared only where every model has one."""
        if self.by == "cost":
            return "usd" if all(each.usd or not each.tokens for each in tallies) else "tokens"
        return "attempts" if self.by == "success" else "seconds"


def track_record(by: Measure = "success", *, min_attempts: int = 5, tolerance: float = 0.1) -> Router:
    """Prefers the workers that took the fewest attempts, or the least money or time, for each past success.

    Args:
        min_attempts: A worker with fewer is tied with the best, so that it gets tried.
        tolerance: Those within this share of the best are tied with it.
    """
    if by not in get_args(Measure):
        raise ConfigError(f"track_record can't go by {by!r:.80}. {suggest(str(by), get_args(Measure))}")
    return _TrackRecord(
        by, count("track_record: min_attempts", min_attempts), amount("track_record: tolerance", tolerance)
    )
