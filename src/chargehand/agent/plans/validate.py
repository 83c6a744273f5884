"""Finds everything that is wrong with a plan for its team: names, edges, lists to fan out over, and cycles."""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import CompiledTeam, CompiledWorker
from chargehand.agent.plans.parse import read_packet
from chargehand.agent.schema import DIALECT, is_prose, output_schema_of
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.errors import suggest
from chargehand.contracts.plans import FanOutSpec, Packet, PlanError

_MAX_PROBLEMS = 12
_MAX_COMPARED = 1000


class PlanValidator:
    """Validates one plan in stages, and reports all the problems of the first stage that has any."""

    def __init__(
        self, compiled: CompiledTeam, team: CompiledWorker, earlier: Sequence[TaskSummary], lenient: bool
    ) -> None:
        self.compiled, self.team, self.lenient = compiled, team, lenient
        self.capabilities = {name for each in team.members.values() for name in each.capabilities}
        self.names = {*team.members, *self.capabilities}
        self.earlier = {each.id: each for each in earlier}
        self.fans = {each.id: each.fans_out for each in earlier}
        self.packets: dict[str, Packet] = {}
        self.indexes: dict[str, int] = {}
        self.required_shapes: dict[str, dict[str, Any]] = {}
        self.problems: list[tuple[tuple[str | int, ...], str]] = []

    def validate(self, tasks: Sequence[object]) -> list[Packet]:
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

    def _add_problem(self, index: int, name: str, key: str | None, cause: str) -> None:
        self.problems.append((("tasks", index, *([] if key is None else [key])), f"{name}: {cause}"))
        if len(self.problems) >= _MAX_PROBLEMS:
            self._raise()

    def _report(self, id: str, key: str, cause: str) -> None:
        self._add_problem(self.indexes[id], f'task "{id}"', key, cause)

    def _read(self, index: int, raw: object) -> None:
        def report_problem(key: str | None, cause: str) -> None:
            id = raw.get("id") if isinstance(raw, Mapping) else getattr(raw, "id", None)
            self._add_problem(index, f'task "{id[:60]}"' if isinstance(id, str) else f"task {index + 1}", key, cause)

        packet = read_packet(raw, report_problem)
        if packet is not None and packet.id in self.fans:
            report_problem("id", "this id is repeated. Give each task its own.")
        elif packet is not None:
            self.packets[packet.id], self.indexes[packet.id] = packet, index
            self.fans[packet.id] = bool(packet.for_each)
            scope = raw.get("scope") if isinstance(raw, (dict, Mapping)) else getattr(raw, "scope", None)
            if scope == [] and any(
                packet.for_each == "files" or "read_file" in each.tool_names() for each in self._takers(packet)
            ):
                cause = "an empty scope could mean all files or none. Leave it out for all, or use allowed_tools: []."
                report_problem("scope", cause)

    def _takers(self, packet: Packet) -> list[CompiledWorker]:
        """The workers that a packet may go to. Empty if its worker or capability is unknown."""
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
        start = max(0, min(bisect(ordered, name) - _MAX_COMPARED // 2, len(ordered) - _MAX_COMPARED))
        return suggest(name, ordered[start : start + _MAX_COMPARED])

    def _check_worker(self, id: str) -> None:
        """Resolves a packet's worker and tools. A planner writes a capability in the `worker` field."""
        packet = self.packets[id]
        key, given = ("worker", packet.worker) if packet.worker else ("capability", packet.capability)
        known = self.names if packet.worker else self.capabilities
        name = self._match(given, known)
        if name is None:
            self._report(id, key, f'unknown {key} "{given}". {self._advice(given, known)}')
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
                    self._report(id, "allowed_tools", f'{who} tool "{tool}". {self._advice(tool, tools)}')
            allowed = tuple(self._match(tool, tools) or tool for tool in packet.allowed_tools)
            packet = replace(packet, allowed_tools=allowed)
        self.packets[id] = packet

    def _check_edges(self, id: str) -> None:
        packet = self.packets[id]
        for other in packet.after:
            if other not in self.fans:
                self._report(id, "after", f'unknown task "{other}" in after. {self._advice(other, self.fans)}')
        if packet.replaces is not None:
            self._check_replaces(id, packet.replaces)
        if not packet.for_each:
            return
        fan_out = fan_out_spec_of(packet.for_each, self.fans)
        if fan_out is None:
            advice = self._advice(packet.for_each.partition(".")[0], {*self.fans, "files"})
            self._report(id, "for_each", f'for_each "{packet.for_each}" names an unknown task. {advice}')
        elif fan_out.over != "files":
            self.packets[id] = replace(packet, after=tuple(dict.fromkeys((*packet.after, fan_out.source))))
        elif "files" in self.fans and id != "files":
            self._report(id, "for_each", 'for_each "files" is ambiguous, since a task has that id. Rename the task.')
        elif not all(map(self.compiled.folder_of, self._takers(packet))):
            self._report(id, "for_each", "for_each files needs a folder. Pass --files, or give a worker `files`.")

    def _check_replaces(self, id: str, old: str) -> None:
        failed = {name for name, each in self.earlier.items() if each.status != "succeeded" and not each.replaced_by}
        rivals = [each.id for each in self.packets.values() if each.replaces == old]
        if old not in failed:
            self._report(id, "replaces", f"replaces must name a task that has failed. {self._advice(old, failed)}")
        elif rivals[0] != id:
            self._report(id, "replaces", f'"{rivals[0]}" already replaces "{old}".')
        elif self.fans[id] != self.fans[old] and any(
            each.fans_out and old in each.after for each in self.earlier.values()
        ):
            self._report(id, "replaces", f'a later task fans out over "{old}", so keep its for_each as it was.')

    def _check_list(self, id: str) -> None:
        """Checks that the list to fan out over is in its source's output, or asks the source for it."""
        for_each = self.packets[id].for_each
        fan_out = fan_out_spec_of(for_each, self.fans) if for_each else None
        if fan_out is None or fan_out.over != "list" or (source := self.packets.get(fan_out.source)) is None:
            return
        # Of several possible workers, go by a model with no output type, which gives a list only if asked.
        member = min(self._takers(source), key=lambda each: (each.kind != "model", each.output is not None))
        shapes = [shape.schema for shape in (member.output, output_schema_of(source.expected_output)) if shape]
        fields = {name for schema in shapes for name in schema.get("properties", ())}
        if member.kind == "model" and (not shapes or source.id in self.required_shapes):
            prose = {"description": source.expected_output} if is_prose(source.expected_output) else {}
            wanted = self.required_shapes.setdefault(source.id, {"$schema": DIALECT, **prose} if prose else {})
            if not _require_list(wanted, fan_out.field):
                self._report(id, "for_each", f'another for_each needs "{source.id}" to have a different shape.')
            self.packets[source.id] = replace(source, expected_output=wanted)
        elif fields and member.kind == "model" and (fan_out.field or ("",))[0] not in fields:
            options = {f"{source.id}.{name}" for name in fields}
            cause = f'the output of "{source.id}" has no list at "{for_each}". {self._advice(for_each or "", options)}'
            self._report(id, "for_each", cause)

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
            self._report(id, "after", f"these tasks wait for each other in a cycle: {' -> '.join(shown)}.")


def fan_out_spec_of(for_each: str, fans: Mapping[str, bool]) -> FanOutSpec | None:
    """Parses a `for_each`, or returns None if it names no known task.

    `fans` says of each known id whether it fans out. Ids may contain dots, so the longest match wins.
    """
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


def _require_list(schema: dict[str, Any], field: tuple[str, ...]) -> bool:
    """Adds a list at `field` to the schema, unless it already has something else there."""
    for name in field:
        if schema.setdefault("type", "object") != "object":
            return False
        properties = schema.setdefault("properties", {})
        schema["required"] = list({**properties, name: None})
        schema = properties.setdefault(name, {})
    return bool(schema.setdefault("type", "array") == "array")
