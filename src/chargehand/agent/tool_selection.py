"""What a model is told up front of a worker's tools and skills, where there are too many to show them all.

A selection depends only on the worker and the task's packets, so it is the same in every turn and after a resume.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from chargehand.agent.context import CompiledWorker
from chargehand.agent.templates import prompt
from chargehand.contracts.policies import ASK_TOOL, FIND_TOOL, MAKE_TOOL, PEER_TOOL, USE_TOOL
from chargehand.contracts.style import Style
from chargehand.text.format import pluralize
from chargehand.tools.catalog import CatalogTool, rank
from chargehand.tools.definition import Builtin, Tool
from chargehand.tools.mcp.tool import McpTool
from chargehand.tools.skills.skill import Skill
from chargehand.tools.toolsmith.interface import signature
from chargehand.workspace.paging import some_of

_NAMED_TO_PLANNER = 20
_LISTED_TO_PLANNER = 40
_NAMED_SERVERS = 20


def shown_tools(member: CompiledWorker, tools: dict[str, Tool], objective: str, style: Style) -> dict[str, Tool]:
    """Those of a task's tools that are sent to its model. The model finds the rest with `find_tools`."""
    # A user's own tool may have taken one of the two names.
    if len(tools) - 2 <= member.max_tools or not isinstance(tools.get(USE_TOOL), CatalogTool):
        return tools
    shown = _selection(tuple(tools.values()), objective, min(style.matching_tools, member.max_tools), member.max_tools)
    return {name: tool for name, tool in tools.items() if name in shown}


def hidden_tools_notice(tools: Mapping[str, Tool], shown: Mapping[str, Tool]) -> str:
    hidden = [tool for name, tool in tools.items() if name not in shown]
    if not hidden or FIND_TOOL not in shown:
        return ""
    return prompt("hidden_tools", count=pluralize(len(hidden), "more tool"), servers=_servers(hidden))


def made_tools_notice(shown: Mapping[str, Tool]) -> str:
    """What the code of a made tool can call. `find_tools` says the same of the tools that are not shown."""
    if not isinstance(shown.get(MAKE_TOOL), CatalogTool):
        return ""
    functions = [signature(each) for each in shown.values() if not isinstance(each, CatalogTool)]
    return prompt("made_tools", functions="\n".join(functions)) if functions else ""


def skills_notice(skills: Sequence[Skill], objective: str, style: Style) -> str:
    """Each skill's name and description. Past the style's limit, only the best matches have their descriptions."""
    lines = {each.name: f"- {each.name}: {each.description}" for each in skills}
    if sum(map(len, lines.values())) <= (room := style.skills_chars):
        return prompt("skills", skills="\n".join(lines.values()), others="") if lines else ""
    described, named = list[str](), list[str]()
    for name in dict.fromkeys((*rank(objective, lines), *lines)):
        if not named and (room := room - len(lines[name])) >= 0:
            described.append(lines[name])
        else:
            named.append(name)
    others = f"Your other skills: {some_of(named, style.listing_entries * 2)}."
    return prompt("skills", skills="\n".join(described), others=others)


def tools_summary(member: CompiledWorker) -> str:
    """The tools of a worker or a team as a planner is told of them."""
    if len(names := sorted(member.tool_names())) <= _LISTED_TO_PLANNER:
        return ", ".join(names)
    names = [name for name in names if name not in (FIND_TOOL, USE_TOOL)]
    tools = {name: tool for each in _workers(member) for name, tool in each.tools.items()}
    own = [name for name in names if not isinstance(tools[name], McpTool)]
    # Names from all over the list tell more of what the worker can do than its first few would.
    sample = dict.fromkeys((*_spread(own, _NAMED_TO_PLANNER // 2), *_spread(names, _NAMED_TO_PLANNER)))
    listed = ", ".join(list(sample)[:_NAMED_TO_PLANNER])
    return f"{len(names):,}{_servers(tools.values())}, such as {listed}; it finds the ones that a task needs"


def skills_summary(member: CompiledWorker) -> str:
    names = {skill.name for each in _workers(member) for skill in each.skills}
    return some_of(sorted(names), _LISTED_TO_PLANNER)


@lru_cache(maxsize=32)
def _selection(tools: tuple[Tool, ...], objective: str, matches: int, most: int) -> frozenset[str]:
    """The built-in tools, which prompts and one another refer to; the user's own, if few; and the best matches."""
    shown = {each.name for each in tools if isinstance(each, Builtin) or each.environment}
    shown |= {ASK_TOOL, PEER_TOOL, FIND_TOOL, USE_TOOL}
    own = {each.name for each in tools if not isinstance(each, McpTool)} - shown
    shown |= own if len(own) <= most // 2 else set()
    others = {each.name: f"{each.name} {each.spec.description}" for each in tools if each.name not in shown}
    return frozenset((*shown, *rank(objective, others)[:matches]))


def _servers(tools: Iterable[Tool]) -> str:
    counts = Counter(each.origin[0] for each in tools if isinstance(each, McpTool) and each.origin)
    listed = [f"{count:,} from {server}" for server, count in counts.items()]
    return f" ({some_of(listed, _NAMED_SERVERS)})" if listed else ""


def _spread(names: Sequence[str], count: int) -> Sequence[str]:
    return names[:: max(1, -(-len(names) // count))]


def _workers(member: CompiledWorker) -> list[CompiledWorker]:
    inside = (*member.members.values(), *member.subscribers.values())
    return [member, *(worker for each in inside for worker in _workers(each))]
