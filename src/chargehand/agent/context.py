"""What handlers work from: the compiled team, the run's stored values, and accessors for a job's packets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from chargehand.agent.draft import AnswerForm
from chargehand.agent.evidence import conflicts
from chargehand.agent.evidence.quotes import MAX_QUOTE_CHARS, load_evidence
from chargehand.agent.schema import InvalidValue, OutputSchema
from chargehand.agent.templates import safe_preview
from chargehand.contracts.attachments import Goal, StoredFile
from chargehand.contracts.commands import Job, TaskSummary
from chargehand.contracts.conversations import History
from chargehand.contracts.events import CallEvent
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.plans import Outcome, Packet, Ref, Value, digest
from chargehand.contracts.policies import (
    DEFAULT_POOL,
    FIND_TOOL,
    USE_TOOL,
    ContextMode,
    GuardrailPoint,
    RoutingStats,
    WorkerKind,
    local_name,
    team_key,
)
from chargehand.contracts.tools import Scope
from chargehand.models import Model
from chargehand.process.executor import FunctionExecutor
from chargehand.routing.base import Router, RoutingContext
from chargehand.routing.rules import FunctionRouter
from chargehand.store import BlobStore
from chargehand.tools import Tool
from chargehand.tools.catalog import CatalogTool
from chargehand.tools.skills.skill import Skill

if TYPE_CHECKING:
    from chargehand.agent.reply_cache import ReplyCache

EvidenceMode = Literal["required", "optional", "off"]
CiteBy = Literal["quote", "number"]
LABEL_BYTES = 40
"""Bytes allowed in a prompt for the label of one result."""
MAX_ERROR_CHARS = 2000


@dataclass(frozen=True, kw_only=True)
class CompiledWorker:
    """A worker or a team, with its inherited settings resolved. Most fields are the keywords of `Worker`."""

    key: str
    kind: WorkerKind
    description: str = ""
    instructions: str = ""
    planning: str = ""
    output: OutputSchema | None = None
    evidence: EvidenceMode = "optional"
    tools: Mapping[str, Tool] = field(default_factory=dict)
    """The tools that a model may be offered."""
    spare_tools: Mapping[str, Tool] = field(default_factory=dict)
    """Fallback tools, which only the core may choose."""
    max_tools: int = 40
    skills: tuple[Skill, ...] = ()
    folder: Path | None = None
    search_first: bool = False
    read_first: bool = False
    cite_by: CiteBy | None = None
    cite: bool = False
    context: ContextMode = "packet"
    rules: tuple[str, ...] = ()
    """The worker's own rules, and those of the teams above it."""
    guardrails: Mapping[GuardrailPoint, tuple[Callable[..., Any], ...]] = field(default_factory=dict)
    """At each point, the worker's own guardrails come first and the outermost team's last."""
    voter: bool | str = False
    """Set if the worker's team votes: True for a vote on whole outputs, or the name of the field voted on."""
    function: Callable[..., Any] | None = None
    undo: Callable[..., Any] | None = None
    thread: bool = False
    only_once: bool = False
    members: Mapping[str, "CompiledWorker"] = field(default_factory=dict)
    max_packets: int = 50
    capabilities: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    routers: tuple[Router, ...] = ()
    cache: bool = False
    setup: Callable[..., Any] | None = None
    warm: int = 1
    concurrency: int | None = None
    idle: float = 30.0
    batch: int = 0
    pool: str = DEFAULT_POOL
    subscribers: Mapping[str, "CompiledWorker"] = field(default_factory=dict)
    """A team's subscribers. Planners and routers don't see them, so they are not among `members`."""
    peers: tuple[str, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """Every keyword of the definition by name, after inheritance. A new keyword needs no field of its own."""

    @property
    def name(self) -> str:
        return local_name(self.key)

    def capable_workers(self, capability: str) -> list["CompiledWorker"]:
        return [member for member in self.members.values() if capability in member.capabilities]

    def takers(self, packet: Packet) -> list["CompiledWorker"]:
        """The workers of this team that a validated packet may go to."""
        return self.capable_workers(packet.capability) if packet.capability else [self.members[packet.worker]]

    def tool(self, name: str) -> Tool:
        return self.tools.get(name) or self.spare_tools[name]

    def tool_names(self) -> set[str]:
        """The names of the worker's tools or, for a team, of all its workers' tools."""
        return set(self.tools).union(
            *(member.tool_names() for member in (*self.members.values(), *self.subscribers.values()))
        )


@dataclass(frozen=True)
class CompiledTeam:
    """A tree of teams, flattened: every worker, team and model by its key."""

    members: Mapping[str, CompiledWorker]
    models: Mapping[str, Model]
    folder: Path | None = None
    """The folder named for this run, which replaces every worker's own."""
    experience: RoutingStats = field(default_factory=RoutingStats)
    _routing_ctxs: dict[str, RoutingContext] = field(default_factory=dict, init=False, compare=False)
    _folders: dict[str, Path | None] = field(default_factory=dict, init=False, compare=False)

    def routing_ctx(self, team: str) -> RoutingContext:
        if team not in self._routing_ctxs:
            self._routing_ctxs[team] = RoutingContext(team, self.members[team].members, self.experience)
        return self._routing_ctxs[team]

    def folder_of(self, member: CompiledWorker) -> Path | None:
        """A worker's folder. A worker with no `files` tools, such as a function, uses its first teammate's."""
        if own := self.folder or member.folder:
            return own
        team = member.key if member.kind == "team" else team_key(member.key)
        if team not in self._folders:
            inside = (each for each in self.members.values() if not team or each.key.startswith(f"{team}/"))
            self._folders[team] = next((each.folder for each in inside if each.folder), None)
        return self._folders[team]

    def blocking_code(self) -> list[Callable[..., Any]]:
        """Every function that may have to run in the process pool."""
        members = self.members.values()
        tools = [tool for member in members for tool in (*member.tools.values(), *member.spare_tools.values())]
        pairs = [(each.function, each.undo) for each in members if not each.thread]
        pairs += [(each.function, each.undo) for each in tools if not each.thread]
        pairs += [
            (each.code, None) for member in members for each in member.routers if isinstance(each, FunctionRouter)
        ]
        guardrails = [code for member in members for chain in member.guardrails.values() for code in chain]
        return [*(code for pair in pairs for code in pair if code), *{id(code): code for code in guardrails}.values()]


@dataclass(frozen=True)
class RunContext:
    """What every handler of one run is given."""

    compiled: CompiledTeam
    values: BlobStore
    runner: FunctionExecutor
    deps: Any = None
    cache: str | None = None
    report: Callable[[CallEvent], None] = field(default=lambda event: None)
    """Sends heartbeats, checkpoints and usage to the core while a call is still running."""
    progress: Callable[[str, int, int], None] = field(default=lambda task, read, written: None)
    draft: Callable[[int, str | None], None] | None = None
    """Given a call's number and each piece of the answer that it writes, or None to withdraw the pieces so far."""
    raw_draft: Callable[[int, AnswerForm, str], None] | None = None
    """Given that call's number, its answer's form and each piece of its reply, to filter only if a viewer asks."""
    listings: dict[tuple[Path, Scope], Ref] = field(default_factory=dict)
    """The stored file listing of each folder and scope."""
    batches: dict[int, Any] = field(default_factory=dict)
    """The batches that are still taking commands, by number."""
    replies: "ReplyCache | None" = None
    blind: set[str] = field(default_factory=set)
    """The models whose servers have refused images."""
    replays: dict[str, Any] = field(default_factory=dict)
    """By task, what a role has worked out from the transcript so far. It saves time, and may be lost at any point."""
    sessions: Any = None
    """The open sessions of environments: a `handlers.environments.Sessions`."""
    programs: Any = None
    """The made tools that wait for results: a `tools.toolsmith.program.Programs`."""
    shared_folders: Any = None
    """The copies in which tasks read a workspace's changes: a `handlers.shared_folders.SharedFolders`."""

    @cached_property
    def exact(self) -> "RunContext":
        """A context that reads values with their secrets in place, for data that goes to code or to the disk."""
        return self if self.values is self.values.exact else replace(self, values=self.values.exact)

    def member(self, job: Job) -> CompiledWorker:
        return self.compiled.members[job.worker]

    def packet(self, job: Job) -> Packet:
        return self._decoded(job.packets[-1])

    def packets(self, job: Job) -> list[Packet]:
        """A job's packets, from the run's own down. They are cached and shared, so callers must not change them."""
        return list(map(self._decoded, job.packets))

    @cached_property
    def _decoded(self) -> Callable[[Ref], Packet]:
        values = self.values
        return lru_cache(maxsize=256)(lambda ref: values.typed(ref, Packet))

    def attached(self, job: Job) -> tuple[StoredFile, ...]:
        """The files that came with the run's goal."""
        return self._goal(job.packets[0]).files

    def history(self, job: Job) -> History | None:
        """What was said before the run, if the task is given it."""
        ref = self._goal(job.packets[0]).history if job.has_history else None
        return None if ref is None else self.values.typed(ref, History)

    @cached_property
    def _goal(self) -> Callable[[Ref], Goal]:
        values = self.values
        return lru_cache(maxsize=2)(lambda ref: values.typed(ref, Goal))

    def sees(self, model: str) -> bool:
        """Whether the model is to be sent images."""
        return self.compiled.models[model].profile.vision and model not in self.blind

    @cached_property
    def disagreements(self) -> Callable[[tuple[TaskSummary, ...]], str]:
        """Describes the conflicts between results, or returns "" if there are none.

        Cached, since comparing reads every output, and a check, a review and the answer all compare the same tasks.
        """
        values = self.values
        return lru_cache(maxsize=8)(
            lambda summaries: conflicts.format_conflicts(conflicts.find_conflicts(values, summaries))
        )

    def inputs(self, job: Job) -> dict[str, Any]:
        """A fresh copy of a task's own inputs, over those of the nested teams above it."""
        inputs: dict[str, Any] = {}
        for ref in job.packets:
            if self._decoded(ref).inputs:
                inputs |= self.values.typed(ref, Packet).inputs
        return inputs

    def scope(self, job: Job) -> Scope:
        """The files that a task may read. A task that is handed one document to read has only that document."""
        held = job.has_item and (self._reads_first(job) or self.searches_one_file(job))
        item = self.values.get(job.item) if held else None
        scope = self.packets_scope(job)
        # A model may have written the item, and the outermost scope can reveal hidden files.
        return (*(scope or ((".",),)), (item,)) if isinstance(item, str) else scope

    def searches_one_file(self, job: Job) -> bool:
        """Whether the task is one of a `search_first` worker's fan-out over files."""
        return job.has_item and self.member(job).search_first and self.packet(job).for_each == "files"

    def _reads_first(self, job: Job) -> bool:
        """Whether the task's worker has `read_first`, or a worker whose task triggered it has.

        The packet of a triggered task is named after the worker that triggered it.
        """
        sources = (
            self.compiled.members.get(each.id.removeprefix(GENERATED))
            for each in self.packets(job)
            if _is_triggered(each)
        )
        return (job.role == "work" and self.member(job).read_first) or any(each and each.read_first for each in sources)

    def packets_scope(self, job: Job) -> Scope:
        return tuple(tuple(packet.scope) for packet in self.packets(job) if packet.scope)

    def writes(self, job: Job) -> Scope:
        """The files that a task may change. A group with no patterns allows none."""
        bounds = (packet.scope or None if packet.writes is None else packet.writes for packet in self.packets(job))
        return tuple(tuple(each) for each in bounds if each is not None)

    def allowed_tools(self, job: Job) -> dict[str, Tool]:
        """The tools that a task may use. Each packet above the task can only narrow what its worker has."""
        if not self.member(job).tools:
            return {}
        packets = self.packets(job)
        # The packet of a task that triggered another is skipped, since it can name only its own worker's tools.
        binding = [*(each for each, below in pairwise(packets) if not _is_triggered(below)), packets[-1]]
        limits = [packet.allowed_tools for packet in binding if packet.allowed_tools is not None]
        member = self.member(job)
        names = set(member.tools).intersection(*limits)
        if len(names) > member.max_tools and isinstance(member.tools.get(USE_TOOL), CatalogTool):
            names |= {FIND_TOOL, USE_TOOL}  # The model is not shown them all, and has no other way to the rest.
        return {name: tool for name, tool in member.tools.items() if name in names}

    def redact_error(self, text: str, most: int = MAX_ERROR_CHARS) -> str:
        """An error message fit for the journal: short, with no secret and no lone surrogate."""
        return safe_preview(self.values.redact(text), most)

    def store(self, value: object) -> Ref:
        """Stores an output. Raises InvalidValue if it is not JSON data."""
        try:
            return self.values.put(value)
        except ValueError as error:
            raise InvalidValue(f"The output can't be stored as JSON: {error}.") from None

    def outcome(
        self, job: Job, output: object, evidence: Value = None, *, said: bool = False, unchecked: bool = False
    ) -> Outcome:
        """Stores a task's output. The size counts the heading and evidence that the supervisor's prompts add."""
        ref = self.store(output)
        heading = len(self.packet(job).objective[:200].encode()) + LABEL_BYTES * (3 if job.has_item else 1)
        size = len(self.values.raw(ref)) + heading + LABEL_BYTES * 2 * unchecked
        for each in load_evidence(self.values, evidence) if evidence else ():
            size += len(each.label) + min(len(each.text), MAX_QUOTE_CHARS) + 16
        return Outcome(ref, size, evidence, said=said, unchecked=unchecked, gist=self._vote(job, ref))

    def _vote(self, job: Job, output: Ref) -> str:
        if not (field := self.member(job).voter):
            return ""
        value = self.values.get(output)
        return digest(
            conflicts.comparison_key(value.get(field) if isinstance(field, str) and isinstance(value, dict) else value)
        )


def _is_triggered(packet: Packet) -> bool:
    """Whether the packet is that of a subscriber's or a peer's task, which no plan lists."""
    return packet.id.startswith(GENERATED)
