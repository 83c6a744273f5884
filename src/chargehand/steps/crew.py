"""A tree of teams laid flat, with its code, its prompts and its models: what the steps work from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from chargehand.contracts.experience import Experience
from chargehand.contracts.guardrails import Point
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import DEFAULT_POOL, Context, WorkerKind, local
from chargehand.models import Model
from chargehand.routing.cases import Panel
from chargehand.routing.functions import Function
from chargehand.routing.routers import Router
from chargehand.steps.shapes import Shape
from chargehand.tools import Tool

Evidence = Literal["required", "optional", "off"]
CiteBy = Literal["quote", "number"]


@dataclass(frozen=True, kw_only=True)
class Member:
    """A worker or a team, under its key."""

    key: str
    kind: WorkerKind
    description: str = ""
    instructions: str = ""
    planning: str = ""
    output: Shape | None = None
    evidence: Evidence = "optional"
    tools: Mapping[str, Tool] = field(default_factory=dict)
    """Those that a model may be offered."""
    spare_tools: Mapping[str, Tool] = field(default_factory=dict)
    """Fallbacks, which only the core may choose."""
    folder: Path | None = None
    search_first: bool = False
    read_first: bool = False
    cite_by: CiteBy | None = None
    cite: bool = False
    context: Context = "packet"
    rules: tuple[str, ...] = ()
    guardrails: Mapping[Point, tuple[Callable[..., Any], ...]] = field(default_factory=dict)
    """Its own first, and the outermost team's last. Its `rules` include those of the teams above it too."""
    voter: bool | str = False
    """It is one of a team that votes: on whole outputs, or on this field of them."""
    function: Callable[..., Any] | None = None
    undo: Callable[..., Any] | None = None
    thread: bool = False
    only_once: bool = False
    members: Mapping[str, "Member"] = field(default_factory=dict)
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
    subscribers: Mapping[str, "Member"] = field(default_factory=dict)
    """Those of a team's workers that planners and routers don't see, and so are not among its `members`."""
    peers: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return local(self.key)

    def able(self, capability: str) -> list["Member"]:
        return [member for member in self.members.values() if capability in member.capabilities]

    def takers(self, packet: Packet) -> list["Member"]:
        """The workers of this team that a checked packet may go to."""
        return self.able(packet.capability) if packet.capability else [self.members[packet.worker]]

    def tool(self, name: str) -> Tool:
        return self.tools.get(name) or self.spare_tools[name]

    def tool_names(self) -> set[str]:
        """Its own tools or, for a team, those of all its workers."""
        return set(self.tools).union(
            *(member.tool_names() for member in (*self.members.values(), *self.subscribers.values()))
        )


@dataclass(frozen=True)
class Crew:
    members: Mapping[str, Member]
    models: Mapping[str, Model]
    folder: Path | None = None
    """Named for this run, in place of every worker's own."""
    experience: Experience = field(default_factory=Experience)
    _panels: dict[str, Panel] = field(default_factory=dict, init=False, compare=False)
    _folders: dict[str, Path | None] = field(default_factory=dict, init=False, compare=False)

    def panel(self, team: str) -> Panel:
        if team not in self._panels:
            self._panels[team] = Panel(team, self.members[team].members, self.experience)
        return self._panels[team]

    def folder_of(self, member: Member) -> Path | None:
        """A worker with no `files` tools, such as a function, goes by the folder of the first teammate with one."""
        if own := self.folder or member.folder:
            return own
        team = member.key if member.kind == "team" else member.key.rpartition("/")[0]
        if team not in self._folders:
            inside = (each for each in self.members.values() if not team or each.key.startswith(f"{team}/"))
            self._folders[team] = next((each.folder for each in inside if each.folder), None)
        return self._folders[team]

    def blocking_code(self) -> list[Callable[..., Any]]:
        """What may have to run in the process pool."""
        members = self.members.values()
        tools = [tool for member in members for tool in (*member.tools.values(), *member.spare_tools.values())]
        pairs = [(each.function, each.undo) for each in members if not each.thread]
        pairs += [(each.function, each.undo) for each in tools if not each.thread]
        pairs += [(each.code, None) for member in members for each in member.routers if isinstance(each, Function)]
        guardrails = [code for member in members for chain in member.guardrails.values() for code in chain]
        return [*(code for pair in pairs for code in pair if code), *{id(code): code for code in guardrails}.values()]
