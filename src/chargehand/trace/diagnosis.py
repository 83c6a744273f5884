"""Says what held a run up, what cost most, where it first went wrong, and if splitting its goal did not pay."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from chargehand.contracts.messages import Usage
from chargehand.steps.citing import NO_EVIDENCE
from chargehand.trace.delays import delays
from chargehand.trace.faults import first_fault
from chargehand.trace.figures import counted, dollars, duration
from chargehand.trace.metrics import duplicates, is_work
from chargehand.trace.spans import PAID, Layer, Span, subject
from chargehand.trace.tracing import Trace

Kind = Literal["fault", "evidence", "delay", "cost", "split"]


class Finding(Struct, frozen=True):
    kind: Kind
    message: str
    """A whole sentence or two. It may quote an error, which is untrusted text."""
    task: str | None = None
    layer: Layer | None = None


def diagnose(trace: Trace) -> list[Finding]:
    """Empty where there is nothing to say."""
    found = []
    if fault := first_fault(trace):
        message, span = fault
        found.append(Finding("fault", message, span.task or None, span.layer))
    found += _unsupported(trace)
    found += (Finding("delay", said, span.task or None, span.layer) for said, span in delays(trace))
    paid = [(span, span.usage) for span in trace.spans if span.usage is not None and span.kind in PAID]
    return [*found, *_cost([each for each in paid if each[1].tokens or each[1].usd]), *_split(trace, paid)]


def bare_statements(trace: Trace) -> int:
    """How many are marked in the answer, as code found nothing behind them."""
    root = trace.state.root
    if not root.ended or root.outcome is None or not isinstance(root.outcome.output, str):
        return 0
    answer = trace.values.get(root.outcome.output)
    return answer.count(NO_EVIDENCE) + answer.count("[unchecked: ") if isinstance(answer, str) else 0


def _unsupported(trace: Trace) -> Iterator[Finding]:
    """A poor answer needs no failure."""
    writer = next((span for span in reversed(trace.spans) if span.role == "answer"), None)
    if writer is not None and (count := bare_statements(trace)):
        message = f"Synthesis wrote {counted(count, 'statement')} without evidence, marked in the answer."
        yield Finding("evidence", message, writer.task, "synthesis")


def _cost(paid: list[tuple[Span, Usage]]) -> Iterator[Finding]:
    """Names the worker, or the supervisor's layer, that spent most, and its dearest task."""
    if len({span.task for span, _ in paid}) < 2:
        return
    priced = all(usage.usd is not None for _, usage in paid) and any(usage.usd for _, usage in paid)

    def size(usage: Usage) -> float:
        return usage.usd or 0.0 if priced else usage.tokens

    def said(amount: float) -> str:
        return dollars(amount) if priced else counted(int(amount), "token")

    spenders: dict[str, dict[str, float]] = {}
    spans = {span.task: span for span, _ in paid}
    for span, usage in paid:
        tasks = spenders.setdefault(f'worker "{span.worker}"' if span.role == "work" else span.layer, {})
        tasks[span.task] = tasks.get(span.task, 0) + size(usage)
    total = sum(size(usage) for _, usage in paid)
    name, tasks = max(spenders.items(), key=lambda each: sum(each[1].values()))
    spent, dearest = sum(tasks.values()), max(tasks, key=tasks.__getitem__)
    if len(tasks) == 1 or len(spenders) == 1:
        name, spent, more = subject(spans[dearest]), tasks[dearest], ""
    else:
        more = f' The dearest of its {len(tasks):,} tasks was "{dearest}", at {said(tasks[dearest])}.'
    message = f"What cost most was {name}: {said(spent)}, or {spent / total:.0%} of the run.{more}"
    yield Finding("cost", message, dearest, spans[dearest].layer)


def _split(trace: Trace, paid: list[tuple[Span, Usage]]) -> Iterator[Finding]:
    """Judges only a plan that a model made, and only by time and tokens."""
    if not trace.state.ended or not any(span.role == "plan" for span in trace.spans):
        return
    work = [span for span in trace.spans if is_work(span) and not span.unplanned]
    tasks, workers = {span.task for span in work}, {span.worker for span in work}
    own = sum(usage.tokens for span, usage in paid if span.role != "work")
    share = own / sum(usage.tokens for _, usage in paid) if own else 0.0
    # Each item of a fan needs a context of its own, and no one agent could have stood in for plain code.
    needed = share == 1.0 or any(span.kind == "fan" for span in trace.spans)
    in_turn = len(workers) == 1 and not _side_by_side(work)
    worked, took = sum(span.seconds for span in work), trace.running(trace.spans[0].start, None)
    if len(tasks) > 1 and not needed and worked <= took and (share > 0.5 or in_turn):
        whose = f', all for worker "{work[0].worker}",' if len(workers) == 1 else ""
        yield Finding(
            "split",
            f"Splitting the goal did not pay: its {len(tasks):,} tasks{whose} held {duration(worked)} of work in a run "
            f"of {duration(took)}, and planning and synthesis took {share:.0%} of the tokens.",
            layer="planning",
        )
    if repeated := [(task, twin) for task, twin in duplicates(trace) if task.attempts]:
        task, twin = repeated[0]
        more = f", and {counted(len(repeated) - 1, 'other task')} repeated work too" * (len(repeated) > 1)
        yield Finding("split", f'Task "{task.id}" did the same work as "{twin.id}"{more}.', task.id, "planning")


def _side_by_side(work: list[Span]) -> bool:
    return any(one.end is None or other.start < one.end for one, other in pairwise(work))
