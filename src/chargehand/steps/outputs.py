"""What a task's final reply must look like, and the checks between that reply and an outcome."""

from collections.abc import Sequence
from typing import Any

from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.steps import evidence
from chargehand.steps.desk import Desk
from chargehand.steps.loose_json import unwrap, without_thinking
from chargehand.steps.shapes import Invalid, shape_of

CANNOT: Schema = {"type": "object", "properties": {"cannot": {"type": "string"}}, "required": ["cannot"]}


# A small model never takes up a free offer to decline, but answers a plain yes or no truthfully if it comes first.
STATED: Schema = {"stated": {"enum": ["yes"]}}
NOT_STATED: Schema = {"type": "object", "properties": {"stated": {"enum": ["no"]}}, "required": ["stated"]}


class Expected:
    """A worker's own output type and its packet's `expected_output` both hold."""

    def __init__(self, desk: Desk, job: Job) -> None:
        self._desk, self._job = desk, job
        member = desk.member(job)
        shapes = (member.output, shape_of(desk.packet(job).expected_output)) if job.role != "merge" else ()
        self._shapes = [shape for shape in shapes if shape is not None]
        self._evidence = member.evidence if job.role == "work" and member.kind == "model" else "off"
        self._output = _merged([shape.schema for shape in self._shapes]) if self._shapes else {"type": "string"}
        self._cites = self._evidence == "required" and not evidence.has_quotes(self._output)
        self._text = self._output == {"type": "string"}
        self._wrapped = self._cites or (not self._text and self._output.get("type") != "object")

    @property
    def cites(self) -> bool:
        return self._cites

    def schema(self, seen: Sequence[Passage] = (), *, small: bool = False) -> Schema | None:
        """None for plain text. Providers want an object at the root, so anything else goes under `answer`."""
        if not self._wrapped:
            return None if self._text else self._output
        properties = dict(STATED) if self._cites and small else {}
        if self._cites:
            properties["evidence"] = evidence.citing_schema(seen, small=small)
        properties["answer"], shared = _for_nesting(self._output)
        return {"type": "object", "properties": properties, "required": list(properties), **shared}

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome:
        """Raises Invalid, of kind `cannot` where the worker says that it can't do the task."""
        text = without_thinking(reply)
        if not text:
            raise Invalid("The reply was empty.")
        plain = self._text and not self._wrapped
        value = _maybe_json(text) if plain else unwrap(text)
        own_field = "cannot" in self._output.get("properties", {})
        if isinstance(value, dict) and list(value) == ["cannot"] and self._job.role == "work" and not own_field:
            raise Invalid(str(value["cannot"]) or "The worker gave no reason.", "cannot")
        if self._cites and isinstance(value, dict) and value.get("stated") == "no":
            raise Invalid("The passages that were found don't state it.", "cannot")
        cited: list[Any] = []
        if plain:
            value = text
        elif self._wrapped and isinstance(value, dict) and "answer" in value:
            given = value.get("evidence") if self._cites else None
            cited = given if isinstance(given, list) else [given] if given else []
            value = value["answer"]
        elif self._cites:
            raise Invalid('The reply must be an object with "evidence" and "answer".')
        if self._text and not (isinstance(value, str) and value.strip()):
            raise Invalid("answer: must be text, and not empty.")
        return self.accept(value, cited, seen)

    def accept(self, value: Any, cited: Sequence[Any] = (), seen: Sequence[Passage] = ()) -> Outcome:
        for shape in self._shapes:
            normal = shape.normal(value)
            keeps_more = len(self._shapes) > 1 and isinstance(value, dict) and isinstance(normal, dict)
            value = value | normal if keeps_more else normal
        found = [] if self._evidence == "off" else evidence.check([*cited, *evidence.quotes_in(value)], seen)
        # An output whose lists are all empty claims nothing, and so has nothing to quote.
        if self._evidence == "required" and not found and (self._cites or evidence.strings(value)):
            raise Invalid("The reply has no evidence. Quote the exact words that it rests on.", "evidence")
        return self._desk.outcome(self._job, value, self._desk.store(found) if found else None)

    def accept_object(self, value: object) -> Outcome:
        """For what code or a person gave, which may not be JSON data yet, and which cites nothing."""
        self._evidence = "off"
        return self.accept(self._desk.values.get(self._desk.store(value)) if self._shapes else value)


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
