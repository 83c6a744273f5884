"""Code gets values as they were given, while models and the store see no secret."""

import os
import stat

import pytest

from chargehand import Runs, Verdict, Worker, tool, worker
from chargehand.contracts.errors import StoreError
from chargehand.testing import ScriptedModel, call
from tests.store.kit import stored
from tests.supervision.kit import agent, by_id, last, task, team

SECRET = "made-up-4f9a7c21"
TOKENS = [f"ghp_{letter * 36}" for letter in "ABC"]
DATA = {"text": f'a "{SECRET}"\nb', "owners": dict(zip(TOKENS, ("ann", "bob", "cy"), strict=True))}


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)


@worker
def find(task):
    return DATA


@worker
def echo(task):
    return [task.inputs, task.item, task.results.get("a")]


def leaks(where):
    text = where if isinstance(where, str) else stored(where).decode(errors="replace")
    return [each for each in (SECRET, *TOKENS) if each in text]


def paused():
    supervisor = team(find, echo, Worker("editor", person=True))
    plan = [task("a", "find"), task("p", "editor"), task("b", "echo", after=["a", "p"], inputs={"own": SECRET})]
    assert supervisor.run("Go", id="r", plan=plan).status == "waiting"
    return supervisor


def test_inputs_items_and_outputs_reach_code_and_the_caller_whole(location):
    @worker
    def listing(task):
        return TOKENS

    plan = [task("a", "find"), task("l", "listing"), task("b", "echo", after=["a"], for_each="l")]
    result = team(find, listing, echo).run("Go", id="r", plan=plan, inputs={"given": SECRET})
    assert result.output["b"] == [[{"given": SECRET}, each, DATA] for each in TOKENS]
    assert Runs().show("r").output == result.output
    assert not leaks(location)


def test_a_model_sees_no_secret_and_every_key(location):
    model = ScriptedModel([last])
    result = team(find, agent(model)).run("Go", plan=[task("a", "find"), task("b", "agent", after=["a"])])
    assert not leaks(str(model.requests))
    assert all(name in result.output["b"] for name in ("ann", "bob", "cy"))


def test_a_resume_without_the_variable_gets_the_same_values_and_records_no_secret(location, monkeypatch):
    supervisor = paused()
    Runs().answer("r", value=f"use {SECRET}")
    assert not leaks(location)
    monkeypatch.delenv("SHOP_TOKEN")
    result = supervisor.resume("r")
    assert result.output["b"] == [{"own": SECRET}, None, DATA] and by_id(result)["p"].output == f"use {SECRET}"
    assert not leaks(location)


def test_a_run_stops_without_its_key_and_goes_on_with_it(tmp_path, monkeypatch):
    supervisor, key = paused(), tmp_path / "store/seal.key"
    assert stat.S_IMODE(os.stat(key).st_mode) == 0o600
    text = key.read_text()
    key.unlink()
    Runs().answer("r", value="fine")
    with pytest.raises(StoreError, match=r"seal\.key.*CHARGEHAND_SEAL_KEY"):
        supervisor.resume("r")
    monkeypatch.setenv("CHARGEHAND_SEAL_KEY", text)
    assert supervisor.resume("r").output["b"][2] == DATA


def test_a_tool_its_guardrail_and_its_undo_get_what_the_model_wrote(location):
    seen = []

    async def take_back(result, code):
        seen.append(("undo", result, code))

    @tool(effect="once", undo=take_back)
    async def issue(code: str) -> dict:
        seen.append(("call", code))
        return {"token": code}

    async def look(arguments):
        seen.append(("guardrail", arguments["code"]))
        return Verdict.rewrite(arguments)

    model = ScriptedModel([*(call("issue", code=each) for each in TOKENS[:2]), "done"])
    supervisor = team(agent(model, issue, guardrails={"arguments": [look]}))
    assert supervisor.run("Go", id="r", plan=[task("a", "agent")]).status == "succeeded"
    Runs().rollback("r")
    supervisor.resume("r")
    made = [(point, each) for each in TOKENS[:2] for point in ("guardrail", "call")]
    assert seen == [*made, *(("undo", {"token": each}, each) for each in TOKENS[1::-1])]
    assert not leaks(location) and not leaks(str(model.requests))


def test_what_a_person_leaves_alone_in_an_edit_keeps_its_secrets():
    seen = []

    @tool(approval=True)
    async def save(text: str, copies: int) -> None:
        seen.append((text, copies))

    supervisor = team(agent(ScriptedModel([call("save", text=f"port=1\nkey={SECRET}", copies=1), "done"]), save))
    [request] = supervisor.run("Go", id="r", plan=[task("a", "agent")]).waiting
    Runs().answer("r", value={"text": request.detail["text"].replace("=1", "=2"), "copies": 3})
    supervisor.resume("r")
    assert seen == [(f"port=2\nkey={SECRET}", 3)]


def test_the_only_tasks_output_is_passed_through_a_supervisor_whole():
    result = team(find, echo, model=ScriptedModel([{"tasks": [task("a", "find")]}])).run("Go")
    assert result.output == DATA


def test_a_result_too_large_to_keep_says_so(monkeypatch):
    monkeypatch.setattr("chargehand.store.blobs.LARGEST", 2**20)

    @tool(effect="once")
    async def dump() -> str:
        return "word " * 2**19

    model = ScriptedModel([call("dump"), "done"])
    result = team(agent(model, dump)).run("Go", plan=[task("a", "agent")])
    assert not result.waiting
    assert 'Tool "dump" ran, but its result of 2 MB is too large to keep' in last(model.requests[1])
