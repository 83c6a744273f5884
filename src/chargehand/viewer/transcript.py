"""One task's events as attempts, in which each tool call stands with its arguments and its result.

Recorded values as text of a size that a page can hold.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from chargehand.contracts import events as e
from chargehand.contracts.commands import ToolUse
from chargehand.contracts.errors import Failure
from chargehand.contracts.policies import tool_name
from chargehand.store import BlobStore, Record
from chargehand.store.blobs import encode
from chargehand.trace.transcript import content_of, describe_event, messages_in

Step = dict[str, Any]
MAX_TEXT_CHARS = 40_000


def attempts_in(records: Iterable[Record], values: BlobStore, *, whole: bool) -> list[dict[str, Any]]:
    """Unless `whole`, as for a team or a fan, an attempt in which nothing was said is left out."""
    builder = _TranscriptBuilder(values)
    for _, at, event in records:
        builder.add_event(event, at)
    return [each for each in builder.attempts if each["steps"] or (whole and each["number"])]


class _TranscriptBuilder:
    def __init__(self, values: BlobStore) -> None:
        self._values = values
        self.attempts: list[dict[str, Any]] = [{"number": 0, "steps": []}]
        """The first holds what came before any attempt, such as routing."""
        self._uses: list[Step] = []
        self._calls: dict[int, tuple[e.CallStarted, float]] = {}

    def add_event(self, event: e.Event, at: float) -> None:
        attempt = self.attempts[-1]
        match event:
            case e.AttemptStarted():
                self.attempts.append({"number": len(self.attempts), "start": at, "status": "running", "steps": []})
            case e.AttemptFailed(failure=cause, rung=rung):
                attempt |= {"end": at, "status": "failed", "failure": format_failure(cause), "next": rung}
            case e.TaskEnded(status=status, failure=cause) if attempt.get("status") == "running":
                attempt |= {"end": at, "status": status, "failure": cause and format_failure(cause)}
            case e.CallStarted():
                self._calls[event.call] = event, at
                if event.kind == "tool":
                    self._call(event.use, tool_name(event.name))
            case e.CallClaimed(by=by):
                attempt["process"] = by
            case e.UsageReported(usage=usage, model=model):
                self._add("spent", model, usage=usage)
            case e.CallEvent(call=call) if call in self._calls:
                started, began = self._calls[call]
                self._call_ended(event, started, at - began)
            case e.ToolEdited(use=use, arguments=arguments):
                self._uses[use].setdefault("asked", self._uses[use]["arguments"])
                self._uses[use]["arguments"] = display_text(self._values.get(arguments))
            case e.ToolAnswered(use=use, text=text, result=result):
                self._answer(
                    self._uses[use], text + content_of(self._values, result), refused=event.refused or result is None
                )
            case e.MessageInjected(text=text):
                self._add("user", text)
            case _:
                if note := describe_event(event):
                    self._add("note", note)

    def _call_ended(self, event: e.CallEvent, started: e.CallStarted, seconds: float) -> None:
        match event:
            case e.PromptBuilt(entries=entries, uses=uses):
                for message in messages_in(self._values, entries):
                    self._add(message.role, message.content)
                self._ask(uses)
            case e.ModelReplied(entries=entries, uses=uses, failure=cause):
                text = "\n".join(message.content for message in messages_in(self._values, entries))
                self._add(
                    "assistant", text, model=started.name, seconds=seconds, usage=event.usage, cached=event.cached
                )
                if cause:
                    self._add("error", cause.message)
                self._ask(uses)
            case e.ToolReturned(result=result, ending=ending):
                self._uses[started.use] |= {
                    "status": ending,
                    "text": display_text(content_of(self._values, result)),
                    "seconds": seconds,
                }
            case e.FunctionReturned(outcome=outcome):
                self._add("output", self._values.get(outcome.output), seconds=seconds)
            case e.CallFailed(failure=cause, traceback=traceback):
                text = display_text(self._values.get(traceback) or cause.message)
                if started.kind == "tool":
                    self._uses[started.use] |= {"status": "failed", "text": text, "seconds": seconds}
                else:
                    self._add("error", text, seconds=seconds)
            case e.GuardrailsChecked(ruling=ruling, reason=reason, detail=detail) if reason or event.outcome:
                said = f"{reason}\n{detail}".strip() or "Rewritten."
                self._add("note", f"Guardrail ({ruling.replace('_', ' ')}): {said}")

    def _call(self, use: int, tool: str) -> None:
        """A call that is made again, as after a crash, is a step of its own."""
        if (step := self._uses[use])["status"] != "asked":
            step = self._uses[use] = self._add("call", "", arguments=step["arguments"])
        step |= {"status": "running", "tool": tool}

    def _answer(self, step: Step, text: str, *, refused: bool) -> None:
        """The core's words for a call that failed say less than its traceback does."""
        if step["status"] != "failed" or not refused:
            status = "raised" if step["status"] == "raised" else "refused" if refused else "returned"
            step |= {"status": status, "text": display_text(text)}

    def _ask(self, uses: Sequence[ToolUse]) -> None:
        self._uses = [
            self._add(
                "call", "", tool=use.tool, arguments=display_text(self._values.get(use.arguments)), status="asked"
            )
            for use in uses
        ]

    def _add(self, kind: str, text: object, **more: object) -> Step:
        step = {"kind": kind, "text": display_text(text), **more}
        self.attempts[-1]["steps"].append(step)
        return step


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
