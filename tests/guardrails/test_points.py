"""Each verdict at each point, on every path by which content can arrive there."""

import asyncio

import pytest

from chargehand import Breaker, Runs, Supervisor, Verdict, Worker, tool, worker
from chargehand.testing import ScriptedModel, call, crash_after
from tests.agent import scripts
from tests.guardrails.rails import SECRET, ask, block, giving, heard, leaks, reader, redact, saying, send_back, sender
from tests.supervision.kit import agent, by_id, forever, kinds, last, noting, statuses, task, team

ONE = [task("t", "agent")]


@pytest.mark.parametrize("rail", [block, send_back])
def test_a_goal_that_is_turned_down_costs_nothing(rail):
    supervisor, model = scripts.team({}, guardrails={"goal": rail})
    result = supervisor.run(SECRET)
    assert (result.status, result.error.kind, model.requests) == ("failed", "blocked", [])


def test_no_model_sees_the_goal_as_it_was_before_a_rewrite():
    script = {scripts.PLAN: scripts.plan(task("x", "a"), task("y", "b")), "": "done"}
    supervisor, model = scripts.team(script, Worker("a", context="full"), Worker("b"), guardrails={"goal": redact})
    assert supervisor.run(f"Find {SECRET}").status == "succeeded"
    assert "Find ***" in heard(model) and SECRET not in heard(model)


@pytest.mark.parametrize("point", ["goal", "plan", "output", "answer"])
@pytest.mark.parametrize("approved", [True, False])
def test_asking_shows_the_value_and_waits_for_a_person(point, approved):
    supervisor = team(giving(SECRET), guardrails={point: ask})
    waiting = supervisor.run(SECRET, id="a", plan=[task("t", "give", objective=SECRET)])
    [request] = waiting.waiting
    assert request.kind == "approval" and "A secret." in request.message and SECRET in str(request.detail)
    assert not waiting.output
    (Runs().approve if approved else Runs().deny)("a")
    result = supervisor.resume("a")
    assert (result.output or None) == ({"t": SECRET} if approved else None)
    assert result.waiting == ()


def test_a_models_plan_is_sent_back_and_a_blocked_one_never_runs():
    plans = [scripts.plan(scripts.task("x", objective=SECRET)), scripts.plan(scripts.task("y"))]
    supervisor, model = scripts.team({scripts.PLAN: plans, "": "done"}, guardrails={"plan": send_back})
    assert statuses(supervisor.run("Go")) == {"y": "succeeded"} and "No secrets." in heard(model)
    supervisor, model = scripts.team({scripts.PLAN: plans}, guardrails={"plan": block})
    result = supervisor.run("Go")
    assert (result.error.kind, result.tasks, len(model.requests)) == ("blocked", (), 1)


def test_a_reviews_tasks_are_a_plan_too():
    review = scripts.plan(scripts.task("y", objective=SECRET))
    script = {scripts.REVIEW: review, scripts.PLAN: scripts.plan(scripts.task("x"), review=True), "": "done"}
    result = scripts.team(script, guardrails={"plan": block})[0].run("Go")
    assert list(statuses(result)) == ["x"] and "No secrets." in result.warnings[0]


def test_a_written_plan_can_be_rewritten_but_only_into_a_valid_one():
    def to(name):
        async def move(packets):
            return Verdict.rewrite([each | {"worker": name} for each in packets])

        return {"plan": move}

    plan = [task("a", "give", timeout=9), task("b", "give", after=["a"], for_each="a", budget={"tokens": 9})]
    assert team(giving(1), giving([2], "other"), guardrails=to("other")).run("Go", plan=plan).output == {"b": [[2]]}
    assert team(giving(1), guardrails=to("nobody")).run("Go", plan=plan).error.kind == "blocked"


def test_a_plan_that_a_person_edits_is_checked_again():
    ran = []
    supervisor = team(noting(ran), approve_plan=True, guardrails={"plan": block})
    supervisor.run("Go", id="a", plan=[task("t", "note")])
    Runs().answer("a", value=[task(SECRET, "note")])
    assert supervisor.resume("a").error.kind == "blocked" and ran == []


@pytest.mark.parametrize(
    ("rail", "made", "told"), [(redact, ["***"], "A guardrail changed"), (send_back, [], "No secrets.")]
)
def test_arguments_are_rewritten_or_sent_back_and_the_model_is_told(rail, made, told):
    sent = []
    model = ScriptedModel([call("send", text=SECRET), last])
    result = team(agent(model, sender(sent)), guardrails={"arguments": rail}).run("Go", plan=ONE)
    assert sent == made and told in result.output["t"]


def test_blocked_arguments_fail_the_task_but_cut_off_no_once_call_beside_them():
    ruled, sent = asyncio.Event(), []

    @tool
    async def pay() -> str:
        await ruled.wait()
        return "paid"

    model = ScriptedModel([[call("pay"), call("send", text=SECRET)]])
    supervisor = team(agent(model, pay, sender(sent), fallback=["give"]), giving(1), guardrails={"arguments": block})
    result = supervisor.run("Go", plan=ONE, watch=lambda update: update.kind == "check.ruled" and ruled.set())
    assert (result.tasks[0].error.kind, result.tasks[0].attempts, sent, result.warnings) == ("blocked", 1, [], ())


def test_a_question_to_a_person_is_a_tool_call_too():
    model = ScriptedModel([call("ask_person", question=f"Is it {SECRET}?"), last])
    result = team(agent(model, ask=True), guardrails={"arguments": send_back}).run("Go", plan=ONE)
    assert "No secrets." in result.output["t"]


@pytest.mark.parametrize(("rail", "made"), [(block, []), (send_back, []), (redact, ["***"])])
def test_arguments_that_a_person_edits_are_checked_again(rail, made):
    sent = []
    model = ScriptedModel([call("send", text="hi"), "done"])
    supervisor = team(agent(model, sender(sent, approval=True)), guardrails={"arguments": rail})
    supervisor.run("Go", id="a", plan=ONE)
    Runs().answer("a", value={"text": SECRET})
    assert supervisor.resume("a").waiting == () and sent == made


def test_a_guardrail_that_asks_about_an_edit_is_obeyed():
    sent = []
    model = ScriptedModel([call("send", text="hi"), "done"])
    supervisor = team(agent(model, sender(sent, approval=True)), guardrails={"arguments": ask})
    supervisor.run("Go", id="a", plan=ONE)
    for text in (SECRET, f"{SECRET}!"):
        Runs().answer("a", value={"text": text})
        [request] = supervisor.resume("a").waiting
        assert (request.tool, request.detail, sent) == ("send", {"text": text}, []) and "A secret." in request.message
    Runs().approve("a")
    assert supervisor.resume("a").status == "succeeded" and sent == [f"{SECRET}!"]


@pytest.mark.parametrize(("rail", "told"), [(redact, "it is ***"), (send_back, "its result withheld"), (block, "")])
def test_a_result_that_is_turned_down_or_rewritten_never_reaches_the_model(rail, told):
    model = ScriptedModel([call("look"), last])
    result = team(agent(model, reader(f"it is {SECRET}")), guardrails={"result": rail}).run("Go", plan=ONE)
    assert told in heard(model) and SECRET not in heard(model) and not leaks(result)
    assert result.status == ("failed" if rail is block else "succeeded")


def test_a_result_may_be_rewritten_to_nothing():
    model = ScriptedModel([call("look"), last])
    supervisor = team(agent(model, reader(SECRET)), guardrails={"result": saying(Verdict.rewrite(""))})
    assert supervisor.run("Go", plan=ONE).output == {"t": "(no output)"}


def test_a_person_is_shown_a_result_and_may_withhold_it():
    model = ScriptedModel([call("look"), last])
    supervisor = team(agent(model, reader(SECRET)), guardrails={"result": ask})
    [request] = supervisor.run("Go", id="a", plan=ONE).waiting
    assert request.detail == SECRET and '"look"' in request.message
    Runs().deny("a", note="Not that.")
    assert "Not that." in supervisor.resume("a").output["t"] and SECRET not in heard(model)


def test_what_a_tool_raised_is_a_result_too():
    @tool(effect="read")
    async def look() -> str:
        raise ValueError(SECRET)

    model = ScriptedModel([call("look"), last])
    assert team(agent(model, look), guardrails={"result": redact}).run("Go", plan=ONE).output["t"].endswith("***")


def test_the_recorded_outcome_of_a_once_tool_is_checked_each_time():
    model = ScriptedModel([call("look"), {"cannot": "Not yet."}, call("look"), last])
    supervisor = team(agent(model, reader(SECRET, effect="once")), guardrails={"result": redact})
    assert supervisor.run("Go", id="r", plan=ONE).status == "failed"
    Runs().retry("r")
    assert "Not run again" in supervisor.resume("r").output["t"] and SECRET not in heard(model)


def test_a_stale_tool_result_is_checked():
    replies = iter([SECRET])

    @tool(effect="read", breaker=Breaker(1, 600, last_good=True))
    async def look() -> str:
        return next(replies)

    model = ScriptedModel([call("look")] * 3 + [last])
    result = team(agent(model, look), guardrails={"result": redact}).run("Go", plan=ONE)
    assert "STALE" in result.output["t"] and SECRET not in heard(model)


def test_a_stale_output_is_the_one_that_the_guardrails_left():
    @worker(attempts=1, breaker=Breaker(1, 600, last_good=True))
    async def flaky(task):
        return SECRET if task.id == "a" else 1 / 0

    plan = [task("a", "flaky", objective="x"), task("b", "flaky"), task("c", "flaky", objective="x")]
    result = team(flaky, concurrency=1, guardrails={"output": redact}).run("Go", plan=plan)
    assert by_id(result)["c"].stale and not leaks(result)


def test_an_output_goes_back_to_its_model_within_the_attempt():
    model = ScriptedModel([SECRET, "clean"])
    result = team(agent(model), guardrails={"output": send_back}).run("Go", plan=ONE)
    assert (result.output, result.tasks[0].attempts) == ({"t": "clean"}, 1) and "No secrets." in heard(model)


def test_a_model_that_never_corrects_its_output_fails():
    result = team(agent(ScriptedModel({"": SECRET})), guardrails={"output": send_back}).run("Go", plan=ONE)
    assert result.tasks[0].error.kind == "sent_back" and not leaks(result)


def test_a_function_gets_the_reason_in_its_next_attempt_even_after_a_crash():
    @worker
    async def mend(task):
        return task.feedback or SECRET

    supervisor = team(mend, guardrails={"output": send_back})
    for commits in range(1, 50):
        with crash_after(commits) as crash:
            supervisor.run("Go", id=f"r{commits}")
        assert supervisor.resume(f"r{commits}").output.endswith("No secrets.")
        assert sum(SECRET in text for _, text in Runs().transcript(f"r{commits}", "mend")) == 1
        if not crash.happened:
            break


def test_a_persons_output_goes_back_with_the_reason():
    supervisor = team(Worker("ann", person=True), guardrails={"output": send_back})
    supervisor.run("Go", id="a")
    Runs().answer("a", value=SECRET)
    [request] = supervisor.resume("a").waiting
    assert request.kind == "task" and "No secrets." in request.message
    Runs().answer("a", value="clean")
    assert supervisor.resume("a").output == "clean"


def test_a_rewrite_must_have_the_outputs_shape():
    supervisor = team(
        giving({"a": SECRET}, output={"a": "string"}), guardrails={"output": saying(Verdict.rewrite({"a": 1}))}
    )
    assert supervisor.run("Go").tasks[0].error.kind == "blocked"


@pytest.mark.parametrize("failing", ["function", "team", "fan"])
def test_the_output_that_a_person_gives_for_a_failed_task_is_checked(failing):
    async def exact(value):
        return (
            Verdict.block("No secrets.") if value == SECRET else Verdict.rewrite("CLEAN") if value == "clean" else None
        )

    broken = noting([], failing=["t", "t/note", "t[0]"], attempts=1)
    supervisor = team(
        broken, Supervisor("inner", workers=[broken]), giving([1]), on_failure="ask", guardrails={"output": exact}
    )
    more = {"for_each": "list"} if failing == "fan" else {"after": ["list"]}
    supervisor.run(
        "Go", id="a", plan=[task("list", "give"), task("t", "inner" if failing == "team" else "note", **more)]
    )
    shaped = (lambda value: [value]) if failing == "fan" else (lambda value: value)
    Runs().answer("a", value=shaped(SECRET))
    again = supervisor.resume("a")
    assert kinds(again) == ["failure"] and "No secrets." in again.waiting[0].message and not leaks(again)
    Runs().answer("a", value=shaped("clean"))
    assert supervisor.resume("a").output == {"t": shaped("CLEAN")}


def test_what_a_person_says_that_a_once_worker_returned_is_checked():
    supervisor = team(worker(forever, effect="once", timeout=0.1), guardrails={"output": redact})
    assert kinds(supervisor.run("Go", id="a")) == ["unknown_outcome"]
    Runs().answer("a", value=SECRET)
    assert supervisor.resume("a").output == "***"


def test_a_once_workers_blocked_output_stays_blocked_on_retry_and_fork_and_is_not_made_again():
    ran = []
    supervisor = team(noting(ran, effect="once"), guardrails={"output": block})
    supervisor.run("Go", id="a", plan=[task(SECRET, "note")])
    Runs().retry("a")
    for id in ("a", "b"):
        result = supervisor.resume(Runs().fork("a", SECRET, "b") if id == "b" else id)
        assert (result.tasks[0].error.kind, result.output, ran) == ("blocked", {}, [SECRET])
    Runs().retry("a")
    assert team(noting(ran, effect="once")).resume("a").output == {SECRET: SECRET} and ran == [SECRET]


@pytest.mark.parametrize("rail", [block, redact])
def test_a_compensation_gets_what_its_function_really_returned(rail):
    undone = []

    async def undo(task, output):
        undone.append(output)

    supervisor = team(giving(SECRET, effect="once", undo=undo), guardrails={"output": rail})
    supervisor.run("Go", id="a")
    Runs().rollback("a")
    supervisor.resume("a")
    assert undone == [SECRET]


@pytest.mark.parametrize(
    "tasks", [[task("x", "a")], [task("x", "a"), task("y", "b")]], ids=["passed through", "written"]
)
def test_a_blocked_answer_never_shows_as_the_runs_output(tasks):
    supervisor, _ = scripts.team({"": SECRET}, guardrails={"answer": block})
    result = supervisor.run("Go", id="a", plan=tasks)
    assert (result.status, result.error.kind, result.output) == ("partial", "blocked", None)
    Runs().retry("a")
    assert supervisor.resume("a").output is None and Runs().show("a").output is None


def test_an_answer_that_was_passed_through_and_sent_back_is_written_by_the_supervisor():
    supervisor, model = scripts.team({scripts.ANSWER: "clean", "": SECRET}, guardrails={"answer": send_back})
    assert supervisor.run("Go", plan=[task("x", "a")]).output == "clean" and "No secrets." in heard(model)


def test_an_unfinished_or_cancelled_run_shows_no_unchecked_answer():
    supervisor = team(giving(SECRET), Worker("ann", person=True), guardrails={"answer": block})
    assert supervisor.run("Go", id="a", plan=[task("a", "give"), task("b", "ann")]).output is None
    Runs().cancel("a")
    assert Runs().show("a").output is None


def test_nobody_is_asked_about_an_answer_when_every_task_failed():
    async def always(value):
        return Verdict.ask("Look.")

    result = team(noting([], failing=["note"], attempts=1), guardrails={"answer": always}).run("Go")
    assert result.status == "failed" and "note broke" in result.error.message


def test_a_retry_withdraws_the_question_about_an_answer_that_it_will_change():
    failing = ["b"]
    supervisor = team(noting([], failing=failing, attempts=1), guardrails={"answer": ask})
    supervisor.run("Go", id="a", plan=[task(SECRET, "note"), task("b", "note")])
    failing.clear()
    Runs().retry("a", "b")
    [request] = supervisor.resume("a").waiting
    assert request.detail == {SECRET: SECRET, "b": "b"}
