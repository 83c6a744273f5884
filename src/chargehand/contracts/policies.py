"""A team as the core sees it: limits and choices as plain data, with no code and no prompts."""

from typing import Literal

from msgspec import Struct

from chargehand.contracts.guardrails import Point
from chargehand.contracts.limits import Breaker, Budget, ModelProfile, Rate
from chargehand.contracts.plans import Proposal
from chargehand.contracts.tooling import Effect

ROOT = ""
"""The id of the task that stands for the whole run, and the key of its team."""

ASK_TOOL = "ask_person"
"""The tool through which a model worker puts a question. The core answers it, from a person's reply."""

PEER_TOOL = "ask_peer"
"""The tool through which a model worker asks a peer for help."""

HELP = "help"
"""In place of a topic, for a task that a peer asked for."""

ANSWER = "answer"
"""What a subscriber's results call the run's own output."""

DEFAULT_POOL = "default"

ANY = "*"
"""The capability of a task that takes over a routed goal. All the workers of a team have it."""

WorkerKind = Literal["model", "function", "person", "team"]
Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]
OnFailure = Literal["report", "ask", "rollback"]
OnUntrusted = Literal["ask", "allow"]
Context = Literal["packet", "curated", "summary", "full"]
Topic = Literal[
    "task.succeeded", "task.failed", "task.skipped", "task.retrying", "request.opened", "run.succeeded", "run.failed"
]


class ToolPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    effect: Effect = "once"
    approval: bool = False
    timeout: float | None = None
    undo: bool = False
    fallback: str | None = None
    breaker: Breaker | None = None
    rate: Rate | None = None
    taints: bool = False
    """What it returns is untrusted content."""
    guarded: bool = False
    """It needs approval in a task that has read untrusted content."""
    repeatable: bool = False
    """A `once` tool that sets a state, as a write does. Each call is made and undone, and none asks as a repeat."""
    undeclared: bool = False
    """Its effect is `once` only because it declares none, so it may be one that reads."""


class TeamPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    plan: Proposal | None = None
    concurrency: int = 8
    max_replans: int = 2
    max_hops: int = 3
    strategy: Strategy = "one_for_one"
    intensity: Rate | None = None
    on_failure: OnFailure = "report"
    approve_plan: bool = False
    cite: bool = False
    vote: bool = False
    keep_transcripts: bool = False
    """One of its workers reads those of the others."""
    capabilities: dict[str, tuple[str, ...]] = {}
    """The keys of the workers that have each."""
    routes_tasks: bool = False
    """It has routers that look at more than the workers' load."""
    routes_goal: bool = False
    """It has routers that can place a goal, with no plan."""
    max_requests: int = 10


class WorkerPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """For a team, the models, attempts and timeout are those of its supervisor's own calls."""

    kind: WorkerKind
    models: tuple[str, ...] = ()
    """The first choice, then the fallbacks."""
    attempts: int = 3
    timeout: float = 600.0
    heartbeat: float | None = None
    backoff: float = 0.5
    max_turns: int = 20
    effect: Effect = "idempotent"
    undo: bool = False
    tools: dict[str, ToolPolicy] = {}
    fallback: tuple[str, ...] = ()
    budget: Budget | None = None
    breaker: Breaker | None = None
    rate: Rate | None = None
    team: TeamPolicy | None = None
    checks: tuple[Point, ...] = ()
    """The points at which it has guardrails, its own or those of the teams above it."""
    verifier: str | None = None
    context: Context = "packet"
    taints: bool = False
    guarded: bool = False
    """A `once` function whose task needs approval if a model asked for it after reading untrusted content."""
    tiers: tuple[str, ...] = ()
    """The dearer models that take the first choice's place, one after each failed check."""
    concurrency: int | None = None
    batch: int = 0
    """The most tasks that its function takes in one call, or 0 if it takes a task and not a list."""
    sets_up: bool = False
    corrects: bool = False
    """It is a function with a model inside, so an output of the wrong shape is worth sending back."""
    pool: str = DEFAULT_POOL
    on: tuple[str, ...] = ()
    peers: tuple[str, ...] = ()
    adapter: str = ""
    """The keyword that made it, if it is an `agent`, a `command` or an `a2a` worker."""
    final_errors: bool = False
    """An error is its answer, as a command's exit code is, and is retried only if `attempts` is set."""


class ProviderLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Over all the models of one provider."""

    concurrency: int | None = None
    rate: Rate | None = None


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    workers: dict[str, WorkerPolicy]
    """By key: a worker's name, after the names of the nested teams above it."""
    models: dict[str, ModelProfile] = {}
    max_tasks: int = 200_000
    max_queued: int = 1000
    providers: dict[str, ProviderLimits] = {}
    adaptive: bool = True
    warm_up: bool = True
    subscriptions: dict[str, tuple[str, ...]] = {}
    """The workers' `on`, as the subscribers to each `topic_key`."""


def within(team: str, name: str) -> str:
    """The id or key, in the whole tree, of something that a team calls `name`."""
    return f"{team}/{name}" if team else name


def tool_name(key: str) -> str:
    """What people and models call a tool. A fallback's key is its name after those of the tools it stands in for."""
    return key.rpartition(">")[2]


def topic_key(topic: str, worker: str, *, background: bool = False) -> str:
    """Stands for such events of the worker's tasks: those in the `background`, or the others."""
    return f"{topic}:{'@' * background}{worker}"


def team_key(worker: str) -> str:
    return worker.rpartition("/")[0]


def local(key: str) -> str:
    return key.rpartition("/")[2]
