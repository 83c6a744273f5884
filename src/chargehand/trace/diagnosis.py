"""Explains a run in sentences: where it first went wrong, what cost most, and whether splitting its goal paid."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from chargehand.agent.evidence.citations import count_marks
from chargehand.contracts.errors import for_people, kinds_blamed_on, kinds_recovered_by
from chargehand.contracts.messages import Message, Usage
from chargehand.contracts.policies import ROOT
from chargehand.text.format import dollars, duration, percent, pluralize
from chargehand.trace.build import Trace
from chargehand.trace.delays import (
    find_delays,
)
from chargehand.trace.metrics import duplicates, is_work
from chargehand.trace.result import FALSE_CITATIONS, FALSE_QUOTE, INVENTED_NUMBERS, answer_warnings
from chargehand.trace.spans import BILLED_KINDS, Layer, Span, attempt_name, subject

Kind = Literal["fault", "evidence", "delay", "cost", "split"]
LONGEST_QUOTE = 160
_WHERE = {"planning": "planning", "worker": "a worker", "tool": "a tool", "synthesis": "synthesis"}
_NO_FAULT = kinds_recovered_by("repeat", "amend") | kinds_blamed_on("subtasks") | {"declined"}
"""Failure kinds that are not faults: a call that is made again, a sum of subtasks' failures, an honest decline."""
_MOST_NAMED = 10
_DOUBTS = {
    INVENTED_NUMBERS: "numbers from no worker",
    FALSE_CITATIONS: "citations of no evidence",
    FALSE_QUOTE: "a quote from no worker",
}
"""A short phrase for each warning about the answer, by the warning's opening."""


class Finding(Struct, frozen=True):
    kind: Kind
    message: str
    """A whole sentence or two. It may quote an error, which is untrusted text."""
    task: str | None = None
    layer: Layer | None = None


class AnswerProblem(Struct, frozen=True):
    task: str
    """The task that wrote the answer."""
    summary: str
    message: str


def diagnose(trace: Trace) -> list[Finding]:
    """The findings about a run. The list is empty if there is nothing to say."""
    found = []
    if fault := first_failure(trace):
        message, span = fault
        found.append(Finding("fault", message + _other_failed_calls(trace, span), span.task or None, span.layer))
    if trace.state.ended and (failure := trace.state.root.failure) and failure.kind == "declined":
        found.append(Finding("evidence", f"The run declined to answer. {failure.message}", layer="synthesis"))
    found += (Finding("evidence", each.message, each.task, "synthesis") for each in answer_problems(trace))
    found += (Finding("delay", said, span.task or None, span.layer) for said, span in find_delays(trace))
    paid = [(span, span.usage) for span in trace.spans if span.usage is not None and span.kind in BILLED_KINDS]
    return [
        *found,
        *_cost_finding([each for each in paid if each[1].tokens or each[1].usd]),
        *_split_findings(trace, paid),
    ]


def count_unsupported(trace: Trace) -> int:
    """How many statements are marked in the answer because code found no evidence for them."""
    root = trace.state.root
    if not root.ended or root.outcome is None or not isinstance(root.outcome.output, str):
        return 0
    answer = trace.values.get(root.outcome.output)
    return count_marks(answer) if isinstance(answer, str) else 0


def first_failure(trace: Trace) -> tuple[str, Span] | None:
    """The first failure that the run never recovered from or, if there is none, the first failure of all."""
    faults = [span for span in trace.ended if span.error is not None and _is_fault(trace, span)]
    if not faults:
        return None
    lasting = next((span for span in faults if _never_recovered(trace, span)), None)
    span = lasting or faults[0]
    assert span.error is not None
    quote = " ".join(visible_error(trace, span)[: 4 * LONGEST_QUOTE].split()) or span.error.kind
    quote = quote.removesuffix(".") if len(quote) <= LONGEST_QUOTE else f"{quote[:LONGEST_QUOTE]}.."
    task = trace.state.tasks.get(span.task)
    after = " The task went on to succeed." if task and task.id and task.status == "succeeded" else ""
    if task is not None and task.end.replaced_by:
        after = f' A review replaced the task with "{task.end.replaced_by}".'
    if span.layer == "run" or span.kind == "team":
        return f"It went wrong in {subject(span)}: {quote}.{after}", span
    opening = "It first went wrong" if span is faults[0] else "It first went wrong for good"
    stop = "" if quote.endswith(("?", "!")) else "."
    return f"{opening} in {_WHERE[span.layer]}. {_describe_failure(span)}: {quote}{stop}{after}", span


def visible_error(trace: Trace, span: Span) -> str:
    """A span's error message. If it may repeat text that no guardrail has passed, only its kind is given."""
    if span.error is None:
        return ""
    task, policy = trace.state.tasks.get(span.task), trace.state.policy.workers.get(span.worker)
    own = span.kind in ("model", "tool", "attempt") and (task is None or span.error != task.failure or not task.ended)
    if own and policy is not None and policy.checks:
        return f"{span.error.kind.replace('_', ' ')}, which its transcript says more about"
    return for_people(span.error)


def answer_problems(trace: Trace) -> list[AnswerProblem]:
    """What the answer's writer said with no support, since an answer can be poor though nothing failed."""
    writer = next((span for span in reversed(trace.spans) if span.role == "answer"), None)
    if writer is None or not trace.state.ended or trace.state.root.outcome is None:
        return []
    found = []
    if count := count_unsupported(trace):
        summary = f"{pluralize(count, 'statement')} without evidence"
        found.append(AnswerProblem(writer.task, summary, f"Synthesis wrote {summary}, marked in the answer."))
    for warning in answer_warnings(trace.state, trace.values, _first_prompt(trace, writer.task)):
        found += (AnswerProblem(writer.task, said, warning) for key, said in _DOUBTS.items() if warning.startswith(key))
    return found


def is_failed_call(span: Span) -> bool:
    return span.kind == "tool" and span.status == "failed"


def is_refused_call(span: Span) -> bool:
    """True if the tool raised `ToolError`, or a rule or a person did not allow the call."""
    return span.kind == "tool" and span.status == "refused"


def _first_prompt(trace: Trace, task: str) -> str:
    """What a task's model was first sent. It is empty if no model was called."""
    call = next((span for span in trace.spans if span.task == task and span.kind == "model"), None)
    refs = (entry.message for entry in (call.prompt if call else ()))
    return "\n".join(trace.values.typed(ref, Message).content for ref in refs if ref)


def _other_failed_calls(trace: Trace, first: Span) -> str:
    """A task may carry on after a failed call and succeed, so nothing else would name it."""
    calls = [
        span for span in trace.spans if (is_failed_call(span) or is_refused_call(span)) and span.task != first.task
    ]
    tasks = [*dict.fromkeys(span.task for span in calls)]
    if not tasks:
        return ""
    names = ", ".join(f'"{id}"' for id in tasks[:_MOST_NAMED])
    more = f" and {len(tasks) - _MOST_NAMED:,} more" if len(tasks) > _MOST_NAMED else ""
    ending = "failed or were refused" if any(map(is_refused_call, calls)) else "failed"
    return f" Tool calls also {ending} in {pluralize(len(tasks), 'other task')}: {names}{more}."


def _share(share: float) -> str:
    return percent(round(share, 2) if 0.01 <= share <= 0.99 else share)


def _cost_finding(paid: list[tuple[Span, Usage]]) -> Iterator[Finding]:
    """Names the worker, or the supervisor's layer, that spent most, and its costliest task."""
    if len({span.task for span, _ in paid}) < 2:
        return
    priced = all(usage.usd is not None for _, usage in paid) and any(usage.usd for _, usage in paid)

    def size(usage: Usage) -> float:
        return usage.usd or 0.0 if priced else usage.tokens

    def said(amount: float) -> str:
        return dollars(amount) if priced else pluralize(int(amount), "token")

    spenders: dict[str, dict[str, float]] = {}
    spans = {span.task: span for span, _ in paid}
    for span, usage in paid:
        tasks = spenders.setdefault(f'worker "{span.worker}"' if span.role == "work" else span.layer, {})
        tasks[span.task] = tasks.get(span.task, 0) + size(usage)
    total = sum(size(usage) for _, usage in paid)
    name, tasks = max(spenders.items(), key=lambda each: sum(each[1].values()))
    spent, costliest = sum(tasks.values()), max(tasks, key=tasks.__getitem__)
    if len(tasks) == 1 or len(spenders) == 1:
        name, spent, more = subject(spans[costliest]), tasks[costliest], ""
    else:
        more = f' The costliest of its {len(tasks):,} tasks was "{costliest}", at {said(tasks[costliest])}.'
    message = f"What cost most was {name}: {said(spent)}, or {_share(spent / total)} of the run.{more}"
    yield Finding("cost", message, costliest, spans[costliest].layer)


def _split_findings(trace: Trace, paid: list[tuple[Span, Usage]]) -> Iterator[Finding]:
    """Judges only a plan that a model made, and only by time and tokens."""
    if not trace.state.ended or not any(span.role == "plan" for span in trace.spans):
        return
    work = [span for span in trace.spans if is_work(span) and not span.unplanned]
    tasks, workers = {span.task for span in work}, {span.worker for span in work}
    own = sum(usage.tokens for span, usage in paid if span.role != "work")
    share = own / sum(usage.tokens for _, usage in paid) if own else 0.0
    # Each item of a fan needs a context of its own, and no one agent could have stood in for plain code.
    needed = share == 1.0 or any(span.kind == "fan" for span in trace.spans)
    in_turn = len(workers) == 1 and not _any_overlap(work)
    worked, took = sum(span.seconds for span in work), trace.running(trace.spans[0].start, None)
    if len(tasks) > 1 and not needed and worked <= took and (share > 0.5 or in_turn):
        whose = f', all for worker "{work[0].worker}",' if len(workers) == 1 else ""
        yield Finding(
            "split",
            f"Splitting the goal did not pay: its {len(tasks):,} tasks{whose} held {duration(worked)} of work in a run "
            f"of {duration(took)}, and planning and synthesis took {_share(share)} of the tokens.",
            layer="planning",
        )
    if repeated := [(task, twin) for task, twin in duplicates(trace) if task.attempts]:
        task, twin = repeated[0]
        more = f", and {pluralize(len(repeated) - 1, 'other task')} repeated work too" if len(repeated) > 1 else ""
        yield Finding("split", f'Task "{task.id}" did the same work as "{twin.id}"{more}.', task.id, "planning")


def _any_overlap(work: list[Span]) -> bool:
    return any(one.end is None or other.start < one.end for one, other in pairwise(work))


def _is_fault(trace: Trace, span: Span) -> bool:
    if span.status not in ("failed", "refused", "partial") or span.error is None or span.error.kind in _NO_FAULT:
        return False
    if span.kind == "check" and span.name == "conflicts":
        return False
    # Any task of a batch may be to blame, until one fails alone.
    return span.recovery != "split"


def _never_recovered(trace: Trace, span: Span) -> bool:
    state = trace.state
    task = state.tasks.get(span.task)
    if task is None or task.status != "failed" or state.status == "succeeded":
        return False
    if task.id != ROOT and any(each.end.replaced_by or each.end.excused for each in state.self_and_ancestors(task)):
        return False
    if span.kind not in ("tool", "model", "check") or span.parent is None:
        return True
    # A call that failed is the cause only if its attempt failed too, and no later one like it worked.
    attempt = trace.spans[span.parent]
    for index in range(span.id + 1, len(trace.spans)):
        if (later := trace.spans[index]).first_seq > attempt.last_seq:
            break
        if (later.parent, later.name, later.status) == (span.parent, span.name, "succeeded"):
            return False
    return attempt.status != "succeeded"


def _describe_failure(span: Span) -> str:
    who = subject(span)
    if span.kind == "tool":
        return f'A call to "{span.name}" in {who} {"was refused" if span.status == "refused" else "failed"}'
    if span.kind == "model":
        rejected = span.output is not None
        return f"A reply in {who} was not accepted" if rejected else f'A call to model "{span.name}" in {who} failed'
    if span.kind == "check" and span.name == "merge":
        return "The merged changes were not accepted"
    if span.kind == "check":
        return f"A guardrail turned down the {span.name} of {who}"
    if span.kind == "attempt":
        return f"{attempt_name(span).capitalize()} of {who} failed"
    doing = {"route": "Routing", "expand": "Listing the items of", "undo": f'Undoing "{span.name}" in'}.get(span.kind)
    return f"{doing} {who} failed" if doing else f"{who[0].upper()}{who[1:]} failed"
