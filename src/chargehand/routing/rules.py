"""Routes by conditions on the packet."""

import asyncio
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.routing.cases import Case, field_of
from chargehand.routing.routers import Filter, Router, listed
from chargehand.tools.folder.patterns import Bounds

LONGEST_INLINE = 2000
"""A pattern as plain as `.*x` takes quadratic time, so a longer objective is searched where that can be killed."""
SEARCH_SECONDS = 30.0

Wanted = tuple[tuple[str, tuple[Any, ...]], ...]
"""Paths, each with the values that it may lead to."""


@dataclass(frozen=True, eq=False)
class Rule(Filter):
    targets: tuple[str, ...]
    objective: re.Pattern[str] | None
    inputs: Wanted
    item: Wanted
    scope: Bounds | None
    reason: str

    async def keep(self, case: Case, names: list[str]) -> tuple[list[str] | None, str]:
        holds = (
            _has(case.task.inputs, self.inputs)
            and _has(case.task.item, self.item)
            and self._covers(case)
            and await self._matches(case)
        )
        kept = case.panel.named(self.targets, names) if holds else []
        return (kept, self.reason) if kept else (None, "no rule applies")

    def _covers(self, case: Case) -> bool:
        if self.scope is None:
            return True
        paths = case.paths()
        return bool(paths) and all(self.scope.admits(posixpath.normpath(path)) for path in paths)

    async def _matches(self, case: Case) -> bool:
        text, memo = case.task.objective, case.panel.memo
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
    reason = f"the rule on {' and '.join(on) or 'every task'} names {listed(targets)}"
    return Rule(targets, pattern, of_inputs, of_item, Bounds(Path(os.devnull), (paths,)) if paths else None, reason)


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
