"""Finds all that is wrong with a plan for its team: names, edges, lists to fan out over, and cycles.

Folds what a model should not have split: duplicates, and a plain chain on one worker.
"""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import CompiledTeam, CompiledWorker
from chargehand.agent.plans.parse import fingerprint, read_packet
from chargehand.agent.schema import DIALECT, is_prose, output_schema_of
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.errors import suggest
from chargehand.contracts.plans import FanOutSpec, Packet, PlanError

MOST_PROBLEMS = 12
MOST_COMPARED = 1000


def fan_out_spec_of(for_each: str, fans: Mapping[str, bool]) -> FanOutSpec | None:
    """`fans` says of each known id whether it fans out. Ids may have dots in them, so the longest one wins."""
    if for_each == "files":
        return FanOutSpec("files")
    parts = for_each.split(".")
    for cut in range(len(parts), 0, -1):
        if (source := ".".join(parts[:cut])) in fans:
            field = tuple(parts[cut:])
            return FanOutSpec("items" if fans[source] and not field else "list", source, field)
    return None


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


class PlanValidator:
    def __init__(
        self, compiled: CompiledTeam, team: CompiledWorker, earlier: Sequence[TaskSummary], lenient: bool
    ) -> None:
        self.compiled, self.team, self.lenient = compiled, team, lenient
        self.capabilities = {name for each in team.members.values() for name in each.capabilities}
        self.names = {*team.members, *self.capabilities}
        self.earlier = {each.id: each for each in earlier}
        self.fans = {each.id: each.fans_out for each in earlier}
        self.packets: dict[str, Packet] = {}
        self.places: dict[str, int] = {}
        self.asked: dict[str, dict[str, Any]] = {}
        self.problems: list[tuple[tuple[str | int, ...], str]] = []

    def of(self, tasks: Sequence[object]) -> list[Packet]:
        for index, raw in enumerate(tasks):
            self._read(index, raw)
        self._raise()
        for id, packet in self.packets.items():
            if packet.worker not in self.team.members or packet.allowed_tools:
                self._check_worker(id)
            self._check_edges(id)
        self._raise()
        for id in [id for id, packet in self.packets.items() if packet.for_each]:
            self._check_list(id)
        self._check_cycles()
        self._raise()
        return list(self.packets.values())

    def _raise(self) -> None:
        if self.problems:
            raise PlanError(self.problems)

    def _note(self, index: int, name: str, key: str | None, cause: str) -> None:
        self.problems.append((("tasks", index, *([] if key is None else [key])), f"{name}: {cause}"))
        if len(self.problems) >= MOST_PROBLEMS:
            self._raise()

    def _complain(self, id: str, key: str, cause: str) -> None:
        self._note(self.places[id], f'task "{id}"', key, cause)

    def _read(self, index: int, raw: object) -> None:
        def complain(key: str | None, cause: str) -> None:
            id = raw.get("id") if isinstance(raw, Mapping) else getattr(raw, "id", None)
            self._note(index, f'task "{id[:60]}"' if isinstance(id, str) else f"task {index + 1}", key, cause)

        packet = read_packet(raw, complain)
        if packet is not None and packet.id in self.fans:
            complain("id", "this id is repeated. Give each task its own.")
        elif packet is not None:
            self.packets[packet.id], self.places[packet.id] = packet, index
            self.fans[packet.id] = bool(packet.for_each)
            scope = raw.get("scope") if isinstance(raw, (dict, Mapping)) else getattr(raw, "scope", None)
            if scope == [] and any(
                packet.for_each == "files" or "read_file" in each.tool_names() for each in self._takers(packet)
            ):
                cause = "an empty scope could mean all files or none. Leave it out for all, or use allowed_tools: []."
                complain("scope", cause)

    def _takers(self, packet: Packet) -> list[CompiledWorker]:
        """None for a packet whose worker or capability is unknown."""
        member = self.team.members.get(packet.worker)
        return [member] if member else self.team.capable_workers(packet.worker or packet.capability)

    def _match(self, name: str, names: Mapping[str, object] | set[str]) -> str | None:
        if name in names:
            return name
        near = [each for each in names if _slug(each) == _slug(name)] if self.lenient else []
        return near[0] if len(near) == 1 else None

    def _advice(self, name: str, names: Mapping[str, object] | set[str]) -> str:
        ordered = sorted(names)
        if self.lenient:
            return f"Valid names: {', '.join(ordered) or 'none'}."
        if alike := [each for each in ordered if each.casefold() == name.casefold()]:
            return f'Did you mean "{alike[0]}"?'
        # Comparing spellings is slow, so in a large plan only the names that sort nearby are tried.
        start = max(0, min(bisect(ordered, name) - MOST_COMPARED // 2, len(ordered) - MOST_COMPARED))
        return suggest(name, ordered[start : start + MOST_COMPARED])

    def _check_worker(self, id: str) -> None:
        """A capability may be written in the worker's place, as a planner does."""
        packet = self.packets[id]
        key, given = ("worker", packet.worker) if packet.worker else ("capability", packet.capability)
        known = self.names if packet.worker else self.capabilities
        name = self._match(given, known)
        if name is None:
            self._complain(id, key, f'unknown {key} "{given}". {self._advice(given, known)}')
            return
        if name in self.capabilities:
            packet = replace(packet, worker="", capability=name)
        elif name != given:
            packet = replace(packet, worker=name)
        if packet.allowed_tools:
            tools = {tool for each in self._takers(packet) for tool in each.tool_names()}
            who = f'worker "{name}" has no' if packet.worker else f'no worker with "{name}" has a'
            for tool in packet.allowed_tools:
                if self._match(tool, tools) is None:
                    self._complain(id, "allowed_tools", f'{who} tool "{tool}". {self._advice(tool, tools)}')
            allowed = tuple(self._match(tool, tools) or tool for tool in packet.allowed_tools)
            packet = replace(packet, allowed_tools=allowed)
        self.packets[id] = packet

    def _check_edges(self, id: str) -> None:
        packet = self.packets[id]
        for other in packet.after:
            if other not in self.fans:
                self._complain(id, "after", f'unknown task "{other}" in after. {self._advice(other, self.fans)}')
        if packet.replaces is not None:
            self._check_replaces(id, packet.replaces)
        if not packet.for_each:
            return
        spread = fan_out_spec_of(packet.for_each, self.fans)
        if spread is None:
            advice = self._advice(packet.for_each.partition(".")[0], {*self.fans, "files"})
            self._complain(id, "for_each", f'for_each "{packet.for_each}" names an unknown task. {advice}')
        elif spread.over != "files":
            self.packets[id] = replace(packet, after=tuple(dict.fromkeys((*packet.after, spread.source))))
        elif "files" in self.fans and id != "files":
            self._complain(id, "for_each", 'for_each "files" is ambiguous, since a task has that id. Rename the task.')
        elif not all(map(self.compiled.folder_of, self._takers(packet))):
            self._complain(id, "for_each", "for_each files needs a folder. Pass --files, or give a worker `files`.")

    def _check_replaces(self, id: str, old: str) -> None:
        failed = {name for name, each in self.earlier.items() if each.status != "succeeded" and not each.replaced_by}
        rivals = [each.id for each in self.packets.values() if each.replaces == old]
        if old not in failed:
            self._complain(id, "replaces", f"replaces must name a task that has failed. {self._advice(old, failed)}")
        elif rivals[0] != id:
            self._complain(id, "replaces", f'"{rivals[0]}" already replaces "{old}".')
        elif self.fans[id] != self.fans[old] and any(
            each.fans_out and old in each.after for each in self.earlier.values()
        ):
            self._complain(id, "replaces", f'a later task fans out over "{old}", so keep its for_each as it was.')

    def _check_list(self, id: str) -> None:
        """The list that a task fans out over must be in its source's output, which is asked for it if need be."""
        for_each = self.packets[id].for_each
        spread = fan_out_spec_of(for_each, self.fans) if for_each else None
        if spread is None or spread.over != "list" or (source := self.packets.get(spread.source)) is None:
            return
        # Of several workers that may get it, one that would not give the list unless asked has the most to say.
        member = min(self._takers(source), key=lambda each: (each.kind != "model", each.output is not None))
        shapes = [shape.schema for shape in (member.output, output_schema_of(source.expected_output)) if shape]
        fields = {name for schema in shapes for name in schema.get("properties", ())}
        if member.kind == "model" and (not shapes or source.id in self.asked):
            prose = {"description": source.expected_output} if is_prose(source.expected_output) else {}
            wanted = self.asked.setdefault(source.id, {"$schema": DIALECT, **prose} if prose else {})
            if not _require_list(wanted, spread.field):
                self._complain(id, "for_each", f'another for_each needs "{source.id}" to have a different shape.')
            self.packets[source.id] = replace(source, expected_output=wanted)
        elif fields and member.kind == "model" and (spread.field or ("",))[0] not in fields:
            options = {f"{source.id}.{name}" for name in fields}
            cause = f'the output of "{source.id}" has no list at "{for_each}". {self._advice(for_each or "", options)}'
            self._complain(id, "for_each", cause)

    def _check_cycles(self) -> None:
        graph = {id: list(each.after) for id, each in self.earlier.items()}
        graph |= {id: [each.replaced_by] for id, each in self.earlier.items() if each.replaced_by}
        graph |= {id: list(each.after) for id, each in self.packets.items() if each.after}
        graph |= {each.replaces: [id] for id, each in self.packets.items() if each.replaces}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-3:]]
            id = next(id for id in cycle if id in self.packets)
            self._complain(id, "after", f"these tasks wait for each other in a cycle: {' -> '.join(shown)}.")


def _require_list(schema: dict[str, Any], field: tuple[str, ...]) -> bool:
    """Adds a list at `field` to the schema, unless it already has something else there."""
    for name in field:
        if schema.setdefault("type", "object") != "object":
            return False
        properties = schema.setdefault("properties", {})
        schema["required"] = list({**properties, name: None})
        schema = properties.setdefault(name, {})
    return bool(schema.setdefault("type", "array") == "array")


def simplify_plan(packets: list[Packet], team: CompiledWorker) -> list[Packet]:
    by_id = {packet.id: packet for packet in packets}
    graph = {packet.id: [id for id in packet.after if id in by_id] for packet in packets}
    ordered = _without_duplicates([by_id[id] for id in TopologicalSorter(graph).static_order()])
    if _is_plain_chain(ordered, team):
        return [_joined(ordered)]
    kept = {packet.id: packet for packet in ordered}
    return [kept[packet.id] for packet in packets if packet.id in kept]


def _without_duplicates(ordered: list[Packet]) -> list[Packet]:
    first: dict[object, Packet] = {}
    renamed: dict[str, str] = {}
    for packet in ordered:
        for old in (id for id in packet.after if id in renamed):
            new, for_each = renamed[old], packet.for_each
            if for_each and (for_each == old or for_each.startswith(f"{old}.")):
                for_each = new + for_each.removeprefix(old)
            objective = re.sub(rf"#{re.escape(old)}(?!\w)", f"#{new}".replace("\\", r"\\"), packet.objective)
            after = tuple(dict.fromkeys(new if id == old else id for id in packet.after))
            packet = replace(packet, after=after, for_each=for_each, objective=objective)
        kept = first.setdefault((fingerprint(packet), frozenset(packet.after), packet.replaces), packet)
        if kept is not packet:
            renamed[packet.id] = kept.id
    return list(first.values())


def _is_plain_chain(ordered: list[Packet], team: CompiledWorker) -> bool:
    """Steps that each get their own search, scope or tools have a reason to be apart."""
    head = ordered[0]
    if len(ordered) < 2 or head.after or head.capability:
        return False
    if (worker := team.members[head.worker]).kind != "model" or worker.search_first:
        return False
    alike = all(
        (each.worker, each.scope, each.allowed_tools) == (head.worker, head.scope, head.allowed_tools)
        and not (each.for_each or each.replaces)
        and all(head.inputs.get(name, value) == value for name, value in each.inputs.items())
        for each in ordered
    )
    return alike and all(before.id in each.after for before, each in pairwise(ordered))


def _joined(chain: list[Packet]) -> Packet:
    steps = "\n".join(f"#{packet.id}: {packet.objective}" for packet in chain)
    return replace(
        chain[-1],
        objective=f"Do these steps in order, and reply with the result of the last.\n{steps}",
        after=(),
        inputs={name: value for packet in chain for name, value in packet.inputs.items()},
        constraints=tuple(dict.fromkeys(each for packet in chain for each in packet.constraints)),
    )
