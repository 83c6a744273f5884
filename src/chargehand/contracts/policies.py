"""A team as the core sees it: limits and choices as plain data, with no code and no prompts.

`Policy` is stored in the journal, so its field names must not change. The verdicts of guardrails and the statistics of
routers are here too, as they are what a team's own code hands to the core.
"""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from chargehand.contracts.allowances import Allowance
from chargehand.contracts.limits import Breaker, Budget, ModelProfile, Rate
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Proposal
from chargehand.contracts.tools import Effect

GuardrailPoint = Literal["goal", "plan", "arguments", "result", "output", "answer"]
GuardrailAction = Literal["pass", "send_back", "block", "ask"]
ROOT = ""
"""The id of the task that stands for the whole run, and the key of its team."""
LOAD_SKILL_TOOL, READ_SKILL_TOOL, RUN_SKILL_TOOL = "load_skill", "read_skill_file", "run_skill_script"
ASK_TOOL = "ask_person"
"""The tool through which a model worker puts a question. The core answers it, from a person's reply."""
PEER_TOOL = "ask_peer"
"""The tool through which a model worker asks a peer for help."""
FIND_TOOL, USE_TOOL, MAKE_TOOL = "find_tools", "use_tool", "make_tool"
"""The tools through which a model worker finds, calls and writes tools that are not in its list."""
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
    """What a guardrail returns to do anything but pass. Make one with a class method."""

    action: Literal["rewrite", "send_back", "block", "ask"]
    value: Any

    @classmethod
    def rewrite(cls, value: Any) -> "Verdict":
        """Go on with `value` in place of what was checked."""
        return cls("rewrite", value)

    @classmethod
    def send_back(cls, reason: str) -> "Verdict":
        """Tell the author of what was checked what is wrong, and let them try again."""
        return cls("send_back", reason)

    @classmethod
    def block(cls, reason: str) -> "Verdict":
        """Fail the task, with no retry."""
        return cls("block", reason)

    @classmethod
    def ask(cls, reason: str) -> "Verdict":
        """Wait for a person to approve or deny what was checked."""
        return cls("ask", reason)


class ToolPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the core must know about one tool of a worker."""

    effect: Effect = "once"
    approval: bool = False
    parameters: dict[str, Any] | None = None
    """With `approval`, the JSON Schema of the arguments, so that a reader without the team can check an edit."""
    scope: dict[str, str] = {}
    """For that reader too, the kind of each argument that is held to a task's scope."""
    folder: str | None = None
    """The worker's folder, if one of those arguments is a path."""
    timeout: float | None = None
    undo: bool = False
    fallback: str | None = None
    breaker: Breaker | None = None
    rate: Rate | None = None
    taints: bool = False
    """True if what the tool returns is untrusted text."""
    guarded: bool = False
    """True if the tool needs approval in a task that has read untrusted text."""
    repeatable: bool = False
    """True for a `once` tool that sets a state, as a write does. Each call is made and undone, even a repeat."""
    undeclared: bool = False
    """True if the effect is `once` only because the tool declares none, so that it may be a tool that reads."""
    costs: dict[str, Usage] = {}
    """For a tool that a provider carries out and charges for: by each model that can, what a call reserves."""
    environment: str = ""
    """The name of the tool's environment. A task's calls to one environment are made one at a time."""
    toolsmith: bool = False
    """True for a tool that makes, finds or runs made tools."""


class TeamPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a team's supervisor plans, recovers and answers."""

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
    """True if one of the team's workers reads the transcripts of the others."""
    capabilities: dict[str, tuple[str, ...]] = {}
    """By capability, the keys of the workers that have it."""
    routes_tasks: bool = False
    """True if the team has routers that look at more than the workers' load."""
    routes_goal: bool = False
    """True if the team has routers that can place a goal, with no plan."""
    max_requests: int = 10
    typed: bool = False
    """True if the team declares the shape of its `output`."""


class WorkerPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the core must know about one worker. A team's models, attempts and timeout are its supervisor's."""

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
    """The points at which the worker has guardrails, its own or those of the teams above it."""
    verifier: str | None = None
    context: ContextMode = "packet"
    taints: bool = False
    guarded: bool = False
    """True for a `once` function that needs approval if a model asked for it after reading untrusted text."""
    tiers: tuple[str, ...] = ()
    """The dearer models that take the first choice's place, one after each failed check."""
    concurrency: int | None = None
    batch: int = 0
    """The most tasks that the function takes in one call, or 0 if it takes a task and not a list."""
    sets_up: bool = False
    corrects: bool = False
    """True for a function with a model inside, so that an output of the wrong shape is worth sending back."""
    pool: str = DEFAULT_POOL
    on: tuple[str, ...] = ()
    peers: tuple[str, ...] = ()
    adapter: str = ""
    """The keyword that made the worker, if that is `agent`, `command` or `a2a`."""
    final_errors: bool = False
    """True if an error is an answer, as a command's exit code is, and is retried only if `attempts` is set."""
    has_workspace: bool = False
    output_schema: dict[str, Any] | None = None
    """For a person, the JSON Schema of the worker's `output`, so that a reader without the team can ask for it."""

    @property
    def may_read_untrusted(self) -> bool:
        """Whether any of its tools can return untrusted text. A made tool can, if it was written after reading some."""
        return any(tool.taints or tool.toolsmith for tool in self.tools.values())


class ProviderLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Limits on the calls to all the models of one provider."""

    concurrency: int | None = None
    rate: Rate | None = None


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A whole tree of teams, with the models that they use and the run's limits."""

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
    model_settings: dict[str, dict[str, str]] | None = None
    """By model, the settings that it was given, as text with no secret. None in a run that did not record them."""
    allowances: tuple[Allowance, ...] = ()


def qualify(team: str, name: str) -> str:
    """The id or key, in the whole tree, of something that a team calls `name`."""
    return f"{team}/{name}" if team else name


def tool_name(key: str) -> str:
    """What people and models call a tool. A fallback's key is its name after those of the tools it stands in for."""
    return key.rpartition(">")[2]


def requested_tool(key: str) -> str:
    """The tool that a model asks for when it gets this tool, or this fallback of it."""
    return key.partition(">")[0]


def topic_key(topic: str, worker: str, *, background: bool = False) -> str:
    """The key in `Policy.subscriptions` for a topic of a worker's tasks, either in the `background` or in the plan."""
    return f"{topic}:{'@' if background else ''}{worker}"


def team_key(worker: str) -> str:
    """The key of the team that has this worker."""
    return worker.rpartition("/")[0]


def local_name(key: str) -> str:
    """A task's id or a worker's key, without the nested teams above it."""
    return key.rpartition("/")[2]


class WorkerStats(Struct, omit_defaults=True):
    """One worker's attempts that succeeded or failed by its own fault, and what all its attempts cost."""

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
    """What a team's runs teach its routers and its scheduler. `tallies` are by worker key."""

    tallies: dict[str, WorkerStats] = {}
    seconds: dict[str, float] = {}
    """How long tasks took, by their fingerprints."""
    examples: list[RoutingExample] = []
