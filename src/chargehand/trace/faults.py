"""Finds where a run first went wrong."""

from chargehand.contracts.policies import ROOT
from chargehand.core.ladder import BLAMELESS
from chargehand.trace.spans import Span, subject
from chargehand.trace.tracing import Trace

LONGEST_QUOTE = 160
_WHERE = {"planning": "planning", "worker": "a worker", "tool": "a tool", "synthesis": "synthesis"}
_NO_FAULT = BLAMELESS | {"adjusted", "question", "incomplete", "items", "nothing"}
"""The call is simply made again, or the failure only sums up those below it."""


def first_fault(trace: Trace) -> tuple[str, Span] | None:
    """The first failure that the run never got over or, if there is none, the first of all."""
    faults = [span for span in trace.ended if span.error is not None and _is_fault(trace, span)]
    if not faults:
        return None
    lasting = next((span for span in faults if _lasted(trace, span)), None)
    span = lasting or faults[0]
    assert span.error is not None
    quote = " ".join(told(trace, span)[: 4 * LONGEST_QUOTE].split()) or span.error.kind
    quote = quote.removesuffix(".") if len(quote) <= LONGEST_QUOTE else f"{quote[:LONGEST_QUOTE]}.."
    task = trace.state.tasks.get(span.task)
    after = " The task went on to succeed." if task and task.id and task.status == "succeeded" else ""
    if task is not None and task.replaced_by:
        after = f' A review replaced the task with "{task.replaced_by}".'
    if span.layer == "run" or span.kind == "team":
        return f"It went wrong in {subject(span)}: {quote}.{after}", span
    opening = "It first went wrong" if span is faults[0] else "It first went wrong for good"
    stop = "" if quote.endswith(("?", "!")) else "."
    return f"{opening} in {_WHERE[span.layer]}. {_what(span)}: {quote}{stop}{after}", span


def told(trace: Trace, span: Span) -> str:
    """A span's error. Where it may repeat words that no guardrail has passed, only the transcript has them."""
    if span.error is None:
        return ""
    task, policy = trace.state.tasks.get(span.task), trace.state.policy.workers.get(span.worker)
    own = span.kind in ("model", "tool", "attempt") and (task is None or span.error != task.failure or not task.ended)
    if own and policy is not None and policy.checks:
        return f"{span.error.kind.replace('_', ' ')}, which its transcript says more about"
    return span.error.message


def _is_fault(trace: Trace, span: Span) -> bool:
    if span.status not in ("failed", "refused", "partial") or span.error is None or span.error.kind in _NO_FAULT:
        return False
    if span.kind == "check" and span.name == "conflicts":
        return False
    # Any task of a batch may be to blame, until one fails alone.
    return span.rung != "split"


def _lasted(trace: Trace, span: Span) -> bool:
    state = trace.state
    task = state.tasks.get(span.task)
    if task is None or task.status != "failed" or state.status == "succeeded":
        return False
    if task.id != ROOT and any(each.replaced_by or each.excused for each in state.lineage(task)):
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


def _what(span: Span) -> str:
    who = subject(span)
    if span.kind == "tool":
        return f'A call to "{span.name}" in {who} {"was refused" if span.status == "refused" else "failed"}'
    if span.kind == "model":
        rejected = span.output is not None
        return f"A reply in {who} was not accepted" if rejected else f'A call to model "{span.name}" in {who} failed'
    if span.kind == "check":
        return f"A guardrail turned down the {span.name} of {who}"
    if span.kind == "attempt":
        return f"Attempt {span.attempt} of {who} failed"
    doing = {"route": "Routing", "expand": "Listing the items of", "undo": f'Undoing "{span.name}" in'}.get(span.kind)
    return f"{doing} {who} failed" if doing else f"{who[0].upper()}{who[1:]} failed"
