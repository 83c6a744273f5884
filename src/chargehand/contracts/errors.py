"""The exceptions that callers see, and `Failure`, with the table that says what each kind of failure leads to."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Literal

from msgspec import Struct


class ChargehandError(Exception):
    """The base of every exception that chargehand raises on purpose."""


class ConfigError(ChargehandError, ValueError):
    """A bad call, team or plan. Nothing ran and nothing was spent."""


class StoreError(ChargehandError):
    """The store can't be read or written. What was committed before is intact."""


class Cannot(ChargehandError):
    """Raised by a function worker to say that its task can't be done, and why. The worker is not tried again."""


# fmt: off
FailureKind = Literal[
    "interrupted", "rate_limit", "quota", "adjusted", "question",
    "error", "crashed", "timeout", "call_timeout", "silent", "unavailable", "circuit_open",
    "invalid_output", "evidence", "sent_back", "unsupported", "truncated", "bad_reply",
    "cannot", "refusal", "max_turns", "auth", "bad_request", "context", "check_error",
    "budget", "allowance", "denied", "blocked", "loop", "once",
    "routing", "no_majority", "max_replans", "max_tasks", "max_requests", "for_each", "restart_intensity",
    "condition", "max_rounds", "check_failed",
    "incomplete", "items", "nothing", "declined",
    "cancelled", "stopped", "restarted", "rolled_back", "rollback_incomplete", "undone", "dependency", "left_out",
    "refused", "send_back", "block",
]
"""Every kind of failure. `FAILURES` has a row for each."""
# fmt: on

if TYPE_CHECKING:
    _StoredKind = FailureKind
else:
    # Decoding must not check the kind: a user's own model can raise any, and its journal has to stay readable.
    _StoredKind = str


class Failure(Struct, frozen=True):
    """Why a call, an attempt, a task or a run failed. `FAILURES` says what each `kind` leads to."""

    kind: _StoredKind
    message: str


Recovery = Literal["repeat", "amend", "retry", "repair", "reprompt", "fallback", "final", "none"]
"""The first thing that is tried after a failure. `core/recovery/retry.py` carries it out.

repeat: the same call is made again when it can be, and no attempt is used up.
amend: the call is made again once its request is adjusted or its question is answered. No attempt is used up.
retry: the failure may well not happen again, so a new attempt starts after a backoff.
repair: the reply is whole and failed a check. The next tier tries, or the model corrects it in the same attempt.
reprompt: a new attempt starts, and is told what went wrong. This also follows repairs that did not help.
fallback: trying again would not help, so the next model or worker gets the task. This also follows the last attempt.
final: the task fails, and no other model or worker may try.
none: no attempt failed, so there is nothing to recover from.
"""

Blame = Literal["worker", "code", "environment", "setup", "supervisor", "subtasks", "limit", "nobody"]
"""What a failure is put down to.

worker: the worker's answer was poor, or it gave none.
code: the worker's function, tool or command raised.
environment: a process, a server or a provider failed, or was too slow.
setup: the team's configuration or credentials are wrong.
supervisor: the team could not be led to an answer.
subtasks: the failure only sums up the failures of the tasks inside.
limit: a budget, a person or a guardrail forbade the work.
nobody: the work was stopped, or never began, for a reason outside it.
"""


class FailureRule(Struct, frozen=True):
    """One row of `FAILURES`."""

    recovery: Recovery
    blame: Blame
    advice: str = ""
    """What a model's next attempt is told to do about the failure. With no advice, it is not told of the failure."""
    redacted: str = ""
    """Set where the message repeats what a model wrote: what is said in its place if the worker has guardrails."""


_AVOID = "Avoid that."
_FEWER_STEPS = "Take fewer steps."

FAILURES: Mapping[FailureKind, FailureRule] = {
    # A call that did not get through.
    "interrupted": FailureRule("repeat", "nobody"),
    "rate_limit": FailureRule("repeat", "environment"),
    "quota": FailureRule("repeat", "environment"),
    "adjusted": FailureRule("amend", "environment"),
    "question": FailureRule("amend", "nobody"),
    # An attempt that broke.
    "error": FailureRule("retry", "code"),
    "crashed": FailureRule("retry", "environment"),
    "timeout": FailureRule("retry", "environment", _FEWER_STEPS),
    "call_timeout": FailureRule("retry", "environment"),
    "silent": FailureRule("retry", "environment"),
    "unavailable": FailureRule("retry", "environment"),
    "circuit_open": FailureRule("retry", "nobody"),
    # A reply that was not accepted.
    "invalid_output": FailureRule("repair", "worker", _AVOID, "The output did not have the right shape."),
    "evidence": FailureRule("repair", "worker", _AVOID, "The output's evidence did not check."),
    "sent_back": FailureRule("repair", "worker", _AVOID),
    "unsupported": FailureRule("repair", "worker", _AVOID),
    "truncated": FailureRule("reprompt", "worker", "Be much briefer."),
    "bad_reply": FailureRule("reprompt", "worker", _AVOID),
    # An attempt that would fail the same way again.
    "cannot": FailureRule("fallback", "worker", redacted="The worker said that it can't do the task."),
    "refusal": FailureRule("fallback", "worker", redacted="The model refused."),
    "max_turns": FailureRule("fallback", "worker", _FEWER_STEPS),
    "auth": FailureRule("fallback", "setup"),
    "bad_request": FailureRule("fallback", "setup"),
    "context": FailureRule("fallback", "setup"),
    "check_error": FailureRule("fallback", "setup", redacted="A validator of the output raised."),
    # Work that nobody else may take over.
    "budget": FailureRule("final", "limit"),
    "allowance": FailureRule("final", "limit"),
    "denied": FailureRule("final", "limit"),
    "blocked": FailureRule("final", "limit"),
    "loop": FailureRule("final", "worker"),
    "once": FailureRule("final", "environment"),
    # A team, a fan-out or a request for help.
    "routing": FailureRule("fallback", "supervisor"),
    "declined": FailureRule("fallback", "supervisor"),
    "no_majority": FailureRule("fallback", "supervisor"),
    "max_replans": FailureRule("fallback", "supervisor"),
    "max_tasks": FailureRule("fallback", "supervisor"),
    "max_requests": FailureRule("fallback", "supervisor"),
    "for_each": FailureRule("fallback", "setup"),
    "condition": FailureRule("fallback", "setup"),
    "max_rounds": FailureRule("fallback", "worker"),
    "check_failed": FailureRule("fallback", "worker"),
    "restart_intensity": FailureRule("fallback", "environment"),
    "incomplete": FailureRule("fallback", "subtasks"),
    "items": FailureRule("fallback", "subtasks"),
    "nothing": FailureRule("fallback", "subtasks"),
    # Work that was stopped or left out.
    "cancelled": FailureRule("none", "nobody"),
    "stopped": FailureRule("none", "nobody"),
    "restarted": FailureRule("none", "nobody"),
    "rolled_back": FailureRule("none", "nobody"),
    "rollback_incomplete": FailureRule("none", "environment"),
    "undone": FailureRule("none", "environment"),
    "dependency": FailureRule("none", "nobody"),
    "left_out": FailureRule("none", "nobody"),
    # Only on the spans of a trace: a tool call that was refused, and the two verdicts of a guardrail.
    "refused": FailureRule("none", "limit"),
    "send_back": FailureRule("none", "worker"),
    "block": FailureRule("none", "limit"),
}
_UNKNOWN_KIND = FailureRule("fallback", "environment")


def rule_for(failure: Failure) -> FailureRule:
    """The failure's row of `FAILURES`. A kind that a user's own model made up goes to the fallbacks."""
    return FAILURES.get(failure.kind, _UNKNOWN_KIND)


def kinds_recovered_by(*recoveries: Recovery) -> frozenset[FailureKind]:
    return frozenset(kind for kind, rule in FAILURES.items() if rule.recovery in recoveries)


def kinds_blamed_on(*blames: Blame) -> frozenset[FailureKind]:
    return frozenset(kind for kind, rule in FAILURES.items() if rule.blame in blames)


UNCOUNTED = kinds_recovered_by("repeat")
TRANSIENT = kinds_recovered_by("retry")
REPAIRABLE = kinds_recovered_by("repair")
CORRECTABLE = kinds_recovered_by("repair", "reprompt")
FINAL = kinds_recovered_by("final")
NOT_WORKERS_FAULT = kinds_blamed_on("limit", "nobody")
"""The kinds that count against no worker's score, circuit breaker or error rate."""
NOT_FOUND: frozenset[FailureKind] = frozenset({"cannot", "evidence", "declined"})
"""The kinds which say that a task's sources gave it no answer."""
SENT_BACK: frozenset[FailureKind] = frozenset({"sent_back", "invalid_output"})
"""The kinds that a function's next attempt is told of, as `task.feedback`."""


OR_CANNOT = """If you can't, reply {"cannot":"why"}."""
"""Ends an objection to a model's answer, so that the model needn't make a better one up."""
_INSTRUCTION = re.compile(
    r"(?<=[.?!]) (?:If you |If it is not meant |"
    r"(?:Answer|Be|Call|Cite|Copy|Do|Give|Make|Plan|Quote|Reply|Submit|Use|Write) )"
    r"(?:(?!: )[^\n]){0,300}?\.(?=\s|\Z)"
)


def for_people(failure: Failure) -> str:
    """A failure's message without the sentences that tell a model how to correct its reply."""
    is_for_model = failure.kind in CORRECTABLE or OR_CANNOT in failure.message
    return _INSTRUCTION.sub("", failure.message) if is_for_model else failure.message


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows the report of an unknown name: the nearest valid name, or all of them."""
    names = sorted(choices)
    folded = {name.casefold(): name for name in names}
    if near := get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[near[0]]}"?'
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
