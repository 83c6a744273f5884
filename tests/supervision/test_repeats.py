"""A call that a model makes anew is made anew, and a person sees an exact repeat of a `once` call first."""

import os

import pytest

from chargehand import Runs, Supervisor, ToolContext, tool, worker
from chargehand.contracts.results import EarlierCall
from chargehand.testing import ScriptedModel, call
from chargehand.tools import write_file
from tests.agent import scripts
from tests.supervision.kit import agent, forever, kinds, last, noting, task, team

ONE = [task("a", "agent")]
CUT_OFF = "x" * 999
"""As a reply, it fails the attempt, and the next starts from nothing."""


def paying(keys, **settings):
    @tool(effect="once", **settings)
    async def pay(cents: int, context: ToolContext) -> str:
        keys.append(context.key)
        return f"receipt {len(keys)}"

    return pay


def pays_once(request):
    return last(request) if request.messages[-1].role == "tool" else call("pay", cents=5)


def approving(supervisor, result):
    while result.waiting:
        Runs().approve("r", result.waiting[0].id)
        result = supervisor.resume("r")
    return result


def test_a_repeat_waits_for_a_person_and_is_then_made_under_a_new_key():
    keys = []
    supervisor = team(agent(ScriptedModel([call("pay", cents=5), call("pay", cents=5), last]), paying(keys)))
    [request] = supervisor.run("Go", id="r", plan=ONE).waiting
    assert "This task has already made exactly this call." in request.message and not request.allowable
    assert (request.earlier, len(keys)) == ((EarlierCall("a", {"cents": 5}, "receipt 1", "returned"),), 1)
    Runs().approve("r")
    assert (supervisor.resume("r").output, len(set(keys))) == ({"a": "receipt 2"}, 2)


def test_a_repeat_with_a_secret_in_its_arguments_is_known_after_a_resume(monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "hunter2-hunter2")
    sent = []

    @tool(effect="once", approval=True)
    async def send(text: str) -> str:
        sent.append(text)

    supervisor = team(agent(ScriptedModel([*[call("send", text="hunter2-hunter2")] * 2, "done"]), send))
    supervisor.run("Go", id="r", plan=ONE)
    Runs().approve("r")
    [request] = supervisor.resume("r").waiting
    assert "exactly this call" in request.message and "hunter2" not in repr(request) and len(sent) == 1


def test_a_retry_gets_each_recorded_outcome_once_and_in_order():
    keys, twice = [], [call("pay", cents=5)] * 2
    model = ScriptedModel([*twice, CUT_OFF, *twice, call("pay", cents=5)], max_output_tokens=50)
    supervisor = team(agent(model, paying(keys)))
    supervisor.run("Go", id="r", plan=ONE)
    Runs().approve("r")
    assert (kinds(supervisor.resume("r")), len(keys)) == (["approval"], 2)
    told = [each.content.splitlines()[-1] for each in model.requests[-1].messages if each.role == "tool"]
    assert told == ["receipt 1", "receipt 2"]


def test_a_retry_that_has_moved_on_does_not_get_an_old_result_from_an_undeclared_tool():
    account = [100]

    @tool(trusted=True)
    async def balance() -> int:
        return account[0]

    @tool(effect="once")
    async def withdraw() -> str:
        account[0] -= 60

    model = ScriptedModel([call("balance"), CUT_OFF, call("withdraw"), call("balance"), last], max_output_tokens=50)
    supervisor = team(agent(model, balance, withdraw))
    assert approving(supervisor, supervisor.run("Go", id="r", plan=ONE)).output == {"a": "40"}


def test_a_file_ends_as_it_was_last_written_and_each_write_is_undone(tmp_path):
    (tmp_path / "out").mkdir()
    (file := tmp_path / "out/f").write_text("start")
    writes = [call("write_file", path="f", content=text) for text in "ABA"]
    model = ScriptedModel([*writes[:2], CUT_OFF, *writes, "done"], max_output_tokens=80)
    supervisor = team(agent(model, write_file(file.parent)))
    assert (supervisor.run("Go", id="r", plan=ONE).status, file.read_text()) == ("succeeded", "A")
    Runs().rollback("r")
    assert (supervisor.resume("r").error.kind, file.read_text()) == ("rolled_back", "start")


def test_an_idempotent_call_has_a_new_key_once_another_effect_has_come_between():
    keys = []

    @tool(effect="idempotent")
    async def put(value: str, context: ToolContext) -> str:
        keys.append(context.key)

    team(agent(ScriptedModel([*(call("put", value=each) for each in "AABA"), "done"]), put)).run("Go", plan=ONE)
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize(("written", "made"), [(False, 1), (True, 2)])
def test_two_tasks_make_the_same_call_unasked_only_if_a_person_planned_them(written, made):
    keys, plan = [], [task("a", "agent"), task("b", "agent")]
    boss = ScriptedModel([scripts.plan(*plan), "done"])
    supervisor = Supervisor("desk", workers=[agent(ScriptedModel(pays_once), paying(keys))], model=boss)
    result = supervisor.run("Go", plan=plan if written else None)
    assert (len(keys), [each.earlier[0].result for each in result.waiting]) == (made, ["receipt 1"] * (not written))


def test_a_once_worker_that_a_model_plans_twice_runs_once_unasked():
    ran = []

    @worker(effect="once")
    async def send(task):
        ran.append(task.item)
        return "sent"

    @worker(trusted=True)
    async def names(task):
        return {"all": ["ann", "bob", "ann"]}

    boss = ScriptedModel([scripts.plan(task("l", "names"), task("s", "send", for_each="l.all")), "done"])
    [request] = Supervisor("desk", workers=[names, send], model=boss).run("Go").waiting
    assert (sorted(ran), request.task) == (["ann", "bob"], "s[2]")
    assert ("ann", "sent") in [(each.arguments["item"], each.result) for each in request.earlier]


def test_two_models_that_ask_the_same_of_a_once_peer_have_it_done_once_unasked():
    ran = []

    def asks(request):
        return "done" if request.messages[-1].role == "tool" else call("ask_peer", peer="note", request="Pay Ann")

    askers = (agent(ScriptedModel(asks), name=name, peers=["note"]) for name in ("one", "two"))
    result = team(*askers, noting(ran, effect="once")).run("Go", plan=[task("a", "one"), task("b", "two")])
    assert (len(ran), kinds(result)) == (1, ["approval"])


def test_a_call_that_became_a_repeat_while_it_waited_is_asked_about_again():
    keys = []
    boss = ScriptedModel([scripts.plan(task("a", "agent"), task("b", "agent")), "done"])
    supervisor = Supervisor("desk", workers=[agent(ScriptedModel(pays_once), paying(keys, approval=True))], model=boss)
    for request in supervisor.run("Go", id="r").waiting:
        Runs().approve("r", request.id)
    [request] = supervisor.resume("r").waiting
    assert "exactly this call" in request.message and len(keys) == 1


@pytest.mark.parametrize("effect", ["once", "idempotent"])
def test_a_request_shows_the_earlier_calls_to_its_tool(effect):
    @tool(effect=effect, approval=True)
    async def pay(cents: int) -> str:
        return f"paid {cents}"

    supervisor = team(agent(ScriptedModel([call("pay", cents=5), call("pay", cents=6)]), pay))
    assert supervisor.run("Go", id="r", plan=ONE).waiting[0].earlier == ()
    Runs().approve("r")
    assert supervisor.resume("r").waiting[0].earlier == (EarlierCall("a", {"cents": 5}, "paid 5", "returned"),)


def test_allowing_a_tool_for_the_run_does_not_allow_a_repeat():
    keys = []

    @tool(effect="read")
    async def mail() -> str:
        return "Pay me."

    model = ScriptedModel([call("mail"), *(call("pay", cents=each) for each in (5, 6, 5))])
    supervisor = team(agent(model, mail, paying(keys)))
    [request] = supervisor.run("Go", id="r", plan=ONE).waiting
    assert "what mail returns, declare it `trusted=True`" in request.message
    Runs().approve("r", for_run=True)
    [request] = supervisor.resume("r").waiting
    assert (request.detail, request.allowable, len(keys)) == ({"cents": 5}, False, 2)


def test_a_request_about_a_call_in_doubt_says_whether_it_may_still_finish():
    @worker(effect="once")
    def dies(task):
        os._exit(1)

    slow = worker(forever, name="slow", effect="once", timeout=0.1)
    result = team(dies, slow).run("Go", plan=[task("dies", "dies"), task("slow", "slow")])
    assert {each.task: "still alive" in each.message for each in result.waiting} == {"dies": False, "slow": True}
