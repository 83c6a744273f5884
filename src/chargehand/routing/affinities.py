"""Sends tasks with the same key to the same worker."""

import json
import re
from dataclasses import dataclass
from hashlib import blake2b

from chargehand.contracts.errors import ConfigError
from chargehand.routing.cases import Case, field_of
from chargehand.routing.routers import Preference, Ranks, Router

_KEY = re.compile(r"item|(inputs|item)\.[^.].{0,200}")


@dataclass(frozen=True)
class _Affinity(Preference):
    key: str

    def rank(self, case: Case, names: list[str]) -> tuple[Ranks, str]:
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
