"""Routes by a function of the user's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError, suggest
from chargehand.routing.cases import Case
from chargehand.routing.routers import Filter, Router, listed
from chargehand.tools.callables import name_of
from chargehand.tools.pool import Raised


@dataclass(frozen=True)
class Function(Filter):
    code: Callable[..., Any]
    name: str

    async def keep(self, case: Case, names: list[str]) -> tuple[list[str] | None, str]:
        who, workers = f'router "{self.name}"', case.panel.workers
        try:
            said = await case.call(self.code, case.task, list(names))
        except StoreError:
            raise
        except ChargehandError as error:
            cause = f"{error.type_name}: {error.message}".removesuffix(": ") if isinstance(error, Raised) else error
            raise ChargehandError(f"The {who} failed: {cause}") from error
        if said is None:
            return None, f"{who} made no choice"
        targets = list(said) if isinstance(said, list | tuple | set | frozenset) else [said]
        for target in targets:
            if not isinstance(target, str):
                kind = type(target).__name__
                raise ChargehandError(f"The {who} must return a name, a list of names or None, not {kind}.")
            if target not in workers and not case.panel.named([target], workers):
                raise ChargehandError(f'The {who} chose an unknown "{target[:80]}". {suggest(target[:80], names)}')
        if not targets:
            return [], f"{who} allows no worker"
        if kept := case.panel.named(targets, names):
            return kept, f"{who} chose {listed(kept)}"
        return None, f"{who} chose {listed(targets)}, which can't take it"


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
    return Function(value, name)
