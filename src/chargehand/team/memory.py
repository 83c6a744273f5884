"""`Memory`: lists, adds and deletes the entries in teams' long-term memory."""

import os
import time
from collections.abc import Sequence
from typing import Literal, get_args

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import digest
from chargehand.spec import fields
from chargehand.spec.fields import checked_user
from chargehand.store import Store
from chargehand.store.memory import MemoryKind, NewMemory, Remembered, unknown_memory
from chargehand.store.redaction import Redactor

MAX_CHARS = {"fact": 1000, "rule": 500}


class Memory:
    """The memory of one store, kept apart for each team's name. See `docs/guides/context-and-memory.md`."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self._store = store

    def list(
        self,
        team: str | None = None,
        *,
        kind: MemoryKind | None = None,
        query: str | None = None,
        user: str | None = None,
    ) -> Sequence[Remembered]:
        """Entries, newest first. With a `query`, the entries that share a word with it, the most relevant first.

        With a `user`, only that user's own entries.
        """
        users = [] if checked_user(user) is None else [user]
        if team is not None:
            fields.name("A team's name", team)
        if kind is not None:
            fields.one_of(*get_args(MemoryKind))("kind", kind)
        if not isinstance(query, str | None):
            raise ConfigError(f"A query is text, not {repr(query)[:80]}.")
        with Store(self._store) as store:
            if not store.exists:
                return []
            if query is None:
                return store.memories.list(team, kind, users=users)
            return store.memories.search(query, team, kind, users=users)

    def add(
        self, team: str, text: str, *, kind: Literal["fact", "rule"] = "fact", user: str | None = None
    ) -> Remembered:
        """Adds a fact or a rule for every later run of the team, or only for the runs of `user`.

        Adding the same text again returns the existing entry.
        """
        checked_user(user)
        fields.name("A team's name", team)
        fields.one_of(*MAX_CHARS)("kind", kind)
        if not isinstance(text, str) or not 0 < len(text.strip()) <= MAX_CHARS[kind]:
            raise ConfigError(f"A {kind} must be text of 1 to {MAX_CHARS[kind]:,} characters.")
        with Store(self._store) as store:
            text = Redactor()(text).strip().encode(errors="replace").decode()
            key = digest("added", kind, text.casefold().split(), *([user] if user else []))
            return store.memories.add(team, NewMemory(key, kind, text, owner=user), time.time())

    def delete(self, *ids: int) -> None:
        """Erases these entries from the store, or none if one is unknown. Runs' journals keep what they recorded."""
        for id in ids:
            if not isinstance(id, int) or isinstance(id, bool):
                raise ConfigError(f"An entry's id is a whole number, not {repr(id)[:80]}.")
        if ids:
            with Store(self._store) as store:
                if not store.exists:
                    raise unknown_memory(ids[0])
                store.memories.delete(dict.fromkeys(ids))
