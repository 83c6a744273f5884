"""One flat table of tasks for a whole tree of teams, holding references and counts but no content.

Nothing here forms a cycle, so what there is one of for each task is kept from the garbage collector.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field

from chargehand.contracts.commands import HelpRequest, TaskRole, TaskStatus, ToolUse, TranscriptEntry
from chargehand.contracts.errors import Failure
from chargehand.contracts.events import (
    BreakerChanged,
    CallStarted,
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
from chargehand.contracts.limits import Budget, ModelProfile
from chargehand.contracts.plans import Outcome, Ref, ResultPart, TaskSpec, Value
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
from chargehand.contracts.tools import ShownPage, UnreadableFile

ENDED = frozenset({"succeeded", "failed", "skipped", "cancelled"})
LEAF_KINDS = frozenset({"model", "function", "person"})


class Account(Struct, omit_defaults=True):
    """What a task and all below it have spent, and what their calls in flight hold."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    unpriced: bool = False
    calls: int = 0
    seconds: float = 0.0
    held_tokens: int = 0
    held_usd: float = 0.0
    tallied_tokens: int = 0
    tallied_usd: float = 0.0


class ToolCallState(Struct, omit_defaults=True):
    """A tool call of the current turn."""

    asked: ToolUse
    edits: int = 0
    """By a person."""
    rewritten: bool = False
    shown: tuple[ShownPage, ...] = ()
    taints: bool = False
    running: bool = False
    pending_failure: Failure | None = None
    held: ToolAnswered | None = None
    """A result that the guardrails have yet to see."""
    entry: TranscriptEntry | None = None
    wanted: tuple[HelpRequest, ...] = ()
    call: int = 0
    """The `once` call that was last started for it."""
    occurrence: int | None = None
    key: str = ""
    """The task's idempotency key when the call started. An undo in another run may change that meanwhile."""


class Attempt(Struct, omit_defaults=True, gc=False):
    transcript: list[TranscriptEntry] = []
    opening: int = 0
    """How many entries the brief wrote."""
    input_bound: int = 0
    counted: int = 0
    uncounted: int = 0
    """Bytes added to the transcript since its provider counted the tokens in it."""
    turns: int = 0
    repairs: int = 0
    adjustments: int = 0
    seconds: float = 0.0
    notes: int = 0
    cut_short: bool = False
    """The last call's output limit was lowered to fit the budget."""
    whole_output: bool = False
    uses: list[ToolCallState] = []
    repeats: dict[str, int] = {}
    most_repeats: int = 0
    seen: dict[int, None] = {}
    """The `once` calls that it has made, or that the record has answered it with."""
    occurrences: dict[str, int] = {}
    """How often each tool call, by the digest of its tool and arguments, has had its effect."""
    last_effect: str = ""
    key: str = ""
    """For a function that has an undo, the idempotency key that it was called with."""
    returned_at: float = 0.0
    """When its function did, which may be long before its outcome has passed its checks."""
    outcome: Outcome | None = None
    folder: str = ""
    prefix: str = ""
    verified: bool = False
    draft: Outcome | None = None
    paused: "Attempt | None" = None
    """While the verifier judges `draft`, the attempt that made it."""
    wanted: tuple[HelpRequest, ...] = ()
    deferred: bool = False


class SupervisorState(Struct, omit_defaults=True):
    """The supervisor's side of a team's task."""

    began: float = 0.0
    """By the run's own clock, `State.seconds`."""
    shortlist: WorkersShortlisted | None = None
    """What the routers made of its goal."""
    planned: bool = False
    deciding: str | None = None
    """The planning or reviewing task whose proposal has not been acted on."""
    task_count: int = 0
    reviews: int = 0
    wants_review: bool = False
    second_pass: bool = False
    reviewed_failures: int = 0
    reviewed_successes: int = 0
    stalled: bool = False
    notes: int = 0
    merging: list[str] = []
    merge_rounds: int = 0
    capacity: int = 0
    restarts: list[float] = []
    stopped: Failure | None = None
    rolled_back: bool = False
    undoing: list[int] = []

    @property
    def reviewing(self) -> bool:
        return self.planned and self.deciding is not None


class SpawnLink(Struct, omit_defaults=True, gc=False):
    """What ties a task that is in no plan to the one that set it off. `kind` is a topic, or `HELP`."""

    kind: str
    source: str
    packets: tuple[Ref, ...]
    """Those that the source was under, and last its own."""
    attempt: int = 0
    """The one that asked for help."""
    fingerprint: str = ""
    """That of the request for help."""
    given: "TaskState | None" = None
    """A copy of the source of an event, with the outcome that it had then."""
    has_item: bool = False
    item: Value = None
    origin: Outcome | None = None


class TaskOrigin(Struct, omit_defaults=True, gc=False):
    """How a task came to be, where that was not by the first plan."""

    parts: tuple[ResultPart, ...] = ()
    model_planned: bool = False
    """A model planned it or asked for it, or one of the tasks above it."""
    late: bool = False
    """Added by a review, or by a team's new plan after a restart. It may be repeating what an earlier task did."""
    used_before: tuple[str, ...] = ()
    """The `once` tools and workers that had been called by then."""
    link: SpawnLink | None = None
    links: int = 0
    """How many lie between it and the plan."""
    background: bool = False
    """It is a subscriber's, or below one, so the answer does not wait for it."""
    prompted_by: str = ""
    """The taint of the model that planned or asked for it, or for a task above it."""


class AssignmentState(Struct, omit_defaults=True, gc=False):
    """Which worker, model and batch a task has been given."""

    model_index: int = 0
    tier: int = 0
    hops: int = 0
    shortlist: WorkersShortlisted | None = None
    route: TaskRouted | None = None
    batch_id: int = 0
    """The number of the batch whose slot it shares while it runs."""
    batch: int = 0
    """How many tasks shared its last call, unless that failed for this one alone."""
    batch_cap: int = 0
    """Set once a batch that it was in has failed."""


class RetryState(Struct, omit_defaults=True, gc=False):
    """What the retry policy remembers about a task between its calls and attempts."""

    failures: int = 0
    """Counted against the attempts of the current model and worker."""
    losses: int = 0
    """Its calls whose worker process was lost."""
    resets: int = 0
    not_before: float = 0.0
    kept: Attempt | None = None
    pending_failure: Failure | None = None
    """The failure of the last call, until a decision has dealt with it."""
    retry_after: float | None = None
    checkpoint: Value = None


class WaitState(Struct, omit_defaults=True, gc=False):
    """What a task has asked of people and of other workers, and their answers."""

    helps: dict[str, str | Failure] | None = None
    """By the key of each of its requests, the child that was made of it, or why none was."""
    requests: dict[str, str] = {}
    answers: dict[str, RequestAnswered] = {}
    idle: bool = False
    """It can do nothing until a person answers."""


class GuardState(Struct, omit_defaults=True, gc=False):
    """The guardrail verdicts on a task, the untrusted text that it has read, and its refused writes."""

    verdicts: dict[str, GuardrailsChecked] = {}
    goal_cleared: bool = False
    taint: str = ""
    """Where the first untrusted content came from that it read, or that went into what it was given."""
    taint_from_below: bool = False
    """It is in the task's result alone, and must not pass to it or its tasks if they run again."""
    refusals: tuple[str, ...] = ()
    written: dict[str, str] | None = None
    """The digest of each file as it last wrote it."""
    unwritten: dict[str, str] | None = None
    """By file, why its last write was sent back. It can't succeed while there are any."""


class FanState(Struct, omit_defaults=True, gc=False):
    """The items of a `for_each` task."""

    items: tuple[Ref, ...] | None = None
    unreadable: tuple[UnreadableFile, ...] = ()
    """Files in the scope of a `for_each` that could not be made items."""
    expanded: bool = False
    later: int = 0
    """Items that have yet to be made tasks."""


class EndState(Struct, omit_defaults=True, gc=False):
    """What is kept of a task once it has ended, besides its outcome or failure."""

    seconds: float = 0.0
    """What the attempt that succeeded took."""
    summary: str = ""
    """The digest of an output that bundles many, so that those who depend on it need not read them all."""
    partial: tuple[TranscriptEntry, ...] = ()
    transcript: tuple[TranscriptEntry, ...] = ()
    """Kept only in a team where another worker may read it."""
    excused: bool = False
    replaced_by: str | None = None
    rolled_back: bool = False


class TaskState(Struct, omit_defaults=True, gc=False):
    id: str
    spec: TaskSpec
    worker: str
    kind: WorkerKind | Literal["fan"]
    packet: Ref
    parent: str | None = None
    team: str | None = None
    role: TaskRole = "work"
    order: int = 0
    rank: float = 0.0
    priority: int = 0
    after: tuple[str, ...] = ()
    dependents: Sequence[str] = ()
    index: int | None = None
    item: Value = None
    budget: Budget | None = None

    status: TaskStatus = "pending"
    attempts: int = 0
    attempt: Attempt | None = None
    calls: tuple[int, ...] = ()
    began: float = 0.0
    """When its first attempt started or, for an item, when its fan-out did."""
    account: Account | None = None

    outcome: Outcome | None = None
    failure: Failure | None = None

    children: Sequence[str] = ()
    """This and `dependents` become lists when they get their first id. Most tasks never do."""
    open: int = 0
    running: int = 0
    supervisor: SupervisorState | None = None

    origin: TaskOrigin = field(default_factory=TaskOrigin)
    assignment: AssignmentState = field(default_factory=AssignmentState)
    retry: RetryState = field(default_factory=RetryState)
    waits: WaitState = field(default_factory=WaitState)
    guard: GuardState = field(default_factory=GuardState)
    fan: FanState = field(default_factory=FanState)
    end: EndState = field(default_factory=EndState)

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def leaf(self) -> bool:
        return self.kind in LEAF_KINDS

    @property
    def helping(self) -> bool:
        return self.origin.link is not None and self.origin.link.kind == HELP

    @property
    def unrouted(self) -> bool:
        return self.assignment.route is None and bool(self.spec.capability)

    @property
    def shown_worker(self) -> str:
        """Until a worker is chosen, the capability stands for it."""
        return self.spec.capability if self.unrouted and self.spec.capability != ANY else local_name(self.worker)

    def pending_item_ids(self) -> list[str]:
        """The ids that a fan's later items will have."""
        return [f"{self.id}[{index}]" for index in range(len(self.children), len(self.children) + self.fan.later)]

    @property
    def judging(self) -> bool:
        return self.attempt is not None and self.attempt.paused is not None


class PendingNotification(Struct, gc=False):
    """An event that a subscriber has yet to be given a task for."""

    worker: str
    link: SpawnLink
    source_worker: str
    message: str
    request: str
    links: int
    taint: str


class BackgroundTasks(Struct, omit_defaults=True):
    """Subscribers' tasks. The run's accounts count them, but its team has no part in them and never waits for one."""

    ids: list[str] = []
    open: int = 0
    running: int = 0
    size: int = 0
    """With all that are below them."""
    notices: int = 0
    owed: dict[int, PendingNotification] = {}
    cancelled: bool = False


class TaskHistory(Struct, omit_defaults=True):
    """What outlives a child that a restart removed. Without it, restarts could go round and spend for ever."""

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
    """The seconds that its attempt had used by then."""
    provider: str = ""
    rates: tuple[str, ...] = ()
    """Those in which it keeps a place until a worker process claims it."""
    reports: int = 0


class Compensation(Struct, omit_defaults=True):
    """Something done that has a compensation."""

    task: str
    worker: str
    packets: tuple[Ref, ...]
    result: Value
    item: Value = None
    tool: str | None = None
    arguments: Ref | None = None
    once: int = 0
    """The number of its `once` call, whose record goes when it is undone."""
    key: str = ""
    """Equal for calls that are one effect, since they had the same idempotency key."""
    id: str = ""
    """Equal in a run and its forks where they share the deed."""
    teams: tuple[str, ...] = ()
    inputs: str = ""
    """Where it may be in `State.last_good`, which must not serve what was undone."""
    status: Literal["done", "undone", "left"] = "done"
    background: bool = False
    tries: int = 0
    pending_failure: Failure | None = None


class OnceCall(Struct, omit_defaults=True, gc=False):
    """The record of a call to a `once` tool or worker."""

    call: int
    task: str
    holder: str
    """The task that made it, or the last one that took over that task's work and was answered with it."""
    attempt: int
    key: str
    """Its tool or worker."""
    inputs: str
    """The digest of its arguments."""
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
    """How many calls the run had started by its end."""
    mended: bool = False
    """It raised, and a later call has made that good."""
    compensation: Compensation | None = None
    """While its outcome is unknown, what there is to undo if a person says that it took effect."""

    @property
    def tool(self) -> str:
        return self.key.removeprefix("tool:") if self.key.startswith("tool:") else ""


class State(Struct, omit_defaults=True):
    policy: Policy = field(default_factory=lambda: Policy(workers={}))
    origin: Origin = Origin("")
    nonce: str = ""
    status: RunStatus = "running"
    reasons: tuple[Failure, ...] = ()
    at: float = 0.0
    seconds: float = 0.0
    """Time spent running, which leaves out pauses."""
    tasks: dict[str, TaskState] = {}
    made: int = 0
    later: int = 0
    load: dict[str, int] = {}
    """By worker, the tasks that it has in hand. A batch counts as one."""
    last_batch_id: int = 0
    batch_sizes: dict[int, int] = {}
    """How many tasks are running in each batch."""
    past: dict[str, TaskHistory] = {}
    calls: int = 0
    in_flight: dict[int, InFlightCall] = {}
    in_flight_by_model: dict[str, int] = {}
    in_flight_by_provider: dict[str, int] = {}
    paces: dict[str, int | None] = {}
    cached_replies: int = 0
    spenders: dict[str, None] = {}
    """The function workers that have reported a cost."""
    adapters_called: dict[str, str] = {}
    """By key, the `adapter` of each worker that has one and has been called."""
    surplus: dict[str, int] = {}
    """Input tokens that a model's server has counted beyond what was sent, as when a gateway adds a prompt.

    A model has an entry once it has replied.
    """
    asked: int = 0
    requests: dict[str, RequestOpened] = {}
    refusals: dict[str, str] = {}
    notes: list[str] = []
    once_calls: dict[int, OnceCall] = {}
    once: dict[str, dict[str, list[int]]] = {}
    """Their numbers, by tool or worker and then by task."""
    once_index: dict[str, list[int]] = {}
    """The same by the digest of a tool or worker, of that and some inputs, and of both and "planned".

    The last has only the calls of tasks that a model planned. A number may outlive its record.
    """
    raised: dict[str, list[int]] = {}
    """Those that raised, by holder."""
    other_calls: dict[int, OnceCall] = {}
    """Calls to the other tools that a person may be asked about."""
    recent_calls: dict[str, list[int]] = {}
    """The latest of those, by tool."""
    irreversible: dict[str, dict[str, None]] = {}
    """By task, the `idempotent` tools with no compensation that it has called."""
    once_below: dict[str, dict[str, list[str]]] = {}
    """By nested team and then by tool or worker, the tasks that have made a `once` call. It outlives a restart."""
    acted: dict[str, list[str]] = {}
    """For each routed task, the workers under which a `once` function has been called for it."""
    compensations: list[Compensation] = []
    compensations_below: dict[str, list[int]] = {}
    """Places in `compensations`, by team."""
    keyed_compensations: dict[str, int] = {}
    """Places in `compensations`, by their keys and by their ids."""
    undone_by: dict[str, str] = {}
    """By id, the deeds that other runs have undone, and which run did."""
    tasks_undone_by: dict[str, str] = {}
    """The same for the tasks that rested on them."""
    undone: dict[str, int] = {}
    """Compensations run, by task. Part of its idempotency key, since work that was undone must be done anew."""
    holds: dict[str, ProviderPaused] = {}
    strikes: dict[str, int] = {}
    breakers: dict[str, BreakerChanged] = {}
    starts: dict[str, list[float]] = {}
    last_good: dict[str, Outcome] = {}
    unreadable: dict[str, str] = {}
    listings: dict[str, dict[Ref, None]] = {}
    """The files in the scope of each task that has been briefed, by folder."""
    shown: dict[str, set[ShownPage]] = {}
    tallies: dict[str, WorkerStats] = {}
    tainted: bool = False
    """Some task is."""
    allowed: dict[str, RequestAnswered] = {}
    """The tools and workers that a person has allowed for the rest of the run, whatever text a task has read."""
    recalled: list[str] = []
    warnings: dict[str, None] = {}
    background: BackgroundTasks = field(default_factory=BackgroundTasks)
    helped: dict[str, TaskState] = {}
    """Copies of the help that succeeded, which outlive a restart of those who asked."""
    once_for: dict[str, dict[str, int]] = {}
    """By task, the `once` tools and workers that its helpers have called, and the first attempt that led to each."""

    @property
    def root(self) -> TaskState:
        return self.tasks[ROOT]

    @property
    def running(self) -> int:
        """The slots that are taken."""
        return self.tasks[ROOT].running + self.background.running

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "waiting")

    def worker(self, task: TaskState) -> WorkerPolicy:
        return self.policy.workers[task.worker]

    def rules(self, team: TaskState) -> TeamPolicy:
        rules = self.policy.workers[team.worker].team
        assert rules is not None
        return rules

    def rules_of(self, worker: str) -> TeamPolicy:
        """Those of the team that has this worker."""
        rules = self.policy.workers[team_key(worker)].team
        assert rules is not None
        return rules

    def model(self, task: TaskState) -> tuple[str, ModelProfile]:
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
        most = self.policy.workers[worker].concurrency
        return most is None or self.load.get(worker, 0) < most

    def self_and_ancestors(self, task: TaskState) -> Iterator[TaskState]:
        """The task, then each fan and team above it."""
        yield task
        while task.parent is not None:
            task = self.tasks[task.parent]
            yield task

    def team_of(self, task: TaskState) -> TaskState:
        return self.tasks[task.team or ROOT]

    def below(self, task: TaskState) -> Iterator[TaskState]:
        """All descendants, each after its parent. The run's include those in the background, which come last."""
        yield from self.inside(task)
        for id in self.background.ids if task.id == ROOT else ():
            yield self.tasks[id]
            yield from self.inside(self.tasks[id])

    def inside(self, task: TaskState) -> Iterator[TaskState]:
        """The descendants that it waits for."""
        for id in task.children:
            child = self.tasks[id]
            yield child
            if child.children:
                yield from self.inside(child)

    def work(self, parent: TaskState) -> list[TaskState]:
        """The children that are not the supervisor's own duties, nor help."""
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
        """The fan that this one follows item by item. One whose output a person gave has no items to follow."""
        spread = fan.spec.spread
        if fan.kind != "fan" or spread is None or spread.over != "items":
            return None
        source = self.current_task(qualify(fan.team or ROOT, spread.source))
        return source if source.fan.expanded else None

    def packets(self, task: TaskState) -> tuple[Ref, ...]:
        if task.team is None:
            return (task.packet,)
        if task.origin.link is not None:
            return (*task.origin.link.packets, task.packet)
        outer = self.packets(self.tasks[task.team]) if task.team else (self.tasks[ROOT].packet,)
        return outer if task.spec.packet is None and task.packet == outer[-1] else (*outer, task.packet)
