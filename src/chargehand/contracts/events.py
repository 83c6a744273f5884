"""The journal's vocabulary: what happened outside the core, and what the core decided.

Tags and field names are the stored format. Add fields with defaults; never rename or reuse one.
"""

from typing import Any, Literal

from msgspec import Struct, field

from chargehand.contracts.allowances import Amount
from chargehand.contracts.changes import WorkspaceOrigin
from chargehand.contracts.commands import (
    EnvironmentState,
    HelpRequest,
    TaskRole,
    TaskStatus,
    ToolUse,
    TranscriptEntry,
    Write,
)
from chargehand.contracts.conversations import TurnStart
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import Budget
from chargehand.contracts.made_tools import MadeTool
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome, PriorResult, Proposal, Ref, ResultPart, Value
from chargehand.contracts.policies import GuardrailAction, Policy
from chargehand.contracts.tools import LoadedSkill, ShownPage, UnreadableFile

RunStatus = Literal["running", "waiting", "succeeded", "partial", "failed", "cancelled"]
CallKind = Literal["brief", "model", "tool", "function", "expand", "undo", "check", "route"]
RequestKind = Literal["approval", "unknown_outcome", "plan", "question", "task", "failure", "undo_failed"]
RecoveryAction = Literal["retry", "reprompt", "fallback", "reassign", "escalate", "split"]
OnceStatus = Literal["running", "unknown", "returned", "raised"]
BreakerState = Literal["closed", "open", "half_open"]


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type", gc=False):
    """The base of all events. Each is one row of a run's journal."""


class TaskEvent(Event, frozen=True):
    task: str


class CallEvent(TaskEvent, frozen=True):
    call: int


class Origin(Struct, frozen=True, omit_defaults=True):
    """How to find a run's team again, and how to tell whether it has changed."""

    name: str
    team: str | None = None
    directory: str | None = None
    model: str | None = None
    default_model: str | None = None
    folder: str | None = None
    outline: dict[str, dict[str, str]] = {}
    cache: bool | None = None
    engine: str | None = None
    user: str | None = None
    """Whom the run is for. Memory, follow-ups and cached replies are kept apart by it."""
    model_keywords: dict[str, Any] | None = {}
    """What `resolve` was given for `model`. None if that held a secret, so that a resume must be given the model."""
    model_settings: dict[str, Any] = {}
    """The run's `reasoning` and `max_output_tokens`, which apply to all its models."""
    conversation: str | None = None
    """The conversation that the run is a turn of, or that it has taken text from."""
    payer: str | None = None
    """For a run that only measures a team, that team. The run spends its allowances, and changes no tool library."""
    reviewed: bool = False
    """The command has the run's patch reviewed once the run succeeds, as for `code --review`."""
    has_deps: bool = False
    """True if the run was given `deps`, which only the program that has them can give it again."""


class RunStarted(Event, frozen=True, tag="run.started"):
    nonce: str
    goal: Ref
    policy: Policy
    budget: Budget
    origin: Origin
    found: tuple[PriorResult, ...] = ()
    listings: dict[str, Ref] = {}
    """The files in each folder that workers can read, so that coverage counts those that no task is given."""
    attached: bool = False
    """True if files came with the goal. Every task may see them, and they are untrusted."""
    unreadable: tuple[UnreadableFile, ...] = ()
    """The attached files of which a part can't be read."""
    turn: TurnStart | None = None
    workspace: WorkspaceOrigin | None = None


class RunResumed(Event, frozen=True, tag="run.resumed"):
    policy: Policy | None = None
    budget: Budget | None = None
    origin: Origin | None = None
    changes: tuple[str, ...] = ()
    turn: TurnStart | None = None
    """For a turn that was queued, and so gets its history only when it is first driven."""


class CoordinatorAttached(Event, frozen=True, tag="run.supervised"):
    """A process takes up a run whose calls are made elsewhere. The calls in flight go on."""

    by: str


class RunInterrupted(Event, frozen=True, tag="run.interrupted"):
    pass


class CancelRequested(Event, frozen=True, tag="run.cancel_asked"):
    by: str = ""


class RollbackRequested(Event, frozen=True, tag="run.rollback_asked"):
    by: str = ""


class RetryRequested(Event, frozen=True, tag="run.retry_asked"):
    """Reruns these dead tasks, or all of them."""

    tasks: tuple[str, ...] = ()
    by: str = ""


class RunForked(Event, frozen=True, tag="run.forked"):
    source: str
    start: str


class UndoneElsewhere(Event, frozen=True, tag="undo.elsewhere"):
    """The run `by`, which shares the start of its journal with this run, has carried out a compensation."""

    compensation: str = field(name="deed")
    by: str


class RunSteered(Event, frozen=True, tag="run.steered"):
    note: str
    by: str = ""


class RequestAnswered(Event, frozen=True, tag="request.answered"):
    """A person's answer. `given` is what they supplied: a reply, an output, other arguments or another plan."""

    request: str
    approved: bool
    given: Outcome | None = None
    note: str = ""
    by: str = ""
    at: float = 0.0
    """When the person answered, which may be long before the run acts on the answer."""
    for_run: bool = False
    """With an approval: untrusted text is no reason to ask about that tool again in this run."""
    value: Value = None
    """What the person says that a tool call of unknown outcome returned, for its compensation."""


class AnswerRefused(Event, frozen=True, tag="request.answer_refused"):
    request: str
    reason: str


class PromptBuilt(CallEvent, frozen=True, tag="task.briefed"):
    """An attempt's opening messages are ready.

    `outcome` is set where no model is needed after all, and `uses` where code looks something up first.
    """

    entries: tuple[TranscriptEntry, ...] = ()
    size: int = 0
    uses: tuple[ToolUse, ...] = ()
    outcome: Outcome | None = None
    folder: str = ""
    listing: Ref | None = None
    """The files of `folder` that were in the task's scope."""
    prefix: str = ""
    """A digest of what the first request shares with those of like tasks, if that is long enough to be cached."""


class ModelReplied(CallEvent, frozen=True, tag="model.replied"):
    """The reply led to tool `uses`, an `outcome`, or a `failure`. `size` counts the bytes of its entries."""

    entries: tuple[TranscriptEntry, ...] = ()
    size: int = 0
    usage: Usage | None = None
    uses: tuple[ToolUse, ...] = ()
    outcome: Outcome | None = None
    failure: Failure | None = None
    warning: str = ""
    cached: bool = False
    """True for an earlier run's reply to the same request. No model was called, and `usage` is nothing."""
    next_output_limit: int | None = None
    """For a reply that thinking cut short: the output limit to ask again with, or 0 if it can't be raised."""
    unseen: tuple[UnreadableFile, ...] = ()
    """The files whose images were left out of the request, since the model can't see."""


class ToolReturned(CallEvent, frozen=True, tag="tool.returned"):
    """A tool call has ended. A `refused` call did nothing, and a call that `raised` may have done something."""

    result: Ref
    size: int
    ending: Literal["returned", "raised", "refused"] = "returned"
    value: Value = None
    """What the function returned, kept for its compensation."""
    unreadable: tuple[UnreadableFile, ...] = ()
    shown: tuple[ShownPage, ...] = ()
    refusal: str = ""
    wordless: bool = False
    """True if the result is a number or a flag, which can carry no instruction."""
    write: Write | None = None
    untrusted: bool = False
    """True if this result is untrusted text, although the tool's results are not as a rule."""
    tested: MadeTool | None = None
    """From `make_tool`, the tool whose tests have passed."""
    used: MadeTool | None = None
    """The made tool that returned, or that failed by its own fault."""
    oversized: bool = False
    """True if the call counts as `raised` because its result was too large to keep. It can still be undone."""
    usage: Usage | None = None
    """What a call with a reservation cost. If that is unknown, it counts as what was reserved."""
    environment: EnvironmentState | None = None
    follow_up: ToolUse | None = None
    """A call that takes this call's place in the turn. The model is shown its result instead."""
    traceback: Ref | None = None
    """Where a call that `raised` did so. It is for people, and no model is shown it."""
    skill: LoadedSkill | None = None
    """The skill that the call loaded."""
    writes: tuple[Write, ...] = ()
    """As `write`, for each file that a skill's script made."""


class ToolCallsRequested(CallEvent, frozen=True, tag="tool.calls_requested"):
    """A made tool waits for calls to other tools. They join those of the turn, and it is then called again."""

    uses: tuple[ToolUse, ...]
    request: str
    readings: Value = None
    """With `request`, as in `Exchange`."""
    tool: MadeTool | None = None
    """None if the calls come from the tests of a tool that is being made."""


class FunctionReturned(CallEvent, frozen=True, tag="function.returned"):
    outcome: Outcome
    environment: EnvironmentState | None = None
    """The workspace's files, if the function changed its copy of them."""


class HelpNeeded(CallEvent, frozen=True, tag="help.wanted"):
    """The call can't go on without help from peers. It is made again once the requests have their replies."""

    requests: tuple[HelpRequest, ...]


class ItemsListed(CallEvent, frozen=True, tag="task.expanded"):
    items: tuple[Ref, ...]
    folder: str = ""
    listing: Ref | None = None
    """For `for_each: files`, the files in `folder` that got no item."""
    unreadable: tuple[UnreadableFile, ...] = ()
    """The files in scope that can't be opened. The task fails once its items have ended."""


class WorkersShortlisted(CallEvent, frozen=True, tag="routers.ruled"):
    """The workers that may take a task, best first. The first `tied` are as good as each other.

    For a team's goal, `proposal` is the one task that takes it over. With no workers, the routers could not place it.
    """

    workers: tuple[str, ...] = ()
    tied: int = 0
    reason: str = ""
    proposal: Proposal | None = None


class GuardrailsChecked(CallEvent, frozen=True, tag="guardrails.ruled"):
    """The guardrails' verdict. `outcome` is set where a guardrail rewrote what was checked."""

    ruling: GuardrailAction = "pass"
    reason: str = ""
    outcome: Outcome | None = None
    detail: str = ""
    """How a guardrail failed. It may repeat what was being checked, so only the task's transcript shows it."""


class CompensationReturned(CallEvent, frozen=True, tag="undo.returned"):
    by: str = ""
    """The other run that turned out to have undone the effect already."""


class CallFailed(CallEvent, frozen=True, tag="call.failed"):
    """`unknown` says that the call may have had its effect, or been charged for."""

    failure: Failure
    unknown: bool = False
    retry_after: float | None = None
    traceback: Ref | None = None
    alone: bool = False
    """True if the task was one of a batch, and the failure is that task's own."""
    lost: bool = False
    """True if the worker process that had the call is gone."""


class CallClaimed(CallEvent, frozen=True, tag="call.claimed"):
    """A worker process has taken the call. Its time in the queue does not count against its attempt."""

    by: str
    """Empty if the queue was that of the process pool."""


class CheckpointSaved(CallEvent, frozen=True, tag="task.checkpoint"):
    value: Ref


class UsageReported(CallEvent, frozen=True, tag="call.spent"):
    """A function reports what it has paid for. `number` counts the reports of its call, from 1."""

    worker: str
    number: int
    usage: Usage
    calls: int = 1
    model: str = ""


class Heartbeat(CallEvent, frozen=True, tag="call.pulse"):
    """A call's sign of life. The first says that the call's code has begun. Heartbeats are not recorded."""

    queued: bool = False
    """The code has not begun, since it is waiting for room in the process pool."""


class LoopBlocked(Event, frozen=True, tag="run.blocked"):
    """Async code kept the event loop from all other work. That time counts only against the calls that took it."""

    seconds: float
    by_call: dict[int, float]


class TasksAdded(TaskEvent, frozen=True, tag="plan.adopted"):
    proposal: Proposal | None = None
    """None for the team's written plan, which is on record with its policy and may be large."""


class SupervisorCalled(TaskEvent, frozen=True, tag="supervisor.called"):
    """Adds supervisor tasks to a team, one for each group of results."""

    role: TaskRole
    groups: tuple[tuple[ResultPart, ...], ...] = ((),)
    capacity: int = 0
    second_pass: bool = False
    worker: str = ""
    """The worker whose model is used, where the team has none."""


class FannedOut(TaskEvent, frozen=True, tag="task.fanned_out"):
    """`later` of the `count` items are left to be made tasks as the others end."""

    count: int
    later: int = 0


class ItemsAdded(TaskEvent, frozen=True, tag="task.items_added"):
    count: int


class HelperAdded(TaskEvent, frozen=True, tag="help.asked"):
    """The task's request for help becomes the task `helper`."""

    request: HelpRequest
    helper: str


class HelpRefused(TaskEvent, frozen=True, tag="help.refused"):
    key: str
    failure: Failure


class SubscriberNotified(TaskEvent, frozen=True, tag="subscriber.notified"):
    """A subscriber gets a new task, for an event of the task `source`. `notice` numbers the notification."""

    notice: int
    worker: str
    packet: Ref
    topic: str
    source: str


class NotificationDropped(Event, frozen=True, tag="subscriber.passed_over"):
    notice: int
    worker: str
    reason: str


class TaskRouted(TaskEvent, frozen=True, tag="task.routed"):
    worker: str
    reason: str


class AttemptStarted(TaskEvent, frozen=True, tag="task.started"):
    riding: bool = False
    """True if the task joins another task's batch, and takes no slot of its own."""


class CallStarted(CallEvent, frozen=True, tag="call.started"):
    kind: CallKind
    name: str = ""
    """The model, the tool, or the slot of what is being checked."""
    use: int = 0
    """The index of a tool call in its turn, or of a compensation in the run's list."""
    reserved: Usage | None = None
    """For a call that a provider charges for, the most that it can cost."""
    once: str = ""
    """The digest of the arguments, for a call that must not be repeated."""
    batch: int = 0
    """How many tasks share the call of a function that takes a batch."""
    occurrence: int = 0
    """How often the task has had the effect of this tool call before."""
    billed_model: str = ""
    """For a tool call with a reservation, the model whose provider charges for it."""
    estimate: Amount | None = None
    """For a function, what its call holds of the team's allowances."""
    continues: bool = False
    """True for a made tool that goes on with the results that it waited for."""

    @property
    def model(self) -> str:
        """The model that a call with a reservation counts against."""
        return self.billed_model or self.name


class Replayed(TaskEvent, frozen=True, tag="call.replayed"):
    """The record of this `once` call answers the task, or its tool call `use`."""

    call: int
    use: int = 0


class Confirmed(TaskEvent, frozen=True, tag="call.confirmed"):
    """A person says that a `once` call of unknown outcome took effect. Its compensation gets `value`."""

    call: int
    outcome: Outcome
    value: Value


class CallDeferred(TaskEvent, frozen=True, tag="call.put_off"):
    """The call that just failed will be made again, and the attempt goes on."""

    repair: bool = False
    whole_output: bool = False


class MessageInjected(TaskEvent, frozen=True, tag="model.told"):
    """The core adds text to a transcript. `notes` is how many of the user's notes the text has."""

    text: str
    notes: int = 0


class ToolAnswered(TaskEvent, frozen=True, tag="tool.answered"):
    """The core answers a tool call itself: with a refusal, a recorded outcome or a person's reply."""

    use: int
    text: str = ""
    result: Ref | None = None
    size: int = 0
    refused: bool = False
    checked: bool = False
    """True if the guardrails on results have seen the result."""


class ToolEdited(TaskEvent, frozen=True, tag="tool.edited"):
    use: int
    arguments: Ref
    by_guardrail: bool = False


class ToolDefined(TaskEvent, frozen=True, tag="tool.defined"):
    """A made tool is registered for all the run's tasks. The same commit adds it to the team's library."""

    tool: MadeTool


class ToolWithdrawn(TaskEvent, frozen=True, tag="tool.withdrawn"):
    """A made tool has failed too often in a row, and is no longer found or called."""

    name: str
    digest: str


class GoalCleared(TaskEvent, frozen=True, tag="goal.cleared"):
    packet: Ref


class HistorySummarized(TaskEvent, frozen=True, tag="history.summarized"):
    """`packet` is the run's packet with the shorter history, or None if the summary failed."""

    packet: Ref | None = None


class VerificationStarted(TaskEvent, frozen=True, tag="task.verifying"):
    """The attempt's next calls go to the verifier, in a transcript of their own."""

    draft: Outcome


class OutcomeJudged(TaskEvent, frozen=True, tag="task.judged"):
    """The verifier accepts the attempt's outcome or, with a `failure`, the verifier or a guardrail rejects it."""

    failure: Failure | None = None


class TranscriptCompacted(TaskEvent, frozen=True, tag="transcript.compacted"):
    """The tool results at these indexes are set aside."""

    entries: tuple[int, ...]


class AttemptFailed(TaskEvent, frozen=True, tag="task.attempt_failed"):
    """An attempt has ended, and the task will have another."""

    failure: Failure
    rung: RecoveryAction
    """The recovery that was chosen."""
    not_before: float = 0.0
    keep: bool = False
    """True if the next attempt continues this attempt's transcript."""
    counted: bool = True
    """Whether the failure uses up one of the task's attempts."""
    worker: str | None = None
    """The worker that the task is reassigned to."""


class TaskPaused(TaskEvent, frozen=True, tag="task.waiting"):
    deferred: bool = False
    """True if the task is in the background, and goes on once the run has its answer."""


class TaskContinued(TaskEvent, frozen=True, tag="task.continued"):
    pass


class TaskEnded(TaskEvent, frozen=True, tag="task.ended"):
    status: TaskStatus
    outcome: Outcome | None = None
    failure: Failure | None = None
    reused: bool = False
    """True if the outcome came from the record or from a person, and not from an attempt."""
    excused: bool = False
    """True if the task did not succeed and its team can do without it."""
    reason: str = ""
    """For a task that is skipped with no failure: why its branch was not taken."""


class ConditionMet(TaskEvent, frozen=True, tag="task.condition_met"):
    """The task's `when` is true."""


class RoundEnded(TaskEvent, frozen=True, tag="loop.round_ended"):
    """The `until` of the task's loop has been read. With `again`, a reset of the loop's tasks follows."""

    again: bool = False
    message: str = ""


class TasksReset(Event, frozen=True, tag="tasks.reset"):
    """`fresh` tasks start again from nothing. `reopened` teams and fan-outs keep their children."""

    fresh: tuple[str, ...]
    reopened: tuple[str, ...]
    forgive: bool = False
    """True if the tasks get their attempts and their own budgets back."""


class RequestOpened(TaskEvent, frozen=True, tag="request.opened"):
    """A task asks a person. `slot` names the question, as `contracts.ids.make_slot` writes it."""

    request: str
    kind: RequestKind
    slot: str
    message: str
    tool: str = ""
    detail: Value = None
    about: str | None = None
    """The task concerned, where a team asks about one of its own."""
    allowable: bool = False
    """Untrusted text is the only reason to ask, so an approval `for_run` would spare such requests."""
    earlier: tuple[int, ...] = ()
    """The numbers of the calls to the same tool or worker that the person is shown."""


class ProviderPaused(Event, frozen=True, tag="provider.held"):
    """No call goes to the provider before `until` or, if that is None, before the run is resumed."""

    provider: str
    until: float | None
    reason: str
    strike: bool = False
    """True if the pause counts toward the number after which the provider is taken to be out of quota."""


class ProviderLimitChanged(Event, frozen=True, tag="provider.paced"):
    """At most `limit` calls go to the provider at a time or, if that is None, as many as the team allows."""

    provider: str
    limit: int | None
    reason: str


class BreakerChanged(Event, frozen=True, tag="breaker.moved"):
    key: str
    state: BreakerState
    failures: int = 0
    until: float = 0.0
    probes: int = 0
    cause: str = ""


class ChangesMerged(TaskEvent, frozen=True, tag="changes.merged"):
    """The tasks' changes have been merged and checked. `changes` is a stored `Changes`, and `delivery` its files."""

    slot: str
    changes: Ref
    delivery: Ref
    failure: Failure | None = None


class TeamStopped(TaskEvent, frozen=True, tag="team.stopped"):
    failure: Failure


class RollbackStarted(TaskEvent, frozen=True, tag="rollback.started"):
    deeds: tuple[int, ...]
    """The indexes of the compensations to carry out. The last goes first."""


class CompensationAbandoned(TaskEvent, frozen=True, tag="undo.given_up"):
    """An undo failed, and a person chose to leave the effect."""


class UndoSkipped(TaskEvent, frozen=True, tag="undo.skipped"):
    """Another run has already undone the effect that the team's rollback had come to."""


class AnswerWithdrawn(Event, frozen=True, tag="run.answer_withdrawn"):
    """The run had succeeded, on work that another run has since undone."""

    failure: Failure


class WarningIssued(Event, frozen=True, tag="run.warning"):
    message: str


class RunPaused(Event, frozen=True, tag="run.waiting"):
    """The run waits. `reasons` are the causes other than open requests."""

    reasons: tuple[Failure, ...] = ()
    until: float | None = None
    """When the allowance that holds the run back is renewed."""


class RunEnded(Event, frozen=True, tag="run.ended"):
    status: RunStatus


def _leaves(base: type[Event]) -> list[type[Event]]:
    return [leaf for kind in base.__subclasses__() for leaf in _leaves(kind) or [kind]]


ALL = tuple(_leaves(Event))
