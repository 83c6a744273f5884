"""What the core asks an engine to do. Each command but `StopCall` is one call, and ends in one event.

What a person leaves in a run's inbox, for whichever process drives the run to act on.
"""

from typing import Any, Literal

from msgspec import Struct, field

from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import FanOutSpec, Outcome, Ref, ResultPart, Value
from chargehand.contracts.policies import GuardrailPoint

TaskRole = Literal["work", "plan", "review", "merge", "answer", "recalled"]
"""The supervisor's own calls are tasks too, so that they get the same deadlines, retries and budget. So are results
from before the run, which lets other tasks come after them."""
TaskStatus = Literal["pending", "running", "waiting", "succeeded", "failed", "skipped", "cancelled"]
ANY_REQUEST = "*"
"""In place of a key, for a refusal of all that a task has yet to ask."""


class TranscriptEntry(Struct, frozen=True, omit_defaults=True):
    """A line of a transcript: a stored message, the core's own `text`, or that text ahead of a tool's result."""

    message: Ref | None = None
    text: str = ""
    call_id: str = ""
    tool: str = ""
    size: int = 0
    aside: bool = False
    """The result has made room for newer ones, and the model is shown only how to get it back."""


class ToolUse(Struct, frozen=True, omit_defaults=True):
    """A tool call that a model asked for."""

    id: str
    tool: str
    arguments: Ref
    refusal: str = ""
    """Why it must not run, if the guard turned it down."""
    page: Outcome | None = None
    """The answer to a call that only asks for more of an earlier result."""


class Write(Struct, frozen=True, omit_defaults=True):
    """What became of a call to `write_file`: the file's new `digest`, or why the write was sent back."""

    file: str
    digest: str = ""
    refusal: str = ""


class TaskSummary(Struct, frozen=True):
    """How one task of a plan stands, for the supervisor to read."""

    id: str
    status: TaskStatus
    packet: Ref
    output: Value
    failure: Failure | None
    fans_out: bool
    after: tuple[str, ...]
    replaced_by: str | None
    outcome: Outcome | None = None
    recalled: bool = False
    transcript: tuple[TranscriptEntry, ...] = ()


class HelpRequest(Struct, frozen=True):
    """A task that one worker wants of another. `key` is equal for equal requests."""

    key: str
    worker: str
    packet: Ref
    fingerprint: str = ""
    """Equal for requests that differ only in who asks."""


class HelpReply(Struct, frozen=True, omit_defaults=True):
    outcome: Outcome | None = None
    failure: Failure | None = None
    untrusted: bool = False


class Job(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that a step may know of its task."""

    task: str
    worker: str
    packets: tuple[Ref, ...]
    """Those of the enclosing teams, outermost first, and last the task's own."""
    role: TaskRole = "work"
    attempt: int = 1
    key: str = ""
    has_item: bool = False
    item: Value = None
    source: str = ""
    """The entry of `results` that the item came from."""
    results: dict[str, Value] = {}
    checkpoint: Value = None
    answers: dict[str, Value] = {}
    feedback: Failure | None = None
    notes: tuple[str, ...] = ()
    parts: tuple[ResultPart, ...] = ()
    standings: tuple[TaskSummary, ...] = ()
    stalled: bool = False
    outcomes: dict[str, Outcome] = {}
    """Those behind `results`."""
    item_origin: Outcome | None = None
    draft: Outcome | None = None
    """Set while the verifier, in the worker's place, judges this."""
    written: bool = False
    """A person wrote its packet, and no model."""
    left: dict[str, float] | None = None
    """For a function, the least that is left of each kind of cap above it."""
    replies: dict[str, HelpReply] | None = None
    """To its requests for help, by key."""


class Call(Struct, frozen=True, gc=False, tag=True):
    """A command that starts a call. The tags of its subclasses are stored, so they must not change."""

    call: int
    job: Job


class BuildPrompt(Call, frozen=True, tag="Brief"):
    """Write the opening messages of an attempt."""

    model: str


class CallModel(Call, frozen=True, tag="TakeTurn"):
    model: str
    transcript: tuple[TranscriptEntry, ...]
    max_output_tokens: int
    last: bool


class CallTool(Call, frozen=True, tag="CallTool"):
    tool: str
    arguments: Ref
    model: str
    transcript: tuple[TranscriptEntry, ...] = ()
    """The results of the attempt's earlier tool calls, which tell what it has read."""
    began: float = 0.0
    """When the task began, in seconds since the epoch."""
    written: dict[str, str] = {}
    """The digest of each file as the task last wrote it, in any attempt."""


class CallFunction(Call, frozen=True, tag="CallFunction"):
    batch: int = 0
    """The commands of one step that have the same number here, other than 0, are made as one call."""


class Route(Call, frozen=True, tag="Route"):
    """Have the routers of `team` choose among `workers`: for one of its tasks or, with `goal`, for its whole goal."""

    team: str
    workers: tuple[str, ...]
    goal: bool = False


class RunCheck(Call, frozen=True, tag="Check"):
    """Put something to the guardrails of one point or, with no point, compare a team's results."""

    point: GuardrailPoint | None
    subject: Outcome
    tool: str = ""
    each: bool = False
    """The subject is the list of a fan-out's outputs, which are checked one by one."""


class Expand(Call, frozen=True, tag="Expand"):
    """List the items of a `for_each`."""

    spread: FanOutSpec
    most: int


class Compensate(Call, frozen=True, tag="Undo"):
    """Run the compensation of a tool call or, with no tool, of the task."""

    tool: str | None
    arguments: Ref | None
    result: Value
    compensation: str = field(default="", name="deed")
    """Its id, which is the same in a run and its forks."""
    again: bool = False
    """A person has asked for another try."""
    last: bool = True
    """The rollback has nothing more to undo."""


class StopCall(Struct, frozen=True):
    call: int


Command = Call | StopCall


class ControlMessage(Struct, frozen=True, omit_defaults=True):
    kind: Literal["approve", "deny", "answer", "steer", "cancel", "retry", "rollback", "fork", "undone"]
    """`undone` comes from the run `by`, which has undone the deed whose id is `value`."""
    by: str = ""
    request: str = ""
    value: Any = None
    note: str = ""
    tasks: tuple[str, ...] = ()
    at: float = 0.0
    for_run: bool = False
    """With an approval: untrusted text is no reason to ask about that tool again in this run."""
