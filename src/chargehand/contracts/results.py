"""What a run gives back: its result, its updates and its metrics."""

from collections.abc import Sequence
from typing import Any, Generic

import msgspec
from msgspec import Struct
from typing_extensions import TypeVar

from chargehand.contracts.changes import Changes
from chargehand.contracts.commands import TaskStatus
from chargehand.contracts.errors import Failure
from chargehand.contracts.events import OnceStatus, RunStatus
from chargehand.contracts.ids import is_inside_help, parent_id
from chargehand.contracts.limits import BudgetCap, cap_reached
from chargehand.contracts.messages import Passage, Usage
from chargehand.contracts.tools import UnreadableFile

Output = TypeVar("Output", default=Any)
"""The type of a team's output."""


class RoundResult(Struct, frozen=True):
    """What became of a task in one round of a loop."""

    round: int
    status: TaskStatus
    output: Any


class TaskResult(Struct, frozen=True, omit_defaults=True):
    """What became of one task."""

    id: str
    worker: str
    status: TaskStatus
    attempts: int
    output: Any
    error: Failure | None
    evidence: tuple[Passage, ...] = ()
    partial: tuple[str, ...] = ()
    """What a model worker had said and found, or a command had printed, before it failed."""
    stale: bool = False
    """True if the output is an earlier result, served while a breaker was open."""
    optional: bool = False
    replaced_by: str | None = None
    rolled_back: bool = False
    """True if the task had effects, and all of them have been undone."""
    unchecked: bool = False
    """True if a model said some or all of the output with no evidence."""
    refusals: tuple[str, ...] = ()
    """Why tool calls of the task were turned down."""
    route: str = ""
    """Why the task went to its worker, if routing chose one."""
    trigger: str = ""
    """For a task that is in no plan: the kind of event that the task is for, or `help`."""
    source: str = ""
    """The task that the event was of, or that asked for help."""
    reason: str = ""
    """Why the task was not needed, if it was skipped because of a `when`. It then has no `error`."""
    rounds: tuple[RoundResult, ...] = ()
    """For a task in a loop, every round so far. `attempts` counts all, and the other fields are the last's."""


class Coverage(Struct, frozen=True):
    """What the answer does and does not rest on, taken from the journal and not from what any model says."""

    read: tuple[str, ...] = ()
    partly_read: tuple[str, ...] = ()
    unopened: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    """Tasks that ended without a result, and that nothing replaced."""
    unused_workers: tuple[str, ...] = ()
    """Workers that were given a task and added nothing to the answer."""
    left_out: tuple[str, ...] = ()
    """Files that no task was shown, such as credentials and what a `.gitignore` excludes."""
    unobserved: tuple[str, ...] = ()
    """Files that a fan-out gave to a function or to a user's own tools. Nothing can see whether those opened them."""


NO_COVERAGE = Coverage()
"""JSON leaves a field out only if it is the very object that is its default."""


class Conflict(Struct, frozen=True):
    """A question to which tasks gave different answers."""

    about: str
    answers: dict[str, Any]
    """What each task said, by its id."""


class EarlierCall(Struct, frozen=True):
    """A call that the run has already made to the tool or worker that a request is about."""

    task: str
    arguments: Any
    result: Any
    """What the call returned, or its error. None while it is `running`, or if its outcome is `unknown`."""
    status: OnceStatus


class Waiting(Struct, frozen=True, omit_defaults=True):
    """One thing that a run waits for."""

    id: str
    kind: str
    message: str
    task: str | None = None
    tool: str | None = None
    detail: Any = None
    """A tool call's exact arguments, a plan, or the packet of a person's task."""
    earlier: tuple[EarlierCall, ...] = ()
    """The latest calls to the same tool or `once` worker, oldest first, and the latest with the same arguments."""
    allowable: bool = False
    """Untrusted text is the only reason to ask, so an approval can allow the tool for the rest of the run."""
    until: float | None = None
    """For kind `allowance`, when the run can go on, in seconds since 1970. None if the allowance must be raised."""

    @property
    def cap(self) -> BudgetCap | None:
        """For a wait of kind `budget`, the field of `Budget` that must be raised."""
        return cap_reached(self.message) if self.kind == "budget" else None


class Result(Struct, Generic[Output], frozen=True, omit_defaults=True):
    """A run as it stands: ended, waiting, or still running in another process."""

    id: str
    status: RunStatus
    output: Output | None
    tasks: tuple[TaskResult, ...]
    waiting: tuple[Waiting, ...]
    usage: Usage
    error: Failure | None = None
    sources: tuple[str, ...] = ()
    """The files that the tasks' checked evidence comes from."""
    unreadable: tuple[UnreadableFile, ...] = ()
    warnings: tuple[str, ...] = ()
    citations: tuple[Passage, ...] = ()
    """The checked passages that the output rests on."""
    coverage: Coverage = NO_COVERAGE
    conflicts: tuple[Conflict, ...] = ()
    cached_replies: int = 0
    """Model calls that were not made, since the cache had an earlier run's reply."""
    unmetered: tuple[str, ...] = ()
    """Workers that ran and reported no usage, so that `usage` leaves out whatever they spent."""
    changes: Changes | None = None
    """What the tasks changed in their workspace, once that has been merged."""
    priced_usd: float | None = None
    """If `usage.usd` is None because some calls had no price, what the other calls cost."""

    @property
    def patch(self) -> str | None:
        """The diff of `changes`, as `git apply` takes it."""
        return self.changes.patch if self.changes else None

    @property
    def declined(self) -> bool:
        """Whether the sources did not settle the goal. `output` then says what was found and what is missing."""
        return self.error is not None and self.error.kind == "declined"

    @property
    def dead(self) -> tuple[TaskResult, ...]:
        """The dead-letter list: tasks that failed for good, which `retry` runs again."""
        failed = (task for task in self.tasks if task.status == "failed" and task.replaced_by is None)
        # Help that failed was an answer to its asker, and is asked for again only if that is run again.
        return tuple(task for task in failed if not is_inside_help(task.id))

    def to_dict(self) -> dict[str, Any]:
        """The result as `--json` prints it."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self, enc_hook=plain_value))
        return plain if self.changes is None else plain | {"patch": self.patch}


PREAMBLE = "preamble"
"""The `message` of an `answer.reset` whose text led up to a tool call. It was not wrong, and is not the answer."""


class Update(Struct, Generic[Output], frozen=True, omit_defaults=True):
    """One event of a run, as `stream` yields it. The last is of kind `result`."""

    kind: str
    at: float
    run: str = ""
    task: str | None = None
    worker: str | None = None
    message: str = ""
    usage: Usage | None = None
    request: Waiting | None = None
    result: Result[Output] | None = None
    text: str = ""
    """For `answer.delta`, the next piece of the answer."""


def innermost(failed: Sequence[TaskResult]) -> list[TaskResult]:
    """The failed tasks, without each fan-out or team whose failure only repeats those of the tasks inside it."""
    parents = {parent_id(task.id) for task in failed}
    return [task for task in failed if task.id not in parents]


def plain_value(value: object) -> object:
    """A value of a user's own type as JSON data."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, by_alias=True)


class WorkerMetrics(Struct, frozen=True, kw_only=True):
    """How one worker's attempts went."""

    attempts: int
    successes: int
    success_rate: float | None
    retries: int
    errors: int
    failed_checks: int
    latency_p50_seconds: float | None
    latency_p95_seconds: float | None
    latency_p99_seconds: float | None
    queue_depth: int
    queue_seconds: float
    usage: Usage
    priced_usd: float = 0.0
    """What the calls with a price cost. It differs from `usage.usd` only if that is None."""


class Metrics(Struct, frozen=True, kw_only=True):
    """How well a run's goal was split, and how its workers did. `docs/guides/observability.md` defines each figure."""

    worker_calls_per_task: float
    duplicate_delegations: int
    planning_token_share: float
    retry_rate: float
    slowest_worker_wait_seconds: float
    correction_rate: float
    runs: int
    tasks: int
    seconds: float
    usage: Usage
    workers: dict[str, WorkerMetrics]
    """By worker name, after the names of the nested teams above the worker."""
    unmetered: tuple[str, ...] = ()
    """The workers whose spending `usage` leaves out."""
    unpriced: tuple[str, ...] = ()
    """The models that were called and have no price. With any, `usage.usd` is None."""
    priced_usd: float = 0.0
    """What the calls with a price cost."""
