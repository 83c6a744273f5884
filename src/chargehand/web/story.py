"""One task's events as attempts, in which each tool call stands with its arguments and its result."""

from collections.abc import Iterable, Sequence
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import ToolUse
from chargehand.contracts.policies import tool_name
from chargehand.store import Record, Values
from chargehand.trace.transcripts import content_of, messages_in, note_on
from chargehand.web.texts import failure, shown

Step = dict[str, Any]


def attempts_in(records: Iterable[Record], values: Values, *, whole: bool) -> list[dict[str, Any]]:
    """Unless `whole`, as for a team or a fan, an attempt in which nothing was said is left out."""
    story = _Story(values)
    for _, at, event in records:
        story.hear(event, at)
    return [each for each in story.attempts if each["steps"] or (whole and each["number"])]


class _Story:
    def __init__(self, values: Values) -> None:
        self._values = values
        self.attempts: list[dict[str, Any]] = [{"number": 0, "steps": []}]
        """The first holds what came before any attempt, such as routing."""
        self._uses: list[Step] = []
        self._calls: dict[int, tuple[e.CallStarted, float]] = {}

    def hear(self, event: e.Event, at: float) -> None:
        attempt = self.attempts[-1]
        match event:
            case e.AttemptStarted():
                self.attempts.append({"number": len(self.attempts), "start": at, "status": "running", "steps": []})
            case e.AttemptFailed(failure=cause, rung=rung):
                attempt |= {"end": at, "status": "failed", "failure": failure(cause), "next": rung}
            case e.TaskEnded(status=status, failure=cause) if attempt.get("status") == "running":
                attempt |= {"end": at, "status": status, "failure": cause and failure(cause)}
            case e.CallStarted():
                self._calls[event.call] = event, at
                if event.kind == "tool":
                    self._call(event.use, tool_name(event.name))
            case e.Claimed(by=by):
                attempt["process"] = by
            case e.Spent(usage=usage, model=model):
                self._add("spent", model, usage=usage)
            case e.CallEvent(call=call) if call in self._calls:
                started, began = self._calls[call]
                self._landed(event, started, at - began)
            case e.ToolEdited(use=use, arguments=arguments):
                self._uses[use].setdefault("asked", self._uses[use]["arguments"])
                self._uses[use]["arguments"] = shown(self._values.get(arguments))
            case e.ToolAnswered(use=use, text=text, result=result):
                self._answer(
                    self._uses[use], text + content_of(self._values, result), refused=event.refused or result is None
                )
            case e.ModelTold(text=text):
                self._add("user", text)
            case _:
                if note := note_on(event):
                    self._add("note", note)

    def _landed(self, event: e.CallEvent, started: e.CallStarted, seconds: float) -> None:
        match event:
            case e.Briefed(entries=entries, uses=uses):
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
                    "text": shown(content_of(self._values, result)),
                    "seconds": seconds,
                }
            case e.FunctionReturned(outcome=outcome):
                self._add("output", self._values.get(outcome.output), seconds=seconds)
            case e.CallFailed(failure=cause, traceback=traceback):
                text = shown(self._values.get(traceback) or cause.message)
                if started.kind == "tool":
                    self._uses[started.use] |= {"status": "failed", "text": text, "seconds": seconds}
                else:
                    self._add("error", text, seconds=seconds)
            case e.Checked(ruling=ruling, reason=reason, detail=detail) if reason or event.outcome:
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
            step |= {"status": status, "text": shown(text)}

    def _ask(self, uses: Sequence[ToolUse]) -> None:
        self._uses = [
            self._add("call", "", tool=use.tool, arguments=shown(self._values.get(use.arguments)), status="asked")
            for use in uses
        ]

    def _add(self, kind: str, text: object, **more: object) -> Step:
        step = {"kind": kind, "text": shown(text), **more}
        self.attempts[-1]["steps"].append(step)
        return step
