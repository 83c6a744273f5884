"""Runs a LangGraph graph, and takes its interrupts to a person.

A LangGraph checkpointer for one attempt, which becomes JSON when its graph stops for a person.

Puts a packet into a LangGraph graph's state, and takes the output from it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self

import ormsgpack
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from chargehand.adapters.base import AgentRequirements, AgentTask
from chargehand.contracts.errors import Cannot
from chargehand.store.blobs import encode

_START = "__start__"
_WHOLE = "__root__"
"""The one channel of a state that has no fields."""
_TOLD_BY = ("messages", "prompt", "objective")


class LangGraphAdapter:
    description = place = ""
    counts_turns = False

    def __init__(self, graph: Any) -> None:
        self._graph = graph.compile() if isinstance(graph, StateGraph) else graph

    def replies_in_text(self, wanted: AgentRequirements) -> bool:
        return has_messages(self._graph) and not holds_output(self._graph.channels, wanted)

    def identity(self) -> Iterator[object]:
        yield "langgraph"
        yield from _structure(self._graph)

    async def run(self, assignment: AgentTask) -> Any:
        config: Any = {"configurable": {"thread_id": assignment.key}}
        graph, saver = self._graph, None
        if not await _has_lasting_saver(graph, config):
            saver = await CheckpointSaver.of(assignment.kept.get("saved"))
            graph = graph.copy({"checkpointer": saver})
        while True:
            start = await _start(graph, config, assignment)
            try:
                state = await graph.ainvoke(
                    start,
                    config | {"callbacks": [_UsageCallback(assignment)]},
                    context=assignment.task.deps,
                    durability="exit" if saver else None,
                )
            except GraphRecursionError as error:
                raise Cannot(str(error).splitlines()[0]) from None
            interrupts = state.get("__interrupt__", ()) if isinstance(state, dict) else ()
            if not interrupts and not (await graph.aget_state(config)).next:
                return output_of(graph, state, assignment.wanted)
            questions = {
                each.id: each.value if isinstance(each.value, str) else _text(each.value) for each in interrupts
            }
            assignment.keep(questions=questions, saved=saver and await saver.dump())


class _UsageCallback(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self, assignment: AgentTask) -> None:
        self._assignment = assignment
        self._models: dict[object, str | None] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        self._assignment.afford()
        about = details.get("metadata") or {}
        provider, name = about.get("ls_provider"), about.get("ls_model_name")
        self._models[details["run_id"]] = f"{provider}:{name}" if provider and name else None

    def on_llm_start(self, serialized: Any, prompts: Any, **details: Any) -> None:
        self.on_chat_model_start(serialized, prompts, **details)

    def on_llm_end(self, response: Any, **details: Any) -> None:
        first = next((each for choices in response.generations for each in choices), None)
        usage = getattr(getattr(first, "message", None), "usage_metadata", None) or {}
        model = self._models.pop(details["run_id"], None)
        self._assignment.task.spend(usage.get("input_tokens", 0), usage.get("output_tokens", 0), model=model)


async def _has_lasting_saver(graph: Any, config: Any) -> bool:
    """One that keeps its state in memory would lose it with the process, and one that isn't async can't be used."""
    saver = graph.checkpointer
    if isinstance(saver, BaseCheckpointSaver) and type(saver) is not InMemorySaver:
        with suppress(NotImplementedError):
            await saver.aget_tuple(config)
            return True
    return False


async def _start(graph: Any, config: Any, assignment: AgentTask) -> Any:
    """The graph's input, or what makes it go on from where it is."""
    if questions := assignment.kept.get("questions"):
        return Command(resume={id: assignment.ask(question) for id, question in questions.items()})
    snapshot = await graph.aget_state(config)
    if snapshot.created_at is None:
        return input_for(graph, assignment)
    # After a crash, a graph with breakpoints may be at one that no checkpoint of ours tells of.
    gated = snapshot.next and (assignment.kept or graph.interrupt_before_nodes or graph.interrupt_after_nodes)
    if gated and (refusal := assignment.refusal(f"the graph to go on to {', '.join(snapshot.next)}")):
        raise Cannot(refusal)
    return None


def _text(value: object) -> str:
    try:
        return encode(value)
    except ValueError:
        return str(value)


def _structure(graph: Any) -> Iterator[object]:
    for name, node in graph.nodes.items():
        yield name, _code(node.bound)
    if builder := getattr(graph, "builder", None):
        yield sorted(builder.channels), sorted(builder.edges), sorted(builder.waiting_edges)
        yield [(start, _code(each.path)) for start, branches in builder.branches.items() for each in branches.values()]


def _code(runnable: Any) -> object:
    if isinstance(runnable, Pregel):
        return list(_structure(runnable))
    if tools := getattr(runnable, "tools_by_name", None):
        return [(name, _code(each)) for name, each in tools.items()]
    return next(filter(None, (getattr(runnable, name, None) for name in ("func", "afunc", "coroutine"))), runnable)


class _CopySerializer:
    """Serializes nothing, since a graph that never stops may hold anything, as it could with no checkpointer."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "copy", _copy(obj)

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return _copy(data[1])


def _copy(value: Any) -> Any:
    """A running graph changes what it has loaded. What can't be copied, such as a lock, is shared."""
    if type(value) is dict:
        return {key: _copy(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    with suppress(Exception):
        return deepcopy(value)
    return value


class CheckpointSaver(InMemorySaver):
    @classmethod
    async def of(cls, dumped: Any) -> Self:
        saver = cls(serde=_CopySerializer())
        entries = JsonPlusSerializer().loads_typed(("msgpack", _pack(dumped))) if dumped else ()
        for config, parent, checkpoint, metadata, writes in entries:
            top: Any = {
                "configurable": {key: value for key, value in config["configurable"].items() if key != "checkpoint_id"}
            }
            await saver.aput(parent or top, checkpoint, metadata, checkpoint["channel_versions"])
            by_task = defaultdict(list)
            for task, channel, value in writes:
                by_task[task].append((channel, value))
            for task, values in by_task.items():
                await saver.aput_writes(config, values, task)
        return saver

    async def dump(self) -> Any:
        """As data and not as bytes, so that the journal can find the secrets in it."""
        entries = [
            (each.config, each.parent_config, each.checkpoint, each.metadata, each.pending_writes or [])
            async for each in self.alist(None)
        ]
        try:
            return _plain(_unpack(JsonPlusSerializer().dumps_typed(entries[::-1])[1]))
        except TypeError as error:
            raise Cannot(f"The graph stopped for a person, but its state can't be saved: {error}") from None


class _Extension:
    def __init__(self, code: int, data: bytes) -> None:
        self.code, self.value = code, _unpack(data)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _plain(value: Any) -> Any:
    if isinstance(value, _Extension):
        return {"code": value.code, "value": _plain(value.value)}
    if isinstance(value, dict):
        return {"pairs": _plain(list(value.items()))}
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, float):  # JSON has no infinity.
        return {"float": repr(value)}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _pack(plain: Any) -> bytes:
    return ormsgpack.packb(_packable(plain), option=ormsgpack.OPT_NON_STR_KEYS)


def _packable(plain: Any) -> Any:
    match plain:
        case {"code": code, "value": value}:
            return ormsgpack.Ext(code, _pack(value))
        case {"pairs": pairs}:
            return dict(_packable(pairs))
        case {"bytes": text}:
            return text.encode("latin-1")
        case {"float": text}:
            return float(text)
    return tuple(map(_packable, plain)) if isinstance(plain, list) else plain


def has_messages(graph: Any) -> bool:
    return "messages" in _fields(graph)


def holds_output(names: Collection[str], wanted: AgentRequirements) -> bool:
    """Whether a state with these fields has a place for the output, apart from its messages."""
    return "structured_response" in names or _has_fields(names, wanted)


def input_for(graph: Any, assignment: AgentTask) -> Any:
    task, fields = assignment.task, _fields(graph)
    message = HumanMessage(assignment.prompt, id=assignment.key)
    if not fields or _WHOLE in fields:
        kind = graph.channels[_WHOLE if fields else _START].ValueType
        if kind is str:
            return assignment.prompt
        return [message] if getattr(kind, "__origin__", kind) is list else task.inputs or assignment.packet
    # Later ones win, so what the plan gave by name comes last. An `id` in a state is rarely the task's.
    offered = {
        name: value for name, value in assignment.packet.items() if name != "id" and value not in (None, "", [], {})
    }
    offered |= {"prompt": assignment.prompt, "messages": [message], **task.results, **task.inputs}
    offered |= task.item if isinstance(task.item, dict) else {}
    given = {name: offered[name] for name in fields if name in offered}
    first = next(iter(fields))
    if not given.keys() & _TOLD_BY and first not in given and fields[first].ValueType in (str, str | None):
        given[first] = task.item if isinstance(task.item, str) else assignment.prompt
    return given


def output_of(graph: Any, state: Any, wanted: AgentRequirements) -> Any:
    if isinstance(state, list) and state and isinstance(state[-1], BaseMessage):
        return str(state[-1].text)
    if not isinstance(state, dict):
        return state
    if state.get("structured_response") is not None:
        return state["structured_response"]
    if _has_fields(state, wanted):
        return {name: state[name] for name in wanted.fields if name in state}
    last = state["messages"][-1] if isinstance(state.get("messages"), list) and state["messages"] else None
    if isinstance(last, HumanMessage):
        return {name: value for name, value in state.items() if name != "messages"}
    if isinstance(last, BaseMessage):
        return str(last.text)
    # With no `add_messages`, they stay as the graph's nodes wrote them.
    if isinstance(last, dict) and "content" in last:
        return last["content"]
    return state if last is None else last[-1] if isinstance(last, tuple) else last


def _has_fields(names: Collection[str], wanted: AgentRequirements) -> bool:
    return any(each in names for each in wanted.fields) and all(each in names for each in wanted.required)


def _fields(graph: Any) -> dict[str, Any]:
    """The channels of its input, by name. A graph of the functional API has none."""
    builder = getattr(graph, "builder", None)
    fields = builder.schemas[builder.input_schema] if builder else {}
    return {name: each for name, each in fields.items() if name in builder.channels} if builder else {}
