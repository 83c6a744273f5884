"""Puts a packet into a LangGraph graph's state, and takes the output from it."""

from collections.abc import Collection
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from chargehand.adapters.assignment import Assignment, Wanted

_START = "__start__"
_WHOLE = "__root__"
"""The one channel of a state that has no fields."""
_TOLD_BY = ("messages", "prompt", "objective")


def has_messages(graph: Any) -> bool:
    return "messages" in _fields(graph)


def holds_output(names: Collection[str], wanted: Wanted) -> bool:
    """Whether a state with these fields has a place for the output, apart from its messages."""
    return "structured_response" in names or _has_fields(names, wanted)


def input_for(graph: Any, assignment: Assignment) -> Any:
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


def output_of(graph: Any, state: Any, wanted: Wanted) -> Any:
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


def _has_fields(names: Collection[str], wanted: Wanted) -> bool:
    return any(each in names for each in wanted.fields) and all(each in names for each in wanted.required)


def _fields(graph: Any) -> dict[str, Any]:
    """The channels of its input, by name. A graph of the functional API has none."""
    builder = getattr(graph, "builder", None)
    fields = builder.schemas[builder.input_schema] if builder else {}
    return {name: each for name, each in fields.items() if name in builder.channels} if builder else {}
