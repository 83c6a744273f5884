"""Reads a task's final reply: finds the JSON in it, checks its shape and its evidence, and stores the outcome."""

import json
import re
from collections.abc import Sequence
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.agent.draft import AnswerForm
from chargehand.agent.evidence import citations
from chargehand.agent.evidence.attribution import stating_sentences
from chargehand.agent.evidence.images import as_evidence, check_evidence
from chargehand.agent.evidence.numbering import cited_sentence, fill_quotes, number_schema, with_numbers
from chargehand.agent.evidence.quotes import (
    has_quotes,
    is_model_written,
    join_evidence,
    quotes_in,
    strings,
    unquoted_claims,
)
from chargehand.agent.schema import InvalidValue, output_schema_of
from chargehand.agent.templates import compact_json, preview
from chargehand.contracts.commands import Job
from chargehand.contracts.json_data import json_data
from chargehand.contracts.messages import Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import team_key
from chargehand.contracts.style import STANDARD, Style
from chargehand.tools.json_text import decode_json_text

CANNOT: Schema = {"type": "object", "properties": {"cannot": {"type": "string"}}, "required": ["cannot"]}
QUOTES: Schema = {
    "type": "array",
    "items": {"type": "object", "properties": {"quote": {"type": "string"}}, "required": ["quote"]},
    "minItems": 1,
}
# A small model never takes up a free offer to decline, but answers a plain yes or no truthfully if it comes first.
STATED: Schema = {"stated": {"enum": ["yes"]}}
NOT_STATED: Schema = {"type": "object", "properties": {"stated": {"enum": ["no"]}}, "required": ["stated"]}
_ANSWERED: Schema = {"type": "boolean", "description": "false if the answer says only that the sources lack it"}
_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_ENDS_IN_CANNOT = re.compile(r'^\{\s*"cannot"\s*:\s*"(?:[^"\\]|\\.)*+"\s*\}(?:\s*```)?\Z', re.MULTILINE)
_MAX_JSON_STARTS = 50


class ExpectedOutput:
    """The form that a task's reply must take. The worker's `output` and the packet's `expected_output` both apply."""

    def __init__(self, run_ctx: RunContext, job: Job, style: Style = STANDARD) -> None:
        self._run_ctx, self._job, self._style = run_ctx, job, style
        member = run_ctx.member(job)
        schemas = (member.output, output_schema_of(run_ctx.packet(job).expected_output)) if job.role != "merge" else ()
        self._schemas = [shape for shape in schemas if shape is not None]
        self._evidence = member.evidence if job.role == "work" and member.kind == "model" else "off"
        self._output = _merged([shape.schema for shape in self._schemas]) if self._schemas else {"type": "string"}
        self.quotes = bool(self._schemas) and has_quotes(self._output)
        """True if the output has `quote` fields of its own."""
        self.cites = self._evidence == "required" and not self.quotes
        """True if the reply must give evidence beside the output, since the output has no place for any."""
        by_number = (member.cite_by or style.cite_by) == "number"
        self.numbers = by_number and self._evidence != "off" and (self.cites or self.quotes)
        """True if the model cites sentences by number instead of copying them."""
        self.text = self._output == {"type": "string"}
        """True if the output is plain text."""
        self._may_be_final = self.cites and self.text and not job.has_item and _team_cites(run_ctx, job)
        self._wrapped = self.cites or (not self.text and self._output.get("type") != "object")

    def schema(self, sentences: int | None = 0) -> Schema | None:
        """The schema of the reply, or None for plain text.

        Providers want an object at the root, so any other output goes under `answer`. `sentences` counts the numbered
        sentences shown so far, and is None for the schema that the prompt states.
        """
        by_number = self.numbers and sentences != 0
        output = with_numbers(self._output, sentences) if by_number else self._output
        if not self._wrapped:
            return None if self.text else output
        answer, shared = _for_nesting(output)
        number = number_schema(sentences)
        properties = {"answer": answer}
        if self.cites and self._style.cites_one_sentence:
            properties = {**STATED, "answer": answer, "evidence": number if by_number else QUOTES}
        elif self.cites:
            cited = {"type": "array", "items": number, "minItems": 1} if by_number else QUOTES
            properties = {"evidence": cited, "answer": answer}
            if self._may_be_final:  # Code can't tell in every language that an answer says there is none.
                properties["answered"] = _ANSWERED
        return {"type": "object", "properties": properties, "required": list(properties), **shared}

    def answer_form(self) -> AnswerForm | None:
        """Where a reply has the output. None for text that a team above must turn into data."""
        members, key = self._run_ctx.compiled.members, self._job.worker
        while self.text and key:
            if (shape := members[key := team_key(key)].output) and shape.schema.get("type") != "string":
                return None
        return AnswerForm("answer" if self._wrapped else "", data=not self.text)

    def read(self, reply: str, seen: Sequence[Passage], sentences: Sequence[Passage] = ()) -> Outcome:
        """Checks a model worker's reply and its citations.

        Raises InvalidValue, of kind `cannot` if the model says that it can't do the task.
        """
        value, cited = self.parse(reply)
        filled = fill_quotes(value, sentences) if self.numbers and self.quotes else []
        value = self.conform(value)
        if self._evidence == "off":
            return self._run_ctx.outcome(self._job, value, said=True)
        if self.text and not self.cites:  # Plain text has no place for a quote.
            return self._run_ctx.outcome(self._job, value, said=True, unchecked=True)
        named = [cited_sentence(each, sentences) for each in cited]
        quotes = [each for each, passage in zip(cited, named, strict=True) if passage is None]
        found = [passage for passage in named if passage]
        if found and self._style.cites_one_sentence and isinstance(value, str) and not found[0].image:
            found = citations.supporting_sentences(value, found, sentences, seen)
        folder = self._run_ctx.compiled.folder or self._run_ctx.member(self._job).folder
        found += check_evidence([*quotes, *quotes_in(value)], [*filled, *seen], folder)
        if found and self._may_be_final and not self._style.cites_one_sentence:
            found += stating_sentences(value, self._run_ctx.packet(self._job).objective, found, seen)
        # An output whose lists are all empty claims nothing, and so has nothing to quote.
        claims, bare = self.cites or bool(strings(value)) or not self.quotes, unquoted_claims(value)
        if self._evidence == "required" and claims and not found:
            raise InvalidValue("The reply has no evidence. Quote the exact words that it rests on.", "evidence")
        if self._evidence == "required" and bare:
            raise InvalidValue(
                f"This has no quote. Give it one, or leave it out: {preview(compact_json(bare[0]), 200)}", "evidence"
            )
        grounded = list(dict.fromkeys(as_evidence(each) for each in found if not is_model_written(each)))
        unchecked = bool(bare) or (claims and not grounded) or any(map(is_model_written, found))
        ref = self._run_ctx.store(grounded) if grounded else None
        return self._run_ctx.outcome(self._job, value, ref, said=True, unchecked=unchecked)

    def parse(self, reply: str) -> tuple[Any, list[Any]]:
        """The output in a reply, and the evidence beside it."""
        text = without_thinking(reply)
        if not text:
            raise InvalidValue("The reply was empty.")
        plain = self.text and not self._wrapped
        value = _maybe_json(text) if plain else extract_json(text)
        own_field = "cannot" in self._output.get("properties", {})
        if _declines(value) and self._job.role == "work" and not own_field:
            raise InvalidValue(str(value["cannot"] or "") or "The worker gave no reason.", "cannot")
        if self.cites and isinstance(value, dict) and value.get("stated") == "no":
            raise InvalidValue("The passages that were found don't state it.", "cannot")
        if self._may_be_final and isinstance(value, dict) and value.get("answered") is False:
            raise InvalidValue(str(value.get("answer") or "The sources don't state it."), "cannot")
        cited: list[Any] = []
        if plain:
            value = text
        elif self._wrapped and isinstance(value, dict) and "answer" in value:
            given = decode_json_text(value.get("evidence"), QUOTES) if self.cites else None
            cited = given if isinstance(given, list) else [given] if given else []
            value = value["answer"]
        elif self.cites:
            raise InvalidValue('The reply must be an object with "evidence" and "answer".')
        if self.text and not (isinstance(value, str) and value.strip()):
            raise InvalidValue("answer: must be text, and not empty.")
        return decode_json_text(value, self._output), cited

    def conform(self, value: Any) -> Any:
        """The value after the conversions and defaults of each schema. Raises InvalidValue."""
        for shape in self._schemas:
            normal = shape.normal(value)
            keeps_more = len(self._schemas) > 1 and isinstance(value, dict) and isinstance(normal, dict)
            value = value | normal if keeps_more else normal
        return output_data(value)

    def from_code(self, value: object) -> Any:
        """Conforms a value that code or a person gave, which may not be JSON data yet."""
        value = output_data(value)
        try:
            return self.conform(value) if self._schemas else value
        except InvalidValue:
            # An error quotes part of the value, and part of a secret would not be redacted.
            self.conform(json.loads(self._run_ctx.values.text(value)))
            raise


def _team_cites(run_ctx: RunContext, job: Job) -> bool:
    return bool(job.worker) and run_ctx.compiled.members[team_key(job.worker)].cite


def output_data(value: object) -> Any:
    """The value as JSON data. Raises InvalidValue, with the path to any part that conversion would alter."""
    try:
        return json_data(value, "output")
    except ValueError as error:
        raise InvalidValue(f"The output can't be stored as JSON: {error}.") from None


def accept_object(run_ctx: RunContext, job: Job, value: object) -> Outcome:
    """The outcome of a value that code or a person gave. It inherits the evidence of the results that the task got."""
    if run_ctx.member(job).output or run_ctx.packet(job).expected_output is not None:
        value = ExpectedOutput(run_ctx, job).from_code(value)
    else:
        value = output_data(value)
    given = [each for id, each in job.outcomes.items() if id != job.source]
    if job.replies:
        given += [reply.outcome for reply in job.replies.values() if reply.outcome]
    if not given:
        return run_ctx.outcome(job, value)
    carried, unchecked = join_evidence(each.evidence for each in given), any(each.unchecked for each in given)
    return run_ctx.outcome(job, value, carried, unchecked=unchecked)


def with_cannot_option(schema: Schema) -> Schema:
    """A schema that also accepts a reply which declines the task."""
    body, shared = _for_nesting(schema)
    declining = NOT_STATED if schema.get("properties", {}).get("stated") == STATED["stated"] else CANNOT
    return {"anyOf": [body, declining], **shared}


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip()


def extract_json(text: str) -> Any:
    """The whole reply if it is JSON, or else its longest object or list, as inside code fences or prose."""
    text = without_thinking(text)
    try:
        return _decoder.decode(text)
    except (ValueError, RecursionError):
        pass
    best: tuple[int, Any, str] = (0, None, "it has no object in it")
    position = 0
    for _ in range(_MAX_JSON_STARTS):
        if not (opening := _OPENING.search(text, position)):
            break
        start = opening.start()
        try:
            value, position = _decoder.raw_decode(text, start)
            problem = ""
        except (ValueError, RecursionError) as error:
            # A broken object counts with its length, so that a sound fragment inside it is not taken for the reply.
            value, position, problem = None, max(start + 1, getattr(error, "pos", len(text))), str(error)
            if text.startswith('{"', start) or re.match(r'\{\s+"', text[start : start + 40]):
                position = max(position, text.rfind("}") + 1)
        if position - start >= best[0]:
            best = (position - start, value, problem)
    if best[2]:
        raise InvalidValue(f"The reply is not valid JSON: {best[2]}.")
    return best[1]


def _for_nesting(schema: Schema) -> tuple[Schema, Schema]:
    """The schema apart from its `$defs`, which must move to the new root for its references to hold."""
    body = dict(schema)
    shared = {"$defs": body.pop("$defs")} if "$defs" in body else {}
    return body, shared


def _declines(value: Any) -> bool:
    """Whether a reply gives a reason and nothing else. Models often keep the other keys, and leave them blank."""
    if not isinstance(value, dict) or "cannot" not in value:
        return False
    rest = [each for key, each in value.items() if key != "cannot"]
    return not rest or (bool(value["cannot"]) and all(each in (None, "", [], {}) for each in rest))


def _maybe_json(text: str) -> Any:
    """The JSON in a reply that should be plain text: all of it, or a refusal of the task on its last lines."""
    try:
        if ending := _ENDS_IN_CANNOT.search(text):
            return extract_json(ending[0])
        return extract_json(text) if text.startswith(("{", "```")) else None
    except InvalidValue:
        return None


def _merged(schemas: list[Schema]) -> Schema:
    """One schema to show the model. The output is still checked against each schema separately."""
    first, last = schemas[0], schemas[-1]
    if first is last or "properties" not in first or "properties" not in last:
        return first
    required = list(dict.fromkeys([*first.get("required", []), *last.get("required", [])]))
    return last | first | {"properties": last["properties"] | first["properties"], "required": required}


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decoder = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)
