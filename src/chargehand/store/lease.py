"""The lock that makes one process a run's only writer. It is freed the moment its holder dies."""

import fcntl
import os
import time
from abc import ABC, abstractmethod
from pathlib import Path

from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.plans import digest

_TAKE_SECONDS = 0.25
"""How long to try for a lease, since a process that only checks whether a run is live holds the lock briefly."""


_held: set["FileLease"] = set()


class RunBusy(ConfigError):
    """Another process drives the run."""


class Lease(ABC):
    """The right to write one run's journal."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.fence: int | None = None
        """The run's fence under this holder, once that is known."""
        self.lost = False
        """True if the lease lapsed and another process has had the run since, so nothing more can be committed."""

    def take(self) -> None:
        """Takes the lease, or raises RunBusy."""
        self.fence, self.lost, deadline = None, False, 0.0
        while not self._try_take():
            if time.monotonic() > (deadline := deadline or time.monotonic() + _TAKE_SECONDS):
                raise RunBusy(f'Run "{self.id}" is being driven by another process. Wait for it, or cancel it.')
            time.sleep(0.01)

    @abstractmethod
    def held(self) -> bool:
        """Whether any process holds the lease, this one included."""

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def _try_take(self) -> bool: ...


class FileLease(Lease):
    """A lease that is a `flock` on a file in the store's folder."""

    def __init__(self, folder: Path, id: str) -> None:
        super().__init__(id)
        self._path = folder / "leases" / digest(id)
        self._file: int | None = None

    def take(self) -> None:
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            super().take()
        except OSError as error:
            raise StoreError(f"Can't use the store {self._path.parents[1]}: {error.strerror}.") from error

    def held(self) -> bool:
        try:
            with self._path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return False
        return False

    def release(self) -> None:
        if self._file is not None:
            if self._is_current(self._file):
                self._path.unlink(missing_ok=True)
            self.close()

    def close(self) -> None:
        """Closes this process's hold on the lock, which stays with any other process that shares it."""
        _held.discard(self)
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _try_take(self) -> bool:
        file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            if self._is_current(file):
                self._file = file
                _held.add(self)
        except BlockingIOError:
            pass
        finally:
            if self._file is None:
                os.close(file)
        return self._file is not None

    def _is_current(self, file: int) -> bool:
        try:
            return os.path.samestat(os.fstat(file), self._path.stat())
        except FileNotFoundError:
            return False


def _close_all() -> None:
    for lease in list(_held):
        lease.close()


# A fork shares its parent's locks, and would keep a run leased after the parent's death.
os.register_at_fork(after_in_child=_close_all)
