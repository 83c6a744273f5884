"""Carries out the runs of an evaluation or a comparison, so that they can be resumed and share one total budget."""

import math
import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from msgspec.structs import replace

from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.limits import Budget
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Result
from chargehand.judging.candidate import Candidate
from chargehand.spec.team import PlanLike
from chargehand.store import Store
from chargehand.store.database import StoreLocation
from chargehand.store.folder import protect
from chargehand.store.redaction import Redactor
from chargehand.team.supervisor import Options
from chargehand.trace.export import save
from chargehand.trace.result import result_of
from chargehand.trace.spans import add_usage

_SESSION_ID = re.compile(r"\w[\w-]{0,59}")
_NO_CAP = {"tokens": 2**62, "usd": 1e12}
"""Values that stand for no cap, since a run's cap can be raised but not removed."""


class TimedResult(NamedTuple):
    result: Result[Any]
    seconds: float
    exact: Result[Any]
    """The result with no secret redacted. It is for scorers, and never for a judge or a report."""


class EvalSession:
    """Names the runs of one evaluation or comparison, so that a stopped session continues where it was.

    Only an unfinished session is continued without being named. The runs of a finished one would hide a change to a
    helper function or a document.
    """

    def __init__(self, store: StoreLocation, kind: str, subject: str, id: str | None, deps: object = None) -> None:
        """`subject` is a digest of what is being measured."""
        if id is not None and not (isinstance(id, str) and _SESSION_ID.fullmatch(id)):
            raise ConfigError(f"{id!r} can't be the id. Use up to 60 letters, digits, _ or -.")
        with Store(store) as opened:
            self.store, self.folder = opened.location, results_folder(opened)
            self._marker = self.folder / "unfinished" / subject
            self.id = id or self._unfinished() or f"{kind}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"
            self.statuses = {each.id: each.status for each in opened.list() if each.id.startswith(f"{self.id}.")}
            """The status of each run that the session has so far."""
        self.redact = Redactor(deps)
        """The redactor also learns the secrets of each run that is read."""

    def run_id(self, label: str, digest: str) -> str:
        slug = re.sub(r"[^\w-]+", "-", label)[:60].strip("-")
        return f"{self.id}.{slug}{'-' if slug else ''}{digest[:10]}"

    def begin(self) -> None:
        """Marks the session as unfinished, until `finish`."""
        with suppress(OSError):  # `write_json` reports the error.
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.mkdir(0o700, exist_ok=True)
            protect(self.folder.parent)
        write_json(self._marker, self.id.encode())

    def finish(self) -> None:
        if self._unfinished() == self.id:
            self._marker.unlink(missing_ok=True)

    def read(self, id: str) -> TimedResult:
        """A run's result as plain data, whatever the team's output type."""
        with Store(self.store) as store:
            journal = store.open(id)
            state, values = journal.load(), journal.values
            values.redact = self.redact
            result = result_of(id, state, values)
            outcomes = (task.outcome for task in state.tasks.values() if task.outcome)
            sealed = any(values.is_sealed(outcome.output) for outcome in outcomes)
            return TimedResult(
                result, round(state.seconds, 3), result_of(id, state, values.exact) if sealed else result
            )

    def _unfinished(self) -> str | None:
        with suppress(OSError, UnicodeDecodeError):
            if _SESSION_ID.fullmatch(id := self._marker.read_text(encoding="utf-8")):
                return id
        return None


def results_folder(store: Store) -> Path:
    return (store.folder or Path(".chargehand").absolute()) / "evals"


def write_json(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, data)
    except OSError as error:
        raise StoreError(f"{path} can't be written: {error.strerror}. The runs are kept.") from None


class BudgetExhausted(Exception):
    """A run's share of the total is not enough for it to go on."""


class SpendTracker:
    """Each run in flight holds a share of what is left as its own cap, so that their sum stays within the total."""

    def __init__(self, session: EvalSession, total: Budget, deps: Any) -> None:
        self._session, self._deps = session, deps
        self._total = {name: cap for name in _NO_CAP if (cap := getattr(total, name)) is not None}
        self._left: dict[str, float] = dict(self._total)
        self._spent: dict[str, Usage] = {}
        self._in_flight = 0
        self.width = 1
        """How many runs may be in flight. With 0, none starts."""
        for id in session.statuses if self._total else ():
            self._charge(session.read(id).result)

    async def run(
        self, candidate: Candidate, id: str, goal: str, plan: PlanLike | None = None, **start: Unpack[Options]
    ) -> TimedResult:
        """Starts or resumes the run, or reads it if it has ended. Raises BudgetExhausted."""
        session, team = self._session, candidate.team
        if session.statuses.get(id, "waiting") not in ("waiting", "running"):
            return session.read(id)
        budget, held = self._share(id, candidate.budget)
        options = Options(model=candidate.model, deps=self._deps, store=session.store, engine="local")
        options |= candidate.settings
        self._in_flight += 1
        try:
            if id in session.statuses:
                await team.aresume(id, **options | Options(budget=self._without_old_share(id, budget)))
            else:
                await team.arun(goal, id=id, plan=plan, **options | start | Options(budget=budget))
        finally:
            self._in_flight -= 1
            self._left = {name: left + held[name] for name, left in self._left.items()}
        ran = session.read(id)
        session.statuses[id] = ran.result.status
        self._charge(ran.result)
        if _ran_out(ran.result, [name for name in held if getattr(budget, name) != getattr(candidate.budget, name)]):
            raise BudgetExhausted
        return ran

    def _share(self, id: str, own: Budget) -> tuple[Budget, dict[str, float]]:
        """The run's caps, and how much of the total they hold."""
        if not self.width:
            raise BudgetExhausted
        caps: dict[str, Any] = {}
        held = {}
        for name, left in self._left.items():
            used, most = getattr(self._spent.get(id, Usage()), name) or 0, getattr(own, name)
            cap = min(used + max(left, 0) / (self.width - self._in_flight), math.inf if most is None else most)
            caps[name] = int(cap) if name == "tokens" else cap
            held[name] = max(caps[name] - used, 0)
        if caps.get("tokens") == 0:
            raise BudgetExhausted
        self._left = {name: left - held[name] for name, left in self._left.items()}
        return replace(own, **caps), held

    def _without_old_share(self, id: str, budget: Budget) -> Budget:
        """Lifts the caps that a resumed run may still have as its share of an earlier total."""
        with Store(self._session.store) as store:
            before = store.open(id).load().root.budget or Budget()
        gone = [name for name in _NO_CAP if getattr(budget, name) is None and getattr(before, name) is not None]
        return replace(budget, **{name: _NO_CAP[name] for name in gone})

    def _charge(self, result: Result[Any]) -> None:
        before, self._spent[result.id] = self._spent.get(result.id, Usage()), result.usage
        for name in self._left:
            self._left[name] -= (getattr(result.usage, name) or 0) - (getattr(before, name) or 0)


def _ran_out(result: Result[Any], caps: list[str]) -> bool:
    """Whether the run waits because it reached one of these caps."""
    return any(each.cap in caps for each in result.waiting)


def total_usage(usages: Iterable[Usage]) -> Usage:
    """The sum of the usages. The cost is unknown if that of any part which spent something is unknown."""
    parts = [each for each in usages if each != Usage()]
    return reduce(add_usage, parts) if parts else Usage()
