"""Compares the tool calls that two tasks made."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.agent.templates import compact_json
from chargehand.contracts.messages import Message
from chargehand.contracts.policies import tool_name
from chargehand.trace.build import Trace
from chargehand.trace.diagnosis import visible_error
from chargehand.trace.differences import MAX_SHOWN_CHARS, Difference, difference
from chargehand.trace.spans import Span

_APPROVAL = "approval "
"""Opens the name of the wait for a call that has no span of its own yet."""
_UNANSWERED = {"running": "waits for approval", "cancelled": "was cancelled while it waited for approval"}
_ENDINGS = {"succeeded": "was made", "refused": "was refused", "running": "is running", "failed": "failed"}


class CallDifference(NamedTuple):
    """A call that differs between two runs. `a` or `b` is None if that run did not make it."""

    a: Span | None
    b: Span | None
    differences: list[Difference]
    acts: bool
    """The tool acts on the world, so the difference matters even if both tasks give the same output."""

    @property
    def tool(self) -> str:
        return next(each.name for each in (self.a, self.b) if each)

    def describe(self, first: str, second: str) -> str:
        """Ends a sentence that has named the call."""
        if self.a is None or self.b is None:
            return f", which only {first if self.a else second} has"
        found = self.differences[0]
        field = found.what.removeprefix(f"call {self.tool}").lstrip(".")
        if not field:
            return f": in {first} it {(found.a or '').removesuffix('.')}, and in {second} it {found.b}"
        if field == "result":
            return ", which returned something else"
        a, b = ("absent" if each is None else each for each in (found.a, found.b))
        return f": {field.removeprefix('arguments.')} is {a} in {first} and {b} in {second}"


class CallIndex:
    """One run's tool calls, by task."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._calls: dict[str, list[Span]] = {}
        self._acting = {
            (key, tool_name(name))
            for key, worker in trace.state.policy.workers.items()
            for name, tool in worker.tools.items()
            if tool.effect != "read" or tool.approval
        }
        for span in trace.spans:
            if span.kind == "tool":
                self._calls.setdefault(span.task, []).append(span)
            elif span.kind == "wait" and span.status in _UNANSWERED and span.name.startswith(_APPROVAL):
                self._calls.setdefault(span.task, []).append(replace(span, name=span.name.removeprefix(_APPROVAL)))

    def acts(self, span: Span) -> bool:
        return span.kind == "wait" or (span.worker, span.name) in self._acting

    def of(self, task: str) -> list[Span]:
        """The calls that count: every act, and the reads of the last attempt. A failure that was mended is left out."""
        calls, kept, later = self._calls.get(task, []), [], set[Hashable]()
        for span in reversed(calls):
            mended = span.status != "succeeded" and (span.name, span.input) in later
            if not mended and (not span.cached if self.acts(span) else span.attempt == calls[-1].attempt):
                kept.append(span)
            if not span.cached:
                later.add((span.name, span.input))
        return kept[::-1]


def call_differences(a: CallIndex, one: str, b: CallIndex, two: str) -> Iterator[CallDifference]:
    """The calls of task `one` and task `two` that differ. Calls of one turn run at once, so their order is ignored."""
    left, right = _unmatched(a.of(one), b.of(two), lambda span: (span.name, span.input, span.status, span.output))
    alike: dict[Hashable, list[Span]] = {}
    for span in reversed(right):
        alike.setdefault((span.name, span.input), []).append(span)
    pairs = {span.id: same.pop() for span in left if (same := alike.get((span.name, span.input)))}
    taken = {span.id for span in pairs.values()}
    for span in reversed(right):
        if span.id not in taken:
            alike.setdefault(span.name, []).append(span)
    for span in left:
        other = pairs.get(span.id) or (same.pop() if (same := alike.get(span.name)) else None)
        taken |= {other.id} if other else set()
        if found := _compared(a, span, b, other):
            yield found
    yield from filter(None, (_compared(a, None, b, span) for span in right if span.id not in taken))


def _unmatched(a: Sequence[Span], b: Sequence[Span], key: Callable[[Span], Hashable]) -> list[list[Span]]:
    if not a or not b:
        return [list(a), list(b)]
    rests = []
    for own, others in (a, b), (b, a):
        free, rest = Counter(map(key, others)), []
        for span in own:
            free[key(span)] -= 1
            if free[key(span)] < 0:
                rest.append(span)
        rests.append(rest)
    return rests


def _compared(a: CallIndex, one: Span | None, b: CallIndex, two: Span | None) -> CallDifference | None:
    sides = [(index, span) for index, span in ((a, one), (b, two)) if span]
    what, acts = f"call {sides[0][1].name}", any(index.acts(span) for index, span in sides)
    if one is None or two is None:
        trace, span = sides[0][0].trace, sides[0][1]
        said = f"{compact_json(trace.values.get(span.input))[:MAX_SHOWN_CHARS]} {_ending(trace, span)}"
        return CallDifference(one, two, [Difference(what, said, None) if one else Difference(what, None, said)], acts)
    found = [Difference(what, _ending(a.trace, one), _ending(b.trace, two))] if one.status != two.status else []
    if one.input != two.input:
        found += difference(f"{what}.arguments", a.trace.values.get(one.input), b.trace.values.get(two.input))
    if found:
        return CallDifference(one, two, found, acts)
    # The same act may well return another receipt.
    found = difference(f"{what}.result", _result(a.trace, one), _result(b.trace, two))
    return CallDifference(one, two, found, acts=False) if found else None


def _ending(trace: Trace, span: Span) -> str:
    if span.kind == "wait":
        return _UNANSWERED[span.status]
    cause = " ".join(visible_error(trace, span).split())[:MAX_SHOWN_CHARS].removesuffix(".")
    ending = _ENDINGS.get(span.status, f"was {span.status}")
    return f"{ending} ({cause})" if cause else ending


def _result(trace: Trace, span: Span) -> str | None:
    """None where guardrails check what the tool returns, since the span has it as it was before them."""
    if not isinstance(span.output, str) or ((worker := trace.state.policy.workers.get(span.worker)) and worker.checks):
        return None
    return trace.values.typed(span.output, Message).content
