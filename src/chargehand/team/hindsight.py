"""Reads a run's results out of its own values, and writes them into those of a later run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Found, Outcome, Packet, Read
from chargehand.contracts.policies import local
from chargehand.core import State
from chargehand.core.jobs import item_of, results_of
from chargehand.core.state import TaskState
from chargehand.steps.desk import LABEL_BYTES
from chargehand.steps.evidence import stored
from chargehand.steps.wording import as_text, fill_in
from chargehand.store import Values
from chargehand.store.values import encode


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A result as plain data, which belongs to no run."""

    asked: str
    output: Any
    evidence: Sequence[Passage] = ()
    said: bool = False
    unchecked: bool = False
    stale: bool = False
    untrusted: bool = False
    fingerprint: str = ""
    reads: Sequence[Read] | None = ()
    """What it was read from, or None if that can't be checked."""

    @property
    def size(self) -> int:
        """The bytes that it takes in a prompt."""
        quoted = sum(len(f"{each.label} {each.text}".encode()) + LABEL_BYTES for each in self.evidence)
        return len(self.asked.encode()) + LABEL_BYTES + len(encode(self.output).encode()) + quoted


def stands(task: TaskState) -> bool:
    return task.status == "succeeded" and task.outcome is not None and not task.rolled_back and not task.replaced_by


def finding_of(task: TaskState, state: State, values: Values) -> Finding:
    outcome = task.outcome or Outcome()
    # What was recalled taints the run as a whole, and has no mark of its own.
    sources = [state.root] if task.role == "recalled" else chain([task], state.below(task))
    return Finding(
        asked=_asked(task, state, values),
        output=values.get(outcome.output),
        evidence=stored(values, outcome.evidence),
        said=outcome.said,
        unchecked=outcome.unchecked,
        stale=outcome.stale,
        untrusted=any(each.taint for each in sources),
    )


def handed_over(findings: Sequence[Finding], prefix: str, values: Values) -> Iterator[Found]:
    for number, each in enumerate(findings, 1):
        id = f"{prefix}{number}"
        outcome = Outcome(
            values.put(each.output),
            each.size,
            values.put(list(each.evidence)) if each.evidence else None,
            stale=each.stale,
            said=each.said,
            unchecked=each.unchecked,
        )
        packet = values.put(Packet(id=id, worker=prefix, objective=each.asked))
        reads = None if each.reads is None else values.put(list(each.reads))
        yield Found(id, packet, outcome, each.fingerprint, each.untrusted, reads)


def _asked(task: TaskState, state: State, values: Values) -> str:
    """The objective as its worker read it, since `#ID` and "this item" mean nothing outside the run."""
    objective = values.typed(task.packet, Packet).objective
    if "#" in objective:
        results = {local(id): values.get(value) for id, value in results_of(state, task).items()}
        objective = fill_in(objective, results)[0]
    has_item, item = item_of(state, task)
    return f"{objective} ({as_text(values.get(item))[:200]})" if has_item else objective
