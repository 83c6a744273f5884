"""Works out which file reads each result of a run depends on, and whether repeating them gives the same."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from chargehand.agent.context import CompiledTeam
from chargehand.agent.roles.worker import FOLDER_TOOLS
from chargehand.contracts import events as e
from chargehand.contracts.attachments import Goal
from chargehand.contracts.commands import ToolUse
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.messages import Message
from chargehand.contracts.plans import Packet, Read, digest
from chargehand.contracts.tools import Scope, ToolContext, ToolOutput, error_result
from chargehand.core import State
from chargehand.core.jobs import item_of, sources_of
from chargehand.core.state import TaskState
from chargehand.process.executor import FunctionExecutor
from chargehand.store import BlobStore, Journal
from chargehand.store.redaction import Redactor
from chargehand.tools.filesystem import files
from chargehand.workspace.scope import list_paths

MAX_READS = 500
"""A result that depends on more reads is stored as one that can't be checked."""
CHECK_SECONDS = 600.0
_EXPANSION = "for_each"
"""The `tool` of a `Read` that is the listing from which a fan-out over files made its items."""


@dataclass(frozen=True)
class Basis:
    """What a result depends on."""

    reads: frozenset[Read] | None = frozenset()
    """None if the reads are too many to keep."""
    unknown: bool = False
    """Part of the result came from code, a person, or a tool or folder that can't be read again here."""
    changed: bool = False
    """One of the reads now gives something else."""
    acted: bool = False
    """The task, or a person, did something that must not be done again just to find out the result."""

    @property
    def checkable(self) -> tuple[Read, ...] | None:
        """The reads, if the result depends on nothing else."""
        return None if self.unknown or self.reads is None else tuple(sorted(self.reads))


_UNKNOWN, _ACTED = Basis(unknown=True), Basis(unknown=True, acted=True)


class ReadChecker:
    """Repeats file reads for a new run. A run that has folders of its own repeats reads only in those folders."""

    def __init__(self, compiled: CompiledTeam, cache: Path, redact: Redactor) -> None:
        self._folders = {str(folder) for each in compiled.members.values() if (folder := compiled.folder_of(each))}
        self._cache, self._redact = str(cache), redact

    async def check(self, reads: Iterable[Read]) -> dict[Read, bool]:
        """Whether each read gives what it gave before. Reads of other folders are left out."""
        own = [read for read in set(reads) if read.folder in self._folders or not self._folders]
        if not own:
            return {}
        # In the pool, since parsing a document can hang.
        executor = FunctionExecutor()
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                await executor.start([_repeat])
                now = await executor.call(_repeat, (own, self._cache, self._redact), {}, began=lambda: None)
        except (ChargehandError, TimeoutError):
            return dict.fromkeys(own, False)
        finally:
            await executor.close()
        return {read: read.result == result for read, result in zip(own, now, strict=True)}


def _repeat(reads: Sequence[Read], cache: str, redact: Redactor) -> list[str]:
    results = []
    for read in reads:
        if read.tool == _EXPANSION:
            results.append(digest(sorted(list_paths(Path(read.folder), read.scope))))
            continue
        [tool] = (each for each in files(read.folder).tools if each.name == read.tool)
        context = ToolContext(scope=read.scope, cache=cache, redact=redact, small=read.small, for_code=read.for_code)
        try:
            output = tool.function(**tool.bind(read.arguments, context))
        except ChargehandError as error:
            output = ToolOutput(error_result(error))
        results.append(digest(redact(output.text), *(each.ref for each in output.images)))
    return results


class Provenance:
    """What each task of a run read, according to its journal."""

    def __init__(self, state: State, values: BlobStore) -> None:
        self._state, self._values = state, values
        self._reads: dict[str, set[Read]] = defaultdict(set)
        self._other: dict[str, Basis] = {}
        self._prompts: dict[str, e.PromptBuilt] = {}
        self._items: dict[str, Sequence[str]] = {}
        self._tool_calls: dict[str, list[ToolUse]] = {}
        self._own_calls: dict[str, int] = {}
        """How many of a task's latest tool calls are its model's. The rest are those of made tools."""
        self._calls: dict[int, tuple[str, str, bool]] = {}
        for record in Journal(values.database, "", values.run).records():
            self._note(record.event)
        for task in state.tasks.values():
            if task.spec.spread and task.spec.spread.over == "files" and task.kind == "fan":
                self._note_expansion(task)

    @property
    def reads(self) -> set[Read]:
        return set().union(*self._reads.values())

    def bases(self, same: dict[Read, bool] | None = None) -> dict[str, Basis]:
        """The basis of each task's result, by task id. `same` is what a `ReadChecker` found, if one was used."""
        state = self._state
        own = {id: self._own(task, same) for id, task in state.tasks.items()}
        recalled, everything = _merged([own[id] for id in state.recalled]), _merged(own.values())
        bases = {id: own[id] for id in state.recalled}
        entered, stack = set[str](), list(state.tasks)
        while stack:
            task = state.tasks[stack[-1]]
            if task.id in bases:
                stack.pop()
                continue
            sources = [] if task.origin.link else [each.id for each in sources_of(state, task).values()]
            if task.id not in entered:
                entered.add(task.id)
                stack += (id for id in (*sources, *task.children) if id not in entered and id in state.tasks)
                continue
            given = recalled if state.worker(task).context == "packet" else everything
            below = [bases.get(id, _UNKNOWN) for id in task.children]
            parts = [own[task.id], given, *below, *(bases.get(id, _UNKNOWN) for id in sources)]
            bases[task.id] = _merged(parts, acted=any(each.acted for each in (own[task.id], *below)))
        return bases

    def _own(self, task: TaskState, same: dict[Read, bool] | None) -> Basis:
        reads, other = self._reads.get(task.id, set()), self._other.get(task.id, Basis())
        if task.kind == "person":
            other = _ACTED
        elif task.kind == "function":
            worker = self._state.worker(task)
            other = _ACTED if worker.effect == "once" or worker.undo else _UNKNOWN
        elif task.origin.background or (task.outcome and task.outcome.stale and task.role != "recalled"):
            other = _ACTED if other.acted else _UNKNOWN
        found = [] if same is None else [same.get(read) for read in reads]
        return Basis(frozenset(reads), other.unknown or None in found, False in found, other.acted)

    def _note(self, event: e.Event) -> None:
        match event:
            case e.RunStarted():
                for found in event.found:
                    if found.reads is None:
                        self._other[GENERATED + found.id] = _UNKNOWN
                    else:
                        self._reads[GENERATED + found.id] = set(self._values.typed(found.reads, tuple[Read, ...]))
            case e.TasksReset():
                for id in event.fresh:
                    self._reads.pop(id, None)
            case e.PromptBuilt():
                self._prompts.setdefault(event.task, event)
                self._tool_calls[event.task], self._own_calls[event.task] = list(event.uses), len(event.uses)
            case e.ItemsListed():
                self._items[event.task] = event.items
            case e.ModelReplied():
                self._tool_calls[event.task], self._own_calls[event.task] = list(event.uses), len(event.uses)
            case e.ToolCallsRequested():
                self._tool_calls[event.task] += event.uses
            case e.ToolEdited():
                use = self._tool_calls[event.task][event.use]
                self._tool_calls[event.task][event.use] = ToolUse(use.id, use.tool, event.arguments)
            case e.CallStarted(kind="tool"):
                arguments = self._tool_calls[event.task][event.use].arguments
                self._calls[event.call] = (event.name, arguments, event.use >= self._own_calls[event.task])
            case e.ToolReturned() | e.CallFailed() if event.call in self._calls:
                self._note_call(event, *self._calls.pop(event.call))
            case e.ToolAnswered(refused=False, checked=False):
                if (use := self._tool_calls[event.task][event.use]).page is None:
                    self._note_other(event.task, use.tool)
            case e.RequestOpened(kind="failure"):  # A person may have given the output.
                self._other.setdefault(event.task, _UNKNOWN)

    def _note_call(self, event: e.ToolReturned | e.CallFailed, tool: str, arguments: str, for_code: bool) -> None:
        task, prompt = self._state.tasks.get(event.task), self._prompts.get(event.task)
        if isinstance(event, e.CallFailed) or task is None or not (prompt and prompt.folder and tool in FOLDER_TOOLS):
            self._note_other(event.task, tool)
            return
        if task.kind != "model":  # The task was given to another kind of worker later.
            return
        scope, values = self._scope(task), self._values
        has_item, item = item_of(self._state, task)
        if has_item and prompt.uses and prompt.uses[0].tool == "read_file":
            scope = (*scope, (str(values.get(item)),))
        message = values.typed(event.result, Message)
        result = digest(message.content, *(each.ref for each in message.attachments))
        small = self._state.model(task)[1].small
        asked = values.raw(arguments).decode()
        self._reads[task.id].add(Read(prompt.folder, scope, tool, asked, small, result, for_code))

    def _note_other(self, id: str, tool: str) -> None:
        task = self._state.tasks.get(id)
        policy = self._state.worker(task).tools.get(tool) if task else None
        if policy is None or policy.effect != "read":
            self._other[id] = _ACTED
        self._other.setdefault(id, _UNKNOWN)

    def _note_expansion(self, fan: TaskState) -> None:
        prompt = self._prompts.get(fan.children[0]) if fan.children else None
        if prompt is None or not prompt.folder or fan.id not in self._items:
            self._other[fan.id] = _UNKNOWN
        else:
            paths = digest(sorted(map(self._values.get, self._items[fan.id])))
            self._reads[fan.id].add(Read(prompt.folder, self._scope(fan), _EXPANSION, "", False, paths))

    def _scope(self, task: TaskState) -> Scope:
        packets = (self._values.typed(ref, Packet) for ref in self._state.packets(task))
        return tuple(tuple(packet.scope) for packet in packets if packet.scope)


def _merged(parts: Collection[Basis], *, acted: bool = False) -> Basis:
    reads = set[Read]().union(*(part.reads or () for part in parts))
    whole = len(reads) <= MAX_READS and all(part.reads is not None for part in parts)
    unknown, changed = any(part.unknown for part in parts), any(part.changed for part in parts)
    return Basis(frozenset(reads) if whole else None, unknown, changed, acted)


def inputs_digest(goal: Goal) -> str:
    """Identifies a run's inputs and attached files, since a result is recalled only by runs with the same."""
    return digest(json.dumps(goal.inputs, sort_keys=True), *([files_digest(goal)] if goal.files else []))


def files_digest(goal: Goal) -> str:
    return digest(*sorted((file.name, file.passages, [each.ref for each in file.images]) for file in goal.files))
