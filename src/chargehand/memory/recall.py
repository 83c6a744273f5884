"""Chooses what a new run is told from its team's memory.

What a follow-up goal takes over from the run that it continues.

Reads a run's results out of its own values, and writes them into those of a later run.
"""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

from msgspec import structs

from chargehand.agent.context import LABEL_BYTES
from chargehand.agent.evidence.quotes import MEMORY_SOURCE_PREFIX, load_evidence
from chargehand.agent.templates import as_text, substitute_results
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Outcome, Packet, PriorResult, Read
from chargehand.contracts.policies import ROOT, Policy, local_name
from chargehand.core import State
from chargehand.core.jobs import item_of, recalled_summaries, results_of
from chargehand.core.state import TaskState
from chargehand.memory.freshness import Basis, Checker, Provenance, inputs_digest
from chargehand.store import BlobStore, Store
from chargehand.store.blobs import encode
from chargehand.store.memory import MemoryStore, Remembered
from chargehand.store.redaction import Redactor

ADDED = "(the user)"
CANDIDATES = 30
_ENDINGS = {
    "partial": ", a run that was only partly done",
    "failed": ", a run that failed",
    "cancelled": ", a run that was cancelled",
}
PREFIX = "earlier"
MOST_CARRIED = 20
CARRIED_BYTES = 32_000
"""Of what the earlier run had itself taken over, so that a long chain of follow-ups doesn't grow without end."""
HISTORY = "(As it was then. Look up again whatever may have changed.) "
LEFT_OUT = "(Left out, since it may no longer be true. Find it again.)"
OTHER_INPUTS = "(Left out, since it was found under other inputs. Find it again.)"


@dataclass(frozen=True, kw_only=True)
class SavedResult:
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


def is_valid_result(task: TaskState) -> bool:
    return (
        task.status == "succeeded"
        and task.outcome is not None
        and not task.end.rolled_back
        and not task.end.replaced_by
    )


def saved_result_of(task: TaskState, state: State, values: BlobStore) -> SavedResult:
    outcome = task.outcome or Outcome()
    # What was recalled taints the run as a whole, and has no mark of its own.
    sources = [state.root] if task.role == "recalled" else chain([task], state.below(task))
    return SavedResult(
        asked=_asked(task, state, values),
        output=values.get(outcome.output),
        evidence=load_evidence(values, outcome.evidence),
        said=outcome.said,
        unchecked=outcome.unchecked,
        stale=outcome.stale,
        untrusted=any(each.guard.taint for each in sources),
    )


def to_prior_results(findings: Sequence[SavedResult], prefix: str, values: BlobStore) -> Iterator[PriorResult]:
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
        yield PriorResult(id, packet, outcome, each.fingerprint, each.untrusted, reads)


def _asked(task: TaskState, state: State, values: BlobStore) -> str:
    """The objective as its worker read it, since `#ID` and "this item" mean nothing outside the run."""
    objective = values.typed(task.packet, Packet).objective
    if "#" in objective:
        results = {local_name(id): values.get(value) for id, value in results_of(state, task).items()}
        objective = substitute_results(objective, results)[0]
    has_item, item = item_of(state, task)
    return f"{objective} ({as_text(values.get(item))[:200]})" if has_item else objective


class MemoryAllowance(NamedTuple):
    entries: int
    size: int


FOR_ADDED = {False: MemoryAllowance(20, 8000), True: MemoryAllowance(5, 1500)}
FOR_REMEMBERED = {False: MemoryAllowance(5, 12_000), True: MemoryAllowance(2, 2000)}
"""Both by whether the team has a small model."""


def recall_rules(memories: MemoryStore, team: str, user: str | None) -> list[str]:
    return [entry.text for entry in reversed(memories.list(team, "rule", users=(None, user)))]


def recall_facts(memories: MemoryStore, team: str, user: str | None, goal: str, *, small: bool) -> list[SavedResult]:
    """All of them, whatever the goal. Where they don't fit, those that bear on it come first, and then the newest."""
    entries = [
        *memories.search(goal, team, "fact", added=True, users=(None, user)),
        *memories.list(team, "fact", added=True, users=(None, user)),
    ]
    return _fitting(map(_finding, entries), FOR_ADDED[small])


async def recall_relevant(
    memories: MemoryStore,
    origin: Origin,
    packet: Packet,
    known: Sequence[SavedResult],
    checker: Checker,
    *,
    small: bool,
) -> list[SavedResult]:
    """Only what was read from files that still say the same. `known` is what the run is told anyway."""
    entries = memories.relevant(packet.objective, origin.name, origin.user, inputs_digest(packet), CANDIDATES)
    reads = {entry.id: found for entry in entries if (found := memories.reads(entry)) is not None}
    same = await checker.check(read for each in reads.values() for read in each)
    entries = [entry for entry in entries if entry.id in reads and all(map(same.get, reads[entry.id]))]
    # A run's answer is often its only task's result, word for word.
    facts = {(entry.run, entry.text) for entry in entries if entry.kind == "fact"}
    news = (
        dataclasses.replace(_finding(entry), reads=reads[entry.id])
        for entry in entries
        if (entry.kind == "fact" or (entry.run, entry.text) not in facts)
        and not any(entry.subject in each.asked and entry.text == as_text(each.output) for each in known)
    )
    return _fitting(news, FOR_REMEMBERED[small])


def _fitting(findings: Iterable[SavedResult], room: MemoryAllowance) -> list[SavedResult]:
    kept: dict[object, SavedResult] = {}
    left = room.size
    for each in findings:
        same = (each.output, tuple(each.evidence) or each.asked)
        if same not in kept and len(kept) < room.entries and each.size <= left:
            kept[same], left = each, left - each.size
    return list(kept.values())


def _finding(entry: Remembered) -> SavedResult:
    day = time.strftime("%Y-%m-%d", time.localtime(entry.at))
    if entry.run is None:
        asked = f"From memory ({day}), a fact that the user gave"
        return SavedResult(asked=asked, output=entry.text, evidence=[Passage(ADDED, entry.text)])
    # No task of this run read the file, so a citation must not pass for one of its own.
    ending = _ENDINGS.get(entry.status or "", "")
    return SavedResult(
        asked=f"From memory ({day}{ending}): {entry.subject}",
        output=entry.text,
        evidence=[
            structs.replace(each, source=f"{MEMORY_SOURCE_PREFIX}{day}) {each.source}") for each in entry.evidence
        ],
        said=True,
        unchecked=not entry.evidence,
        untrusted=entry.untrusted,
    )


class PreviousRun:
    def __init__(self, store: Store, id: str, user: str | None, redact: Redactor) -> None:
        """Raises ConfigError for a run that can't be continued.

        `redact` is the new run's. It learns the secrets in the results, and so keeps them out of the new journal.
        """
        journal = store.open(id)
        if journal.lease.held():
            raise ConfigError(f'Run "{id}" is live. Continue it when it has ended, or give it a note with `steer`.')
        journal.values.redact = redact
        self._state, self._redacted, self._values = journal.load(), journal.values, journal.values.exact
        if self._state.origin.user != user:
            whose = "has no user" if self._state.origin.user is None else "is another user's"
            advice = "Give the user that it was run for" if self._state.origin.user else "Continue it with no user"
            raise ConfigError(f'Run "{id}" {whose}, so it can\'t be continued here. {advice}, or start a new run.')
        self.folder = self._state.origin.folder
        root = self._state.root
        self._own = [task for task in self._state.work(root) if is_valid_result(task)]
        self._carried = [task for task in recalled_summaries(self._state, root) if task.id.startswith(f"@{PREFIX}")]
        self._answered = root.outcome is not None and root.status == "succeeded" and not root.end.rolled_back
        if not (self._own or self._carried or self._answered):
            advice = "Retry it" if self._state.ended else "Resume it"
            raise ConfigError(f'Run "{id}" has found nothing to continue from. {advice}, or start a new run.')

    async def findings(self, origin: Origin, packet: Packet, policy: Policy, checker: Checker) -> list[SavedResult]:
        """All the arguments are the new run's."""
        state, root = self._state, self._state.root
        first = self._values.typed(root.packet, Packet)
        if any(packet.inputs.get(name, value) != value for name, value in first.inputs.items()):
            asked = f"The earlier goal: {first.objective}"
            return [
                SavedResult(asked=asked, output=OTHER_INPUTS, stale=True, said=True, untrusted=bool(root.guard.taint))
            ]
        provenance = Provenance(state, self._redacted)
        bases = provenance.bases(await checker.check(provenance.reads))
        alike = (
            (state.origin.name, state.origin.folder) == (origin.name, origin.folder)
            and (first.inputs, list(first.constraints)) == (packet.inputs, list(packet.constraints))
            and not state.notes
        )
        unchanged = {key for key, outline in origin.outline.items() if state.origin.outline.get(key) == outline}
        changed = {key.partition("/")[0] for key in state.origin.outline.keys() - unchanged}
        rules = policy.workers[ROOT].team
        written = {spec.fingerprint for spec in rules.plan.specs if spec.fingerprint} if rules and rules.plan else set()
        same_goal = first.objective == packet.objective

        def asked_again(task: TaskState) -> bool:
            return same_goal or task.spec.fingerprint in written

        found = []
        if root.outcome is not None and (self._answered or self._own) and not root.end.rolled_back:
            again = same_goal or any(asked_again(task) and bases[task.id].unknown for task in self._own)
            answer = self._finding(root, bases[ROOT], reusable=False, again=again)
            partly = "" if self._answered else ", partly done"
            found.append(replace(answer, asked=f"The earlier goal{partly}: {answer.asked}"))
        # A team's only function takes over its packet, and its output is the answer.
        answered = bool(found) and (found[0].output != LEFT_OUT or not bases[ROOT].acted)
        own = (task for task in self._own if task.spec.packet is not None or not answered)
        found += [
            self._finding(task, bases[task.id], reusable=alike and task.worker not in changed, again=asked_again(task))
            for task in own
        ]
        told = {each.fingerprint for each in found if each.fingerprint}
        left = CARRIED_BYTES
        for task in [task for task in self._carried if task.spec.fingerprint not in told][:MOST_CARRIED]:
            # Which worker it came from is no longer known, so a change to any of them counts.
            each = self._finding(task, bases[task.id], reusable=alike and changed <= {ROOT}, again=False)
            if each.size <= left and each.output not in (LEFT_OUT, OTHER_INPUTS):
                found.append(each)
                left -= each.size
        return found

    def _finding(self, task: TaskState, basis: Basis, *, reusable: bool, again: bool) -> SavedResult:
        """A result that can't be shown to hold is told as history, unless it is known not to or is asked for `again`.

        The result of an action is always told, so that nobody takes the action for undone.
        """
        found = saved_result_of(task, self._state, self._values)
        if (basis.changed or (basis.unknown and again)) and not (basis.acted and task.id != ROOT):
            return SavedResult(asked=found.asked, output=LEFT_OUT, stale=True, said=True, untrusted=found.untrusted)
        if basis.changed or basis.unknown:
            asked = found.asked if HISTORY in found.asked else HISTORY + found.asked
            unchecked = found.unchecked or found.said
            return replace(found, asked=asked, evidence=(), stale=True, unchecked=unchecked, reads=None)
        # A fingerprint covers the packet, and not the results that the task was given.
        fingerprint = task.spec.fingerprint if reusable and not task.after else ""
        return replace(found, fingerprint=fingerprint, reads=basis.checkable)
