"""Compares the results of a team's tasks: finds those that repeat each other, and those that disagree."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from chargehand.contracts.commands import Standing
from chargehand.contracts.plans import Packet
from chargehand.contracts.results import Conflict
from chargehand.contracts.values import digest
from chargehand.steps.evidence import plain
from chargehand.steps.shapes import walk
from chargehand.steps.wording import as_text, compact, preview
from chargehand.store import Values

MOST_WORDS = 12
"""Longer texts differ whenever two models write them, so code can't tell whether they disagree."""
MOST_TOLD = 10
_KIND = ("category", "kind", "type", "rule")
_PLACE = ("quote", "file", "path", "line", "page")


def gist(value: Any) -> str:
    """Equal for values that differ only in letter case, spacing, a full stop, order or the words that they quote."""
    if isinstance(value, dict):
        return digest(sorted((key, gist(each)) for key, each in value.items() if key != "quote"))
    if isinstance(value, list):
        return digest(sorted(map(gist, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return plain(value).casefold().rstrip(".!") if isinstance(value, str) else json.dumps(value)


def among(values: Values, standings: Sequence[Standing]) -> list[Conflict]:
    """Different answers to the same question, and different values in findings about the same place."""
    said = [
        each for each in standings if each.outcome and each.outcome.said and not (each.recalled or each.replaced_by)
    ]
    topics: dict[tuple[str, object], dict[str, list[Any]]] = {}
    for task in said if len(said) > 1 else ():
        packet, output = values.typed(task.packet, Packet), values.get(task.output)
        question = (gist(packet.objective).rstrip("?"), compact((packet.inputs, packet.scope)), task.after)
        topics.setdefault(("", question), {"": [packet.objective]}).setdefault(task.id, []).append(output)
        for finding in _findings(output):
            if place := _place(finding):
                topics.setdefault(place, {"": [place[0]]}).setdefault(task.id, []).append(finding)
    conflicts: list[Conflict] = []
    for by_task in topics.values():
        [about] = by_task.pop("")
        if len(by_task) > 1:
            conflicts += _differences(preview(about, 200), {id: each[0] for id, each in by_task.items()})
    return conflicts


def told(conflicts: Sequence[Conflict]) -> str:
    lines = [
        f"- {each.about}: " + "; ".join(f"task {id} says {as_text(said)}" for id, said in each.answers.items())
        for each in conflicts[:MOST_TOLD]
    ]
    return "\n".join(lines + [f"- and {len(conflicts) - MOST_TOLD:,} more"] * (len(conflicts) > MOST_TOLD))


def merge_duplicates(outputs: Sequence[tuple[str, Any]]) -> None:
    """Leaves each finding, in place, only in the first output that has it, with the ids of the others that did."""
    first: dict[object, tuple[str, dict[str, Any]]] = {}
    for id, output in outputs:
        for findings in list(_lists(output)):
            kept = []
            for each in findings:
                place = _place(each) if isinstance(each, dict) else None
                owner, twin = first.setdefault((place, gist(_short(each))), (id, each)) if place else (id, each)
                if owner == id:
                    kept.append(each)
                    continue
                # Its own wording may add something, so that is kept with the finding.
                news = {key: value for key, value in each.items() if gist(value) != gist(twin.get(key))}
                twin.setdefault("also_found_by", []).append({"task": id, **news} if news else id)
            findings[:] = kept


def _lists(output: Any) -> Iterator[list[Any]]:
    yield from (each for holder in walk({"": output}) for each in holder.values() if isinstance(each, list))


def _findings(output: Any) -> Iterator[dict[str, Any]]:
    return (each for each in walk(output) if any(key in each for key in _PLACE))


def _place(finding: dict[str, Any]) -> tuple[str, str] | None:
    file, line, quote = finding.get("file", finding.get("path")), finding.get("line"), finding.get("quote")
    kind = gist([finding.get(key) for key in _KIND])
    if isinstance(file, str) and isinstance(line, int):
        return f"{file}:{line}", kind
    return (f'"{plain(quote)}"', f"{kind} {file}") if isinstance(quote, str) and quote.strip() else None


def _short(finding: dict[str, Any]) -> dict[str, Any]:
    """Its numbers, flags and choices."""
    return {key: each for key, each in finding.items() if key not in _PLACE and _is_short(each, 2)}


def _is_short(value: Any, words: int) -> bool:
    return isinstance(value, bool | int | float) or (isinstance(value, str) and 0 < len(value.split()) <= words)


def _differences(about: str, answers: dict[str, Any]) -> Iterator[Conflict]:
    if all(isinstance(each, dict) for each in answers.values()):
        fields = {id: _short(each) for id, each in answers.items()}
        for key in dict.fromkeys(key for each in fields.values() for key in each):
            yield from _differences(f"{about} ({key})", {id: each[key] for id, each in fields.items() if key in each})
    elif all(_is_short(each, MOST_WORDS) for each in answers.values()):
        # "Paris" and "It is Paris" agree.
        words = sorted((set(re.findall(r"-?\w+(?:\.\d+)?", gist(each))) for each in answers.values()), key=len)
        if any(not words[0] <= each or (each - words[0]) & {"not", "no", "never", "t"} for each in words):
            yield Conflict(about, answers)
