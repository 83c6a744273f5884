"""The state of a run: one flat table of tasks for a whole tree of teams, with references and counts but no content.

Only `core.apply` changes the state. Nothing here forms a reference cycle, so the structs that every task has set
`gc=False` and cost the garbage collector nothing.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from chargehand.contracts.allowances import NOTHING, Amount
from chargehand.contracts.changes import WorkspaceOrigin
from chargehand.contracts.commands import EnvironmentState, HelpRequest, TaskRole, TaskStatus, ToolUse, TranscriptEntry
from chargehand.contracts.errors import Failure
from chargehand.contracts.events import (
    BreakerChanged,
    CallStarted,
    ChangesMerged,
    GuardrailsChecked,
    OnceStatus,
    Origin,
    ProviderPaused,
    RequestAnswered,
    RequestOpened,
    RunStatus,
    TaskRouted,
    ToolAnswered,
    WorkersShortlisted,
)
from chargehand.contracts.ids import item_id, parse_resource
from chargehand.contracts.limits import Budget, ModelProfile
from chargehand.contracts.made_tools import Exchange, MadeTool
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Condition, Outcome, Ref, ResultPart, TaskSpec, Value
from chargehand.contracts.policies import (
    ANY,
    HELP,
    ROOT,
    Policy,
    TeamPolicy,
    WorkerKind,
    WorkerPolicy,
    WorkerStats,
    local_name,
    qualify,
    team_key,
)
from chargehand.contracts.tools import LoadedSkill, ShownPage, UnreadableFile

ENDED = frozenset({"succeeded", "failed", "skipped", "cancelled"})
LEAF_KINDS = frozenset({"model", "function", "person"})
"""The kinds of task that have attempts and take a slot. Teams and fan-outs only hold other tasks."""


class _NoEntries(dict[str, Any]):
    def __deepcopy__(self, memo: object) -> "_NoEntries":
        return self

    def __setitem__(self, key: str, value: object) -> None:
        raise TypeError("This empty dict is shared by all tasks. Replace it with a new dict first.")


_NO_ENTRIES = _NoEntries()
"""The default of the dicts that most tasks never use, which would otherwise be a seventh of a task's memory."""


class Account(Struct, omit_defaults=True):
    """What a task and the tasks below it have spent, and what their calls in flight have reserved."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    unpriced: bool = False
    """True once a call has had no known price, so that `usd` is too low."""
    calls: int = 0
    seconds: float = 0.0
    held_tokens: int = 0
    held_usd: float = 0.0
    tallied_tokens: int = 0
    """With `tallied_usd`, the spending that `State.tallies` already includes."""
    tallied_usd: float = 0.0


class MadeToolRun(Struct, omit_defaults=True):
    """How far a made tool has got with its calls to other tools."""

    tool: MadeTool | None
    exchanges: list[Exchange] = []
    waits_for: tuple[int, ...] = ()
    """The indexes in the turn of the calls of its last request, until all have ended."""


class ToolCallState(Struct, omit_defaults=True):
    """One tool call of a model's current turn."""

    asked: ToolUse
    """The call as the model asked for it, with any later changes to its arguments."""
    edits: int = 0
    """How often a person has changed the arguments."""
    rewritten: bool = False
    """True if a guardrail made the last change to the arguments."""
    shown: tuple[ShownPage, ...] = ()
    taints: bool = False
    """True if the result is untrusted text."""
    after_untrusted: bool = False
    """True if the task had read untrusted text when its model wrote the call."""
    parent: int | None = None
    """For a call that a made tool makes, the index of that tool's own call. Only that tool gets the result."""
    made: MadeToolRun | None = None
    refused: bool = False
    running: bool = False
    pending_failure: Failure | None = None
    held: ToolAnswered | None = None
    """A result that the guardrails have yet to check."""
    entry: TranscriptEntry | None = None
    """The result as the model will see it. Set once the call is finished."""
    help_needed: tuple[HelpRequest, ...] = ()
    """The requests to peers that must have replies before the call is made again."""
    call: int = 0
    """The number of the last `once` call that was started for this tool call."""
    occurrence: int | None = None
    """How often the same call had had its effect before. Fixed when the call first starts."""
    key: str = ""
    """The task's idempotency key when the call started. An undo in another run may change that meanwhile."""
    follow_ups: int = 0
    """How many follow-ups have taken the place of the model's call, which was to `first_tool`."""
    first_tool: str = ""
    replayed_follow_up: ToolUse | None = None
    """What followed the recorded call that is about to answer this one."""


class Attempt(Struct, omit_defaults=True, gc=False):
    """One try at a task by a model, a function or a person."""

    transcript: list[TranscriptEntry] = []
    opening: int = 0
    """How many entries of the transcript are the opening prompt."""
    input_bound: int = 0
    """An upper bound on the tokens in the transcript, for reserving budget."""
    counted: int = 0
    """The input tokens that the provider last counted."""
    uncounted: int = 0
    """Bytes added to the transcript since the provider last counted its tokens."""
    turns: int = 0
    repairs: int = 0
    """How many replies have been sent back for correction."""
    adjustments: int = 0
    """How many calls were made again without a part of the request that the server refused."""
    seconds: float = 0.0
    notes: int = 0
    """How many of `State.notes` the model has been told."""
    cut_short: bool = False
    """The last call's output limit was lowered to fit the budget."""
    whole_output: bool = False
    """True once such a lowered limit has truncated a reply. Later calls wait for room for the full limit."""
    output_limit: int = 0
    """The output limit of later calls, once thinking has used up the model's usual one."""
    next_output_limit: int | None = None
    """As in the last `ModelReplied`."""
    uses: list[ToolCallState] = []
    """The tool calls of the current turn."""
    answer: Outcome | None = None
    """The model's outcome, while `uses` are the final calls of its environments."""
    final_turns: int = 0
    """How many turns have been of such calls."""
    repeats: dict[str, int] = {}
    """By the digest of a tool call and its result, the turns that had both. A high count is a loop."""
    most_repeats: int = 0
    seen: dict[int, None] = {}
    """The numbers of the `once` calls that the attempt has made, or has been answered with from the record."""
    occurrences: dict[str, int] = {}
    """How often each tool call, by the digest of its tool and arguments, has had its effect."""
    last_effect: str = ""
    """The digest of the latest tool call that had an effect."""
    key: str = ""
    """For a function that has an undo, the idempotency key that it was called with."""
    returned_at: float = 0.0
    """When the function returned, which may be long before its outcome has passed its checks."""
    outcome: Outcome | None = None
    """The result, until the guardrails and the verifier have accepted it."""
    folder: str = ""
    prefix: str = ""
    """A digest of the part of the first request that a provider may cache. Cleared by the first reply."""
    skills: tuple[LoadedSkill, ...] = ()
    listing: Ref | None = None
    """The files in the task's scope. Kept only for a worker whose skills have scripts."""
    verified: bool = False
    draft: Outcome | None = None
    paused: "Attempt | None" = None
    """While the verifier judges `draft`, the worker's attempt that made the draft."""
    help_needed: tuple[HelpRequest, ...] = ()
    """The requests to peers that must have replies before the function is called again."""
    deferred: bool = False
    """True while a subscriber's attempt waits for the run to have its answer."""
    environments: dict[str, EnvironmentState] | None = None
    """By name, the attempt's sessions as its last calls left them."""


class SupervisorState(Struct, omit_defaults=True):
    """How far a team's supervisor has got with planning, reviewing and answering."""

    began: float = 0.0
    """When the team started, by `State.seconds`."""
    shortlist: WorkersShortlisted | None = None
    """The routers' choice for the team's whole goal."""
    summaries: int = 0
    """How many more summary calls the run's history needs."""
    summarizing: str | None = None
    """The summary task whose result has not been acted on."""
    planned: bool = False
    deciding: str | None = None
    """The planning or reviewing task whose proposal has not been acted on."""
    task_count: int = 0
    """How many supervisor tasks have been made. Numbers their ids."""
    reviews: int = 0
    planned_reviews: int = 0
    """How many of the `reviews` the planner asked for. They have their own allowance of `max_replans`."""
    wants_review: bool = False
    """True if the planner asked to see the results before it plans the rest."""
    second_pass: bool = False
    """True once a review has been held because results conflict."""
    reviewed_failures: int = 0
    """With `reviewed_successes`, the counts at the last review. They show whether anything is new."""
    reviewed_successes: int = 0
    stalled: bool = False
    """True if the last review found no more successes than the review before it."""
    notes: int = 0
    """How many of `State.notes` the last plan or review was told."""
    merging: list[str] = []
    """The tasks of the current round of synthesis."""
    merge_rounds: int = 0
    capacity: int = 0
    """The bytes of results that one prompt of that round may hold."""
    restarts: list[float] = []
    """The times of recent retries, for the team's restart intensity."""
    stopped: Failure | None = None
    """Why the team is giving up. It ends once its tasks have stopped and any rollback is over."""
    rolled_back: bool = False
    """True once a rollback has started."""
    undoing: list[int] = []
    """The indexes in `State.compensations` that the rollback has yet to undo. The last goes first."""
    rounds_ending: dict[str, None] = {}
    """The last tasks of loops that have succeeded, and whose `until` has yet to be read."""

    @property
    def reviewing(self) -> bool:
        return self.planned and self.deciding is not None


class SpawnLink(Struct, omit_defaults=True, gc=False):
    """Ties a subscriber's or a peer's task to the task that set it off. `kind` is a topic, or `HELP`."""

    kind: str
    source: str
    packets: tuple[Ref, ...]
    """The packets of the teams above the source, and last the source's own."""
    attempt: int = 0
    """The source's attempt that asked for help."""
    fingerprint: str = ""
    """The fingerprint of the request for help."""
    given: "TaskState | None" = None
    """For a subscriber, a copy of the source with the outcome that it had at the time of the event."""
    has_item: bool = False
    item: Value = None
    origin: Outcome | None = None
    """The outcome that the source's `item` came from."""


class Taint(Struct, frozen=True, array_like=True, gc=False):
    """Where some untrusted text came from."""

    source: str
    """The name of a tool, or a phrase that names a worker or an earlier run."""
    task: str | None = None
    """The task that first read the text. None for a result from before the run."""

    def __str__(self) -> str:
        return self.source if self.task is None else f'{self.source} in task "{self.task}"'


class TaskOrigin(Struct, omit_defaults=True, gc=False):
    """How a task came to be. Every field has its default for a task of a first, written plan."""

    parts: tuple[ResultPart, ...] = ()
    """For a merge or an answer, the results that go into it."""
    model_planned: bool = False
    """True if a model planned or asked for this task, or for a task above it."""
    late: bool = False
    """True if a review, or a new plan after a restart, added the task. It may repeat an earlier task's work."""
    used_before: tuple[str, ...] = ()
    """The resource keys of the `once` tools and workers that had been called when a late task was added."""
    link: SpawnLink | None = None
    """Set for a subscriber's task and for help."""
    links: int = 0
    """Subscriber or peer hops between this task and the planned task that set it off."""
    background: bool = False
    """True for a subscriber's task and the tasks below it. The run's answer does not wait for them."""
    prompted_by: Taint | None = None
    """The taint of the model that planned or asked for this task, or for a task above it."""


class AssignmentState(Struct, omit_defaults=True, gc=False):
    """Which worker, model and batch a task has been given."""

    model_index: int = 0
    """The index in the worker's `models`. Above 0 after a fallback."""
    tier: int = 0
    """How often a failed check has moved the task up to a dearer model."""
    hops: int = 0
    """How often the work has been passed to another worker, or replaced by a review."""
    shortlist: WorkersShortlisted | None = None
    """The workers that the routers allow, for a task that names a capability."""
    route: TaskRouted | None = None
    """The choice among those workers, once it is made."""
    batch_id: int = 0
    """The number of the batch whose slot the task shares while it runs."""
    batch: int = 0
    """How many tasks shared the task's last call. 0 if that call failed for this task alone."""
    batch_cap: int = 0
    """The largest batch that the task may join. Set once a batch that it was in has failed."""


class RetryState(Struct, omit_defaults=True, gc=False):
    """What the retry policy remembers about a task between its calls and attempts."""

    failures: int = 0
    """The failures that count against the attempts of the current model and worker."""
    losses: int = 0
    """How many of the task's calls were lost with their worker process."""
    resets: int = 0
    """How often the task has been restarted or reopened."""
    not_before: float = 0.0
    """When the backoff before the next attempt ends."""
    kept: Attempt | None = None
    """A failed attempt whose transcript or draft the next attempt continues."""
    pending_failure: Failure | None = None
    """The failure of the last call, until a decision has dealt with it."""
    retry_after: float | None = None
    """The wait that the provider asked for with `pending_failure`."""
    checkpoint: Value = None
    """What the function last saved for its next attempt."""


class WaitState(Struct, omit_defaults=True, gc=False):
    """What a task has asked of people and of other workers, and their answers."""

    help_requests: dict[str, str | Failure] | None = None
    """By the key of each request for help, the id of the helper's task, or why the request was refused."""
    requests: dict[str, str] = _NO_ENTRIES
    """By slot, the ids of the open requests to people."""
    answers: dict[str, RequestAnswered] = _NO_ENTRIES
    """By slot, what people have answered."""
    idle: bool = False
    """True while the task can do nothing until a person or a peer answers."""


class GuardState(Struct, omit_defaults=True, gc=False):
    """The guardrail verdicts on a task, the untrusted text that it has read, and its refused writes."""

    verdicts: dict[str, GuardrailsChecked] = _NO_ENTRIES
    """By slot, the guardrails' verdicts in the current attempt."""
    goal_cleared: bool = False
    """True once a team's goal has passed its guardrails."""
    taint: Taint | None = None
    """The first untrusted text that the task read, or that went into what the task was given."""
    taint_from_below: bool = False
    """True if only the task's result is tainted, so that the task starts clean if it runs again."""
    refusals: tuple[str, ...] = ()
    """Why the task's tool calls and requests for help were refused."""
    written: dict[str, str] | None = None
    """The digest of each file as the task last wrote it."""
    unwritten: dict[str, str] | None = None
    """By file, why the last write was sent back. The task can't succeed while there are any."""
    refused_changes: dict[str, str] | None = None
    """By a follow-up's `change`, why it was refused, until one is made. The task can't succeed while there are any."""


class FanState(Struct, omit_defaults=True, gc=False):
    """The items of a fan-out, which is a task with `for_each`."""

    items: tuple[Ref, ...] | None = None
    """The listed items, until each has been made a task."""
    unreadable: tuple[UnreadableFile, ...] = ()
    """Files in the scope of a `for_each` that could not be made items."""
    expanded: bool = False
    """True once the number of items is known."""
    later: int = 0
    """How many items have yet to be made tasks."""


class EndState(Struct, omit_defaults=True, gc=False):
    """What is kept of a task once it has ended, besides its outcome or failure."""

    seconds: float = 0.0
    """How long the attempt that succeeded took."""
    summary: str = ""
    """The digest of an output that bundles many, so that dependent tasks need not read them all."""
    partial: tuple[TranscriptEntry, ...] = ()
    """What a model had said and found before the task failed."""
    transcript: tuple[TranscriptEntry, ...] = ()
    """The model's transcript. Kept only in a team where another worker may read it."""
    excused: bool = False
    """True if the task did not succeed and its team can do without it."""
    replaced_by: str | None = None
    """The task that a review put in this task's place."""
    rolled_back: bool = False
    """True once an effect of the task has been undone."""
    reason: str = ""
    """Why the task was not needed, if it is on a branch that was not taken."""
    snapshots: tuple[Ref, ...] = ()
    """The snapshots of the workspace whose merge is the files that the task hands on."""


class FlowState(Struct, omit_defaults=True, gc=False):
    """The state of a task that has a `when`, is in a loop, or has its output read by a condition."""

    admitted: bool = False
    """True once the task's `when` has been found true."""
    conditions: tuple[Condition, ...] = ()
    """The conditions that read the task's output."""
    loops: tuple[str, ...] = ()
    """The last task of each loop that the task is in."""
    earlier: list[tuple[TaskStatus, Outcome | None]] = []
    """How the task ended in each round before this one."""
    feedback: "dict[str, TaskState]" = {}
    """By its id in the plan, a copy of the task that asked for this round, as that task ended."""
    resets: int = 0
    """How many of the task's resets were for a new round."""
    repeats: int = 0
    """For a loop's last task, the rounds before this one that count against `max`."""
    finished: bool = False
    """For a loop's last task, true once its `until` has been found true."""


class TaskState(Struct, omit_defaults=True, gc=False):
    """One row of the table of tasks. The run itself, teams, fan-outs and the supervisor's calls are all tasks.

    The fields that scheduling reads all the time are here. The rest are in one record for each role.
    """

    id: str
    spec: TaskSpec
    worker: str
    """The key of the task's current worker, which routing or a fallback may have changed from `spec.worker`."""
    kind: WorkerKind | Literal["fan"]
    packet: Ref
    parent: str | None = None
    """The fan-out, team or asker that waits for this task."""
    team: str | None = None
    """The nearest team above the task. None for the run's own task."""
    role: TaskRole = "work"
    order: int = 0
    """The task's place in the order in which tasks were made."""
    rank: float = 0.0
    """The estimated length of the longest path from the task's start to the end of the run."""
    priority: int = 0
    after: tuple[str, ...] = ()
    dependents: Sequence[str] = ()
    index: int | None = None
    """For an item of a fan-out, its position."""
    item: Value = None
    budget: Budget | None = None

    status: TaskStatus = "pending"
    attempts: int = 0
    attempt: Attempt | None = None
    calls: tuple[int, ...] = ()
    """The numbers of the task's calls in flight."""
    began: float = 0.0
    """When the task's first attempt started or, for an item, when its fan-out did."""
    account: Account | None = None

    outcome: Outcome | None = None
    failure: Failure | None = None
    """Why the task failed or, until it has ended, why its last attempt did."""

    children: Sequence[str] = ()
    """This field and `dependents` become lists when they get their first id. For most tasks they never do."""
    open: int = 0
    """How many children have not ended."""
    running: int = 0
    """For a team, the slots that are taken by tasks at any depth below it."""
    supervisor: SupervisorState | None = None

    # A snapshot has these keys once for each task, so they are short.
    origin: TaskOrigin = field(default_factory=TaskOrigin, name="o")
    assignment: AssignmentState = field(default_factory=AssignmentState, name="a")
    retry: RetryState = field(default_factory=RetryState, name="r")
    waits: WaitState = field(default_factory=WaitState, name="w")
    guard: GuardState = field(default_factory=GuardState, name="g")
    fan: FanState = field(default_factory=FanState, name="f")
    end: EndState = field(default_factory=EndState, name="e")
    flow: FlowState | None = field(default=None, name="l")

    @property
    def unneeded(self) -> bool:
        """Whether the task is on a branch that was not taken."""
        return self.status == "skipped" and self.failure is None

    @property
    def round_ending(self) -> bool:
        """Whether the task has succeeded as the last of a loop that may yet go round again."""
        repeats = self.spec.loop is not None and self.index is None
        return repeats and self.status == "succeeded" and not (self.flow and self.flow.finished)

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def leaf(self) -> bool:
        return self.kind in LEAF_KINDS

    @property
    def helping(self) -> bool:
        """Whether the task is help that a peer asked for."""
        return self.origin.link is not None and self.origin.link.kind == HELP

    @property
    def unrouted(self) -> bool:
        """Whether the task names a capability, and has yet to be given a worker."""
        return self.assignment.route is None and bool(self.spec.capability)

    @property
    def shown_worker(self) -> str:
        """The worker's name for display. Until a worker is chosen, the capability stands for it."""
        return self.spec.capability if self.unrouted and self.spec.capability != ANY else local_name(self.worker)

    def pending_item_ids(self) -> list[str]:
        """The ids of a fan-out's items that have yet to be made tasks."""
        return [item_id(self.id, index) for index in range(len(self.children), len(self.children) + self.fan.later)]

    @property
    def judging(self) -> bool:
        """Whether the verifier, and not the worker, is making the task's calls."""
        return self.attempt is not None and self.attempt.paused is not None


class PendingNotification(Struct, gc=False):
    """An event that a subscriber has yet to be given a task for."""

    worker: str
    link: SpawnLink
    source_worker: str
    message: str
    request: str
    links: int
    taint: Taint | None


class BackgroundTasks(Struct, omit_defaults=True):
    """Subscribers' tasks. The run's budget counts them, but the run's team never waits for them."""

    ids: list[str] = []
    open: int = 0
    running: int = 0
    size: int = 0
    """How many tasks are in the background, with all the tasks below subscribers."""
    notification_count: int = 0
    """How many notifications have been queued. Numbers them."""
    pending_notifications: dict[int, PendingNotification] = {}
    cancelled: bool = False
    """True after a cancel or a rollback, when subscribers get no more tasks."""


class TaskHistory(Struct, omit_defaults=True):
    """What outlives a task that a restart removed. Without it, restarts could repeat and spend for ever."""

    planned_for: str
    worker: str
    attempts: int
    failures: int
    model_index: int
    hops: int
    account: Account | None
    tier: int = 0


class InFlightCall(Struct, gc=False):
    """A call that has started and not ended."""

    started: CallStarted
    at: float
    offset: float
    """The seconds that the attempt had used when the call started."""
    provider: str = ""
    rates: tuple[str, ...] = ()
    """The keys of the rate limits in which the call keeps a place until a worker process claims it."""
    reports: int = 0
    """How many usage reports of the call have been recorded."""
    reported: Amount = NOTHING
    held: Amount = NOTHING
    """What the ledger was charged in advance for the call, on `day`."""
    day: int = 0


class Compensation(Struct, omit_defaults=True):
    """An effect that has an undo, with all that it takes to call the undo."""

    task: str
    worker: str
    packets: tuple[Ref, ...]
    result: Value
    item: Value = None
    tool: str | None = None
    """None where the effect is that of the task's own worker."""
    arguments: Ref | None = None
    once: int = 0
    """The number of the `once` call that had the effect. Its record is removed when the effect is undone."""
    key: str = ""
    """Equal for calls that are one effect, since they had the same idempotency key."""
    id: str = ""
    """Equal in a run and its forks where they share the effect."""
    teams: tuple[str, ...] = ()
    inputs: str = ""
    """The key in `State.last_good` to clear, since a result that was undone must not be served."""
    status: Literal["done", "undone", "left"] = "done"
    """`left` means that the undo failed, and a person chose not to try again."""
    background: bool = False
    tries: int = 0
    task_key: str = ""
    """In a loop, the idempotency key of the round that had the effect."""
    pending_failure: Failure | None = None


class OnceCall(Struct, omit_defaults=True, gc=False):
    """The record of a call to a `once` tool or worker."""

    call: int
    task: str
    holder: str
    """The task that made the call, or the last task that took over that work and was answered with the call."""
    attempt: int
    key: str
    """The resource key of the tool or worker."""
    inputs: str
    """The digest of the arguments."""
    at: float
    arguments: Ref | None = None
    """For a worker, the packet."""
    item: Value = None
    occurrence: int = 0
    status: OnceStatus = "running"
    outcome: Outcome | None = None
    failure: Failure | None = None
    lost: bool = False
    ended: int = 0
    """How many calls the run had started when this call ended."""
    environment: EnvironmentState | None = None
    """For a follow-up, the session as it left it. An attempt that it answers goes on from there."""
    follow_up: ToolUse | None = None
    resolved: bool = False
    """True if the call raised, and a later call or a person has made up for that."""
    compensation: Compensation | None = None
    """While the outcome is unknown, what there is to undo if a person says that the call took effect."""

    @property
    def tool(self) -> str:
        """The tool's name, or empty for a worker's call."""
        kind, name = parse_resource(self.key)
        return name if kind == "tool" else ""


class State(Struct, omit_defaults=True):
    """All that is known about a run. Applying the run's journal from its start always gives the same state."""

    policy: Policy = field(default_factory=lambda: Policy(workers={}))
    origin: Origin = Origin("")
    nonce: str = ""
    """Random for each run. Idempotency keys and jitter are made from it."""
    has_history: bool = False
    """True once the run's packet has what was said before the run."""
    status: RunStatus = "running"
    reasons: tuple[Failure, ...] = ()
    """Why the run is waiting, other than for open requests."""
    until: float | None = None
    """As in the last `RunPaused`."""
    at: float = 0.0
    """The time of the last event."""
    seconds: float = 0.0
    """Time spent running, which leaves out pauses."""
    tasks: dict[str, TaskState] = {}
    made: int = 0
    """How many tasks have been made, including those that a restart removed."""
    later: int = 0
    """How many items of all fan-outs have yet to be made tasks."""
    repeated: int = 0
    """How many tasks loops have run again. Each counts against `max_tasks`."""
    round_starts: dict[str, int] = {}
    """By the id of a task that a loop has run again, the number of the last call before its latest round."""
    load: dict[str, int] = {}
    """By worker, how many tasks it is working on. A batch counts as one."""
    last_batch_id: int = 0
    batch_sizes: dict[int, int] = {}
    """How many tasks are running in each batch."""
    history: dict[str, TaskHistory] = {}
    """By id, the tasks that a restart removed and that have not been made again."""
    calls: int = 0
    """The number of the last call that was started."""
    in_flight: dict[int, InFlightCall] = {}
    in_flight_by_model: dict[str, int] = {}
    in_flight_by_provider: dict[str, int] = {}
    provider_limits: dict[str, int | None] = {}
    """By provider, the adaptive limit on calls at a time, or None once it has been lifted."""
    charges: dict[int, Amount] = {}
    """By UTC day, what the run has spent, with the reservations of its calls in flight."""
    held_charges: dict[int, Amount] = {}
    """The part of `charges` that is such reservations."""
    function_costs: dict[str, Amount] = {}
    """By worker, the most that one call of its function has reported."""
    cached_replies: int = 0
    usage_reporters: dict[str, None] = {}
    """The function workers that have reported a cost."""
    adapters_called: dict[str, str] = {}
    """By key, the `adapter` of each worker that has one and has been called."""
    dearest_tool_calls: dict[str, Usage] = {}
    """By model, the most that a tool call billed to it has cost, where that was more than it reserved."""
    extra_input_tokens: dict[str, int] = {}
    """By model, input tokens that its server has counted beyond what was sent, as when a gateway adds a prompt.

    A model has an entry once it has replied.
    """
    requests_opened: int = 0
    requests: dict[str, RequestOpened] = {}
    """By id, the open requests to people."""
    refusals: dict[str, str] = {}
    """By request id, why the last answer was not accepted."""
    notes: list[str] = []
    """What people have told the run with `steer`."""
    once_calls: dict[int, OnceCall] = {}
    """By call number, the record of `once` calls."""
    once: dict[str, dict[str, list[int]]] = {}
    """The numbers of the `once` calls, by resource key and then by task."""
    once_index: dict[str, list[int]] = {}
    """The numbers of the `once` calls, by the digest of (key), of (key, inputs) and of (key, inputs, "planned").

    The last has only the calls of tasks that a model planned. A number may outlive its record.
    """
    raised: dict[str, list[int]] = {}
    """The numbers of the `once` calls that raised, by their `holder`."""
    other_calls: dict[int, OnceCall] = {}
    """Calls to tools that are not `once`, and that a person may be asked about."""
    recent_calls: dict[str, list[int]] = {}
    """By resource key, the numbers of the latest `other_calls`."""
    irreversible: dict[str, dict[str, None]] = {}
    """By task, the `idempotent` tools with no undo that it has called."""
    once_below: dict[str, dict[str, list[str]]] = {}
    """By nested team and then by resource key, the tasks that have made a `once` call. Outlives a restart."""
    once_workers: dict[str, list[str]] = {}
    """For each routed task, the workers under which a `once` function has been called for it."""
    compensations: list[Compensation] = []
    compensations_below: dict[str, list[int]] = {}
    """Indexes in `compensations`, by team."""
    keyed_compensations: dict[str, int] = {}
    """Indexes in `compensations`, by both `key` and `id`."""
    undone_by: dict[str, str] = {}
    """By the id of a compensation that another run has carried out, that run's id."""
    tasks_undone_by: dict[str, str] = {}
    """By the id of a task that relied on such an effect, that run's id."""
    undone: dict[str, int] = {}
    """By task, how many effects were undone. Part of the idempotency key, since undone work must be done anew."""
    provider_pauses: dict[str, ProviderPaused] = {}
    throttle_counts: dict[str, int] = {}
    """By provider, how often it has been paused since its last reply."""
    breakers: dict[str, BreakerChanged] = {}
    """By resource key, the last change of each circuit breaker."""
    rate_starts: dict[str, list[float]] = {}
    """By resource key, when the latest calls started. Infinity keeps a place for a call that is still queued."""
    last_good: dict[str, Outcome] = {}
    """Results that can be used again: for an open breaker with `last_good`, and for a merge that is repeated."""
    unreadable: dict[str, str] = {}
    """By path, why a file could not be read."""
    listings: dict[str, dict[Ref, None]] = {}
    """By folder, the lists of the files that were in the scope of each task whose prompt was built."""
    script_listings: dict[str, dict[Ref, None]] = {}
    """Those of `listings` whose task has run a skill's script, which may have opened any of the files."""
    shown: dict[str, set[ShownPage]] = {}
    """By folder, the pages that models have been shown."""
    tallies: dict[str, WorkerStats] = {}
    """By worker, its attempts in this run, for routers to learn from."""
    tainted: bool = False
    """True once any task has read untrusted text."""
    allowed: dict[str, RequestAnswered] = {}
    """The tools and workers that a person has allowed for the rest of the run, whatever text a task has read."""
    made_tools: dict[str, MadeTool] = {}
    """By name, the latest version of each tool that the run has made."""
    tool_failures: dict[str, int] = {}
    """By the digest of a made tool, how many of its latest calls have failed in a row."""
    withdrawn_tools: dict[str, None] = {}
    """The digests of the made tools that the run has withdrawn."""
    recalled: list[str] = []
    """The ids of the tasks that stand for results from before the run."""
    warnings: dict[str, None] = {}
    background: BackgroundTasks = field(default_factory=BackgroundTasks)
    completed_help: dict[str, TaskState] = {}
    """By id, copies of the help that succeeded. They outlive a restart of the task that asked."""
    once_for: dict[str, dict[str, int]] = {}
    """By task, the `once` tools and workers that its helpers have called, and the first attempt that led to each."""
    workspace: WorkspaceOrigin | None = None
    merged: ChangesMerged | None = None
    """The latest merge of the workspace, unless a task has been reset since."""

    @property
    def root(self) -> TaskState:
        return self.tasks[ROOT]

    @property
    def running(self) -> int:
        """How many slots are taken."""
        return self.tasks[ROOT].running + self.background.running

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "waiting")

    def worker(self, task: TaskState) -> WorkerPolicy:
        return self.policy.workers[task.worker]

    def rules(self, team: TaskState) -> TeamPolicy:
        """The settings of a team."""
        rules = self.policy.workers[team.worker].team
        assert rules is not None
        return rules

    def rules_of(self, worker: str) -> TeamPolicy:
        """The settings of the team that has this worker."""
        rules = self.policy.workers[team_key(worker)].team
        assert rules is not None
        return rules

    def model(self, task: TaskState) -> tuple[str, ModelProfile]:
        """The name and profile of the model that makes the task's next call."""
        worker = self.worker(task)
        name = worker.models[min(task.assignment.model_index, len(worker.models) - 1)]
        if task.assignment.tier and worker.tiers and not task.assignment.model_index:
            name = worker.tiers[min(task.assignment.tier, len(worker.tiers)) - 1]
        # A worker that is its own verifier stays on the model that it has fallen back on.
        if task.judging and worker.verifier and worker.verifier != worker.models[0]:
            name = worker.verifier
        return name, self.policy.models[name]

    def capable_workers(self, task: TaskState) -> tuple[str, ...]:
        """The workers that have the capability that the task names."""
        return self.rules(self.team_of(task)).capabilities.get(task.spec.capability) or (task.spec.worker,)

    def has_room(self, worker: str) -> bool:
        """Whether the worker's own `concurrency` allows it another task."""
        most = self.policy.workers[worker].concurrency
        return most is None or self.load.get(worker, 0) < most

    def self_and_ancestors(self, task: TaskState) -> Iterator[TaskState]:
        """The task, then each fan-out, team and asker above it."""
        yield task
        while task.parent is not None:
            task = self.tasks[task.parent]
            yield task

    def team_of(self, task: TaskState) -> TaskState:
        return self.tasks[task.team or ROOT]

    def below(self, task: TaskState) -> Iterator[TaskState]:
        """All descendants, each after its parent. The run's descendants include the background, which comes last."""
        yield from self.inside(task)
        for id in self.background.ids if task.id == ROOT else ():
            yield self.tasks[id]
            yield from self.inside(self.tasks[id])

    def inside(self, task: TaskState) -> Iterator[TaskState]:
        """The descendants that the task waits for, which leaves out the background."""
        for id in task.children:
            child = self.tasks[id]
            yield child
            if child.children:
                yield from self.inside(child)

    def work(self, parent: TaskState) -> list[TaskState]:
        """The children that are neither supervisor tasks nor help."""
        return [
            child for id in parent.children if (child := self.tasks[id]).role == "work" and child.origin.link is None
        ]

    def current_task(self, id: str) -> TaskState:
        """The task itself or, if a review replaced it, its replacement."""
        task = self.tasks[id]
        while task.end.replaced_by is not None:
            task = self.tasks[task.end.replaced_by]
        return task

    def source_of(self, fan: TaskState) -> TaskState | None:
        """The fan-out that `fan` follows item by item. None if a person gave its output, as it then has no items."""
        spread = fan.spec.spread
        if fan.kind != "fan" or spread is None or spread.over != "items":
            return None
        source = self.current_task(qualify(fan.team or ROOT, spread.source))
        return source if source.fan.expanded else None

    def packets(self, task: TaskState) -> tuple[Ref, ...]:
        """The packets that bind the task: those of the teams above it, outermost first, and last its own."""
        if task.team is None:
            return (task.packet,)
        if task.origin.link is not None:
            return (*task.origin.link.packets, task.packet)
        outer = self.packets(self.tasks[task.team]) if task.team else (self.tasks[ROOT].packet,)
        return outer if task.spec.packet is None and task.packet == outer[-1] else (*outer, task.packet)
