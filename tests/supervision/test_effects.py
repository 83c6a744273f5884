"""What happens at most once, what is repeated under one key, and what is undone."""

import os

import pytest

from chargehand import ConfigError, Runs, Supervisor, ToolContext, ToolError, tool, worker
from chargehand.testing import ScriptedModel, call
from tests.agent import scripts
from tests.servers import Reply
from tests.supervision.kit import agent, by_id, forever, kinds, last, noting, task, team

ONE = [task("a", "agent")]


def paying(paid, **settings):
    @tool(**settings)
    async def pay(cents: int, to: str = "ann") -> str:
        paid.append(cents)
        return f"paid {cents}"

    return pay


def test_a_retry_that_repeats_a_payment_gets_its_recorded_outcome(serve):
    paid = []
    first, again = (Reply(tool_calls=[("pay", text)]) for text in ('{"cents":5,"to":"a"}', '{"to": "a", "cents": 5}'))
    replies = iter([first, Reply("cut", finish="length"), again, "done"])
    server, model = serve(lambda _: next(replies))
    result = team(agent(model, paying(paid))).run("Go", plan=ONE)
    assert (result.status, result.tasks[0].attempts, paid) == ("succeeded", 2, [5])
    assert server.requests[-1]["messages"][-1]["content"].endswith("paid 5")


def test_a_retry_that_pays_another_amount_needs_approval():
    paid = []
    model = ScriptedModel([call("pay", cents=5), "x" * 999, call("pay", cents=6), last], max_output_tokens=50)
    [request] = team(agent(model, paying(paid))).run("Go", plan=ONE).waiting
    assert (request.kind, request.detail, paid) == ("approval", {"cents": 6}, [5])


@pytest.mark.parametrize(
    ("respond", "told", "payments"),
    [
        (lambda: Runs().approve("r"), "paid", 2),
        (lambda: Runs().answer("r", value="It went through."), "It went through.", 1),
        (lambda: Runs().deny("r"), "refused", 1),
    ],
    ids=["approve", "answer", "deny"],
)
def test_a_once_call_that_was_cut_off_is_repeated_only_on_a_persons_approval(respond, told, payments):
    paid = []

    @tool(timeout=0.2)
    async def pay() -> str:
        paid.append(1)
        return "paid" if len(paid) > 1 else await forever()

    supervisor = team(agent(ScriptedModel([call("pay"), last]), pay))
    assert kinds(supervisor.run("Go", id="r", plan=ONE)) == kinds(supervisor.resume("r")) == ["unknown_outcome"]
    respond()
    assert told in supervisor.resume("r").output["a"]
    assert len(paid) == payments


def test_a_once_worker_whose_process_dies_is_not_run_again(tmp_path):
    @worker(effect="once")
    def send(task):
        with (tmp_path / "sent").open("a") as file:
            file.write("x")
        os._exit(1)

    supervisor = team(send)
    assert kinds(supervisor.run("Go", id="r")) == ["unknown_outcome"]
    Runs().answer("r", value="It was sent.")
    assert (supervisor.resume("r").output, (tmp_path / "sent").read_text()) == ("It was sent.", "x")


def test_a_once_worker_that_raises_runs_again_only_on_retry():
    ran = []
    supervisor = team(noting(ran, failing={"note"}, effect="once"))
    assert (supervisor.run("Go", id="r").status, len(ran)) == ("failed", 1)
    Runs().retry("r")
    assert (supervisor.resume("r").status, len(ran)) == ("failed", 2)


def test_a_once_tool_that_turned_a_call_down_can_be_called_again():
    answers = iter([ToolError("The till is shut."), None])

    @tool(effect="once")
    async def pay() -> str:
        if error := next(answers):
            raise error
        return "paid"

    model = ScriptedModel([call("pay"), call("pay"), last])
    assert team(agent(model, pay)).run("Go", plan=ONE).output == {"a": "paid"}


def test_an_idempotency_key_is_the_same_across_attempts_and_differs_across_calls_and_runs():
    keys = []

    @tool(effect="idempotent")
    async def put(name: str, context: ToolContext) -> str:
        keys.append(context.key)

    for _ in range(2):
        replies = [call("put", name="x"), "x" * 999, call("put", name="x"), call("put", name="y"), "done"]
        team(agent(ScriptedModel(replies, max_output_tokens=50), put)).run("Go", plan=ONE)
    assert keys[0] == keys[1] and len(set(keys)) == 4


def booking(undone, stuck=(), **settings):
    """Books a flight with a tool and a hotel with a worker, then fails at "c"."""

    async def refund(result, cents, to="ann"):
        undone.append(result)

    async def unbook(task, output):
        if task.id in stuck:
            raise OSError("the desk is shut")
        undone.append(output)

    model = ScriptedModel(lambda request: "done" if last(request) == "paid 5" else call("pay", cents=5))
    workers = agent(model, paying([], undo=refund)), noting([], failing={"c"}, attempts=1, undo=unbook)
    plan = [task("a", "agent"), task("b", "note", after=["a"]), task("c", "note", after=["b"])]
    return team(*workers, plan=plan, **settings)


def test_on_rollback_compensations_run_in_reverse_order():
    undone = []
    result = booking(undone, on_failure="rollback").run("Go")
    assert undone == ["b", "paid 5"]
    assert [each.rolled_back for each in result.tasks] == [True, True, False]


@pytest.mark.parametrize(("answer", "expected"), [("approve", ["b", "paid 5"]), ("deny", ["paid 5"])])
def test_a_compensation_that_fails_goes_to_a_person(answer, expected):
    undone, stuck = [], {"b"}
    supervisor = booking(undone, stuck, on_failure="rollback")
    [request] = supervisor.run("Go", id="r").waiting
    assert (request.kind, request.task, undone) == ("undo_failed", "b", [])
    stuck.clear()
    getattr(Runs(), answer)("r")
    result = supervisor.resume("r")
    assert (undone, any("Not undone" in each for each in result.warnings)) == (expected, answer == "deny")


def test_an_ended_run_can_be_rolled_back_but_only_once():
    undone = []
    supervisor = booking(undone)
    assert (supervisor.run("Go", id="r").status, undone) == ("partial", [])
    Runs().rollback("r")
    assert (supervisor.resume("r").status, undone) == ("cancelled", ["b", "paid 5"])
    with pytest.raises(ConfigError, match="already undone"):
        Runs().rollback("r")


def test_work_that_was_undone_is_done_again_on_retry():
    ran, failing = [], {"b"}

    async def undo(task, output):
        ran.append(f"undo {task.id}")

    supervisor = team(noting(ran, failing=failing, effect="once", undo=undo), on_failure="rollback")
    supervisor.run("Go", id="r", plan=[task("a", "note"), task("b", "note", after=["a"])])
    failing.clear()
    Runs().retry("r")
    result = supervisor.resume("r")
    assert (result.status, ran, by_id(result)["a"].rolled_back) == ("succeeded", ["a", "b", "undo a", "a", "b"], False)


def test_a_compensation_is_told_what_its_task_was_told():
    seen = []

    async def undo(task, output):
        seen.append((task.id, task.inputs, task.item, task.results))

    @worker
    async def rooms(task):
        return {"all": [7]}

    plan = [task("l", "rooms"), task("b", "note", for_each="l.all", inputs={"day": 1}), task("c", "note", after=["b"])]
    team(rooms, noting([], failing={"c"}, undo=undo), on_failure="rollback").run("Go", plan=plan)
    assert seen == [("b[0]", {"day": 1}, 7, {})]


@pytest.mark.parametrize(("cents", "asked"), [(5, []), (6, ["approval"])])
def test_a_forked_team_that_plans_the_payment_under_a_new_id_does_not_pay_again(cents, asked):
    paid = []
    script = {
        scripts.PLAN: [scripts.plan(task(id, "agent")) for id in ("first", "second")],
        "Do first": [call("pay", cents=5), last],
        "Do second": [call("pay", cents=cents), last],
    }
    model = ScriptedModel(script)
    desk = Supervisor("desk", workers=[agent(model, paying(paid)), noting([])], model=model)
    supervisor = team(desk)
    assert supervisor.run("Go", id="r", plan=[task("a", "desk")]).output == {"a": "paid 5"}
    Runs().fork("r", "a", new_id="again")
    result = supervisor.resume("again")
    assert (paid, kinds(result), "a/second" in by_id(result)) == ([5], asked, True)
