"""What a task's final reply must look like, and the checks between that reply and an outcome."""

import json
from collections.abc import Sequence
from typing import Any

from chargehand.contracts.commands import Job
from chargehand.contracts.json_data import json_data
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.steps import evidence, invention, numbering
from chargehand.steps.desk import Desk
from chargehand.steps.loose_json import unwrap, without_thinking
from chargehand.steps.shapes import Invalid, shape_of
from chargehand.steps.wording import compact, preview

CANNOT: Schema = {"type": "object", "properties": {"cannot": {"type": "string"}}, "required": ["cannot"]}
QUOTES: Schema = {
    "type": "array",
    "items": {"type": "object", "properties": {"quote": {"type": "string"}}, "required": ["quote"]},
    "minItems": 1,
}

# A small model never takes up a free offer to decline, but answers a plain yes or no truthfully if it comes first.
STATED: Schema = {"stated": {"enum": ["yes"]}}
NOT_STATED: Schema = {"type": "object", "properties": {"stated": {"enum": ["no"]}}, "required": ["stated"]}


class Expected:
    """A worker's own output type and its packet's `expected_output` both hold."""

    def __init__(self, desk: Desk, job: Job, *, small: bool = False) -> None:
        self._desk, self._job, self._small = desk, job, small
        member = desk.member(job)
        shapes = (member.output, shape_of(desk.packet(job).expected_output)) if job.role != "merge" else ()
        self._shapes = [shape for shape in shapes if shape is not None]
        self._evidence = member.evidence if job.role == "work" and member.kind == "model" else "off"
        self._output = _merged([shape.schema for shape in self._shapes]) if self._shapes else {"type": "string"}
        self.quotes = bool(self._shapes) and evidence.has_quotes(self._output)
        self.cites = self._evidence == "required" and not self.quotes
        """The reply has its evidence beside the output, since the output has no place for any."""
        by_number = member.cite_by == "number" or (small and member.cite_by is None)
        self.numbers = by_number and self._evidence != "off" and (self.cites or self.quotes)
        self.text = self._output == {"type": "string"}
        self._wrapped = self.cites or (not self.text and self._output.get("type") != "object")

    def schema(self, sentences: int | None = 0) -> Schema | None:
        """None for plain text. Providers want an object at the root, so anything else goes under `answer`.

        `sentences` counts the numbered ones shown so far, and is None for the schema that the prompt states.
        """
        by_number = self.numbers and sentences != 0
        output = numbering.with_numbers(self._output, sentences) if by_number else self._output
        if not self._wrapped:
            return None if self.text else output
        answer, shared = _for_nesting(output)
        number = numbering.number_schema(sentences)
        properties = {"answer": answer}
        if self.cites and self._small:
            # It names one sentence: given room for a second, it fills that with one that is beside the point.
            properties = {**STATED, "answer": answer, "evidence": number if by_number else QUOTES}
        elif self.cites:
            cited = {"type": "array", "items": number, "minItems": 1} if by_number else QUOTES
            properties = {"evidence": cited, "answer": answer}
        return {"type": "object", "properties": properties, "required": list(properties), **shared}

    def read(self, reply: str, seen: Sequence[Passage], sentences: Sequence[Passage] = ()) -> Outcome:
        """A model worker's outcome. Raises Invalid, of kind `cannot` where it says that it can't do the task."""
        value, cited = self.parse(reply)
        filled = numbering.fill_quotes(value, sentences) if self.numbers and self.quotes else []
        value = self.shaped(value)
        if self._evidence == "off":
            return self._desk.outcome(self._job, value, said=True)
        if self.text and not self.cites:  # Plain text has no place for a quote.
            return self._desk.outcome(self._job, value, said=True, unchecked=True)
        named = [numbering.sentence(each, sentences) for each in cited]
        quotes = [each for each, passage in zip(cited, named, strict=True) if passage is None]
        found = [passage for passage in named if passage]
        if found and self._small and isinstance(value, str):
            found = invention.bearing_out(value, found, sentences, seen)
        folder = self._desk.crew.folder or self._desk.member(self._job).folder
        found += evidence.check([*quotes, *evidence.quotes_in(value)], [*filled, *seen], folder)
        # An output whose lists are all empty claims nothing, and so has nothing to quote.
        claims, bare = self.cites or bool(evidence.strings(value)) or not self.quotes, evidence.unquoted(value)
        if self._evidence == "required" and claims and not found:
            raise Invalid("The reply has no evidence. Quote the exact words that it rests on.", "evidence")
        if self._evidence == "required" and bare:
            raise Invalid(
                f"This has no quote. Give it one, or leave it out: {preview(compact(bare[0]), 200)}", "evidence"
            )
        grounded = list(dict.fromkeys(each for each in found if not evidence.is_hearsay(each)))
        unchecked = bool(bare) or (claims and not grounded) or any(map(evidence.is_hearsay, found))
        ref = self._desk.store(grounded) if grounded else None
        return self._desk.outcome(self._job, value, ref, said=True, unchecked=unchecked)

    def parse(self, reply: str) -> tuple[Any, list[Any]]:
        """The output in a reply, and the evidence beside it."""
        text = without_thinking(reply)
        if not text:
            raise Invalid("The reply was empty.")
        plain = self.text and not self._wrapped
        value = _maybe_json(text) if plain else unwrap(text)
        own_field = "cannot" in self._output.get("properties", {})
        if isinstance(value, dict) and list(value) == ["cannot"] and self._job.role == "work" and not own_field:
            raise Invalid(str(value["cannot"]) or "The worker gave no reason.", "cannot")
        if self.cites and isinstance(value, dict) and value.get("stated") == "no":
            raise Invalid("The passages that were found don't state it.", "cannot")
        cited: list[Any] = []
        if plain:
            value = text
        elif self._wrapped and isinstance(value, dict) and "answer" in value:
            given = value.get("evidence") if self.cites else None
            cited = given if isinstance(given, list) else [given] if given else []
            value = value["answer"]
        elif self.cites:
            raise Invalid('The reply must be an object with "evidence" and "answer".')
        if self.text and not (isinstance(value, str) and value.strip()):
            raise Invalid("answer: must be text, and not empty.")
        return value, cited

    def shaped(self, value: Any) -> Any:
        """The value after the conversions and defaults of each shape. Raises Invalid."""
        for shape in self._shapes:
            normal = shape.normal(value)
            keeps_more = len(self._shapes) > 1 and isinstance(value, dict) and isinstance(normal, dict)
            value = value | normal if keeps_more else normal
        return output_data(value)

    def from_code(self, value: object) -> Any:
        """For what code or a person gave, which may not be JSON data yet."""
        value = output_data(value)
        try:
            return self.shaped(value) if self._shapes else value
        except Invalid:
            # An error quotes part of the value, and part of a secret would not be redacted.
            self.shaped(json.loads(self._desk.values.text(value)))
            raise


def output_data(value: object) -> Any:
    """The value as JSON data. Raises Invalid, with the path to any part that this would alter."""
    try:
        return json_data(value, "output")
    except ValueError as error:
        raise Invalid(f"The output can't be stored as JSON: {error}.") from None


def accept_object(desk: Desk, job: Job, value: object) -> Outcome:
    """What code or a person gave. It cites nothing, and rests on the evidence of the results that the task got."""
    if desk.member(job).output or desk.packet(job).expected_output is not None:
        value = Expected(desk, job).from_code(value)
    else:
        value = output_data(value)
    given = [each for id, each in job.outcomes.items() if id != job.source]
    if job.replies:
        given += [reply.outcome for reply in job.replies.values() if reply.outcome]
    if not given:
        return desk.outcome(job, value)
    carried, unchecked = evidence.joined(each.evidence for each in given), any(each.unchecked for each in given)
    return desk.outcome(job, value, carried, unchecked=unchecked)


def or_cannot(schema: Schema) -> Schema:
    body, shared = _for_nesting(schema)
    declining = NOT_STATED if schema.get("properties", {}).get("stated") == STATED["stated"] else CANNOT
    return {"anyOf": [body, declining], **shared}


def _for_nesting(schema: Schema) -> tuple[Schema, Schema]:
    """The schema apart from its `$defs`, which must move to the new root for its references to hold."""
    body = dict(schema)
    shared = {"$defs": body.pop("$defs")} if "$defs" in body else {}
    return body, shared


def _maybe_json(text: str) -> Any:
    try:
        return unwrap(text) if text.startswith(("{", "```")) else None
    except Invalid:
        return None


def _merged(schemas: list[Schema]) -> Schema:
    """One schema to show the model. The checks use each on its own."""
    first, last = schemas[0], schemas[-1]
    if first is last or "properties" not in first or "properties" not in last:
        return first
    required = list(dict.fromkeys([*first.get("required", []), *last.get("required", [])]))
    return last | first | {"properties": last["properties"] | first["properties"], "required": required}
