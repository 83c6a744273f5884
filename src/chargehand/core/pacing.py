"""Finds how many calls a provider will take at a time, and lets one call fill its cache before a wide fan-out.

There is no limit until the provider pushes back, with a 429 or by slowing down. It is then halved, and grows again
while all goes well.
"""

from statistics import median

from chargehand.contracts import events as e
from chargehand.contracts.messages import Usage
from chargehand.core.agenda import Pace
from chargehand.core.state import Flight, TaskState
from chargehand.core.step import Step

WINDOW = 8
"""Replies that are judged together."""
SLOW, RECOVERED = 3.0, 2.0
"""Multiples of a model's best pace in this run."""
HELPED = 0.8
NOTICEABLE = 1.0
"""Seconds. Quicker replies are never held to be slow."""

WIDE = 5
LONGEST_WARM_UP = 10.0


def has_room(step: Step, task: TaskState, provider: str) -> bool:
    state = step.state
    limits = state.policy.providers.get(provider)
    flying = state.provider_flights.get(provider, 0)
    for most in (limits.concurrency if limits else None, state.paces.get(provider)):
        if most is not None and flying >= most:
            step.agenda.park(task, f"room:{provider}")
            return False
    return True


def started(step: Step, task: TaskState, model: str, call: int) -> None:
    state = step.state
    provider = state.policy.models[model].provider
    pace = _pace(step, provider)
    pace.peak = max(pace.peak, state.provider_flights[provider])
    if key := _prefix_key(step, task, model):
        step.agenda.warming.setdefault(key, (call, step.now + LONGEST_WARM_UP))


def warmed(step: Step, task: TaskState, model: str) -> bool:
    """A provider can serve a prefix from its cache once it has begun its first reply to it."""
    if (key := _prefix_key(step, task, model)) not in step.agenda.warming:
        return True
    call, until = step.agenda.warming[key]
    first = step.agenda.limits.get(call)
    if first is None or first.begun or until <= step.now:
        return True
    step.agenda.park(task, key, until)
    return False


def throttled(step: Step, provider: str, call: int) -> None:
    """The calls that were already out when the limit fell say nothing about the new one."""
    pace = _pace(step, provider)
    if step.state.policy.adaptive and call > pace.since:
        pace.trial = None
        _halve(step, provider, pace, "It answered 429.")


def replied(step: Step, flight: Flight, usage: Usage | None) -> None:
    state, model = step.state, flight.started.name
    provider = state.policy.models[model].provider
    pace = _pace(step, provider)
    if not state.policy.adaptive or flight.started.call <= pace.since:
        return
    seconds = step.now - flight.at
    # A long reply is not a slow one. Reading is some twenty times as quick as writing, and each call has its overhead.
    work = 20 + (usage.output_tokens + usage.input_tokens / 20 if usage else 0)
    window = pace.windows.setdefault(model, [])
    window.append((seconds / work, seconds))
    if len(window) >= WINDOW:
        _judge(step, provider, pace, model, *map(median, zip(*pace.windows.pop(model), strict=True)))
    limit = state.paces.get(provider)
    if limit is None or pace.slow:
        return
    pace.good += 1
    if pace.good >= limit:
        pace.good, more = 0, limit + max(1, limit // 8)
        full = more >= state.rules(state.root).concurrency
        step.emit(e.ProviderPaced(provider, None if full else more, "Its calls are going well."))


def _judge(step: Step, provider: str, pace: Pace, model: str, each: float, seconds: float) -> None:
    best = pace.best[model] = min(each, pace.best.get(model, each))
    pace.slow = seconds > NOTICEABLE and each > RECOVERED * best
    if pace.trial is not None and pace.trial[0] == model:
        _, before, limit = pace.trial
        pace.trial = None
        if each > HELPED * before:
            pace.best[model], pace.slow = each, False
            step.emit(e.ProviderPaced(provider, limit, "It is as slow with fewer calls, so they were not the cause."))
            return
    if pace.slow and each > SLOW * best and pace.peak > 1:
        pace.trial = (model, each, step.state.paces.get(provider))
        _halve(step, provider, pace, f"Its replies have come to take {seconds:.1f} s.")
    elif pace.slow and pace.peak <= 1:
        pace.best[model], pace.slow = each, False


def _halve(step: Step, provider: str, pace: Pace, reason: str) -> None:
    old = step.state.paces.get(provider)
    limit = max(1, min(pace.peak, old or pace.peak) // 2)
    pace.since, pace.peak, pace.good = step.state.calls, 0, 0
    pace.windows.clear()
    if limit != old:
        step.emit(e.ProviderPaced(provider, limit, reason))


def _pace(step: Step, provider: str) -> Pace:
    return step.agenda.paces.get(provider) or step.agenda.paces.setdefault(provider, Pace())


def _prefix_key(step: Step, task: TaskState, model: str) -> str:
    state, attempt = step.state, task.attempt
    if attempt is None or not attempt.prefix or not state.policy.warm_up or task.parent is None:
        return ""
    wide = any(each.open + each.later >= WIDE for each in state.lineage(state.tasks[task.parent]))
    return f"prefix:{model}:{attempt.prefix}" if wide else ""
