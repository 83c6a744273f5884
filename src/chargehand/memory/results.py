"""Copies task results out of one run's store of values, and into that of a later run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from chargehand.agent.context import LABEL_BYTES
from chargehand.agent.evidence.quotes import load_evidence
from chargehand.agent.templates import as_text, substitute_results
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Outcome, Packet, PriorResult, Read
from chargehand.contracts.policies import local_name
from chargehand.core import State
from chargehand.core.jobs import item_of, results_of
from chargehand.core.state import TaskState
from chargehand.store import BlobStore
from chargehand.store.blobs import encode

CONTINUED_PREFIX, RECALLED_PREFIX = "earlier", "memory"
"""The id prefixes of results that come from a continued run, and from the team's memory."""


@dataclass(frozen=True, kw_only=True)
class SavedResult:
    """A result as plain data, which belongs to no run."""

    asked: str
    """The objective that the result answers."""
    output: Any
    evidence: Sequence[Passage] = ()
    said: bool = False
    unchecked: bool = False
    stale: bool = False
    untrusted: bool = False
    fingerprint: str = ""
    reads: Sequence[Read] | None = ()
    """The file reads that the result depends on, or None if it can't be checked by repeating them."""

    @property
    def size(self) -> int:
        """The bytes that the result takes in a prompt."""
        quoted = sum(len(f"{each.label} {each.text}".encode()) + LABEL_BYTES for each in self.evidence)
        return len(self.asked.encode()) + LABEL_BYTES + len(encode(self.output).encode()) + quoted


def is_valid_result(task: TaskState) -> bool:
    """Whether the task succeeded, and has been neither rolled back nor replaced since."""
    return (
        task.status == "succeeded"
        and task.outcome is not None
        and not task.end.rolled_back
        and not task.end.replaced_by
    )


def saved_result_of(task: TaskState, state: State, values: BlobStore) -> SavedResult:
    outcome = task.outcome or Outcome()
    # A recalled result taints the run as a whole, and has no mark of its own.
    sources = [state.root] if task.role == "recalled" else chain([task], state.below(task))
    return SavedResult(
        asked=_objective_as_read(task, state, values),
        output=values.get(outcome.output),
        evidence=load_evidence(values, outcome.evidence),
        said=outcome.said,
        unchecked=outcome.unchecked,
        stale=outcome.stale,
        untrusted=any(each.guard.taint for each in sources),
    )


def to_prior_results(results: Sequence[SavedResult], prefix: str, values: BlobStore) -> Iterator[PriorResult]:
    """Stores the results in a new run's `values`, with ids numbered from `prefix`."""
    for number, each in enumerate(results, 1):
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
        yield PriorResult(id, packet, outcome, each.fingerprint, each.untrusted, reads)


def _objective_as_read(task: TaskState, state: State, values: BlobStore) -> str:
    """The objective as its worker read it, since `#ID` and "this item" mean nothing outside the run."""
    objective = values.typed(task.packet, Packet).objective
    if "#" in objective:
        results = {local_name(id): values.get(value) for id, value in results_of(state, task).items()}
        objective = substitute_results(objective, results)[0]
    has_item, item = item_of(state, task)
    return f"{objective} ({as_text(values.get(item))[:200]})" if has_item else objective
