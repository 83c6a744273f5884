"""Chooses what a new run is told from its team's memory.

What a follow-up goal takes over from the run that it continues.

Reads a run's results out of its own values, and writes them into those of a later run.
"""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from chargehand.agent.context import CompiledTeam
from chargehand.agent.evidence.quotes import MEMORY_SOURCE_PREFIX
from chargehand.agent.templates import as_text
from chargehand.contracts.events import Origin
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Packet
from chargehand.memory.freshness import ReadChecker, inputs_digest
from chargehand.memory.results import SavedResult
from chargehand.store.memory import MemoryStore, Remembered

ADDED = "(the user)"
CANDIDATES = 30
_ENDINGS = {
    "partial": ", a run that was only partly done",
    "failed": ", a run that failed",
    "cancelled": ", a run that was cancelled",
}


class MemoryAllowance(NamedTuple):
    entries: int
    size: int


FOR_ADDED = {False: MemoryAllowance(20, 8000), True: MemoryAllowance(5, 1500)}
FOR_REMEMBERED = {False: MemoryAllowance(5, 12_000), True: MemoryAllowance(2, 2000)}
"""Both by whether the team has a small model."""


def recall_rules(memories: MemoryStore, team: str, user: str | None) -> list[str]:
    return [entry.text for entry in reversed(memories.list(team, "rule", users=(None, user)))]


async def recall_results(
    memories: MemoryStore,
    origin: Origin,
    packet: Packet,
    compiled: CompiledTeam,
    known: Sequence[SavedResult],
    checker: ReadChecker,
    *,
    from_runs: bool,
) -> list[SavedResult]:
    """The facts that people added and, with `from_runs`, what earlier runs found that is not already `known`."""
    small = any(model.profile.small for model in compiled.models.values())
    found = _added_facts(memories, origin.name, origin.user, packet.objective, small=small)
    if from_runs:
        found += await _relevant_results(memories, origin, packet, [*known, *found], checker, small=small)
    return found


def _added_facts(memories: MemoryStore, team: str, user: str | None, goal: str, *, small: bool) -> list[SavedResult]:
    """All of them, whatever the goal. Where they don't fit, those that bear on it come first, and then the newest."""
    entries = [
        *memories.search(goal, team, "fact", added=True, users=(None, user)),
        *memories.list(team, "fact", added=True, users=(None, user)),
    ]
    return _fitting(map(_finding, entries), FOR_ADDED[small])


async def _relevant_results(
    memories: MemoryStore,
    origin: Origin,
    packet: Packet,
    known: Sequence[SavedResult],
    checker: ReadChecker,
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


def _fitting(results: Iterable[SavedResult], room: MemoryAllowance) -> list[SavedResult]:
    kept: dict[object, SavedResult] = {}
    left = room.size
    for each in results:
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
