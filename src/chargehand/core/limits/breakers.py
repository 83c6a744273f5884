"""What may pause a call back besides the budget: rate limits, a provider's 429s, and circuit breakers."""

import math
from typing import Literal
from zlib import crc32

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import parse_resource, resource_key
from chargehand.contracts.limits import Breaker, Rate
from chargehand.contracts.policies import tool_name
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step

MAX_WAIT_SECONDS = 300.0
"""A provider that asks for more than this, or keeps asking, has its run paused instead."""
MAX_THROTTLES = 8
"""The pauses in a row after which a provider counts as out of quota."""
PATIENT_PROBES = 2
"""Calls wait for an open breaker until this many probes have failed. After that, calls fail at once."""


def backoff(step: Step, key: str, base: float, failures: int, longest: float = 60.0) -> float:
    """A wait that doubles with each failure. Its jitter comes from the run's nonce, as the core has no randomness."""
    jitter = crc32(f"{step.state.nonce}:{key}:{failures}".encode()) / 2**32
    return float(min(longest, base * 2 ** min(failures, 20)) * (0.5 + jitter / 2))


def within_rate(step: Step, task: TaskState, key: str, rate: Rate | None) -> bool:
    """Whether the rate limit allows a start now. If not, parks the task until it does."""
    if rate is None or (opens := next_start(step.state, key, rate)) <= step.now:
        return True
    step.scheduler.park(task, f"rate:{key}", opens)
    return False


def next_start(state: State, key: str, rate: Rate | None) -> float:
    """The earliest time at which the rate limit allows another start."""
    starts = state.rate_starts.get(key, [])
    return -math.inf if rate is None or len(starts) < rate.calls else starts[-rate.calls] + rate.per


def pause_provider(step: Step, provider: str, failure: Failure, retry_after: float | None) -> None:
    """Starts one wait for the whole provider, however many calls in flight come back with a 429."""
    pause, throttles = step.state.provider_pauses.get(provider), step.state.throttle_counts.get(provider, 0)
    wait = backoff(step, provider, 1.0, throttles) if retry_after is None else retry_after
    if pause is not None and pause.until is None:
        return
    if failure.kind == "quota" or wait > MAX_WAIT_SECONDS:
        step.emit(e.ProviderPaused(provider, None, failure.message))
    elif pause is None or pause.until is None or pause.until <= step.now:
        step.emit(
            e.ProviderPaused(provider, None if throttles >= MAX_THROTTLES else step.now + wait, failure.message, True)
        )
    elif retry_after is not None and step.now + wait > pause.until:
        step.emit(e.ProviderPaused(provider, step.now + wait, failure.message))


def out_of_quota(step: Step, provider: str) -> Failure | None:
    pause = step.state.provider_pauses.get(provider)
    return Failure("quota", pause.reason) if pause is not None and pause.until is None else None


def provider_available(step: Step, task: TaskState, provider: str) -> bool:
    """Whether the provider is neither paused nor at its rate limit. If it is either, parks the task."""
    pause = step.state.provider_pauses.get(provider)
    if pause is None or (pause.until is not None and pause.until <= step.now):
        limits = step.state.policy.providers.get(provider)
        return limits is None or within_rate(step, task, resource_key("provider", provider), limits.rate)
    # Two queues, so that when a wait turns into a lack of quota, every task gets its chance to fall back.
    queue = "quota" if pause.until is None else "provider"
    step.scheduler.park(task, f"{queue}:{provider}", pause.until, out_of_quota(step, provider))
    return False


def breaker_state(step: Step, key: str) -> Literal["closed", "probe", "open", "broken"]:
    """`probe` means that one trial call may start. `broken` is open, and not worth waiting for."""
    breaker = step.state.breakers.get(key)
    if breaker is None or breaker.state == "closed":
        return "closed"
    if breaker.state == "half_open":
        return "open" if _probing(step, key) else "probe"
    if breaker.until <= step.now:
        return "probe"
    return "broken" if breaker.probes >= PATIENT_PROBES else "open"


def wait_for_breaker(step: Step, task: TaskState, key: str) -> None:
    until = step.state.breakers[key].until
    step.scheduler.park(task, f"breaker:{key}", until if until > step.now else None)


def begin_probe(step: Step, task: TaskState, key: str) -> None:
    breaker = step.state.breakers[key]
    step.scheduler.probes[key] = (task.id, task.attempts if _is_worker(key) else step.next_call)
    if breaker.state != "half_open":
        step.emit(e.BreakerChanged(key, "half_open", breaker.failures, probes=breaker.probes, cause=breaker.cause))


def circuit_open(step: Step, key: str) -> Failure:
    kind, name = parse_resource(key)
    name, breaker = tool_name(name) if kind == "tool" else name, step.state.breakers[key]
    message = f'The breaker of {kind} "{name}" is open after {breaker.failures} failures in a row.'
    return Failure("circuit_open", f"{message} The last: {breaker.cause}" if breaker.cause else message)


def count_outcome(step: Step, key: str, policy: Breaker | None, cause: str | None) -> None:
    """Tells a breaker of a success, for which `cause` is None, or of a failure."""
    if policy is None:
        return
    breaker = step.state.breakers.get(key) or e.BreakerChanged(key, "closed")
    failures, until = breaker.failures + 1, step.now + policy.cooldown
    if cause is None:
        if breaker.failures:
            step.emit(e.BreakerChanged(key, "closed"))
    elif breaker.state == "half_open":
        step.emit(e.BreakerChanged(key, "open", failures, until, breaker.probes + 1, cause))
    elif breaker.state == "closed" and failures >= policy.failures:
        step.emit(e.BreakerChanged(key, "open", failures, until, cause=cause))
    elif breaker.state == "closed":
        step.emit(e.BreakerChanged(key, "closed", failures))


def _probing(step: Step, key: str) -> bool:
    """Whether a probe is under way. A probe is a call or, for a worker, an attempt, and may end with no verdict."""
    id, number = step.scheduler.probes.get(key, ("", -1))
    if not _is_worker(key):
        return number in step.state.in_flight
    prober = step.state.tasks.get(id)
    return prober is not None and prober.status == "running" and prober.attempts == number


def _is_worker(key: str) -> bool:
    return parse_resource(key)[0] == "worker"
