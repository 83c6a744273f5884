"""The store as the viewer holds it open, with the few runs that are being looked at."""

import os
from collections import OrderedDict

from chargehand.store import Store
from chargehand.store.sqlite import Sqlite
from chargehand.team.session import Location
from chargehand.web.standing import Command, Needs
from chargehand.web.watched import Watched

MOST_OPEN = 4
PATIENCE = 2.0
"""Seconds to wait for a store's server. The page says that it is away, and asks again."""


class Shelf:
    """For one thread at a time."""

    def __init__(self, location: Location, command: Command) -> None:
        self.command = command
        self.needs: dict[str, tuple[float, Needs]] = {}
        """What each run in the inbox needed, and when it had last been updated."""
        self.opened: OrderedDict[str, Watched] = OrderedDict()
        self._store = Store(location)
        self._file: tuple[os.PathLike[str], os.stat_result] | None = None
        self.store().list(1)  # A store that can't be read is reported now, and not on every page.

    def store(self) -> Store:
        """A folder that is deleted and made again is a new store, which the old connection would never show."""
        if self._file is not None and not _is_still(*self._file):
            self.close()
            self._store = Store(self._store.location)
        if self._file is None and self._store.exists:
            database = self._store.database
            database.patience = PATIENCE
            if isinstance(database, Sqlite):
                self._file = database.path, database.path.stat()
        return self._store

    def run(self, id: str) -> Watched:
        """As it stands now."""
        store = self.store()
        journal = store.open(id, kept=False)
        run = self.opened.pop(id, None)
        if run is None or run.journal.run != journal.run or not run.advance():
            run = Watched(journal)
        self.opened[id] = run
        if len(self.opened) > MOST_OPEN:
            self.opened.popitem(last=False)
        return run

    def close(self) -> None:
        self._store.__exit__(None, None, None)
        self.opened.clear()
        self.needs.clear()
        self._file = None


def _is_still(path: os.PathLike[str], before: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), before)
    except OSError:
        return False
