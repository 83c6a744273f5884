"""Formats the inputs and results in a worker's prompt, and records the source of each quotable passage."""

from typing import Any

from chargehand.agent.evidence.quotes import (
    MAX_QUOTE_CHARS,
    TASK_SOURCE,
    load_evidence,
    model_source,
    quotes_in,
    to_passages,
    unquoted_claims,
)
from chargehand.agent.schema import walk
from chargehand.agent.templates import as_text, preview
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Outcome
from chargehand.store import BlobStore

_EXCERPT = ("source", "line", "text")


class PromptInputs:
    """Each method returns text for the prompt, and adds what may be quoted of it to `passages`."""

    def __init__(self, values: BlobStore) -> None:
        self._values = values
        self.passages: list[Passage] = []

    def text(self, value: Any, *, said_by: str = "") -> str:
        """Formats a value. `said_by` names the model that wrote it, if one did.

        Only a value from code or a person can claim to be an excerpt of a file.
        """
        if not said_by and (excerpts := _take_excerpts(holder := [value])):
            labels = [_label(each) for each in excerpts]
            rest = [] if holder[0] in (labels, labels[0]) else [self.text(holder[0])]
            return "\n\n".join([*rest, *map(self._excerpt, excerpts)])
        text, source = as_text(value), model_source(said_by) if said_by else TASK_SOURCE
        self.passages += to_passages(source, text, value)
        return text

    def result(self, id: str, outcome: Outcome) -> str:
        """Formats an earlier task's output with its evidence."""
        value = self._values.get(outcome.output)
        text = self.text(mark_unquoted(value, outcome.unchecked), said_by=f"task {id}" if outcome.said else "")
        found = load_evidence(self._values, outcome.evidence)
        self.passages += found
        return "\n".join(
            [f"[{id}] {text}", *format_quotes(found, value), *evidence_warning(outcome.unchecked, bool(found))]
        )

    def item(self, value: Any, origin: Outcome | None) -> str:
        """Formats a fan-out's item, which keeps the evidence for its own quotes."""
        if origin is None:
            return self.text(value)
        quotes = {each["quote"] for each in quotes_in(value)}
        found = [each for each in load_evidence(self._values, origin.evidence) if each.text in quotes] if quotes else []
        text = self.text(value, said_by="an earlier task" if origin.said else "")
        self.passages += found
        return "\n".join([text, *evidence_warning(origin.unchecked and not found, False)])

    def _excerpt(self, excerpt: dict[str, Any]) -> str:
        self.passages.append(passage := Passage(excerpt["source"], excerpt["text"], excerpt["line"]))
        notes = [
            f"{key}: {as_text(value)}"
            for key, value in excerpt.items()
            if key not in _EXCERPT and value not in (None, "", [])
        ]
        return "\n".join([f"[{passage.label}]", passage.text, *notes])


def mark_unquoted(output: Any, unchecked: bool) -> Any:
    """Flags, in place, each finding that has no quote where other findings in its list do."""
    for claim in unquoted_claims(output) if unchecked else ():
        claim["evidence"] = "none"
    return output


def format_quotes(found: list[Passage], output: Any, *, labels: bool = True) -> list[str]:
    """A line for each passage. A passage that the output itself quotes is shortened to its first words."""
    own = {each["quote"] for each in quotes_in(output)}
    return [
        f"Evidence{f' [{each.label}]' if labels else ''}: "
        + (" ".join(each.text.split()[:5]) if each.text in own else preview(each.text, MAX_QUOTE_CHARS))
        for each in found
    ]


def evidence_warning(unchecked: bool, some_evidence: bool) -> list[str]:
    what = "Some of this has" if some_evidence else "This has"
    return [f"({what} no evidence. Take it as a claim, not as a fact.)"] if unchecked else []


def has_excerpts(value: Any) -> bool:
    return any(map(_is_excerpt, walk(value)))


def _take_excerpts(holder: Any) -> list[dict[str, Any]]:
    """Returns the objects that have a `source`, a first `line` and `text`, and leaves their labels in their places."""
    found = []
    keys = holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ()
    for key in keys:
        if _is_excerpt(each := holder[key]):
            found.append(each)
            holder[key] = _label(each)
        else:
            found += _take_excerpts(each)
    return found


def _label(excerpt: dict[str, Any]) -> str:
    return f"[{excerpt['source']}:{excerpt['line']}]"


def _is_excerpt(value: Any) -> bool:
    return isinstance(value, dict) and [type(value.get(key)) for key in _EXCERPT] == [str, int, str]
