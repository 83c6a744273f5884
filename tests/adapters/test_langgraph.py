"""LangGraph graphs as workers."""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from chargehand import Budget, Worker
from tests.adapters.kit import answer, error, output, question, run, stored, team_of


def chain(state, *nodes, **options):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(**options)


def model(*texts):
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return GenericFakeChatModel(messages=(AIMessage(text, usage_metadata=usage) for text in texts))


class Essay(TypedDict, total=False):
    topic: str
    words: int
    draft: object


def write(state):
    return {"draft": f"{state['topic']} in {state.get('words')}"}


class Lasting(InMemorySaver):
    """Stands for one on a database, since it is the same object in each stretch of a run."""


class Blocking(InMemorySaver):
    async def aget_tuple(self, config):
        raise NotImplementedError


def test_messages_take_the_prompt_and_give_the_last_reply():
    llm, seen = model("Thinking", "Lisbon"), []

    def think(state, runtime):
        seen.append((state["messages"][0].content, runtime.context))
        return {"messages": [llm.invoke(state["messages"])]}

    async def reply(state):
        return {"messages": [await llm.ainvoke(state["messages"])]}

    result = run(Worker("w", agent=chain(MessagesState, think, reply)), packet={"inputs": {"a": 1}}, deps={"db": 1})
    assert (output(result), seen) == ("Lisbon", [('Do it\n\nInputs:\n{"a":1}', {"db": 1})])
    assert (result.usage.input_tokens, result.usage.output_tokens) == (200, 20)


@pytest.mark.parametrize(
    ("inputs", "shape", "expected"),
    [
        ({}, None, {"topic": "Cats", "draft": "Cats in None"}),
        ({"topic": "Dogs", "words": 5, "other": 1}, None, {"topic": "Dogs", "words": 5, "draft": "Dogs in 5"}),
        ({}, {"draft": "string"}, {"draft": "Cats in None"}),
    ],
)
def test_other_states_are_filled_by_name(inputs, shape, expected):
    assert output(run(Worker("w", agent=chain(Essay, write), output=shape), "Cats", {"inputs": inputs})) == expected


@pytest.mark.parametrize(
    ("shape", "expected"),
    [({"topic": "string"}, {"topic": "Cats"}), ({"topic": "string", "n": "integer"}, {"topic": "said", "n": 1})],
)
def test_the_output_comes_from_the_state_if_it_is_all_there_and_else_from_the_reply(shape, expected):
    class State(MessagesState):
        topic: str

    def reply(state):
        assert ("JSON" in state["messages"][0].content) == ("n" in shape)
        return {"topic": "Cats", "messages": [AIMessage('{"topic": "said", "n": 1}')]}

    assert output(run(Worker("w", agent=chain(State, reply), output=shape, attempts=1))) == expected


def test_a_model_as_state_and_a_graph_that_is_not_compiled():
    class State(BaseModel):
        length: int = 0
        objective: str

    builder = (
        StateGraph(State).add_node("count", lambda state: {"length": len(state.objective)}).set_entry_point("count")
    )
    assert output(run(Worker("w", agent=builder), "Cats")) == {"length": 4, "objective": "Cats"}


def test_the_functional_api():
    @entrypoint()
    def shout(text: str) -> str:
        return f"{text.upper()} {interrupt('Who?')}"

    shouter = Worker("w", agent=shout)
    assert question(run(shouter, "hello")) == "Who?"
    assert output(answer(shouter, "Ana")) == "HELLO Ana"


def test_a_state_that_never_stops_need_not_be_serializable():
    def lock(state):
        return {"draft": threading.Lock(), "words": 3}

    assert output(run(Worker("w", agent=chain(Essay, lock), output={"words": "integer"}))) == {"words": 3}


@pytest.mark.parametrize("saver", [None, InMemorySaver, Blocking, Lasting])
def test_an_interrupt_goes_to_a_person_and_earlier_nodes_run_once(saver, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-hunter2")
    llm, lasting = model("Draft with hunter2-hunter2"), Lasting()

    def draft(state):
        return {"messages": [llm.invoke(state["messages"])]}

    def review(state):
        said = [interrupt({"ok": "?"}), interrupt({"ok": "?"})]
        return {"messages": [AIMessage(f"{state['messages'][-1].content}: {said}")]}

    def fresh():
        checkpointer = lasting if saver is Lasting else saver and saver()
        return Worker("w", agent=chain(MessagesState, draft, review, checkpointer=checkpointer))

    assert question(run(fresh())) == '{"ok":"?"}'
    assert question(answer(fresh(), True)) == '{"ok":"?"} (question 2)'
    result = answer(fresh(), {"n": 2})
    assert (output(result), result.usage.input_tokens) == ("Draft with hunter2-hunter2: [True, {'n': 2}]", 100)
    assert b"hunter2" not in stored() and bool(lasting.storage) == (saver is Lasting)


def test_interrupts_side_by_side_and_in_a_subgraph():
    class Log(TypedDict):
        log: Annotated[list, operator.add]

    class Inner(Log):
        odd: list

    ran = []

    def prepare(state):
        ran.append("prepare")
        return {"odd": [{1: float("inf")}]}

    def inner(state):
        return {"log": [f"{interrupt('Inner?')} {state['odd']}"]}

    builder = StateGraph(Log).add_node("left", lambda state: {"log": [interrupt("Left?")]})
    builder.add_node("right", chain(Inner, prepare, inner)).add_edge(START, "left").add_edge(START, "right")
    both = Worker("w", agent=builder.compile())
    result = run(both)
    for _ in range(2):
        result = answer(both, question(result).split("?")[0].lower())
    assert {"left", "inner [{1: inf}]"} <= set(map(str, output(result)["log"])) and ran == ["prepare"]


@pytest.mark.parametrize("word", ["yes", "Not today"])
def test_a_breakpoint_needs_a_yes(word):
    gated = Worker("w", agent=chain(Essay, write, interrupt_before=["write"]))
    assert "go on to write" in question(run(gated))
    result = answer(gated, word)
    assert output(result)["draft"] == "Do it in None" if word == "yes" else word in error(result)[2]


@pytest.mark.parametrize(("saver", "runs"), [(None, 2), (Lasting, 1)])
def test_a_retry_goes_on_from_the_failed_node_of_a_graph_with_its_own_store(saver, runs):
    ran = []

    def first(state):
        ran.append("first")

    def flaky(state):
        ran.append("flaky")
        return {"words": 1 // (ran.count("flaky") - 1)}

    result = run(Worker("w", agent=chain(Essay, first, flaky, checkpointer=saver and saver()), backoff=0))
    assert (output(result)["words"], ran.count("first")) == (1, runs)


def test_an_endless_graph_is_stopped_by_the_budget_or_its_own_limit():
    llm = model(*"abcdefgh")
    builder = StateGraph(MessagesState).add_node("talk", lambda state: {"messages": [llm.invoke("Hi")]})
    graph = builder.set_entry_point("talk").add_edge("talk", "talk").compile()
    result = run(Worker("w", agent=graph, backoff=0), budget=Budget(tokens=200))
    assert ([each.kind for each in result.waiting], result.usage.input_tokens) == (["budget"], 200)

    result = team_of(Worker("w", agent=graph.with_config(recursion_limit=3))).resume("a", budget=Budget(tokens=9000))
    assert error(result)[0] == "cannot" and "Recursion limit of 3" in error(result)[2]
