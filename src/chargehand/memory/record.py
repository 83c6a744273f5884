"""Chooses what a run that has ended leaves in its team's memory.

Works out what an ended run has to teach later ones.

Finds what an ended run has to teach a classifier: the planner's choices that worked, and failures.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from chargehand.agent.evidence.citations import without_labels
from chargehand.agent.templates import as_text, compact_json, preview
from chargehand.contracts.errors import StoreError
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Packet, Read, digest
from chargehand.core import State
from chargehand.core.jobs import recalled_summaries
from chargehand.core.state import TaskState
from chargehand.memory.freshness import Basis, Provenance, inputs_digest
from chargehand.memory.results import is_valid_result, saved_result_of
from chargehand.store import BlobStore
from chargehand.store.memory import NewMemory

MOST_FACTS = 50
LONGEST_SUBJECT = 500
LONGEST_TEXT = 3000
MOST_PASSAGES = 5
LONGEST_PASSAGE = 1200


def new_memories(state: State, values: BlobStore) -> Sequence[NewMemory]:
    """The outcome comes last, so that it is listed first."""
    if "goal" in state.worker(state.root).checks and not state.root.guard.goal_cleared:
        return []  # Recalling it would take a goal that the guardrails never passed to a model.
    try:
        user, inputs = state.origin.user, inputs_digest(values.exact.typed(state.root.packet, Packet))
    except StoreError:
        return []  # Without the key to its inputs, there is no telling which later runs may recall it.
    bases = Provenance(state, values).bases()
    outcome = _outcome(state, values)._replace(reads=_reads(state.root, values, bases))
    return [
        each._replace(key=digest(each.key, user, inputs), owner=user, inputs=inputs)
        for each in (*islice(_facts(state, values, bases), MOST_FACTS), outcome)
    ]


def _reads(task: TaskState, values: BlobStore, bases: Mapping[str, Basis]) -> Sequence[Read] | None:
    """Memory holds a result with its secrets taken out, which must not reach code as if it were whole."""
    return None if task.outcome and values.is_sealed(task.outcome.output) else bases[task.id].checkable


def _outcome(state: State, values: BlobStore) -> NewMemory:
    root = state.root
    found = saved_result_of(root, state, values)
    answer = "" if found.output is None or found.output == {} or root.end.rolled_back else as_text(found.output)
    answer = without_labels(answer, {each.label for each in found.evidence})
    cause = f"Not done: {preview(root.failure.message, LONGEST_SUBJECT)}" if root.failure else ""
    text = "\n".join(part for part in (preview(answer, LONGEST_TEXT), cause) if part) or "There was no answer."
    # An answer that has lost some of its passages would seem to rest on the others.
    whole = answer and not cause and not found.unchecked and len(found.evidence) <= MOST_PASSAGES
    key = digest("outcome", found.asked.casefold().split(), state.status)
    evidence = _kept(found.evidence) if whole else []
    return NewMemory(
        key, "outcome", text, preview(found.asked, LONGEST_SUBJECT), state.status, evidence, found.untrusted
    )


def _facts(state: State, values: BlobStore, bases: Mapping[str, Basis]) -> Iterator[NewMemory]:
    known = {task.outcome.output for task in recalled_summaries(state, state.root) if task.outcome}
    for task in state.below(state.root):
        outcome = task.outcome
        if not (task.role == "work" and task.leaf and is_valid_result(task) and outcome and outcome.evidence):
            continue
        # What was only handed on from before would get today's date, and come back after it was deleted.
        if outcome.unchecked or outcome.stale or (outcome.output in known and not task.attempts):
            continue
        found = saved_result_of(task, state, values)
        if evidence := _kept(found.evidence):
            inputs = values.typed(task.packet, Packet).inputs
            asked = f"{found.asked} {compact_json(inputs)}" if inputs else found.asked
            # The same question of the same sources is the same fact, and its newest answer is the one to keep.
            key = digest("fact", task.worker, asked.casefold().split(), sorted({each.source for each in evidence}))
            text = preview(as_text(found.output), LONGEST_TEXT)
            subject, reads = preview(asked, LONGEST_SUBJECT), _reads(task, values, bases)
            yield NewMemory(key, "fact", text, subject, None, evidence, found.untrusted, reads=reads)


def _kept(evidence: Sequence[Passage]) -> list[Passage]:
    """A quote of what a task was told, or of what it recalled, shows only that it was told so."""
    read = [each for each in evidence if not each.source.startswith(("(", "task "))]
    return [replace(each, text=each.text[:LONGEST_PASSAGE]) for each in read[:MOST_PASSAGES]]
