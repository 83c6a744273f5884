"""Finds how many calls a provider will take at a time, and lets one call fill its cache before a wide fan-out.

There is no limit until the provider pushes back, with a 429 or by slowing down. It is then halved, and grows again
while all goes well. A rise that meets a 429 is only taken back.
"""

from statistics import median

from chargehand.contracts import events as e
from chargehand.core.limits.budget import BYTES_PER_TOKEN
from chargehand.core.schedule.queues import LatencySamples, ModelLatency, ProviderLoad
from chargehand.core.state import InFlightCall, TaskState
from chargehand.core.step import Step

WINDOW = 8
"""Calls that are judged together. They are chosen as they start, since the first replies to come are the quickest."""
SLOW, RECOVERED = 3.0, 2.0
"""Multiples of a model's best pace in this run."""
HELPED = 1.25
LONGEST_HOLD = 8
"""Samples for which a limit stays as it is, before a lower one shows whether it has anything to do with the pace."""
MOST_PATIENCE = 16
NOTICEABLE = 1.0
"""Seconds. Quicker replies are never held to be slow."""

WIDE = 5
LONGEST_WARM_UP = 10.0


def has_capacity(step: Step, task: TaskState, provider: str) -> bool:
    state = step.state
    limits = state.policy.providers.get(provider)
    flying = state.in_flight_by_provider.get(provider, 0)
    for most in (limits.concurrency if limits else None, state.paces.get(provider)):
        if most is not None and flying >= most:
            step.scheduler.park(task, f"room:{provider}")
            return False
    return True


def on_call_started(step: Step, task: TaskState, model: str, call: int) -> None:
    state = step.state
    provider = state.policy.models[model].provider
    pace = _pace(step, provider)
    pace.peak = max(pace.peak, state.in_flight_by_provider[provider])
    watch = _watch(pace, model)
    if len(watch.calls) < WINDOW:
        watch.calls[call] = None
    if key := _prefix_key(step, task, model):
        step.scheduler.warming.setdefault(key, (call, step.now + LONGEST_WARM_UP))


def is_prefix_cached(step: Step, task: TaskState, model: str) -> bool:
    """A provider can serve a prefix from its cache once it has begun its first reply to it."""
    if (key := _prefix_key(step, task, model)) not in step.scheduler.warming:
        return True
    call, until = step.scheduler.warming[key]
    first = step.scheduler.limits.get(call)
    if first is None or first.begun or until <= step.now:
        return True
    step.scheduler.park(task, key, until)
    return False


def on_throttled(step: Step, provider: str, call: int) -> None:
    """The calls that were already out when the limit fell say nothing about the new one."""
    pace = _pace(step, provider)
    if not step.state.policy.adaptive or call <= pace.since:
        return
    if pace.safe is not None and pace.safe < pace.peak:
        # Each 429 holds up every call, so a limit that has been found is tried less and less often.
        pace.patience = min(MOST_PATIENCE, 4 * pace.patience)
        _lower(step, provider, pace, pace.safe, "It answered 429.")
    else:
        pace.patience = 1
        _lower(step, provider, pace, _half(step, provider, pace), "It answered 429.")


def on_reply(step: Step, active_call: InFlightCall, reply: e.ModelReplied) -> None:
    state, call, provider = step.state, active_call.started.call, active_call.provider
    pace = _pace(step, provider)
    if not state.policy.adaptive or call <= pace.since:
        return
    watch, usage = _watch(pace, active_call.started.name), reply.usage
    if call in watch.calls:
        # Reading is some twenty times as quick as writing, and each call has its overhead.
        work = usage.output_tokens + usage.input_tokens / 20 if usage else reply.size / BYTES_PER_TOKEN
        watch.calls[call] = (20 + work, step.now - active_call.at)
    if len(watch.calls) >= WINDOW and not any(each in state.in_flight for each in watch.calls):
        sample = sorted(filter(None, watch.calls.values()))
        watch.calls.clear()
        if 2 * len(sample) >= WINDOW:
            _judge(step, provider, pace, watch, sample)
    limit = state.paces.get(provider)
    if limit is None or watch.slow or watch.trial or call <= pace.since:
        return
    pace.good += 1
    if pace.good >= limit * pace.patience:
        if pace.safe is not None:
            pace.patience = 1
        pace.good, pace.safe, more = 0, limit, limit + max(1, limit // 8)
        full = more >= state.rules(state.root).concurrency
        step.emit(e.ProviderLimitChanged(provider, None if full else more, "Its calls are going well."))


def _slowdown(before: LatencySamples, after: LatencySamples) -> float:
    """The least by which the model has slowed, whatever part of a call's time is overhead. A long reply is not slow."""
    pairs = ((before[index * len(before) // len(after)], each) for index, each in enumerate(after))
    return median(seconds / (max(was, 1e-3) * max(1.0, work / then)) for (then, was), (work, seconds) in pairs)


def _judge(step: Step, provider: str, pace: ProviderLoad, watch: ModelLatency, sample: LatencySamples) -> None:
    limit, trial, watch.trial = step.state.paces.get(provider), watch.trial, None
    if trial is not None and _slowdown(sample, trial[0]) < HELPED:
        watch.best, watch.slow = sample, 0
        step.emit(
            e.ProviderLimitChanged(provider, trial[1], "It is as slow with fewer calls, so they were not the cause.")
        )
        return
    if watch.best is None or pace.peak <= 1 or _slowdown(sample, watch.best) > RECOVERED:
        watch.best = sample
    seconds, slowdown = median(seconds for _, seconds in sample), _slowdown(watch.best, sample)
    watch.slow = watch.slow + 1 if seconds > NOTICEABLE and slowdown > RECOVERED else 0
    if (watch.slow > 1 and slowdown > SLOW) or (limit is not None and watch.slow >= LONGEST_HOLD):
        _lower(step, provider, pace, _half(step, provider, pace), f"Its replies have come to take {seconds:.1f} s.")
        watch.trial, watch.slow = (sample, limit), 1


def _half(step: Step, provider: str, pace: ProviderLoad) -> int:
    return max(1, min(pace.peak, step.state.paces.get(provider) or pace.peak) // 2)


def _lower(step: Step, provider: str, pace: ProviderLoad, limit: int, reason: str) -> None:
    pace.since, pace.peak, pace.good, pace.safe = step.state.calls, 0, 0, None
    for watch in pace.watches.values():
        watch.calls.clear()
        watch.trial = None
    if limit != step.state.paces.get(provider):
        step.emit(e.ProviderLimitChanged(provider, limit, reason))


def _pace(step: Step, provider: str) -> ProviderLoad:
    return step.scheduler.paces.get(provider) or step.scheduler.paces.setdefault(provider, ProviderLoad())


def _watch(pace: ProviderLoad, model: str) -> ModelLatency:
    return pace.watches.get(model) or pace.watches.setdefault(model, ModelLatency())


def _prefix_key(step: Step, task: TaskState, model: str) -> str:
    state, attempt = step.state, task.attempt
    if attempt is None or not attempt.prefix or not state.policy.warm_up or task.parent is None:
        return ""
    wide = any(each.open + each.fan.later >= WIDE for each in state.self_and_ancestors(state.tasks[task.parent]))
    return f"prefix:{model}:{attempt.prefix}" if wide else ""
