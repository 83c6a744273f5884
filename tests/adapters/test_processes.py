"""What must hold from one process to the next."""

import subprocess
import sys

BOTS = """
from typing import Literal

import agents
import pydantic_ai
from langgraph.graph import MessagesState, StateGraph
from pydantic import BaseModel


class Verdict(BaseModel):
    word: Literal["good", "bad"]


def look(word: str) -> bool:
    return word in {"a", "b", "c", "d"}


typed = pydantic_ai.Agent("test", instructions=lambda: "Judge.", tools=[look], output_type=[list[Verdict], str])
handing = agents.Agent(name="one", instructions=lambda *_: "Judge.", tools=[agents.function_tool(look)])
handing.handoffs.append(agents.Agent(name="two", handoffs=[handing], output_type=Verdict))
graph = StateGraph(MessagesState).add_sequence([(name, look) for name in "abcdef"]).set_entry_point("a")
graph.add_conditional_edges("f", look, ["a", "b"])


async def ask(task):
    return task.ask("Go on?")
"""
TEAM = """
workers:
  ask: {function: "bots:ask"}
  typed: {agent: "bots:typed"}
  handing: {agent: "bots:handing"}
  graph: {agent: "bots:graph"}
plan:
  tasks:
    - {id: ask, worker: ask, objective: Ask}
    - {id: a, worker: typed, objective: Go, after: [ask]}
    - {id: b, worker: handing, objective: Go, after: [ask]}
    - {id: c, worker: graph, objective: Go, after: [ask]}
"""


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def test_an_agent_is_the_same_in_another_process_until_its_code_changes(tmp_path, monkeypatch):
    (tmp_path / "bots.py").write_text(BOTS)
    (tmp_path / "team.yaml").write_text(TEAM)
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    done = python(tmp_path, "-m", "chargehand", "run", "team.yaml", "Go", "--id", "a")
    assert done.returncode == 3, done.stderr

    from chargehand import load_team

    def changes(name, code):
        (tmp_path / name).mkdir()
        (tmp_path / name / "bots.py").write_text(code)
        (tmp_path / name / "team.yaml").write_text(TEAM)
        updates = []
        load_team(tmp_path / name / "team.yaml").resume("a", watch=updates.append)
        return [each.message.split('"')[1] for each in updates if "team changed" in each.message]

    assert changes("same", BOTS) == []
    assert changes("other", BOTS.replace('"d"}', '"e"}').replace('name="two"', 'name="three"')) == [
        "typed",
        "handing",
        "graph",
    ]


def test_one_library_does_not_load_the_others(tmp_path):
    code = (
        "import sys, chargehand, pydantic_ai; chargehand.Worker('w', agent=pydantic_ai.Agent('test'));"
        "print(sorted({'agents', 'langgraph', 'langchain_core', 'a2a'} & sys.modules.keys()))"
    )
    assert python(tmp_path, "-c", code).stdout == "[]\n"


KEEPING = """
import chargehand, pydantic_ai

kept = []


async def rows():
    try:
        yield 1
        yield 2
    finally:
        print("closed")


async def read(task):
    kept[:] = kept or [rows()]
    return await anext(kept[0])


agent = chargehand.Worker("agent", agent=pydantic_ai.Agent("test"))
chargehand.Supervisor("t", workers=[agent]).run("Go")
for _ in range(2):
    print(chargehand.Supervisor("t", workers=[chargehand.Worker("read", function=read)]).run("Go").output)
"""


def test_async_generators_last_as_long_as_an_agents_loop_and_are_closed_at_exit(tmp_path):
    done = python(tmp_path, "-c", KEEPING)
    assert (done.stdout.split(), done.stderr) == (["1", "2", "closed"], "")
