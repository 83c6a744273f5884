"""Each effect is undone once, across a run and its forks, and a run says that it is rolled back only if it is."""

import asyncio

import pytest

from chargehand import ConfigError, Memory, Runs, tool, worker
from chargehand.testing import ScriptedModel, call
from tests.supervision.kit import agent, by_id, forever, kinds, noting, sql, task, team, until

PLAN = [task("pay", "charge"), task("send", "ship", after=["pay"])]


def shop(log, failing=(), before_refund=None, effect="once", **settings):
    async def refund(task, output):
        if before_refund:
            await before_refund()
        log.append("refund")

    charge = noting(log, "charge", effect=effect, undo=refund)
    return team(charge, noting(log, "ship", failing, attempts=1), plan=PLAN, **settings)


def forked(supervisor):
    supervisor.run("Go", id="r")
    assert supervisor.resume(Runs().fork("r", "send", new_id="f")).status == "succeeded"


@pytest.mark.parametrize("effect", ["once", "idempotent"])
@pytest.mark.parametrize(("first", "other"), [("r", "f"), ("f", "r")])
def test_what_one_run_undoes_the_other_shows_and_does_not_undo(first, other, effect):
    log = []
    forked(supervisor := shop(log, effect=effect))
    Runs().rollback(first)
    supervisor.resume(first)
    shown = Runs().show(other)
    assert (shown.status, shown.error.kind, by_id(shown)["pay"].rolled_back) == ("partial", "undone", True)
    assert {each.id: each.status for each in Runs().list()} == {first: "cancelled", other: "partial"}
    with pytest.raises(ConfigError, match="already undone"):
        Runs().rollback(other)
    assert log.count("refund") == 1


def test_a_fork_does_not_go_on_from_what_was_undone_until_a_retry_does_it_again():
    log = []
    supervisor = shop(log)
    supervisor.run("Go", id="r")
    Runs().fork("r", "send", new_id="f")
    Runs().rollback("r")
    supervisor.resume("r")
    assert by_id(Runs().show("f"))["pay"].rolled_back
    assert (supervisor.resume("f").error.kind, log) == ("undone", ["pay", "send", "refund"])
    Runs().retry("f")
    assert (supervisor.resume("f").status, log[3:]) == ("succeeded", ["pay", "send"])


def test_effects_that_a_run_and_its_fork_each_had_are_each_undone():
    log, failing = [], {"first"}

    async def refund(task, output):
        log.append("refund")

    supervisor = team(noting([], failing=failing, attempts=1), noting(log, "charge", effect="once", undo=refund))
    supervisor.run("Go", id="r", plan=[task("first", "note"), task("pay", "charge", after=["first"])])
    failing.clear()
    Runs().fork("r", "first", new_id="f")
    Runs().retry("r")
    for step in (supervisor.resume, Runs().rollback, supervisor.resume):
        for id in "rf":
            step(id)
    assert log == ["pay", "pay", "refund", "refund"]


def test_what_a_fork_undid_before_the_store_kept_claims_is_not_undone_again(tmp_path):
    log, store = [], tmp_path / "store"
    supervisor, runs = shop(log), Runs(store)
    supervisor.run("Go", id="r", store=store)
    runs.fork("r", "send", new_id="f")
    runs.rollback("r")
    supervisor.resume("r", store=store)
    sql(store, "DELETE FROM undos")
    sql(store, "DELETE FROM inbox WHERE body LIKE '%undone%'")
    runs.rollback("f")
    assert (supervisor.resume("f", store=store).error.kind, log.count("refund")) == ("rolled_back", 1)


def test_a_run_whose_work_was_undone_leaves_nothing_in_memory():
    async def refund(task, output):
        pass

    workers = noting([], "charge", effect="once", undo=refund), agent(ScriptedModel({"": "Sent."}), name="ship")
    supervisor = team(*workers, plan=PLAN, memory=True)
    supervisor.run("Go", id="r")
    Runs().fork("r", "send", new_id="f")
    assert {each.run for each in Memory().list()} == {"r"}
    Runs().rollback("f")
    supervisor.resume("f")
    assert "r" not in {each.run for each in Memory().list()}


def test_two_rollbacks_at_once_undo_it_once():
    log = []

    async def slowly():
        await until(lambda: all(each.status == "running" for each in Runs().list()))
        await asyncio.sleep(0.2)

    async def both():
        return await asyncio.gather(supervisor.aresume("r"), supervisor.aresume("f"))

    forked(supervisor := shop(log, before_refund=slowly))
    for id in "rf":
        Runs().rollback(id)
    assert ([each.error.kind for each in asyncio.run(both())], log.count("refund")) == (["rolled_back"] * 2, 1)


def test_an_undo_that_failed_in_one_run_is_tried_in_the_other_only_on_a_persons_approval():
    log, errors = [], [OSError("the bank is down")]

    async def once_broken():
        if errors:
            raise errors.pop()

    forked(supervisor := shop(log, before_refund=once_broken))
    for id in "rf":
        Runs().rollback(id)
        assert kinds(result := supervisor.resume(id)) == ["undo_failed"]
    assert 'Run "r"' in result.waiting[0].message and "refund" not in log
    for id in "fr":
        Runs().approve(id)
        assert supervisor.resume(id).error.kind == "rolled_back"
    assert log.count("refund") == 1


@pytest.mark.parametrize("kind", ["tool", "worker"])
def test_an_effect_that_a_person_confirmed_is_undone_with_what_they_said(kind):
    undone = []

    async def undo_tool(result):
        undone.append(result)

    async def undo_task(task, output):
        undone.append(output)

    @tool(effect="once", timeout=0.1, undo=undo_tool)
    async def pay() -> dict:
        await forever()

    function = worker(forever, name="agent", effect="once", timeout=0.1, undo=undo_task)
    supervisor = team(agent(ScriptedModel([call("pay"), "done"]), pay) if kind == "tool" else function)
    supervisor.run("Go", id="r", plan=[task("a", "agent")])
    Runs().answer("r", value={"charge": 7})
    assert supervisor.resume("r").status == "succeeded"
    Runs().rollback("r")
    result = supervisor.resume("r")
    assert (undone, result.error.kind, result.tasks[0].rolled_back) == ([{"charge": 7}], "rolled_back", True)


@pytest.mark.parametrize("effect", ["once", "idempotent"])
def test_a_rollback_names_what_has_no_undo(effect):
    async def refund(result):
        pass

    @tool(effect="once", undo=refund)
    async def pay() -> str:
        return "paid"

    @tool(effect=effect)
    async def mail() -> str:
        return "sent"

    supervisor = team(agent(ScriptedModel([call("pay"), call("mail"), "done"]), pay, mail))
    supervisor.run("Go", id="r", plan=[task("a", "agent")])
    Runs().rollback("r")
    result = supervisor.resume("r")
    assert (result.error.kind, result.tasks[0].rolled_back) == ("rollback_incomplete", False)
    assert '"mail" in task "a", which has no undo' in result.error.message


def test_a_rollback_whose_undo_was_given_up_is_incomplete():
    async def broken():
        raise OSError("the bank is down")

    supervisor = shop([], before_refund=broken)
    supervisor.run("Go", id="r")
    Runs().rollback("r")
    supervisor.resume("r")
    Runs().deny("r")
    assert (
        supervisor.resume("r").error.message == 'The rollback is incomplete. Not undone: task "pay", whose undo failed.'
    )
