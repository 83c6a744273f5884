"""Chooses what a new run is told from its team's memory."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.events import Origin
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Packet
from chargehand.steps.evidence import RECALLED
from chargehand.steps.wording import as_text
from chargehand.store.memories import Memories, Remembered
from chargehand.team.freshness import Checker
from chargehand.team.hindsight import Finding
from chargehand.team.remembering import inputs_digest

ADDED = "(the user)"
CANDIDATES = 30


class Room(NamedTuple):
    entries: int
    size: int


FOR_ADDED = {False: Room(20, 8000), True: Room(5, 1500)}
FOR_REMEMBERED = {False: Room(5, 12_000), True: Room(2, 2000)}
"""Both by whether the team has a small model."""


def standing_rules(memories: Memories, team: str, user: str | None) -> list[str]:
    return [entry.text for entry in reversed(memories.list(team, "rule", users=(None, user)))]


def added_facts(memories: Memories, team: str, user: str | None, goal: str, *, small: bool) -> list[Finding]:
    """All of them, whatever the goal. Where they don't fit, those that bear on it come first, and then the newest."""
    entries = [
        *memories.search(goal, team, "fact", added=True, users=(None, user)),
        *memories.list(team, "fact", added=True, users=(None, user)),
    ]
    return _fitting(map(_finding, entries), FOR_ADDED[small])


async def remembered(
    memories: Memories, origin: Origin, packet: Packet, known: Sequence[Finding], checker: Checker, *, small: bool
) -> list[Finding]:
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


def _fitting(findings: Iterable[Finding], room: Room) -> list[Finding]:
    kept: dict[object, Finding] = {}
    left = room.size
    for each in findings:
        same = (each.output, tuple(each.evidence) or each.asked)
        if same not in kept and len(kept) < room.entries and each.size <= left:
            kept[same], left = each, left - each.size
    return list(kept.values())


def _finding(entry: Remembered) -> Finding:
    day = time.strftime("%Y-%m-%d", time.localtime(entry.at))
    if entry.run is None:
        asked = f"From memory ({day}), a fact that the user gave"
        return Finding(asked=asked, output=entry.text, evidence=[Passage(ADDED, entry.text)])
    # No task of this run read the file, so a citation must not pass for one of its own.
    ending = _ENDINGS.get(entry.status or "", "")
    return Finding(
        asked=f"From memory ({day}{ending}): {entry.subject}",
        output=entry.text,
        evidence=[replace(each, source=f"{RECALLED}{day}) {each.source}") for each in entry.evidence],
        said=True,
        unchecked=not entry.evidence,
        untrusted=entry.untrusted,
    )


_ENDINGS = {
    "partial": ", a run that was only partly done",
    "failed": ", a run that failed",
    "cancelled": ", a run that was cancelled",
}
