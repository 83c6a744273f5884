"""Finds how many calls a provider will take at a time, and lets one call fill its cache before a wide fan-out.

There is no limit until the provider answers 429 or slows down. The limit is then halved, and grows again
while all goes well. A rise that meets a 429 is only taken back.
"""

from statistics import median

from chargehand.contracts import events as e
from chargehand.core.limits.budget import BYTES_PER_TOKEN
from chargehand.core.schedule.queues import LatencySamples, ModelLatency, ProviderLoad
from chargehand.core.state import InFlightCall, TaskState
from chargehand.core.step import Step

WINDOW = 8
"""The calls in one sample. They are chosen as they start, since the first replies to come are the quickest."""
SLOW, RECOVERED = 3.0, 2.0
"""Multiples of a model's best latency in this run."""
HELPED = 1.25
"""How much quicker replies must get under a lower limit for that limit to be kept."""
LONGEST_HOLD = 8
"""Slow samples for which a limit stays as it is, before a lower limit is tried to see whether load is the cause."""
MOST_PATIENCE = 16
NOTICEABLE = 1.0
"""Seconds. Quicker replies are never held to be slow."""

WIDE = 5
"""The open tasks from which a fan-out or team lets one call fill the provider's cache first."""
LONGEST_WARM_UP = 10.0


def has_capacity(step: Step, task: TaskState, provider: str) -> bool:
    """Whether the provider's fixed and adaptive limits allow another call. If not, parks the task."""
    state = step.state
    limits = state.policy.providers.get(provider)
    in_flight = state.in_flight_by_provider.get(provider, 0)
    for most in (limits.concurrency if limits else None, state.provider_limits.get(provider)):
        if most is not None and in_flight >= most:
            step.scheduler.park(task, f"room:{provider}")
            return False
    return True


def on_call_started(step: Step, task: TaskState, model: str, call: int) -> None:
    state = step.state
    provider = state.policy.models[model].provider
    load = _load_of(step, provider)
    load.peak = max(load.peak, state.in_flight_by_provider[provider])
    latency = _latency_of(load, model)
    if len(latency.calls) < WINDOW:
        latency.calls[call] = None
    if key := _prefix_key(step, task, model):
        step.scheduler.warming.setdefault(key, (call, step.now + LONGEST_WARM_UP))


def is_prefix_cached(step: Step, task: TaskState, model: str) -> bool:
    """Whether the task's call may start, or should wait for an earlier call with the same prefix.

    A provider can serve a prefix from its cache once it has begun its first reply to that prefix.
    """
    if (key := _prefix_key(step, task, model)) not in step.scheduler.warming:
        return True
    call, until = step.scheduler.warming[key]
    first = step.scheduler.limits.get(call)
    if first is None or first.begun or until <= step.now:
        return True
    step.scheduler.park(task, key, until)
    return False


def on_throttled(step: Step, provider: str, call: int) -> None:
    """Lowers the limit after a 429. A call that started before the limit last fell says nothing about the new limit."""
    load = _load_of(step, provider)
    if not step.state.policy.adaptive or call <= load.since:
        return
    if load.safe is not None and load.safe < load.peak:
        # Each 429 holds up every call, so a limit that has been found is tried less and less often.
        load.patience = min(MOST_PATIENCE, 4 * load.patience)
        _lower(step, provider, load, load.safe, "It answered 429.")
    else:
        load.patience = 1
        _lower(step, provider, load, _half(step, provider, load), "It answered 429.")


def on_reply(step: Step, active_call: InFlightCall, reply: e.ModelReplied) -> None:
    """Samples the reply's latency, and raises the limit after enough good replies."""
    state, call, provider = step.state, active_call.started.call, active_call.provider
    load = _load_of(step, provider)
    if not state.policy.adaptive or call <= load.since:
        return
    latency, usage = _latency_of(load, active_call.started.name), reply.usage
    if call in latency.calls:
        # Reading is some twenty times as quick as writing, and each call has its overhead.
        work = usage.output_tokens + usage.input_tokens / 20 if usage else reply.size / BYTES_PER_TOKEN
        latency.calls[call] = (20 + work, step.now - active_call.at)
    if len(latency.calls) >= WINDOW and not any(each in state.in_flight for each in latency.calls):
        sample = sorted(filter(None, latency.calls.values()))
        latency.calls.clear()
        if 2 * len(sample) >= WINDOW:
            _judge(step, provider, load, latency, sample)
    limit = state.provider_limits.get(provider)
    if limit is None or latency.slow or latency.trial or call <= load.since:
        return
    load.good += 1
    if load.good >= limit * load.patience:
        if load.safe is not None:
            load.patience = 1
        load.good, load.safe, more = 0, limit, limit + max(1, limit // 8)
        full = more >= state.rules(state.root).concurrency
        step.emit(e.ProviderLimitChanged(provider, None if full else more, "Its calls are going well."))


def _slowdown(before: LatencySamples, after: LatencySamples) -> float:
    """The least factor by which the model has slowed, whatever part of a call is overhead. Long is not slow."""
    pairs = ((before[index * len(before) // len(after)], each) for index, each in enumerate(after))
    return median(seconds / (max(was, 1e-3) * max(1.0, work / then)) for (then, was), (work, seconds) in pairs)


def _judge(step: Step, provider: str, load: ProviderLoad, latency: ModelLatency, sample: LatencySamples) -> None:
    """Lowers the limit if replies have slowed, and restores it if the lower limit did not help."""
    limit, trial, latency.trial = step.state.provider_limits.get(provider), latency.trial, None
    if trial is not None and _slowdown(sample, trial[0]) < HELPED:
        latency.best, latency.slow = sample, 0
        step.emit(
            e.ProviderLimitChanged(provider, trial[1], "It is as slow with fewer calls, so they were not the cause.")
        )
        return
    if latency.best is None or load.peak <= 1 or _slowdown(sample, latency.best) > RECOVERED:
        latency.best = sample
    seconds, slowdown = median(seconds for _, seconds in sample), _slowdown(latency.best, sample)
    latency.slow = latency.slow + 1 if seconds > NOTICEABLE and slowdown > RECOVERED else 0
    if (latency.slow > 1 and slowdown > SLOW) or (limit is not None and latency.slow >= LONGEST_HOLD):
        _lower(step, provider, load, _half(step, provider, load), f"Its replies have come to take {seconds:.1f} s.")
        latency.trial, latency.slow = (sample, limit), 1


def _half(step: Step, provider: str, load: ProviderLoad) -> int:
    return max(1, min(load.peak, step.state.provider_limits.get(provider) or load.peak) // 2)


def _lower(step: Step, provider: str, load: ProviderLoad, limit: int, reason: str) -> None:
    load.since, load.peak, load.good, load.safe = step.state.calls, 0, 0, None
    for latency in load.latencies.values():
        latency.calls.clear()
        latency.trial = None
    if limit != step.state.provider_limits.get(provider):
        step.emit(e.ProviderLimitChanged(provider, limit, reason))


def _load_of(step: Step, provider: str) -> ProviderLoad:
    return step.scheduler.provider_loads.get(provider) or step.scheduler.provider_loads.setdefault(
        provider, ProviderLoad()
    )


def _latency_of(load: ProviderLoad, model: str) -> ModelLatency:
    return load.latencies.get(model) or load.latencies.setdefault(model, ModelLatency())


def _prefix_key(step: Step, task: TaskState, model: str) -> str:
    state, attempt = step.state, task.attempt
    if attempt is None or not attempt.prefix or not state.policy.warm_up or task.parent is None:
        return ""
    wide = any(each.open + each.fan.later >= WIDE for each in state.self_and_ancestors(state.tasks[task.parent]))
    return f"prefix:{model}:{attempt.prefix}" if wide else ""
