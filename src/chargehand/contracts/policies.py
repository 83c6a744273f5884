"""A team as the core sees it: limits and choices as plain data, with no code and no prompts.

Where guardrails stand, and what one may say.

What a team's runs teach its routers and its scheduler.
"""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from chargehand.contracts.limits import Breaker, Budget, ModelProfile, Rate
from chargehand.contracts.plans import Proposal
from chargehand.contracts.tools import Effect

GuardrailPoint = Literal["goal", "plan", "arguments", "result", "output", "answer"]
GuardrailAction = Literal["pass", "send_back", "block", "ask"]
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
ContextMode = Literal["packet", "curated", "summary", "full"]
Topic = Literal[
    "task.succeeded", "task.failed", "task.skipped", "task.retrying", "request.opened", "run.succeeded", "run.failed"
]


@dataclass(frozen=True)
class Verdict:
    """What a guardrail returns to do anything but pass. Make one with a method below."""

    action: Literal["rewrite", "send_back", "block", "ask"]
    value: Any

    @classmethod
    def rewrite(cls, value: Any) -> "Verdict":
        """Go on with this in its place."""
        return cls("rewrite", value)

    @classmethod
    def send_back(cls, reason: str) -> "Verdict":
        """Tell whoever made it what is wrong, and let them try again."""
        return cls("send_back", reason)

    @classmethod
    def block(cls, reason: str) -> "Verdict":
        """Fail the task, with no retry."""
        return cls("block", reason)

    @classmethod
    def ask(cls, reason: str) -> "Verdict":
        """Wait for a person to approve or deny it."""
        return cls("ask", reason)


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
    checks: tuple[GuardrailPoint, ...] = ()
    """The points at which it has guardrails, its own or those of the teams above it."""
    verifier: str | None = None
    context: ContextMode = "packet"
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


def qualify(team: str, name: str) -> str:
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


def local_name(key: str) -> str:
    return key.rpartition("/")[2]


class WorkerStats(Struct, omit_defaults=True):
    """One worker's attempts that came to a success or to a failure of its own, and what they took in all."""

    attempts: int = 0
    successes: int = 0
    seconds: float = 0.0
    tokens: int = 0
    usd: float = 0.0

    def add(self, other: "WorkerStats") -> None:
        self.attempts += other.attempts
        self.successes += other.successes
        self.seconds += other.seconds
        self.tokens += other.tokens
        self.usd += other.usd


class RoutingExample(Struct, frozen=True, array_like=True):
    """Work that went to a worker, and whether the worker did it."""

    worker: str
    text: str
    succeeded: bool


class RoutingStats(Struct, omit_defaults=True):
    """Workers go by their keys."""

    tallies: dict[str, WorkerStats] = {}
    seconds: dict[str, float] = {}
    """How long tasks took, by their fingerprints."""
    examples: list[RoutingExample] = []
