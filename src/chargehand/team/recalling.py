"""Chooses what a new run is told from its team's memory."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.messages import Passage
from chargehand.steps.evidence import RECALLED
from chargehand.steps.wording import as_text
from chargehand.store.memories import Memories, Remembered
from chargehand.team.hindsight import Finding

ADDED = "(the user)"
CANDIDATES = 30


class Room(NamedTuple):
    entries: int
    size: int


FOR_ADDED = {False: Room(20, 8000), True: Room(5, 1500)}
FOR_REMEMBERED = {False: Room(5, 12_000), True: Room(2, 2000)}
"""Both by whether the team has a small model."""


def standing_rules(memories: Memories, team: str) -> list[str]:
    return [entry.text for entry in reversed(memories.list(team, "rule"))]


def added_facts(memories: Memories, team: str, goal: str, *, small: bool) -> list[Finding]:
    """All of them, whatever the goal. Where they don't fit, those that bear on it come first, and then the newest."""
    entries = [*memories.search(goal, team, "fact", added=True), *memories.list(team, "fact", added=True)]
    return _fitting(map(_finding, entries), FOR_ADDED[small])


def remembered(memories: Memories, team: str, goal: str, known: Sequence[Finding], *, small: bool) -> list[Finding]:
    """`known` is what the run is told anyway."""
    entries = memories.relevant(goal, team, CANDIDATES)
    # A run's answer is often its only task's result, word for word.
    facts = {(entry.run, entry.text) for entry in entries if entry.kind == "fact"}
    news = (
        _finding(entry)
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
    # The file may have changed since, or be another folder's, so a citation must not pass for one of this run.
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
