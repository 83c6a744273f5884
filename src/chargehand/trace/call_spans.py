"""The spans of calls and of waits for people. Each handler sees the state before its event."""

from collections.abc import Callable
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Message, Usage
from chargehand.contracts.policies import tool_name
from chargehand.contracts.values import Bundle
from chargehand.trace.book import Book
from chargehand.trace.spans import Layer, Span

LONGEST_ERROR = 500
_POINTS: dict[str, Layer] = {"goal": "planning", "plan": "planning", "answer": "synthesis", "conflicts": "synthesis"}


class CallSpans:
    """A function's call and the brief of a model have no span apart from their attempt's."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._calls: dict[int, Span] = {}
        self.waits: dict[str, dict[str, Span]] = {}
        """By task, then request."""
        self.handlers: dict[type[e.Event], Callable[[Any], object]] = {
            e.CallStarted: self._started,
            e.Claimed: self._claimed,
            e.Briefed: self._briefed,
            e.ModelReplied: self._replied,
            e.ToolReturned: self._returned,
            e.ToolAnswered: self._answered_for_tool,
            e.Checked: self._checked,
            e.CallFailed: self._failed,
            e.Spent: self._spent,
            e.HelpWanted: self._put_aside,
            e.Asked: self._asked,
            **dict.fromkeys((e.Shortlisted, e.Expanded, e.Undone), self._succeeded),
        }

    def _started(self, event: e.CallStarted) -> None:
        book, kind = self._book, event.kind
        if kind == "function" or kind == "brief":
            if event.batch:
                book.current[event.task].batch = event.batch
            return
        task = book.state.tasks[event.task]
        if kind == "model":
            span = book.open(task, kind, event.name)
            span.prompt = tuple(task.attempt.transcript) if task.attempt else ()
            span.ready = min(span.start, book.idle_since.get(span.parent or 0, span.start))
        elif kind == "tool":
            span = self._tool(event.task, event.use, event.name)
        elif kind == "undo":
            deed = book.state.deeds[event.use]
            span = book.open(task, kind, tool_name(event.name) or deed.task, "tool")
            span.input = deed.arguments
        elif kind == "check":
            point = event.name.partition(":")[0]
            span = book.open(task, kind, point, _POINTS.get(point))
        else:
            span = book.open(task, kind, kind, "planning")
        self._calls[event.call] = span

    def _tool(self, id: str, use: int, name: str = "") -> Span:
        task = self._book.state.tasks[id]
        assert task.attempt is not None
        asked = task.attempt.uses[use].asked
        span = self._book.open(task, "tool", tool_name(name) or asked.tool, "tool")
        span.input, span.key = asked.arguments, asked.id
        return span

    def _claimed(self, event: e.Claimed) -> None:
        call, attempt = self._calls.get(event.call), self._book.current.get(event.task)
        if call is not None:
            call.start, call.process = self._book.at, event.by
        if attempt is not None and attempt.kind == "attempt":
            if call is None and not attempt.process:
                attempt.start = self._book.at
            attempt.process = event.by

    def _briefed(self, event: e.Briefed) -> None:
        if attempt := self._book.current.get(event.task):
            self._book.idle_since[attempt.id] = self._book.at

    def _replied(self, event: e.ModelReplied) -> None:
        span = self._calls.pop(event.call)
        span.output, span.cached = Bundle(tuple(each.message for each in event.entries if each.message)), event.cached
        if not event.cached and (used := event.usage or self._book.state.flights[event.call].started.reserved):
            self._book.charge(span, used)
        self._book.close(span, "failed" if event.failure else "succeeded", event.failure)

    def _returned(self, event: e.ToolReturned) -> None:
        span = self._calls.pop(event.call)
        span.output = event.result
        if event.ending == "returned":
            self._book.close(span, "succeeded")
            return
        said = event.refusal or self._book.values.typed(event.result, Message).content
        refused = event.ending == "refused"
        error = Failure("refused" if refused else "error", said.removeprefix("Error: ")[:LONGEST_ERROR])
        self._book.close(span, "refused" if refused else "failed", error)

    def _answered_for_tool(self, event: e.ToolAnswered) -> None:
        """Where a call was made, and this only passes on how it went, that has its span already."""
        attempt = self._book.state.tasks[event.task].attempt
        if attempt is None or attempt.uses[event.use].held or attempt.uses[event.use].trouble:
            return
        span = self._tool(event.task, event.use)
        span.output = event.result
        if event.result is None:
            self._book.close(span, "refused", Failure("refused", event.text.removeprefix("Error: ")[:LONGEST_ERROR]))
        else:
            span.cached = True
            self._book.close(span, "succeeded")

    def _checked(self, event: e.Checked) -> None:
        span = self._calls.pop(event.call)
        if event.outcome is not None and span.name == "output" and (attempt := self._book.current.get(event.task)):
            attempt.rewritten = attempt.kind == "attempt"
        if event.ruling in ("send_back", "block"):
            self._book.close(span, "refused", Failure(event.ruling, event.reason))
        else:
            self._book.close(span, "succeeded")

    def _succeeded(self, event: e.CallEvent) -> None:
        self._book.close(self._calls.pop(event.call), "succeeded")

    def _failed(self, event: e.CallFailed) -> None:
        if (span := self._calls.pop(event.call, None)) is None:
            return
        if reserved := self._book.state.flights[event.call].started.reserved:
            nothing = Usage(usd=None if reserved.usd is None else 0.0)
            self._book.charge(span, reserved if event.unknown else nothing)
        seconds = self._book.running(span.start, None)
        self._book.close(span, "failed", event.failure, seconds)

    def _spent(self, event: e.Spent) -> None:
        """It may come after its call was stopped, and its task removed."""
        span = self._book.open(self._book.state.tasks[event.task], "spend", event.model or "unnamed")
        span.worker = event.worker
        self._book.charge(span, event.usage)
        self._book.close(span, "succeeded")

    def _put_aside(self, event: e.HelpWanted) -> None:
        if span := self._calls.pop(event.call, None):
            self._book.close(span, "interrupted")

    def _asked(self, event: e.Asked) -> None:
        layer: Layer | None = "tool" if event.tool else "planning" if event.kind == "plan" else None
        name = f"{event.kind} {tool_name(event.tool)}".strip()
        span = self._book.open(self._book.state.tasks[event.task], "wait", name, layer)
        span.input, span.key = event.detail, event.request
        self.waits.setdefault(event.task, {})[event.request] = span

    def answered(self, event: e.Answered) -> Span:
        task = self._book.state.requests[event.request].task
        span = self.waits[task].pop(event.request)
        if not self.waits[task]:
            del self.waits[task]
        span.by, span.output = event.by, event.given.output if event.given else None
        self._book.close(span, "succeeded" if event.approved else "refused")
        return span

    def withdraw(self, task: str, *, every: bool = True) -> None:
        """Closes the waits of a task: all of them, or those whose requests are no longer open."""
        for request, span in self.waits.pop(task, {}).items():
            if every or request not in self._book.state.requests:
                self._book.close(span, "cancelled")
            else:
                self.waits.setdefault(task, {})[request] = span
