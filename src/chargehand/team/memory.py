"""What anyone can do to teams' long-term memory: look, add and delete."""

import os
import time
from collections.abc import Sequence
from typing import Literal, get_args

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.values import digest
from chargehand.store import Store
from chargehand.store.memories import Kind, Lesson, Remembered, unknown
from chargehand.store.secrets import Redactor
from chargehand.team import settings

LONGEST = {"fact": 1000, "rule": 500}


class Memory:
    """The memory of one store, in which each team has its own under its name. `docs/memory.md` has the rest."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self._store = store

    def list(
        self, team: str | None = None, *, kind: Kind | None = None, query: str | None = None
    ) -> Sequence[Remembered]:
        """Newest first or, with a `query`, what shares a word with it, the most relevant first."""
        if team is not None:
            settings.name("A team's name", team)
        if kind is not None:
            settings.one_of(*get_args(Kind))("kind", kind)
        if not isinstance(query, str | None):
            raise ConfigError(f"A query is text, not {repr(query)[:80]}.")
        with Store(self._store) as store:
            if not store.exists:
                return []
            return store.memories.list(team, kind) if query is None else store.memories.search(query, team, kind)

    def add(self, team: str, text: str, *, kind: Literal["fact", "rule"] = "fact") -> Remembered:
        """It applies to each later run of the team. Adding the same again returns the entry that is there."""
        settings.name("A team's name", team)
        settings.one_of(*LONGEST)("kind", kind)
        if not isinstance(text, str) or not 0 < len(text.strip()) <= LONGEST[kind]:
            raise ConfigError(f"A {kind} must be text of 1 to {LONGEST[kind]:,} characters.")
        with Store(self._store) as store:
            text = Redactor()(text).strip().encode(errors="replace").decode()
            key = digest("added", kind, text.casefold().split())
            return store.memories.add(team, Lesson(key, kind, text), time.time())

    def delete(self, *ids: int) -> None:
        """Erases these entries from the file, or none if one is unknown. Runs' journals keep what they recorded."""
        for id in ids:
            if not isinstance(id, int) or isinstance(id, bool):
                raise ConfigError(f"An entry's id is a whole number, not {repr(id)[:80]}.")
        if ids:
            with Store(self._store) as store:
                if not store.exists:
                    raise unknown(ids[0])
                store.memories.delete(dict.fromkeys(ids))
