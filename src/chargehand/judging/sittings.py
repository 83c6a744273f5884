"""The runs of one evaluation or comparison, named so that a stopped one goes on where it was."""

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.results import Result
from chargehand.store import Store
from chargehand.store.folder import protect
from chargehand.store.secrets import Redactor
from chargehand.team.session import Location
from chargehand.trace.results import result_of
from chargehand.trace.saving import save

_NAME = re.compile(r"\w[\w-]{0,59}")


class Ran(NamedTuple):
    result: Result[Any]
    seconds: float
    exact: Result[Any]
    """With no secret redacted. It is for scorers, and never for a judge or a report."""


class Sitting:
    """Only one that was left unfinished is taken up unasked. Old runs would hide a change to a helper or a document."""

    def __init__(self, store: Location, kind: str, subject: str, id: str | None, deps: object = None) -> None:
        """`subject` is a digest of what is being measured."""
        if id is not None and not (isinstance(id, str) and _NAME.fullmatch(id)):
            raise ConfigError(f"{id!r} can't be the id. Use up to 60 letters, digits, _ or -.")
        with Store(store) as opened:
            self.store, self.folder = opened.location, results_folder(opened)
            self._bookmark = self.folder / "unfinished" / subject
            self.id = id or self._unfinished() or f"{kind}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"
            self.statuses = {each.id: each.status for each in opened.list() if each.id.startswith(f"{self.id}.")}
            """Of the runs that it has so far."""
        self.redact = Redactor(deps)
        """It also learns the secrets in each run that is read."""

    def run_id(self, label: str, digest: str) -> str:
        words = re.sub(r"[^\w-]+", "-", label)[:60].strip("-")
        return f"{self.id}.{words}{'-' * bool(words)}{digest[:10]}"

    def begin(self) -> None:
        with suppress(OSError):  # `write` reports it.
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.mkdir(0o700, exist_ok=True)
            protect(self.folder.parent)
        write(self._bookmark, self.id.encode())

    def finish(self) -> None:
        if self._unfinished() == self.id:
            self._bookmark.unlink(missing_ok=True)

    def read(self, id: str) -> Ran:
        """A run's result as plain data, whatever the team's output type."""
        with Store(self.store) as store:
            journal = store.open(id)
            state, values = journal.load(), journal.values
            values.redact = self.redact
            result = result_of(id, state, values)
            outcomes = (task.outcome for task in state.tasks.values() if task.outcome)
            sealed = any(values.is_sealed(outcome.output) for outcome in outcomes)
            return Ran(result, round(state.seconds, 3), result_of(id, state, values.exact) if sealed else result)

    def _unfinished(self) -> str | None:
        with suppress(OSError, UnicodeDecodeError):
            if _NAME.fullmatch(id := self._bookmark.read_text(encoding="utf-8")):
                return id
        return None


def results_folder(store: Store) -> Path:
    return (store.folder or Path(".chargehand").absolute()) / "evals"


def write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, data)
    except OSError as error:
        raise StoreError(f"{path} can't be written: {error.strerror}. The runs are kept.") from None
