"""Reads a supervisor's verdict on its own answer, since code can't know every way to say that there is none."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from chargehand.agent.evidence.attribution import Attribution
from chargehand.agent.evidence.citations import normalize_citations
from chargehand.agent.output import extract_json
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.messages import Passage, Schema
from chargehand.text.sentences import CITED, statements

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
    text, masked, _ = normalize_citations(answer, {each.label: each for each in cited})
    first = next((each for each in statements(masked) if each.kind != "heading"), None)
    if first is None or first.kind != "sentence" or not goal.rstrip().endswith(("?", "\uff1f")):
        return False
    opening = "".join(text[at] for at in range(first.start, first.end) if masked[at] != CITED)
    return not results.adds_nothing(opening) and not Attribution(cited, "").has_words(goal)
