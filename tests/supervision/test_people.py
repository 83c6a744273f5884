"""Every kind of request, and the messages that people leave for a run."""

import asyncio

import pytest

from chargehand import ConfigError, Runs, Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call
from tests.supervision.kit import (
    agent,
    by_id,
    forever,
    kinds,
    last,
    noting,
    printed,
    script,
    statuses,
    task,
    team,
    until,
)

ONE = [task("a", "agent")]


def refunder(refunded, cents=5):
    @tool(approval=True)
    async def refund(cents: int) -> str:
        refunded.append(cents)
        return f"refunded {cents}"

    return agent(ScriptedModel([call("refund", cents=cents), last]), refund)


def test_siblings_go_on_while_one_waits_for_approval_and_none_reruns():
    refunded, ran = [], []
    supervisor = team(refunder(refunded), noting(ran), concurrency=1)
    paused = supervisor.run("Go", id="r", plan=[*ONE, task("b", "note"), task("c", "note", after=["b"])])
    [request] = paused.waiting
    assert (request.kind, request.task, request.tool, request.detail) == ("approval", "a", "refund", {"cents": 5})
    assert (statuses(paused), refunded) == ({"a": "waiting", "b": "succeeded", "c": "succeeded"}, [])

    assert Runs().approve("r") == request.id
    assert kinds(Runs().show("r")) == ["resume"]
    assert (supervisor.resume("r").status, refunded, ran) == ("succeeded", [5], ["b", "c"])


def test_a_refused_call_is_not_made_and_the_model_is_told_why():
    refunded = []
    supervisor = team(refunder(refunded))
    supervisor.run("Go", id="r", plan=ONE)
    Runs().deny("r", note="Too much.")
    assert (supervisor.resume("r").output["a"], refunded) == ("Error: A person refused this call: Too much.", [])


def test_edited_arguments_are_checked_and_then_used():
    refunded = []
    supervisor = team(refunder(refunded))
    supervisor.run("Go", id="r", plan=ONE)
    Runs().answer("r", value={"cents": "lots"})
    assert "not accepted" in supervisor.resume("r").waiting[0].message
    Runs().answer("r", value={"cents": 3})
    assert ("changed the arguments" in supervisor.resume("r").output["a"], refunded) == (True, [3])


def test_two_requests_at_once_one_nested_each_get_their_own_answer():
    refunded = []
    inner = Supervisor("inner", workers=[refunder(refunded, 9)], plan=[task("x", "agent")])
    supervisor = team(refunder(refunded), inner)
    requests = {each.task: each for each in supervisor.run("Go", id="r", plan=[*ONE, task("sub", "inner")]).waiting}
    assert {id: each.detail["cents"] for id, each in requests.items()} == {"a": 5, "sub/x": 9}
    with pytest.raises(ConfigError, match="several open requests"):
        Runs().approve("r")

    Runs().approve("r", requests["sub/x"].id)
    with pytest.raises(ConfigError, match="no open request"):
        Runs().deny("r", requests["sub/x"].id)
    assert (supervisor.resume("r").waiting, refunded) == ((requests["a"],), [9])
    Runs().deny("r")
    assert (supervisor.resume("r").status, refunded) == ("succeeded", [9])


@pytest.mark.parametrize(
    ("respond", "status", "expected"),
    [
        (lambda: Runs().approve("r"), "succeeded", ["a"]),
        (lambda: Runs().answer("r", value={"tasks": [task("mine", "note")]}), "succeeded", ["mine"]),
        (lambda: Runs().answer("r", value={"tasks": [task("mine", "nobody")]}), "waiting", []),
        (lambda: Runs().answer("r", value="../plan.yaml"), "waiting", []),
        (lambda: Runs().deny("r"), "failed", []),
    ],
    ids=["approved", "edited", "edited badly", "not a plan", "refused"],
)
def test_a_plan_waits_for_a_person(respond, status, expected):
    ran = []
    supervisor = team(noting(ran), approve_plan=True)
    [request] = supervisor.run("Go", id="r", plan=[task("a", "note")]).waiting
    assert (request.kind, request.detail, ran) == ("plan", {"tasks": [task("a", "note")]}, [])
    respond()
    assert (supervisor.resume("r").status, ran) == (status, expected)


def test_a_model_worker_asks_a_question():
    supervisor = team(agent(ScriptedModel([call("ask_person", question="Which year?"), last]), ask=True))
    [request] = supervisor.run("Go", id="r", plan=ONE).waiting
    assert (request.kind, request.message) == ("question", "Which year?")
    Runs().answer("r", value=1999)
    assert supervisor.resume("r").output == {"a": "1999"}


def test_a_function_worker_asks_questions_even_from_inside_a_broad_except():
    @worker(attempts=1)
    def curious(task):
        try:
            return [task.ask("Which year?"), task.ask("Which month?")]
        except Exception:
            return "swallowed"

    supervisor = team(curious)
    assert [each.message for each in supervisor.run("Go", id="r").waiting] == ["Which year?"]
    Runs().answer("r", value=1999)
    assert [each.message for each in supervisor.resume("r").waiting] == ["Which month?"]
    Runs().answer("r", value=None)
    assert supervisor.resume("r").output == [1999, None]


def test_a_person_is_a_worker_whose_output_is_checked():
    supervisor = team(Worker("editor", person=True, output={"score": "integer"}))
    [request] = supervisor.run("Go", id="r", plan=[task("a", "editor")]).waiting
    assert (request.kind, request.detail["objective"]) == ("task", "Do a.")
    Runs().answer("r", value={"score": "high"})
    assert "score" in supervisor.resume("r").waiting[0].message
    Runs().answer("r", value={"score": 4})
    assert supervisor.resume("r").output == {"a": {"score": 4}}


def test_a_person_sees_the_item_and_the_results_that_their_task_is_about():
    @worker
    async def drafts(task):
        return {"all": ["first", "second"]}

    plan = [task("l", "drafts"), task("a", "editor", for_each="l.all"), task("b", "editor", after=["l"])]
    paused = team(drafts, Worker("editor", person=True)).run("Go", id="r", plan=plan)
    details = {each.task: each.detail for each in paused.waiting}
    assert (details["a[0]"]["item"], details["a[1]"]["item"]) == ("first", "second")
    assert details["b"]["results"] == {"l": {"all": ["first", "second"]}}


def test_a_task_that_a_person_refuses_goes_to_the_fallback():
    supervisor = team(Worker("editor", person=True, fallback=["note"]), noting([]))
    supervisor.run("Go", id="r", plan=[task("a", "editor")])
    Runs().deny("r")
    assert by_id(supervisor.resume("r"))["a"].worker == "note"


def test_a_live_run_acts_on_an_answer_given_while_it_waits():
    def watch(update):
        if update.request:
            Runs().approve(update.run, update.request.id)

    assert team(refunder([])).run("Go", plan=ONE, wait=True, watch=watch).output == {"a": "refunded 5"}


async def test_a_note_reaches_a_live_workers_next_turn_and_later_tasks():
    steered = asyncio.Event()

    @tool(effect="read")
    async def look() -> str:
        Runs().steer("r", "Use euros.")
        await steered.wait()

    @worker
    async def later(task):
        return task.notes

    supervisor = team(agent(ScriptedModel([call("look"), last]), look), later)
    plan = [*ONE, task("b", "later", after=["a"])]
    result = await supervisor.arun(
        "Go", id="r", plan=plan, watch=lambda each: each.kind == "run.steered" and steered.set()
    )
    assert by_id(result)["a"].output.endswith("Use euros.") and result.output == {"b": ["Use euros."]}


LIVE = """
    import asyncio
    from chargehand import Supervisor, worker

    @worker
    async def step(task):
        if task.id == "ask":
            return task.ask("Go on?")
        await asyncio.Event().wait()

    plan = [{"id": id, "worker": "step", "objective": id} for id in ("ask", "hang")]
    result = Supervisor("team", workers=[step]).run("Go", id="r", plan=plan)
    print(result.status, result.output)
"""


async def test_another_process_answers_and_cancels_a_live_run(tmp_path):
    with script(tmp_path, LIVE) as process:
        await until(lambda: Runs().list() and Runs().show("r").waiting)
        assert Runs().show("r").status == Runs().list()[0].status == "running"
        Runs().answer("r", value="yes")
        await until(lambda: statuses(Runs().show("r"))["ask"] == "succeeded")
        Runs().cancel("r")
        assert printed(process) == "cancelled {'ask': 'yes'}"


def test_cancelling_a_paused_run_ends_it_and_an_approval_left_earlier_is_void():
    refunded = []
    supervisor = team(refunder(refunded))
    supervisor.run("Go", id="r", plan=ONE)
    Runs().approve("r")
    Runs().cancel("r")
    assert (Runs().show("r").status, supervisor.resume("r").status, refunded) == ("cancelled", "cancelled", [])
    for late in (lambda: Runs().cancel("r"), lambda: Runs().steer("r", "Hurry."), lambda: Runs().approve("r")):
        with pytest.raises(ConfigError):
            late()


async def test_closing_a_stream_leaves_the_run_waiting():
    stream = team(worker(forever)).stream("Go", id="r")
    while (await anext(stream)).kind != "task.started":
        pass
    await stream.aclose()
    assert kinds(Runs().show("r")) == ["interrupted"]
