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
LONGEST_USER = 200


def checked_user(user: object) -> str | None:
    """Raises ConfigError for what can't be a user's name. A blank one would share what belongs to no user."""
    if user is None:
        return None
    if not (isinstance(user, str) and user.strip() and user.isprintable() and len(user) <= LONGEST_USER):
        raise ConfigError(f"user must be text of 1 to {LONGEST_USER} printable characters, not {repr(user)[:80]}.")
    if Redactor()(user) != user:
        raise ConfigError("user is recorded as it is, and this one holds a secret. Give a name or an id instead.")
    return user


class Memory:
    """The memory of one store, in which each team has its own under its name. `docs/memory.md` has the rest."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self._store = store

    def list(
        self, team: str | None = None, *, kind: Kind | None = None, query: str | None = None, user: str | None = None
    ) -> Sequence[Remembered]:
        """Newest first or, with a `query`, what shares a word with it, the most relevant first.

        With a `user`, only that user's own entries.
        """
        users = [] if checked_user(user) is None else [user]
        if team is not None:
            settings.name("A team's name", team)
        if kind is not None:
            settings.one_of(*get_args(Kind))("kind", kind)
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
        """It applies to each later run of the team, or only to those for `user`.

        Adding the same again returns the entry that is there.
        """
        checked_user(user)
        settings.name("A team's name", team)
        settings.one_of(*LONGEST)("kind", kind)
        if not isinstance(text, str) or not 0 < len(text.strip()) <= LONGEST[kind]:
            raise ConfigError(f"A {kind} must be text of 1 to {LONGEST[kind]:,} characters.")
        with Store(self._store) as store:
            text = Redactor()(text).strip().encode(errors="replace").decode()
            key = digest("added", kind, text.casefold().split(), *([user] if user else []))
            return store.memories.add(team, Lesson(key, kind, text, owner=user), time.time())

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
