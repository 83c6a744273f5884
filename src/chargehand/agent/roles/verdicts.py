"""Reads a supervisor's verdict on its own answer, since code can't know every way to say that there is none."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from chargehand.agent.evidence.attribution import Attribution
from chargehand.agent.evidence.citations import NO_EVIDENCE, normalize_citations, without_labels
from chargehand.agent.output import extract_json
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.messages import Passage, Schema
from chargehand.text.sentences import statements

_FIELDS = {"answer": {"type": "string"}, "missing": {"type": "string"}, "answered": {"type": "boolean"}}
VERDICT: Schema = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)}
_HAS_VERDICT = re.compile(r'\A(?:```\w*\s*)?\{\s*"(?:answer|missing)"\s*:|"answered"\s*:\s*"?(?:true|false)"?\s*[,}]')


class Verdict(NamedTuple):
    answer: Any
    missing: str = ""
    """What the goal asks for and the results lack. It can have no citation, and so gets no mark."""
    answered: bool | None = None
    """None if the reply is plain text, as from a server that ignores schemas."""


def read_verdict(reply: str) -> Verdict:
    """Raises InvalidValue for a reply that sets out to be the JSON object and is not."""
    if not _HAS_VERDICT.search(reply):
        return Verdict(reply)
    value = extract_json(reply)
    fields = value if isinstance(value, dict) else {}
    answer, missing = fields.get("answer") or "", fields.get("missing") or ""
    answered = {"true": True, "false": False}.get(str(fields.get("answered")).lower())
    if isinstance(missing, list):
        missing = "\n".join(f"- {each}" for each in missing)
    if not (isinstance(answer, str) and isinstance(missing, str) and (answer.strip() or answered is False)):
        raise InvalidValue('"answer" and "missing" must be text, and "answered" true or false.')
    return Verdict(answer.strip(), missing.strip(), answered)


def misses_question(answer: str, goal: str, cited: Sequence[Passage], results: Attribution) -> bool:
    """Whether an answer opens with words that are in no result, and cites nothing that has the question's own words.

    A refusal does both, in any wording or language, and so does an answer from memory.
    """
    opening = _opening(answer, cited)
    if not opening or not _is_question(goal):
        return False
    return not results.adds_nothing(opening.replace(NO_EVIDENCE, "")) and not Attribution(cited, "").has_words(goal)


def opens_unsupported(answer: str, goal: str, cited: Sequence[Passage]) -> bool:
    """Whether the sentence that gives the answer is marked. A report's first sentence is one among many."""
    return (_is_question(goal) or "\n" not in answer.strip()) and NO_EVIDENCE in _opening(answer, cited)


def marked_statements(answer: str, cited: Sequence[Passage]) -> list[str]:
    """The sentences and table rows that have a mark."""
    text, masked, _ = normalize_citations(answer, {each.label: each for each in cited})
    found = (
        text[each.block :].partition("\n")[0] if each.kind == "cell" else text[each.start : each.end]
        for each in statements(masked)
        if NO_EVIDENCE in text[each.start : each.end]
    )
    return list(dict.fromkeys(found))


def _opening(answer: str, cited: Sequence[Passage]) -> str:
    """The first statement after any headings, if it is a sentence. It has its mark, but no citations."""
    text, masked, _ = normalize_citations(answer, {each.label: each for each in cited})
    first = next((each for each in statements(masked) if each.kind != "heading"), None)
    if first is None or first.kind != "sentence":
        return ""
    return without_labels(text[first.start : first.end], {each.label for each in cited})


def _is_question(goal: str) -> bool:
    return goal.rstrip().endswith(("?", "\uff1f"))
