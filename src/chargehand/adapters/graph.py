"""Runs a LangGraph graph, and takes its interrupts to a person."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from chargehand.adapters.assignment import Assignment, Wanted
from chargehand.adapters.graph_saver import Saver
from chargehand.adapters.graph_state import has_messages, holds_output, input_for, output_of
from chargehand.contracts.errors import Cannot
from chargehand.store.values import encode


class Graph:
    description = place = ""
    counts_turns = False

    def __init__(self, graph: Any) -> None:
        self._graph = graph.compile() if isinstance(graph, StateGraph) else graph

    def replies_in_text(self, wanted: Wanted) -> bool:
        return has_messages(self._graph) and not holds_output(self._graph.channels, wanted)

    def identity(self) -> Iterator[object]:
        yield "langgraph"
        yield from _structure(self._graph)

    async def run(self, assignment: Assignment) -> Any:
        config: Any = {"configurable": {"thread_id": assignment.key}}
        graph, saver = self._graph, None
        if not await _has_lasting_saver(graph, config):
            saver = await Saver.of(assignment.kept.get("saved"))
            graph = graph.copy({"checkpointer": saver})
        while True:
            start = await _start(graph, config, assignment)
            try:
                state = await graph.ainvoke(
                    start,
                    config | {"callbacks": [_Meter(assignment)]},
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


class _Meter(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    def __init__(self, assignment: Assignment) -> None:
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


async def _start(graph: Any, config: Any, assignment: Assignment) -> Any:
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
