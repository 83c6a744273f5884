"""Formats a task's transcript, and other recorded values, as JSON of a size that the viewer's page can hold."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from chargehand.contracts.errors import Failure
from chargehand.store import BlobStore, Record
from chargehand.store.blobs import encode
from chargehand.trace import transcript as t
from chargehand.viewer.images import image_list

MAX_TEXT_CHARS = 40_000


def attempts_in(records: Iterable[Record], values: BlobStore, *, whole: bool) -> list[dict[str, Any]]:
    """A task's attempts. One with no steps, such as that of a team or a fan-out, is left out unless `whole`."""
    attempts = map(_attempt_json, t.build_transcript(records, values))
    return [each for each in attempts if each["steps"] or (whole and each["number"])]


def pretty(value: object) -> str:
    return msgspec.json.format(encode(value))


def display_text(value: object, longest: int = MAX_TEXT_CHARS) -> str:
    """Text as it is, and data as JSON. What is cut off is counted."""
    text = value if isinstance(value, str) else pretty(value)
    if len(text) <= longest:
        return text
    return f"{text[:longest]}\n[{len(text) - longest:,} more characters, which `chargehand show` prints]"


def one_line(text: str, longest: int = 160) -> str:
    joined = " ".join(text[: 4 * longest].split())
    return joined if len(joined) <= longest else f"{joined[: longest - 1]}\u2026"


def format_failure(cause: Failure) -> Failure:
    return Failure(cause.kind, display_text(cause.message, 4000))


def _attempt_json(attempt: t.Attempt) -> dict[str, Any]:
    fields = {name: value for name, value in vars(attempt).items() if value is not None}
    if attempt.end is not None:
        fields["failure"] = attempt.failure and format_failure(attempt.failure)
    return fields | {"steps": [row for step in attempt.steps for row in _rows(step)]}


def _rows(step: t.Step) -> Iterator[dict[str, Any]]:
    """Status steps and tool updates get no row: the page shows them in the attempt's heading and the call's row."""
    match step:
        case t.MessageStep(role, text, images):
            yield _row(role, text) | _present(images=image_list(images))
        case t.ReplyStep(text, _, model, seconds, usage, cached, failure, seq):
            yield _row("assistant", text, model=model, seconds=seconds, usage=usage, cached=cached, seq=seq)
            if failure:
                yield _row("error", failure.message)
        case t.ToolStep(tool, arguments, status, _, edits, result, seconds):
            row = _row("call", result, tool=tool, status=status, arguments=display_text([arguments, *edits][-1]))
            row |= _present(seq=step.seq, traceback=display_text(step.traceback), images=image_list(step.images))
            if edits:
                row["asked"] = display_text(arguments)
            yield row if seconds is None else row | {"seconds": seconds}
        case t.OutputStep(value, seconds):
            yield _row("output", value, seconds=seconds)
        case t.ErrorStep(text, seconds, seq):
            yield _row("error", text, seconds=seconds, seq=seq)
        case t.GuardrailStep(ruling, reason):
            yield _row("note", f"Guardrail ({ruling.replace('_', ' ')}): {reason or 'Rewritten.'}")
        case t.UsageStep(model, usage):
            yield _row("spent", model, usage=usage)
        case t.NoteStep(_, text):
            yield _row("note", text)


def _present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _row(kind: str, text: object, **more: object) -> dict[str, Any]:
    return {"kind": kind, "text": display_text(text), **more}
