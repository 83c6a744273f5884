"""Formats a task's transcript, and other recorded values, as JSON of a size that the viewer's page can hold."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from chargehand.contracts.changes import SHELL_TOOL
from chargehand.contracts.errors import Failure
from chargehand.core.state import OnceCall
from chargehand.store import BlobStore, Record
from chargehand.store.blobs import encode
from chargehand.trace import transcript as t
from chargehand.viewer.images import image_list

MAX_TEXT_CHARS = 40_000
_BROWSER = "browser_"
_MADE_FIELDS = ("name", "description", "code", "tests")
_PLAIN_ARGUMENTS = ("method", "url")
_PAGE = re.compile(r"^\[(?P<url>https?://\S+)\]$(?:\nTitle: (?P<title>.*))?", re.MULTILINE)
_PAGE_HEAD_CHARS = 5000


def attempts_in(
    records: Iterable[Record], values: BlobStore, once_calls: Mapping[int, OnceCall], *, whole: bool
) -> list[dict[str, Any]]:
    """A task's attempts. One with no steps, such as that of a team or a fan-out, is left out unless `whole`."""
    attempts = map(_attempt_json, t.build_transcript(records, values, once_calls))
    return [each for each in attempts if each["steps"] or (whole and each["number"])]


def pretty(value: object) -> str:
    return msgspec.json.format(encode(value))


def display_text(value: object, longest: int = MAX_TEXT_CHARS) -> str:
    """Text as it is, and data as JSON. What is cut off is counted."""
    text = value if isinstance(value, str) else pretty(value)
    if len(text) <= longest:
        return text
    return f"{text[:longest]}\n[{len(text) - longest:,} more characters, which `chargehand show` prints]"


def inline(value: object) -> str:
    """Text as it is, and data as JSON on one line, with spaces at which it can wrap."""
    return value if isinstance(value, str) else msgspec.json.format(encode(value), indent=0)


def one_line(text: str, longest: int = 160) -> str:
    joined = " ".join(text[: 4 * longest].split())
    return joined if len(joined) <= longest else f"{joined[: longest - 1]}\u2026"


def format_failure(cause: Failure) -> Failure:
    return Failure(cause.kind, display_text(cause.message, 4000))


def _attempt_json(attempt: t.Attempt) -> dict[str, Any]:
    fields = {name: value for name, value in vars(attempt).items() if value is not None}
    if attempt.end is not None:
        fields["failure"] = attempt.failure and format_failure(attempt.failure)
    steps = [row for step in attempt.steps for row in _rows(step)]
    _name_elements(steps)
    return fields | {"steps": steps}


def _name_elements(steps: list[dict[str, Any]]) -> None:
    """Says which element a browser step acted on, as the latest page named it. A `ref` means nothing to a reader."""
    names: dict[str, str] = {}
    for step in steps:
        if step.get("tool", "").startswith(_BROWSER):
            if name := names.get(step.get("element", "")):
                step["gist"] = f"{name} {step['gist']}".strip()
            elif "element" in step:
                step["gist"] = f"{step['element']} {step['gist']}".strip()
            for line in step["text"].split("\n"):
                name, found, rest = line.partition(" [ref=")
                names |= {rest.partition("]")[0]: one_line(name.lstrip(" -"), 80)} if found else {}


def _rows(step: t.Step) -> Iterator[dict[str, Any]]:
    """Status steps and tool updates get no row: the page shows them in the attempt's heading and the call's row."""
    match step:
        case t.MessageStep(role, text, images):
            yield _row(role, text) | _present(images=image_list(images))
        case t.ReplyStep(text, _, model, seconds, usage, cached, failure, seq):
            yield _row("assistant", text, model=model, seconds=seconds, usage=usage, cached=cached, seq=seq)
            if failure:
                yield _row("error", failure.message)
        case t.ToolStep():
            yield _call_row(step)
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


def _call_row(step: t.ToolStep) -> dict[str, Any]:
    arguments = [step.arguments, *step.edits][-1]
    row = _row("call", step.result, tool=step.tool, status=step.status, arguments=display_text(arguments))
    row |= _present(
        seq=step.seq,
        replayed=step.replayed,
        asked=step.edits and display_text(step.arguments),
        traceback=display_text(step.traceback),
        images=image_list(step.images),
        inner=list(map(_call_row, step.inner)),
    )
    if step.seconds is not None:
        row["seconds"] = step.seconds
    return row | (_details(step, arguments) if isinstance(arguments, dict) else {})


def _details(step: t.ToolStep, arguments: dict[str, Any]) -> dict[str, Any]:
    """What the page shows of the built-in tools whose arguments or results read badly as JSON."""
    if step.source is not None:
        made = _made(msgspec.structs.asdict(step.source)) | {"version": step.version}
        return {"made": made, "gist": f"{step.source.name}({encode(arguments.get('arguments', {}))[:200]})"}
    if step.tool == "make_tool" and all(isinstance(arguments.get(key), str) for key in _MADE_FIELDS):
        return {"made": _made(arguments), "defines": True, "gist": one_line(arguments["name"])}
    if step.tool == SHELL_TOOL and isinstance(arguments.get("command"), str):
        return {"gist": one_line(arguments["command"])}
    return _browser_step(step, arguments) if step.tool.startswith(_BROWSER) else {}


def _made(source: dict[str, Any]) -> dict[str, Any]:
    return {key: display_text(source[key]) for key in _MADE_FIELDS}


def _browser_step(step: t.ToolStep, arguments: dict[str, Any]) -> dict[str, Any]:
    """The page that the step ended on, and the form that it sent."""
    details: dict[str, Any] = {}
    if page := _PAGE.search(step.result[:_PAGE_HEAD_CHARS]):
        details["page"] = {"url": page["url"], "title": page["title"] or ""}
    if isinstance(fields := arguments.get("fields"), dict):
        details["fields"] = [(name, display_text(value, 2000)) for name, value in fields.items()]
    if isinstance(arguments.get("ref"), str):
        details["element"] = one_line(arguments["ref"], 40)
    rest = {name: value for name, value in arguments.items() if name not in ("fields", "ref")}
    said = (value if name in _PLAIN_ARGUMENTS else f"{name}: {encode(value)}" for name, value in rest.items())
    return details | {"gist": one_line(" ".join(map(str, said)))}


def _present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _row(kind: str, text: object, **more: object) -> dict[str, Any]:
    return {"kind": kind, "text": display_text(text), **more}
