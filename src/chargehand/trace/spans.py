"""A span is one stretch of a run, such as an attempt or a call, inside the span that it was part of."""

from typing import Literal

from msgspec import Struct

from chargehand.contracts.commands import Entry, Role
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Usage
from chargehand.contracts.values import Value

Layer = Literal["run", "planning", "worker", "tool", "synthesis"]
Kind = Literal[
    "run",  # A run that is opened again after its end, by retry, rollback or fork, gets another.
    "team",  # a nested team's task
    "fan",  # a `for_each`
    "attempt",  # of a worker or, by its `role`, of a supervisor's own task
    "settled",  # a task that ended with no attempt: skipped, cancelled, or answered from the record
    "model",
    "spend",  # what a function worker said that it had spent
    "tool",
    "check",  # guardrails
    "route",
    "expand",  # listing the items of a `for_each`
    "undo",
    "wait",  # for a person
    "pause",  # no process drove the run
]
Status = Literal["running", "succeeded", "partial", "failed", "refused", "interrupted", "skipped", "cancelled"]

PAID = ("model", "spend")
"""The kinds whose usage is their own, and not a sum of that below them."""
LAYERS: dict[Role, Layer] = {
    "work": "worker",
    "recalled": "worker",
    "plan": "planning",
    "review": "planning",
    "merge": "synthesis",
    "answer": "synthesis",
}


class Span(Struct, omit_defaults=True, gc=False):
    """Times are the journal's, in seconds since the epoch. A span never changes once it has an `end`."""

    id: int
    """Its place in `Trace.spans`, which is after its parent's."""
    parent: int | None
    kind: Kind
    layer: Layer
    name: str
    """The team, worker, supervisor's role, model, tool, guardrail point or kind of request."""
    task: str
    worker: str
    """By key. For a supervisor's own task it is the team's, which is "" at the top."""
    role: Role
    attempt: int
    ready: float
    """From then until `start` it was in a queue. A model's call may wait for its turn, a provider or the budget."""
    start: float
    first_seq: int
    last_seq: int
    """Its events, and those of its children, are between these two."""
    end: float | None = None
    status: Status = "running"
    seconds: float = 0.0
    """What it took, once it has ended. An attempt's leaves out waits for people, providers and queues."""
    usage: Usage | None = None
    """With that of all below it."""
    error: Failure | None = None
    process: str = ""
    """`HOST:PID` of the worker process that had it, in a run on many machines."""
    input: Value = None
    """For `Values.get`: a packet, a tool's arguments, or what a person was asked about."""
    output: Value = None
    """For `Values.get`: a task's output, a tool's message, a list of a model's messages, or a person's answer."""
    prompt: tuple[Entry, ...] = ()
    """What a model was sent."""
    after: int | None = None
    """The attempt or wait that last held it back, by keeping an input or a slot from it."""
    unplanned: bool = False
    """Its task is a subscriber's or a peer's help, or is below one."""
    rung: str = ""
    """The step of the recovery ladder that followed a failed attempt."""
    retry: bool = False
    """It follows a failed attempt at the same task."""
    repairs: int = 0
    """Replies that failed a check, and that the model was asked to correct within the attempt."""
    rewritten: bool = False
    """A guardrail changed the attempt's output."""
    cached: bool = False
    """Its result came from the cache or the record, and nothing was called."""
    batch: int = 0
    """How many tasks shared the call."""
    key: str = ""
    """The id of a request, or the model's id for a tool call."""
    by: str = ""
    """Who answered."""


def plus(one: Usage | None, other: Usage) -> Usage:
    """The price of the sum is unknown if that of a part is."""
    if one is None:
        return other
    usd = None if one.usd is None or other.usd is None else round(one.usd + other.usd, 9)
    return Usage(one.input_tokens + other.input_tokens, one.output_tokens + other.output_tokens, usd)


def subject(span: Span) -> str:
    """What a sentence calls the task of a span."""
    if not span.task:
        return "the run"
    return f'task "{span.task}" ({span.worker})' if span.role == "work" else f'the supervisor\'s task "{span.task}"'
