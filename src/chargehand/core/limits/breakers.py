"""What may hold a call back besides the budget: rate limits, a provider's 429s, and circuit breakers."""

import math
from typing import Literal
from zlib import crc32

from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import Breaker, Rate
from chargehand.contracts.policies import tool_name
from chargehand.core.state import State, TaskState
from chargehand.core.step import Step

MAX_WAIT_SECONDS = 300.0
"""A provider that asks for more than this, or keeps asking, has its run paused instead."""
MOST_STRIKES = 8
PATIENT_PROBES = 2
"""Calls wait for an open breaker until this many probes have failed. After that they fail at once."""


def backoff(step: Step, key: str, base: float, failures: int, longest: float = 60.0) -> float:
    """Doubles with each failure. Its jitter comes from the run's nonce, since the core has no randomness."""
    jitter = crc32(f"{step.state.nonce}:{key}:{failures}".encode()) / 2**32
    return float(min(longest, base * 2 ** min(failures, 20)) * (0.5 + jitter / 2))


def within_rate(step: Step, task: TaskState, key: str, rate: Rate | None) -> bool:
    if rate is None or (opens := next_start(step.state, key, rate)) <= step.now:
        return True
    step.scheduler.park(task, f"rate:{key}", opens)
    return False


def next_start(state: State, key: str, rate: Rate | None) -> float:
    starts = state.starts.get(key, [])
    return -math.inf if rate is None or len(starts) < rate.calls else starts[-rate.calls] + rate.per


def pause_provider(step: Step, provider: str, failure: Failure, retry_after: float | None) -> None:
    """One wait for the whole provider, however many calls in flight come back with a 429."""
    hold, strikes = step.state.holds.get(provider), step.state.strikes.get(provider, 0)
    wait = backoff(step, provider, 1.0, strikes) if retry_after is None else retry_after
    if hold is not None and hold.until is None:
        return
    if failure.kind == "quota" or wait > MAX_WAIT_SECONDS:
        step.emit(e.ProviderPaused(provider, None, failure.message))
    elif hold is None or hold.until is None or hold.until <= step.now:
        step.emit(
            e.ProviderPaused(provider, None if strikes >= MOST_STRIKES else step.now + wait, failure.message, True)
        )
    elif retry_after is not None and step.now + wait > hold.until:
        step.emit(e.ProviderPaused(provider, step.now + wait, failure.message))


def out_of_quota(step: Step, provider: str) -> Failure | None:
    hold = step.state.holds.get(provider)
    return Failure("quota", hold.reason) if hold is not None and hold.until is None else None


def provider_available(step: Step, task: TaskState, provider: str) -> bool:
    hold = step.state.holds.get(provider)
    if hold is None or (hold.until is not None and hold.until <= step.now):
        limits = step.state.policy.providers.get(provider)
        return limits is None or within_rate(step, task, f"provider:{provider}", limits.rate)
    # Two queues, so that when a wait turns into a lack of quota, every task gets its chance to fall back.
    queue = "quota" if hold.until is None else "provider"
    step.scheduler.park(task, f"{queue}:{provider}", hold.until, out_of_quota(step, provider))
    return False


def breaker_state(step: Step, key: str) -> Literal["closed", "probe", "open", "broken"]:
    """`probe` means that one may try. `broken` is open, and not worth waiting for."""
    breaker = step.state.breakers.get(key)
    if breaker is None or breaker.state == "closed":
        return "closed"
    if breaker.state == "half_open":
        return "open" if _probing(step, key) else "probe"
    if breaker.until <= step.now:
        return "probe"
    return "broken" if breaker.probes >= PATIENT_PROBES else "open"


def _probing(step: Step, key: str) -> bool:
    """A probe is a call or, for a worker, an attempt. One that ends without a verdict makes way for another."""
    id, number = step.scheduler.probes.get(key, ("", -1))
    if not key.startswith("worker:"):
        return number in step.state.in_flight
    prober = step.state.tasks.get(id)
    return prober is not None and prober.status == "running" and prober.attempts == number


def wait_for_breaker(step: Step, task: TaskState, key: str) -> None:
    until = step.state.breakers[key].until
    step.scheduler.park(task, f"breaker:{key}", until if until > step.now else None)


def begin_probe(step: Step, task: TaskState, key: str) -> None:
    breaker = step.state.breakers[key]
    step.scheduler.probes[key] = (task.id, task.attempts if key.startswith("worker:") else step.next_call)
    if breaker.state != "half_open":
        step.emit(e.BreakerChanged(key, "half_open", breaker.failures, probes=breaker.probes, cause=breaker.cause))


def circuit_open(step: Step, key: str) -> Failure:
    kind, _, name = key.partition(":")
    name, breaker = tool_name(name) if kind == "tool" else name, step.state.breakers[key]
    message = f'The breaker of {kind} "{name}" is open after {breaker.failures} failures in a row.'
    return Failure("circuit_open", f"{message} The last: {breaker.cause}" if breaker.cause else message)


def count_outcome(step: Step, key: str, policy: Breaker | None, cause: str | None) -> None:
    """`cause` is None for a success."""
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
