"""Compares the results of a team's tasks: finds those that repeat each other, and those that disagree."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from chargehand.agent.evidence.citations import NUMBERS
from chargehand.agent.evidence.quotes import normalize_quote
from chargehand.agent.schema import walk
from chargehand.agent.templates import as_text, compact_json, preview
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.plans import Packet, digest
from chargehand.contracts.results import Conflict
from chargehand.store import BlobStore

_MAX_ANSWER_WORDS = 8
"""Longer texts differ whenever two models write them, so code can't tell whether they disagree."""
_MAX_LISTED = 10
_KIND = ("category", "kind", "type", "rule")
_COMMON = frozenset(
    ("this", "that", "with", "from", "which", "there", "when", "have", "line", "code", "could", "shoul")
)
_DECISIVE = frozenset(
    re.findall(r"\w+", "not no never t nicht kein keine pas non niet hundred thousand million billion trillion")
)
"""Words that change an answer by being added to it."""
_PLACE = ("quote", "file", "path", "line", "page")


def find_conflicts(values: BlobStore, summaries: Sequence[TaskSummary]) -> list[Conflict]:
    """Different answers to the same question, and different values in findings about the same place."""
    claims = [each for each in summaries if _makes_claims(each)]
    questions: dict[object, tuple[str, dict[str, Any]]] = {}
    findings: dict[tuple[str, str], list[dict[str, dict[str, Any]]]] = {}
    for task in claims if len(claims) > 1 or any(each.fans_out for each in claims) else ():
        packet, output = values.typed(task.packet, Packet), values.get(task.output)
        if not isinstance(output, str) or packet.objective.rstrip().endswith(("?", "\uff1f")):
            question = (comparison_key(packet.objective), compact_json((packet.inputs, packet.scope)), task.after)
            questions.setdefault(question, (packet.objective, {}))[1][task.id] = output
        items = enumerate(output) if task.fans_out and isinstance(output, list) else [(None, output)]
        for index, item in items:
            for finding in walk(item):
                if place := _place(finding):
                    _add_to_group(
                        findings.setdefault(place, []), task.id if index is None else f"{task.id}[{index}]", finding
                    )
    topics = [*questions.values(), *((place[0], each) for place, groups in findings.items() for each in groups)]
    return [each for about, given in topics if len(given) > 1 for each in _differences(preview(about, 200), given)]


def format_conflicts(conflicts: Sequence[Conflict]) -> str:
    lines = [
        f"- {each.about}: " + "; ".join(f"task {id} says {as_text(given)}" for id, given in each.answers.items())
        for each in conflicts[:_MAX_LISTED]
    ]
    return "\n".join(lines + ([f"- and {len(conflicts) - _MAX_LISTED:,} more"] if len(conflicts) > _MAX_LISTED else []))


def merge_duplicates(outputs: Sequence[tuple[str, Any]]) -> None:
    """Edits the outputs so that each finding is only in the first that has it, with the other tasks' ids."""
    first: dict[object, tuple[str, dict[str, Any]]] = {}
    for id, output in outputs:
        for findings in list(_lists(output)):
            kept = []
            for each in findings:
                place = _place(each) if isinstance(each, dict) else None
                owner, twin = (
                    first.setdefault((place, comparison_key(_short_fields(each))), (id, each)) if place else (id, each)
                )
                if owner == id or not _same_point(each, twin):
                    kept.append(each)
                    continue
                # The duplicate's own wording may add something, so it is kept with the finding.
                additions = {
                    key: value for key, value in each.items() if comparison_key(value) != comparison_key(twin.get(key))
                }
                twin.setdefault("also_found_by", []).append({"task": id, **additions} if additions else id)
            findings[:] = kept


def comparison_key(value: Any) -> str:
    """Equal for values that differ only in letter case, spacing, a full stop, order or the words that they quote."""
    if isinstance(value, dict):
        return digest(sorted((key, comparison_key(each)) for key, each in value.items() if key != "quote"))
    if isinstance(value, list):
        return digest(sorted(map(comparison_key, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return normalize_quote(value).casefold().rstrip(".!") if isinstance(value, str) else json.dumps(value)


def _makes_claims(task: TaskSummary) -> bool:
    """Whether a task's result is compared. A worker with evidence off writes freely, so its results may differ."""
    outcome = task.outcome
    if outcome is None or task.recalled or task.replaced_by:
        return False
    return outcome.said and (outcome.unchecked or outcome.evidence is not None)


def _add_to_group(groups: list[dict[str, dict[str, Any]]], id: str, finding: dict[str, Any]) -> None:
    """Adds a finding to its group. A group holds, by task, the findings at one place that make the same point."""
    open_ = [
        group for group in groups[:_MAX_LISTED] if id not in group and _same_point(finding, next(iter(group.values())))
    ]
    agreeing = (
        group
        for group in open_
        if comparison_key(_short_fields(finding)) == comparison_key(_short_fields(next(iter(group.values()))))
    )
    if (group := next(agreeing, open_[0] if open_ else None)) is None:
        groups.append(group := {})
    group[id] = finding


def _same_point(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two findings share some wording. Sharing a line is not enough, since one line can have two flaws."""
    first, second = (
        set(re.findall(r"\w{4,5}", " ".join(text for key, text in each.items() if _is_wording(key, text)).casefold()))
        - _COMMON
        for each in (one, other)
    )
    return not first or not second or bool(first & second)


def _is_wording(key: str, value: Any) -> bool:
    return key not in _PLACE and isinstance(value, str) and not _is_short(value, 1)


def _lists(output: Any) -> Iterator[list[Any]]:
    yield from (each for holder in walk({"": output}) for each in holder.values() if isinstance(each, list))


def _place(finding: dict[str, Any]) -> tuple[str, str] | None:
    file, line, quote = finding.get("file", finding.get("path")), finding.get("line"), finding.get("quote")
    kind = comparison_key([finding.get(key) for key in _KIND])
    if isinstance(file, str) and isinstance(line, int):
        return f"{file}:{line}", kind
    return (f'"{normalize_quote(quote)}"', f"{kind} {file}") if isinstance(quote, str) and quote.strip() else None


def _short_fields(finding: dict[str, Any]) -> dict[str, Any]:
    """A finding's numbers, flags and one-word choices."""
    return {key: each for key, each in finding.items() if key not in _PLACE and _is_short(each, 1)}


def _is_short(value: Any, words: int) -> bool:
    if isinstance(value, str):
        return 0 < len(value.split()) <= words and len(value.encode()) <= 20 + 8 * words
    return isinstance(value, bool | int | float)


def _words(answer: Any) -> set[str]:
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", comparison_key(answer))
    return {NUMBERS.get(word, word) for word in re.findall(r"-?\w+(?:\.\d+)?", text)}


def _differences(about: str, answers: dict[str, Any]) -> Iterator[Conflict]:
    if all(isinstance(each, dict) for each in answers.values()):
        fields = {id: _short_fields(each) for id, each in answers.items()}
        for key in dict.fromkeys(key for each in fields.values() for key in each):
            yield from _differences(f"{about} ({key})", {id: each[key] for id, each in fields.items() if key in each})
    elif all(_is_short(each, _MAX_ANSWER_WORDS) for each in answers.values()):
        # "Paris" and "It is Paris" agree.
        words = sorted(map(_words, answers.values()), key=len)
        if any(not words[0] <= each or (each - words[0]) & _DECISIVE for each in words):
            yield Conflict(about, answers)
