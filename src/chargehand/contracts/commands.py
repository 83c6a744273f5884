"""Commands: what the core asks an engine to do, and what a person asks of a run.

Each of the core's commands but `StopCall` is one call, and ends in one event. Calls are stored in the queue of a
cluster, so their tags and field names must not change.
"""

from typing import Any, Literal

from msgspec import Struct, field

from chargehand.contracts.changes import WorkspaceJob
from chargehand.contracts.errors import Failure
from chargehand.contracts.made_tools import ToolsmithJob
from chargehand.contracts.plans import Condition, FanOutSpec, Outcome, Ref, ResultPart, Value
from chargehand.contracts.policies import GuardrailPoint
from chargehand.contracts.tools import LoadedSkill, ShownPage

TaskRole = Literal["work", "plan", "review", "merge", "answer", "recalled", "summary"]
"""The supervisor's own calls are tasks too, so that they get the same deadlines, retries and budget.

So are `recalled` results from before the run, which lets other tasks come after them.
"""
TaskStatus = Literal["pending", "running", "waiting", "succeeded", "failed", "skipped", "cancelled"]
ANY_REQUEST = "*"
"""In place of a request's key, for a refusal of all the help that a task has yet to ask for."""


class TranscriptEntry(Struct, frozen=True, omit_defaults=True):
    """A line of a transcript: a stored message, the core's own `text`, or that text ahead of a tool's result."""

    message: Ref | None = None
    text: str = ""
    call_id: str = ""
    tool: str = ""
    size: int = 0
    aside: bool = False
    """True if the result has made room for newer results. The model is shown only how to get it back."""
    shown: tuple[ShownPage, ...] = ()
    """The pages of files that the result has."""


class ToolUse(Struct, frozen=True, omit_defaults=True):
    """A tool call that a model asked for."""

    id: str
    tool: str
    arguments: Ref
    refusal: str = ""
    """Why the call must not run, if it was refused when the reply was read."""
    page: Outcome | None = None
    """The answer to a call that only asks for more of an earlier result."""
    approval_reason: str = ""
    """For a follow-up, why a person must approve it."""
    change: str = ""
    """For a follow-up, what it changes, if the task is not done without that."""


class Write(Struct, frozen=True, omit_defaults=True):
    """What became of a call to `write_file`: the file's new `digest`, or why the write was sent back."""

    file: str
    digest: str = ""
    refusal: str = ""


class Unfinished(Struct, frozen=True, omit_defaults=True):
    """What a session has left undone, which matters once its task's model has answered."""

    final_tool: str = ""
    """An internal tool to call before the answer is accepted. If it leads to a follow-up, the model answers again."""
    failure: str = ""
    """Why the task can't succeed."""
    warnings: tuple[str, ...] = ()
    objection: str = ""
    """Why an answer is to be sent back to the model, which may yet put it right."""
    step_failed: bool = False
    """True if the latest call did nothing, so that the turn's later calls, which count on it, must not be made."""


class EnvironmentState(Struct, frozen=True, omit_defaults=True):
    """A task's session of an environment, as the tool call `call` left it."""

    name: str
    id: str
    checkpoint: Ref | None = None
    call: int = 0
    unfinished: Unfinished | None = None


class TaskSummary(Struct, frozen=True):
    """The state of one task of a plan, for the supervisor or another worker to read."""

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
    reason: str = ""
    """Why the task was not needed, if it is on a branch that was not taken."""
    conditions: tuple[Condition, ...] = ()
    """The conditions that read the task's output."""
    waits_for: tuple[str, ...] = ()
    """What the task, or a task that replaces it, waits for whatever its `after` says."""


class ItemSummary(Struct, frozen=True):
    """The state of one item of a fan-out."""

    item: Value
    status: TaskStatus
    output: Value
    failure: Failure | None


class HelpRequest(Struct, frozen=True):
    """A task that one worker asks of another. `key` is equal for equal requests."""

    key: str
    worker: str
    packet: Ref
    fingerprint: str = ""
    """Equal for requests that differ only in who asks."""


class HelpReply(Struct, frozen=True, omit_defaults=True):
    """What came of a request for help."""

    outcome: Outcome | None = None
    failure: Failure | None = None
    untrusted: bool = False


class Job(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that a handler may know about its task."""

    task: str
    worker: str
    packets: tuple[Ref, ...]
    """The packets of the enclosing teams, outermost first, and last the task's own."""
    role: TaskRole = "work"
    attempt: int = 1
    key: str = ""
    """The idempotency key."""
    has_item: bool = False
    item: Value = None
    source: str = ""
    """The entry of `results` that the item came from."""
    results: dict[str, Value] = {}
    checkpoint: Value = None
    answers: dict[str, Value] = {}
    """By question, what people have answered the task's function."""
    feedback: Failure | None = None
    """Why the last attempt failed."""
    notes: tuple[str, ...] = ()
    parts: tuple[ResultPart, ...] = ()
    standings: tuple[TaskSummary, ...] = ()
    """The team's tasks, for a supervisor's call or a worker whose context shows them."""
    stalled: bool = False
    outcomes: dict[str, Outcome] = {}
    """The whole outcomes whose outputs are in `results`."""
    item_origin: Outcome | None = None
    """The outcome that the item came from."""
    draft: Outcome | None = None
    """The worker's outcome, while the verifier judges it."""
    written: bool = False
    """True if a person, and no model, wrote the task's packet."""
    left: dict[str, float] | None = None
    """For a function, the least that is left of each kind of cap in the budgets above it."""
    replies: dict[str, HelpReply] | None = None
    """The replies to the task's requests for help, by key."""
    answers_for: tuple[str, ...] = ()
    """The teams whose answer this task's output becomes with no model to rewrite it, outermost first."""
    items: dict[str, tuple[ItemSummary, ...]] | None = None
    """The items of each fan-out among `results` or, for a supervisor's call, among `standings`."""
    round: int = 1
    """The round of the loop that the task, or the fan-out or team above it, is in."""
    previous: Outcome | None = None
    """The task's own outcome in the round before."""
    may_review: bool = True
    """For a plan or a review: whether the planner can still ask to see the results."""
    has_history: bool = False
    """True if the task is given the history in the run's packet."""
    workspace: WorkspaceJob | None = None
    skills: tuple[LoadedSkill, ...] = ()
    """The skills that the attempt has loaded, whose rules limit its tool calls."""


class Call(Struct, frozen=True, gc=False, tag=True):
    """A command that starts a call. The tags of its subclasses are stored, so they must not change."""

    call: int
    job: Job


class BuildPrompt(Call, frozen=True, tag="Brief"):
    """Write the opening messages of an attempt."""

    model: str


class CallModel(Call, frozen=True, tag="TakeTurn"):
    """Take one turn of a model. `last` says that the attempt has no turns left for more tool calls."""

    model: str
    transcript: tuple[TranscriptEntry, ...]
    max_output_tokens: int
    last: bool
    answers: bool = False
    """True if the reply is expected to become the run's answer, and may be shown as it is written."""
    final_tools: tuple[str, ...] = ()
    """The tools to call before an outcome is accepted."""


class CallTool(Call, frozen=True, tag="CallTool"):
    """Run one tool call that a model asked for."""

    tool: str
    arguments: Ref
    model: str
    transcript: tuple[TranscriptEntry, ...] = ()
    """The results of the attempt's earlier tool calls, which tell what the model has read."""
    began: float = 0.0
    """When the task began, in seconds since the epoch."""
    written: dict[str, str] = {}
    """The digest of each file as the task last wrote it, in any attempt."""
    billed_model: str = ""
    """The model whose provider carries out the call, and charges for it."""
    environment: EnvironmentState | None = None
    """For a tool of an environment, the session after the attempt's last recorded call."""
    toolsmith: ToolsmithJob | None = None
    for_code: bool = False
    """True if a made tool makes the call."""


class CallFunction(Call, frozen=True, tag="CallFunction"):
    """Run a function worker, or an agent or command that an adapter wraps."""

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
    """True if the subject is the list of a fan-out's outputs, which are checked one by one."""
    shape: bool = False
    """True to check only that the subject has the shape of the team's `output`."""
    reason: str = ""
    """In place of a subject, why a worker says that it can't do its task. The verdict has what may be shown of it."""
    condition: Condition | None = None
    """Set to read a `when` or an `until` in the subject. The verdict's outcome is then `true` or `false`."""
    merge: bool = False
    """True to merge and check the changes in the job's workspace."""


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
    """The compensation's id, which is the same in a run and its forks."""
    again: bool = False
    """True if a person has asked for another try."""
    last: bool = True
    """True if the rollback has nothing more to undo."""


class StopCall(Struct, frozen=True):
    """Stop a call in flight. The core has already recorded its end."""

    call: int


Command = Call | StopCall


class ControlMessage(Struct, frozen=True, omit_defaults=True):
    """What a person leaves in a run's inbox, for whichever process drives the run to act on."""

    kind: Literal["approve", "deny", "answer", "steer", "cancel", "retry", "rollback", "fork", "undone"]
    """`undone` comes from the run `by`, which has carried out the compensation whose id is `value`."""
    by: str = ""
    request: str = ""
    value: Any = None
    note: str = ""
    tasks: tuple[str, ...] = ()
    at: float = 0.0
    for_run: bool = False
    """With an approval: untrusted text is no reason to ask about that tool again in this run."""
