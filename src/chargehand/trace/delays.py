"""Finds what held a run up, and its critical path: the chain of tasks that, as recorded, decided its duration."""

from collections.abc import Iterator
from itertools import pairwise

from chargehand.contracts.policies import ROOT
from chargehand.text.format import duration, pluralize
from chargehand.trace.build import Trace
from chargehand.trace.spans import Span, subject

MIN_DELAY_SECONDS = 0.5
"""A shorter delay is not reported."""
MOST_NAMED = 4
_PAUSES = {
    "budget": "for more budget",
    "allowance": "for its allowance",
    "quota": "for a provider's quota",
    "unserved": "for a process to take it up",
}


def find_delays(trace: Trace) -> Iterator[tuple[str, Span]]:
    """A sentence about each thing that held the run up, with the span that it points to."""
    took = trace.running(trace.spans[0].start, None)
    yield from _pause_delays(trace, took)
    path = [span for span in critical_spans(trace) if span.kind == "attempt"]
    if took < MIN_DELAY_SECONDS or not path:
        return
    if late := _subscriber_delay(trace, took):
        yield late
    elif busy := _model_queue_delay(trace, path, took):
        yield busy
    else:
        yield from _critical_path_delays(trace, path, took)


def critical_spans(trace: Trace) -> list[Span]:
    """The attempts and waits of which each let the next start. In an open run they lead to the oldest open attempt."""
    under_way = next((span for span in trace.current.values() if span.kind == "attempt" and not span.unplanned), None)
    id = under_way.id if under_way else trace.causes.latest.get(ROOT)
    chain = []
    while id is not None:
        chain.append(trace.spans[id])
        id = chain[-1].after
    return chain[::-1]


def critical_path(trace: Trace) -> list[str]:
    """The task ids on the critical path, in order, including the supervisor's own.

    A team or a fan-out is represented by those of its tasks that held it up.
    """
    return list(dict.fromkeys(span.task for span in critical_spans(trace) if span.kind == "attempt"))


def _subscriber_delay(trace: Trace, took: float) -> tuple[str, Span] | None:
    """Subscribers are off the critical path, but the run ends only when they have ended."""
    attempts = [span for span in trace.spans if span.kind == "attempt"]
    last = max(attempts, key=lambda span: span.end or trace.at)
    if not trace.state.root.ended or not ((task := trace.state.tasks.get(last.task)) and task.origin.background):
        return None
    answered = max((span.end or trace.at for span in attempts if not span.unplanned), default=last.start)
    if (more := trace.running(answered, last.end)) < took / 2:
        return None
    said = f"The plan was over after {duration(took - more)}. Subscribers then took {duration(more)}"
    return f"{said}, the last being {subject(last)}.", last


def _model_queue_delay(trace: Trace, path: list[Span], took: float) -> tuple[str, Span] | None:
    """Blames a model's concurrency limit, since a task that was last in its queue did not cause the wait."""
    policy, ids = trace.state.policy, {span.id for span in path}
    calls = [span for span in trace.spans if span.kind == "model"]
    for name, profile in policy.models.items():
        shared = policy.providers.get(profile.provider)
        if not (limits := [most for most in (profile.concurrency, shared and shared.concurrency) if most]):
            continue
        own = [span for span in calls if span.name == name]
        ends = {span.end for span in own}
        waited = [span for span in own if span.parent in ids and span.ready < span.start and span.start in ends]
        if _union_seconds(trace, [(span.ready, span.start) for span in waited]) >= took / 4:
            busy = _union_seconds(trace, [(span.start, span.end) for span in own])
            model = f'model "{name}", which takes {pluralize(min(limits), "call")} at a time'
            filled = f"its {len(own):,} calls filled {duration(busy)} of the run's {duration(took)}"
            longest = max(waited, key=lambda span: span.start - span.ready)
            return f"What held it up was {model}: {filled}, and tasks queued for it.", longest
    return None


def _critical_path_delays(trace: Trace, path: list[Span], took: float) -> Iterator[tuple[str, Span]]:
    tasks: dict[str, list[Span]] = {}
    for span in path:
        tasks.setdefault(span.task, []).append(span)
    seconds = {task: _time_taken(trace, spans) for task, spans in tasks.items()}
    slowest = max(seconds, key=seconds.__getitem__)
    whole = f"of the run's {duration(took)}"
    queued = [later for earlier, later in pairwise(path) if later.ready < later.start == earlier.end]
    in_queue = _union_seconds(trace, [(span.ready, span.start) for span in queued])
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
        first, why = tasks[slowest][0], _time_breakdown(trace, tasks[slowest], seconds[slowest])
        if why or sum(span.kind == "attempt" for span in trace.spans) > len(tasks[slowest]):
            yield f"What held it up was {subject(first)}: {duration(seconds[slowest])} {whole}{why}.", first
    else:
        longest = sorted(seconds, key=seconds.__getitem__)[-MOST_NAMED:]
        named = ", ".join(f'"{task}" ({duration(seconds[task])})' for task in tasks if task in longest)
        among = "the longest being " if len(tasks) > MOST_NAMED else ""
        chain = f"a chain of {pluralize(len(tasks), 'task')}, each waiting for the one before"
        yield f"What held it up was {chain}{', ' if among else ': '}{among}{named}.", tasks[slowest][0]


def _time_taken(trace: Trace, attempts: list[Span]) -> float:
    """The attempts' own time, plus the waits between a failure and its retry."""
    between = (trace.running(one.end, other.ready) for one, other in pairwise(attempts) if one.end and other.retry)
    return sum(trace.running(span.start, span.end) for span in attempts) + sum(between)


def _pause_delays(trace: Trace, took: float) -> Iterator[tuple[str, Span]]:
    """Reports the pauses that have ended. What an open run waits for is in its result."""
    pauses = [span for span in trace.spans if span.kind == "pause" and span.end is not None]
    for name in dict.fromkeys(span.name for span in pauses if span.name in ("people", *_PAUSES)):
        same = [span for span in pauses if span.name == name]
        if (seconds := sum(span.seconds for span in same)) < max(MIN_DELAY_SECONDS, took / 4):
            continue
        waits = [span for span in trace.ended if span.kind == "wait"] if name == "people" else []
        if not waits:
            yield f"It stood still for {duration(seconds)}, waiting {_PAUSES.get(name, 'for people')}.", same[0]
            continue
        wait = max(waits, key=lambda span: span.seconds)
        what = f"request {wait.key} ({wait.name.replace('_', ' ')}) of {subject(wait)}"
        if len(waits) > 1:
            what = f"longest on {what}"
        yield f"It stood still for {duration(seconds)}, waiting for a person: {what}.", wait


def _time_breakdown(trace: Trace, attempts: list[Span], seconds: float) -> str:
    """A clause that says what most of a task's time went on, if that is one thing."""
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
    spent = {what: _union_seconds(trace, intervals) for what, intervals in parts.items()}
    if parts and all(span.end is not None for span in attempts):
        idle = sum(trace.running(span.start, span.end) - span.seconds for span in attempts)
        waited = spent.get("waiting for a person", 0.0) + spent.get("waiting for a peer", 0.0)
        spent["waiting for a provider, a limit or the budget"] = idle - waited
    tries = _repetitions(attempts)
    most = max(spent, key=spent.__getitem__, default="")
    return f"{tries}, with {duration(spent[most])} spent {most}" if most and spent[most] >= seconds / 2 else tries


def _repetitions(attempts: list[Span]) -> str:
    """A clause that says how often a task ran, if it ran more than once."""
    rounds = 1 + sum(span.attempt_in_round == 1 for span in attempts[1:])
    if rounds == 1:
        return f", in {len(attempts)} attempts" if len(attempts) > 1 else ""
    retries = len(attempts) - rounds
    return f", in {rounds} rounds" + (f" and {retries} {'retry' if retries == 1 else 'retries'}" if retries else "")


def _union_seconds(trace: Trace, intervals: list[tuple[float, float | None]]) -> float:
    """The running time that at least one of the intervals covers."""
    total, reached = 0.0, 0.0
    for start, end in sorted((start, trace.at if end is None else end) for start, end in intervals):
        total += trace.running(max(start, reached), max(end, reached))
        reached = max(reached, end)
    return total
