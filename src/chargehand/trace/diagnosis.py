"""Says what held a run up, what cost most, where it first went wrong, and if splitting its goal did not pay.

Finds what held a run up.

Finds where a run first went wrong.

The chain of tasks that decided how long a run took, as it happened and not as it was estimated.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from chargehand.agent.evidence.citations import NO_EVIDENCE
from chargehand.contracts.messages import Usage
from chargehand.contracts.policies import ROOT
from chargehand.core.recovery.retry import UNCOUNTED
from chargehand.text.format import dollars, duration, pluralize
from chargehand.trace.build import Trace
from chargehand.trace.metrics import duplicates, is_work
from chargehand.trace.spans import BILLED_KINDS, Layer, Span, subject

Kind = Literal["fault", "evidence", "delay", "cost", "split"]
NOTICEABLE = 0.5
"""Seconds. Nothing shorter is worth a sentence."""
MOST_NAMED = 4
_PAUSES = {"budget": "for more budget", "quota": "for a provider's quota", "unserved": "for a process to take it up"}
LONGEST_QUOTE = 160
_WHERE = {"planning": "planning", "worker": "a worker", "tool": "a tool", "synthesis": "synthesis"}
_NO_FAULT = UNCOUNTED | {"adjusted", "question", "incomplete", "items", "nothing"}
"""The call is simply made again, or the failure only sums up those below it."""


class Finding(Struct, frozen=True):
    kind: Kind
    message: str
    """A whole sentence or two. It may quote an error, which is untrusted text."""
    task: str | None = None
    layer: Layer | None = None


def diagnose(trace: Trace) -> list[Finding]:
    """Empty where there is nothing to say."""
    found = []
    if fault := first_failure(trace):
        message, span = fault
        found.append(Finding("fault", message, span.task or None, span.layer))
    found += _unsupported(trace)
    found += (Finding("delay", said, span.task or None, span.layer) for said, span in find_delays(trace))
    paid = [(span, span.usage) for span in trace.spans if span.usage is not None and span.kind in BILLED_KINDS]
    return [*found, *_cost([each for each in paid if each[1].tokens or each[1].usd]), *_split(trace, paid)]


def count_unsupported(trace: Trace) -> int:
    """How many are marked in the answer, as code found nothing behind them."""
    root = trace.state.root
    if not root.ended or root.outcome is None or not isinstance(root.outcome.output, str):
        return 0
    answer = trace.values.get(root.outcome.output)
    return answer.count(NO_EVIDENCE) + answer.count("[unchecked: ") if isinstance(answer, str) else 0


def _unsupported(trace: Trace) -> Iterator[Finding]:
    """A poor answer needs no failure."""
    writer = next((span for span in reversed(trace.spans) if span.role == "answer"), None)
    if writer is not None and (count := count_unsupported(trace)):
        message = f"Synthesis wrote {pluralize(count, 'statement')} without evidence, marked in the answer."
        yield Finding("evidence", message, writer.task, "synthesis")


def _cost(paid: list[tuple[Span, Usage]]) -> Iterator[Finding]:
    """Names the worker, or the supervisor's layer, that spent most, and its dearest task."""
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
        more = f", and {pluralize(len(repeated) - 1, 'other task')} repeated work too" * (len(repeated) > 1)
        yield Finding("split", f'Task "{task.id}" did the same work as "{twin.id}"{more}.', task.id, "planning")


def _side_by_side(work: list[Span]) -> bool:
    return any(one.end is None or other.start < one.end for one, other in pairwise(work))


def find_delays(trace: Trace) -> Iterator[tuple[str, Span]]:
    took = trace.running(trace.spans[0].start, None)
    yield from _pauses(trace, took)
    path = [span for span in critical_spans(trace) if span.kind == "attempt"]
    if took < NOTICEABLE or not path:
        return
    if late := _subscribers(trace, took):
        yield late
    elif busy := _busy_model(trace, path, took):
        yield busy
    else:
        yield from _on_the_path(trace, path, took)


def _subscribers(trace: Trace, took: float) -> tuple[str, Span] | None:
    """They are off the critical path, but the run ends only when they have."""
    attempts = [span for span in trace.spans if span.kind == "attempt"]
    last = max(attempts, key=lambda span: span.end or trace.at)
    if not trace.state.root.ended or not ((task := trace.state.tasks.get(last.task)) and task.origin.background):
        return None
    answered = max((span.end or trace.at for span in attempts if not span.unplanned), default=last.start)
    if (more := trace.running(answered, last.end)) < took / 2:
        return None
    said = f"The plan was over after {duration(took - more)}. Subscribers then took {duration(more)}"
    return f"{said}, the last being {subject(last)}.", last


def _busy_model(trace: Trace, path: list[Span], took: float) -> tuple[str, Span] | None:
    """A task that was last in a model's queue is not to blame for its wait."""
    policy, ids = trace.state.policy, {span.id for span in path}
    calls = [span for span in trace.spans if span.kind == "model"]
    for name, profile in policy.models.items():
        shared = policy.providers.get(profile.provider)
        if not (limits := [most for most in (profile.concurrency, shared and shared.concurrency) if most]):
            continue
        own = [span for span in calls if span.name == name]
        ends = {span.end for span in own}
        waited = [span for span in own if span.parent in ids and span.ready < span.start and span.start in ends]
        if _union(trace, [(span.ready, span.start) for span in waited]) >= took / 4:
            busy = _union(trace, [(span.start, span.end) for span in own])
            model = f'model "{name}", which takes {pluralize(min(limits), "call")} at a time'
            filled = f"its {len(own):,} calls filled {duration(busy)} of the run's {duration(took)}"
            longest = max(waited, key=lambda span: span.start - span.ready)
            return f"What held it up was {model}: {filled}, and tasks queued for it.", longest
    return None


def _on_the_path(trace: Trace, path: list[Span], took: float) -> Iterator[tuple[str, Span]]:
    tasks: dict[str, list[Span]] = {}
    for span in path:
        tasks.setdefault(span.task, []).append(span)
    seconds = {task: _held(trace, spans) for task, spans in tasks.items()}
    slowest = max(seconds, key=seconds.__getitem__)
    whole = f"of the run's {duration(took)}"
    queued = [later for earlier, later in pairwise(path) if later.ready < later.start == earlier.end]
    in_queue = _union(trace, [(span.ready, span.start) for span in queued])
    unserved = sum(trace.running(span.ready, span.start) for span in path) if not queued else 0.0
    if in_queue >= max(took / 3, seconds[slowest]):
        said = f"Tasks were ready but had no slot for {duration(in_queue)} {whole}. `concurrency` sets the limit."
        yield said, queued[-1]
    elif unserved >= max(took / 2, seconds[slowest]):
        why = (
            "a worker process, a rate limit or a breaker" if trace.state.origin.engine else "a rate limit or a breaker"
        )
        yield f"Tasks were ready but waited {duration(unserved)} {whole} for {why}.", path[-1]
    elif seconds[slowest] >= took / 2 or len(tasks) == 1:
        first, why = tasks[slowest][0], _why(trace, tasks[slowest], seconds[slowest])
        if why or sum(span.kind == "attempt" for span in trace.spans) > len(tasks[slowest]):
            yield f"What held it up was {subject(first)}: {duration(seconds[slowest])} {whole}{why}.", first
    else:
        longest = sorted(seconds, key=seconds.__getitem__)[-MOST_NAMED:]
        named = ", ".join(f'"{task}" ({duration(seconds[task])})' for task in tasks if task in longest)
        among = "the longest being " if len(tasks) > MOST_NAMED else ""
        chain = f"a chain of {pluralize(len(tasks), 'task')}, each waiting for the one before"
        yield f"What held it up was {chain}{', ' if among else ': '}{among}{named}.", tasks[slowest][0]


def _held(trace: Trace, attempts: list[Span]) -> float:
    """Their own time, and the waits between a failure and its retry."""
    between = (trace.running(one.end, other.ready) for one, other in pairwise(attempts) if one.end and other.retry)
    return sum(trace.running(span.start, span.end) for span in attempts) + sum(between)


def _pauses(trace: Trace, took: float) -> Iterator[tuple[str, Span]]:
    """Those that are over. What an open run waits for is in its result."""
    pauses = [span for span in trace.spans if span.kind == "pause" and span.end is not None]
    for name in dict.fromkeys(span.name for span in pauses if span.name in ("people", *_PAUSES)):
        same = [span for span in pauses if span.name == name]
        if (seconds := sum(span.seconds for span in same)) < max(NOTICEABLE, took / 4):
            continue
        waits = [span for span in trace.ended if span.kind == "wait"] if name == "people" else []
        if not waits:
            yield f"It stood still for {duration(seconds)}, waiting {_PAUSES.get(name, 'for people')}.", same[0]
            continue
        wait = max(waits, key=lambda span: span.seconds)
        what = f"request {wait.key} ({wait.name.replace('_', ' ')}) of {subject(wait)}"
        yield (
            f"It stood still for {duration(seconds)}, waiting for a person: {'longest on ' * (len(waits) > 1)}{what}.",
            wait,
        )


def _why(trace: Trace, attempts: list[Span], seconds: float) -> str:
    """What most of a task's time went on, where that is one thing."""
    ids = {span.id for span in attempts}
    parts: dict[str, list[tuple[float, float | None]]] = {}
    for span in trace.spans[attempts[0].id :]:
        if span.parent in ids:
            what = {
                "model": f'on calls to model "{span.name}"',
                "tool": f'on tool "{span.name}"',
                "check": "on guardrails",
            }
            whom = "a person" if span.kind == "wait" else "a peer"
            parts.setdefault(what.get(span.kind, f"waiting for {whom}"), []).append((span.start, span.end))
    spent = {what: _union(trace, stretches) for what, stretches in parts.items()}
    if parts and all(span.end is not None for span in attempts):
        idle = sum(trace.running(span.start, span.end) - span.seconds for span in attempts)
        waited = spent.get("waiting for a person", 0.0) + spent.get("waiting for a peer", 0.0)
        spent["waiting for a provider, a limit or the budget"] = idle - waited
    tries = f", in {len(attempts)} attempts" * (len(attempts) > 1)
    most = max(spent, key=spent.__getitem__, default="")
    return f"{tries}, with {duration(spent[most])} spent {most}" if most and spent[most] >= seconds / 2 else tries


def _union(trace: Trace, stretches: list[tuple[float, float | None]]) -> float:
    """The running time that any of them covers."""
    total, reached = 0.0, 0.0
    for start, end in sorted((start, trace.at if end is None else end) for start, end in stretches):
        total += trace.running(max(start, reached), max(end, reached))
        reached = max(reached, end)
    return total


def first_failure(trace: Trace) -> tuple[str, Span] | None:
    """The first failure that the run never got over or, if there is none, the first of all."""
    faults = [span for span in trace.ended if span.error is not None and _is_fault(trace, span)]
    if not faults:
        return None
    lasting = next((span for span in faults if _lasted(trace, span)), None)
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
    return f"{opening} in {_WHERE[span.layer]}. {_what(span)}: {quote}{stop}{after}", span


def visible_error(trace: Trace, span: Span) -> str:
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


def critical_spans(trace: Trace) -> list[Span]:
    """Attempts and waits, each of which let the next start. In an open run it leads to the oldest under way."""
    under_way = next((span for span in trace.current.values() if span.kind == "attempt" and not span.unplanned), None)
    id = under_way.id if under_way else trace.causes.latest.get(ROOT)
    chain = []
    while id is not None:
        chain.append(trace.spans[id])
        id = chain[-1].after
    return chain[::-1]


def critical_path(trace: Trace) -> list[str]:
    """Task ids in order, with the supervisor's own. A team or a fan is there by those of its tasks that held it up."""
    return list(dict.fromkeys(span.task for span in critical_spans(trace) if span.kind == "attempt"))
