"""Plans as people and models write them and as the core takes them, and the outcomes of their tasks.

The core never sees a packet or an output itself, but only a `Ref` to it.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget

Ref = str
"""A short value's own JSON text, or `sha256:` and the hash under which the store keeps a long one."""


class Bundle(Struct, frozen=True, omit_defaults=True):
    """Several values read as one: a mapping if it has keys, and a list otherwise."""

    values: "tuple[Ref | Bundle | None, ...]"
    keys: tuple[str, ...] | None = None


Value = Ref | Bundle | None


def digest(*parts: object) -> str:
    """A short name for some strings and numbers, equal wherever they are equal."""
    return sha256(repr(parts).encode()).hexdigest()[:32]


class Packet(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One bounded task: who does it, with what, and when it is done."""

    id: str
    worker: str = ""
    objective: str
    inputs: dict[str, Any] = {}
    scope: Sequence[str] = ()
    constraints: Sequence[str] = ()
    allowed_tools: Sequence[str] | None = None
    expected_output: Any = None
    done_criteria: str = ""
    after: Sequence[str] = ()
    for_each: str | None = None
    estimate: float | None = None
    optional: bool = False
    timeout: float | str | None = None
    attempts: int | None = None
    budget: Budget | None = None
    replaces: str | None = None
    capability: str = ""
    """In place of a worker. The team's routers choose among the workers that have it."""
    priority: int = 0
    when: str | None = None
    """`TASK.FIELD` or `not TASK.FIELD`. The task is skipped unless that is true."""
    repeat: dict[str, Any] | None = None
    """`{"from": TASK, "until": FIELD, "max": ROUNDS}`."""
    writes: Sequence[str] | None = None
    """The paths or patterns that the task may change. By default, those of `scope`."""


class Plan(Struct, frozen=True):
    """A graph of packets, each a `Packet` or a mapping with the same keys."""

    tasks: Sequence[Packet | Mapping[str, Any]]


class PlanError(ConfigError):
    """All that is wrong with a plan. Each problem has a path into it, such as `("tasks", 2, "worker")`."""

    def __init__(self, problems: Sequence[tuple[tuple[str | int, ...], str]]) -> None:
        super().__init__("\n".join(message for _, message in problems))
        self.problems = tuple(problems)


class FanOutSpec(Struct, frozen=True, omit_defaults=True):
    """What a task fans out over: files, a list in the output of `source`, or the items of the fan-out `source`."""

    over: Literal["files", "list", "items"]
    source: str = ""
    field: tuple[str, ...] = ()


class Condition(Struct, frozen=True, omit_defaults=True):
    """A boolean in the output of the task `source`. With no `field`, the output itself."""

    source: str
    field: tuple[str, ...] = ()
    negated: bool = False

    @property
    def name(self) -> str:
        return ".".join((self.source, *self.field))

    def unmet(self) -> str:
        """Says that the condition does not hold."""
        return f'"{self.name}" is {"true" if self.negated else "false"}'


class LoopSpec(Struct, frozen=True):
    """A `repeat`. `tasks` are all that run in each round: first the task `from`, and last the one that repeats."""

    tasks: tuple[str, ...]
    until: Condition
    max_rounds: int


class TaskSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    """A checked packet, reduced to what scheduling needs. Its ids are those within its own team."""

    id: str
    worker: str
    packet: Ref | None = None
    """None for a task that takes over its team's own packet."""
    fingerprint: str = ""
    """Equal for tasks that ask for the same work."""
    after: tuple[str, ...] = ()
    spread: FanOutSpec | None = None
    estimate: float = 1.0
    optional: bool = False
    timeout: float | None = None
    attempts: int | None = None
    budget: Budget | None = None
    replaces: str | None = None
    capability: str = ""
    """With a capability, `worker` is only the first worker that has it, until the task is routed."""
    priority: int = 0
    when: Condition | None = None
    loop: LoopSpec | None = None
    after_loops: tuple[str, ...] = ()
    """The last task of each loop that this task is outside of and takes an output from. It waits for those too."""
    fixes: bool = False
    """True for a task that code added, since the merged changes conflict or fail their check."""


class Proposal(Struct, frozen=True, omit_defaults=True):
    """A checked plan, or the tasks that a review adds to one."""

    specs: tuple[TaskSpec, ...] = ()
    review: bool = False
    """True if the planner wants to see these results before it plans the rest."""
    approval: str = ""
    """Why a person must approve these tasks, even where the team has no `approve_plan`."""
    warnings: tuple[str, ...] = ()

    def gist(self) -> "Proposal":
        """Enough of the plan to tell which workers it needs."""
        return Proposal(tuple({(spec.worker, spec.capability): spec for spec in self.specs}.values()))


class Outcome(Struct, frozen=True, omit_defaults=True, gc=False):
    """A task's checked result."""

    output: Value = None
    size: int = 0
    """The bytes that the output takes up in a prompt."""
    evidence: Value = None
    """A list of checked passages, or a bundle of the lists of the results that this one is made from."""
    proposal: Proposal | None = None
    stale: bool = False
    said: bool = False
    """True if a model wrote the output, so that quoting it proves nothing."""
    unchecked: bool = False
    """True if a model said some or all of the output with no evidence."""
    gist: str = ""
    """Equal for outputs that count as the same vote."""
    declined: bool = False
    """True if a team's answer says that its sources don't settle the goal, or cites none of them."""


class Read(Struct, frozen=True, array_like=True, order=True):
    """A call to one of the `files` tools, with all that it takes to make it again."""

    folder: str
    scope: tuple[tuple[str, ...], ...]
    tool: str
    arguments: str
    small: bool
    result: str
    """A digest of the text that the call returned."""
    for_code: bool = False


class PriorResult(Struct, frozen=True, omit_defaults=True):
    """A result from before the run: from the run that it continues, or from memory."""

    id: str
    packet: Ref
    outcome: Outcome
    fingerprint: str = ""
    """A task that only reads, and has the same fingerprint, takes this outcome instead of running."""
    untrusted: bool = False
    reads: Ref | None = None
    """The list of the reads that the result rests on, or None if it rests on anything else."""


class ResultPart(Struct, frozen=True, omit_defaults=True):
    """A result on its way into the answer, or one of the equal pieces of a result too long for one prompt."""

    task: str
    output: Value
    size: int
    packet: Ref | None = None
    item: Value = None
    piece: int = 0
    pieces: int = 1
    evidence: Value = None
    unchecked: bool = False
    from_code: bool = False
