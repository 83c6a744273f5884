"""Finds everything that is wrong with a plan for its team: names, edges, lists, conditions, loops and cycles."""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import CompiledTeam, CompiledWorker
from chargehand.agent.plans.flow import awaited_loops, loops_of, split_path, until_of, when_of, without_not
from chargehand.agent.plans.parse import read_packet
from chargehand.agent.schema import DIALECT, is_prose, output_schema_of
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.errors import suggest
from chargehand.contracts.plans import Condition, FanOutSpec, Packet, PlanError

_MAX_PROBLEMS = 12
_MAX_LISTED_TOOLS = 40
_MAX_COMPARED = 1000
_MAX_MODEL_ROUNDS = 10
_OPERATOR = re.compile(r"[=<>!&|()]|\s(and|or|is|in)\s")
_NOTES = {
    "when": ("details", "What you found, and why you decide as you do."),
    "repeat": ("feedback", "What you found, and all that must change in another round."),
}
"""The text that a model with no output shape may give beside a condition's field, for the tasks that follow."""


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
            if packet.when or packet.repeat:
                self._check_flow_names(id)
        self._raise()
        for id in [id for id, packet in self.packets.items() if packet.for_each]:
            self._check_list(id)
        for id in [id for id, packet in self.packets.items() if packet.when or packet.repeat or packet.replaces]:
            self._check_conditions(id)
        self._check_cycles({})
        self._raise()
        self._check_loops()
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
            advice = self._advice if len(tools) <= _MAX_LISTED_TOOLS else suggest
            for tool in packet.allowed_tools:
                if self._match(tool, tools) is None:
                    self._report(id, "allowed_tools", f'{who} tool "{tool}". {advice(tool, tools)}')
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
        failed = {
            name
            for name, each in self.earlier.items()
            if each.status != "succeeded" and not each.replaced_by and not each.reason
        }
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
            if not _require(self._required_shape(source), fan_out.field, "array"):
                self._report(id, "for_each", f'another for_each needs "{source.id}" to have a different shape.')
        elif fields and member.kind == "model" and (fan_out.field or ("",))[0] not in fields:
            options = {f"{source.id}.{name}" for name in fields}
            cause = f'the output of "{source.id}" has no list at "{for_each}". {self._advice(for_each or "", options)}'
            self._report(id, "for_each", cause)

    def _required_shape(self, source: Packet) -> dict[str, Any]:
        """The schema that collects what other tasks need of a task that declares no shape."""
        prose = {"description": source.expected_output} if is_prose(source.expected_output) else {}
        wanted = self.required_shapes.setdefault(source.id, {"$schema": DIALECT, **prose} if prose else {})
        self.packets[source.id] = replace(source, expected_output=wanted)
        return wanted

    def _check_flow_names(self, id: str) -> None:
        """Checks the tasks that a `when` and a `repeat` name. A `when` implies `after`."""
        packet = self.packets[id]
        when = when_of(packet.when, self.fans) if packet.when else None
        if packet.when and _is_malformed(when.field if when else (without_not(packet.when),), known=bool(when)):
            cause = "must be TASK.FIELD or not TASK.FIELD. For any other test, have a task return its result."
            self._report(id, "when", f'when "{packet.when[:200]}" {cause}')
        elif packet.when and when is None:
            advice = self._advice(without_not(packet.when).partition(".")[0][:200], self.fans)
            self._report(id, "when", f'when "{packet.when[:200]}" names an unknown task. {advice}')
        elif when and when.source == id:
            self._report(id, "when", "when names the task itself. Name an earlier task, or use repeat.")
        elif when:
            self.packets[id] = replace(packet, after=tuple(dict.fromkeys((*packet.after, when.source))))
        if not packet.repeat:
            return
        if (first := packet.repeat["from"]) in self.earlier:
            self._report(id, "repeat", f'repeat.from "{first}" has already ended. Start the loop at a new task.')
        elif first not in self.packets:
            advice = self._advice(first[:200], self.packets)
            self._report(id, "repeat", f'unknown task "{first[:200]}" in repeat.from. {advice}')
        if _is_malformed(until_of(packet).field, known=True):
            cause = "must be FIELD or not FIELD. For any other test, have the task return its result."
            self._report(id, "repeat", f'repeat.until "{packet.repeat["until"][:200]}" {cause}')
        if self.lenient and packet.repeat["max"] > _MAX_MODEL_ROUNDS:
            self._report(id, "repeat", f"repeat.max can be at most {_MAX_MODEL_ROUNDS}.")

    def _check_conditions(self, id: str) -> None:
        packet = self.packets[id]
        if packet.when and (when := when_of(packet.when, self.fans)):
            if self.fans[when.source] and packet.for_each != when.source:
                cause = f'"{when.source}" has an output for each item. Add for_each: {when.source} to test each.'
                self._report(id, "when", cause)
            else:
                self._check_boolean(id, "when", when)
        if packet.repeat:
            self._check_boolean(id, "repeat", until_of(packet))
        for condition in self.earlier[packet.replaces].conditions if packet.replaces else ():
            self._check_boolean(id, "replaces", replace(condition, source=id))

    def _check_boolean(self, id: str, key: str, condition: Condition) -> None:
        """Checks that a condition's field is a boolean in its source's output, or asks the source for it."""
        if (source := self.packets.get(condition.source)) is None:
            self._check_ended_source(id, key, condition)
            return
        takers, asked = self._takers(source), source.id in self.required_shapes
        declared = [*(each.output for each in takers), None if asked else output_schema_of(source.expected_output)]
        if shapes := [shape.schema for shape in declared if shape]:
            causes = [self._boolean_problem(shape, condition) for shape in shapes]
            if all(causes):
                self._report(id, key, causes[0])
        elif any(each.kind != "function" for each in takers):
            wanted = self._required_shape(source)
            if condition.field and key in _NOTES and wanted.setdefault("type", "object") == "object":
                name, description = _NOTES[key]
                if name != condition.field[0] and any(each.kind in ("model", "team") for each in takers):
                    wanted.setdefault("properties", {}).setdefault(name, {"type": "string", "description": description})
            if not _require(wanted, condition.field, "boolean"):
                self._report(id, key, f'another task needs "{source.id}" to have a different shape.')

    def _check_ended_source(self, id: str, key: str, condition: Condition) -> None:
        """A task that has ended can't be asked for a field, so one whose output is text decides nothing."""
        output = self.earlier[condition.source].output
        if isinstance(output, str) and output.startswith('"'):
            self._report(id, key, f'"{condition.source}" has ended with text, so "{condition.name}" is not a boolean.')

    def _boolean_problem(self, root: dict[str, Any], condition: Condition) -> str:
        """Why an output of this shape can't have the condition's boolean, or "" if it can."""
        schema, path = _resolved(root, root), condition.source
        for name in condition.field:
            fields = schema.get("properties", {})
            if name not in fields:
                if not fields and _allows(schema, "object"):
                    return ""
                advice = self._advice(name, fields) if fields else "Give it a shape with that field."
                return f'the output of "{path}" has no field "{name}". {advice}'
            schema, path = _resolved(fields[name], root), f"{path}.{name}"
        if _allows(schema, "boolean"):
            return ""
        flags = {f"{path}.{name}" for name in schema.get("properties", ())}
        advice = f"Name one of its fields. {self._advice(path, flags)}" if flags else "Declare it as a boolean."
        return f'"{path}" must be true or false, but its type is {schema.get("type", "another")}. {advice}'

    def _check_loops(self) -> None:
        """Checks that each loop leads from its first task to its last, and that loops nest or keep apart."""
        packets = list(self.packets.values())
        loops = loops_of(packets)
        outermost: dict[str, str] = {}
        for id, loop in sorted(loops.items(), key=lambda each: len(each[1].tasks)):
            if not loop.tasks:
                first = (self.packets[id].repeat or {})["from"]
                self._report(id, "repeat", f'repeat.from "{first}" does not come before it. Add "{first}" to after.')
            inside = set(loop.tasks)
            for other in dict.fromkeys(outermost[each] for each in loop.tasks if each in outermost):
                if not inside.issuperset(loops[other].tasks):
                    cause = f'its loop shares only some tasks with that of "{other}". Put one inside the other.'
                    self._report(id, "repeat", cause)
            outermost |= dict.fromkeys(loop.tasks, id)
        if not self.problems and (awaited := awaited_loops(packets, loops)):
            self._check_cycles(awaited)

    def _check_cycles(self, awaited: Mapping[str, tuple[str, ...]]) -> None:
        """`awaited` has, by task, the last tasks of the loops whose end it waits for."""
        graph = {id: [*each.after, *each.waits_for] for id, each in self.earlier.items()}
        graph |= {id: [each.replaced_by] for id, each in self.earlier.items() if each.replaced_by}
        graph |= {id: [*each.after, *awaited.get(id, ())] for id, each in self.packets.items() if each.after}
        for id, each in self.packets.items() if self.earlier else ():
            graph.setdefault(id, []).extend(self.earlier[each.replaces].waits_for if each.replaces else ())
        graph |= {each.replaces: [id] for id, each in self.packets.items() if each.replaces}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-3:]]
            id = next(id for id in cycle if id in self.packets)
            why = " A task that comes after part of a loop waits for the whole loop." if awaited else ""
            self._report(id, "after", f"these tasks wait for each other in a cycle: {' -> '.join(shown)}.{why}")


def fan_out_spec_of(for_each: str, fans: Mapping[str, bool]) -> FanOutSpec | None:
    """Parses a `for_each`, or returns None if it names no known task.

    `fans` says of each known id whether it fans out. Ids may contain dots, so the longest match wins.
    """
    if for_each == "files":
        return FanOutSpec("files")
    if (found := split_path(for_each, fans)) is None:
        return None
    source, field = found
    return FanOutSpec("items" if fans[source] and not field else "list", source, field)


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _is_malformed(field: tuple[str, ...], *, known: bool) -> bool:
    """Whether a condition is an expression or, where its task is `known`, has a blank part."""
    return any(_OPERATOR.search(name) or (known and not name.strip()) for name in field)


def _require(schema: dict[str, Any], field: tuple[str, ...], kind: str) -> bool:
    """Adds a value of this type at `field` to the schema, unless it already has something else there."""
    for name in field:
        if schema.setdefault("type", "object") != "object":
            return False
        properties = schema.setdefault("properties", {})
        schema["required"] = list(dict.fromkeys((*schema.get("required", ()), name)))
        schema = properties.setdefault(name, {})
    return bool(schema.setdefault("type", kind) == kind)


def _resolved(schema: object, root: dict[str, Any]) -> dict[str, Any]:
    """The schema, or the definition that it refers to. Empty where that says nothing of the value."""
    if isinstance(schema, dict) and "$ref" in schema:
        schema = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    return schema if isinstance(schema, dict) else {}


def _allows(schema: dict[str, Any], kind: str) -> bool:
    if "enum" in schema:
        return kind == "boolean" and any(isinstance(each, bool) for each in schema["enum"])
    kinds = schema.get("type", kind)
    return kind in kinds if isinstance(kinds, list) else bool(kinds == kind)
