"""What a guardrail may say, where it runs, and which teams it holds for."""

import asyncio
import os

import pytest

from chargehand import ConfigError, Runs, Supervisor, Verdict, Worker, load_team
from chargehand.testing import ScriptedModel, call, crash_after
from tests.agent import scripts
from tests.guardrails.rails import SECRET, ask, block, giving, heard, leaks, reader, redact, saying, sender
from tests.supervision.kit import agent, by_id, forever, last, statuses, task, team


def returning(value):
    async def rail(_):
        return value

    return rail


async def raising(value):
    raise ValueError(f"bad: {value}")


async def cancelling(_):
    raise asyncio.CancelledError


@pytest.mark.parametrize("said", [None, True])
def test_none_and_true_pass(said):
    assert team(giving("fine"), guardrails={"output": returning(said)}).run("Go").output == "fine"


@pytest.mark.parametrize(
    "rail",
    [*map(returning, [False, 0, "ok", Verdict("allow", ""), Verdict.rewrite(object())]), raising, cancelling, forever],
)
def test_anything_else_blocks_with_no_retry(rail):
    result = team(giving(SECRET, timeout=0.3), guardrails={"output": rail}).run("Go")
    [only] = result.tasks
    assert (result.status, only.error.kind, only.attempts) == ("failed", "blocked", 1)
    assert not leaks(result)


def test_what_a_guardrail_raised_is_in_the_transcript_alone():
    result = team(giving(SECRET), guardrails={"output": raising}).run("Go", id="a")
    assert 'Guardrail "raising" on the output blocked it: It raised ValueError' in result.error.message
    assert any(f"ValueError: bad: {SECRET}" in text for _, text in Runs().transcript("a", "give"))


def test_a_plain_guardrail_runs_in_the_pool_and_its_crash_blocks():
    def rail(value, task):
        return os._exit(3) if task == "crash" else Verdict.rewrite(os.getpid())

    result = team(giving(1), guardrails={"output": rail}).run("Go", plan=[task("crash", "give"), task("pid", "give")])
    assert by_id(result)["crash"].error.kind == "blocked"
    assert result.output["pid"] not in (1, os.getpid())


def test_a_guardrail_gets_the_keywords_that_it_declares():
    got = []

    async def some(value, *, tool):
        got.append((value, tool))

    async def every(value, **known):
        got.append(known)

    model = ScriptedModel([call("send", text="hi"), "done"])
    supervisor = team(agent(model, sender([]), guardrails={"arguments": [some, every]}))
    supervisor.run("Go", plan=[task("t", "agent")], deps={"n": 1})
    assert got == [({"text": "hi"}, "send"), {"task": "t", "worker": "agent", "tool": "send", "deps": {"n": 1}}]


def test_changing_the_value_in_place_changes_nothing():
    async def meddle(value):
        value.append(2)

    assert team(giving([1]), guardrails={"output": meddle}).run("Go").output == [1]


def test_asking_a_person_spares_nothing_from_the_guardrails_that_follow():
    assert team(giving(SECRET), guardrails={"output": [ask, block]}).run("Go").status == "failed"
    [request] = team(giving(SECRET), guardrails={"output": [ask, redact]}).run("Go").waiting
    assert request.detail == "***"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: team(giving(1), guardrails={"ouput": block}), 'Did you mean "output"'),
        (lambda: team(giving(1), guardrails={"output": "block"}), "must be a function"),
        (lambda: team(giving(1), guardrails=[block]), "must map each point"),
        (lambda: team(giving(1), guardrails={"output": lambda value, other: None}), "only any of task"),
        (lambda: Worker("w", guardrails={"answer": block}), 'no point "answer" here'),
        (lambda: giving(1, guardrails={"arguments": block}), "calls no tools"),
    ],
)
def test_a_guardrail_that_could_never_run_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_a_team_file_names_its_guardrails(tmp_path):
    (tmp_path / "shouting.py").write_text(
        "from chargehand import Verdict\n"
        "async def greet(task): return 'hello'\n"
        "async def shout(value): return Verdict.rewrite(value.upper())\n"
        "async def stress(value): return Verdict.rewrite(value + '!')\n"
    )
    (tmp_path / "team.yaml").write_text(
        "name: t\nguardrails: {answer: [shouting:stress, shouting:stress]}\n"
        "workers:\n  greet:\n    function: shouting:greet\n    guardrails: {output: shouting:shout}\n"
    )
    assert load_team(tmp_path / "team.yaml").run("Go").output == "HELLO!!"


def test_guardrails_hold_in_nested_teams_with_the_outermost_last():
    def adding(word):
        async def add(value):
            return Verdict.rewrite(f"{value} {word}")

        return add

    own = giving("it", guardrails={"output": adding("worker")})
    inner = Supervisor("inner", workers=[own], guardrails={"output": adding("inner"), "answer": adding("answer")})
    result = team(inner, guardrails={"output": adding("outer")}).run("Go", plan=[task("t", "inner")])
    assert result.output == {"t": "it worker inner outer answer outer"}


def test_an_outer_team_sees_a_nested_teams_plan_arguments_and_results_but_not_its_goal():
    seen = {point: [] for point in ("goal", "plan", "arguments", "result")}
    script = {scripts.PLAN: scripts.plan(task("deep", "agent")), "Do deep": [call("look"), "done"]}
    model = ScriptedModel(script)
    inner = Supervisor("inner", workers=[agent(model, reader("text")), giving(1)], model=model)
    middle = Supervisor("middle", workers=[inner], plan=[task("m", "inner")])
    supervisor = team(middle, guardrails={point: saying(None, each) for point, each in seen.items()})
    assert supervisor.run("Go", plan=[task("t", "middle")]).status == "succeeded"
    assert [[packet["id"] for packet in plan] for plan in seen["plan"]] == [["t"], ["m"], ["deep"]]
    assert (seen["goal"], seen["arguments"], seen["result"]) == (["Go"], [{}], ["text"])


def test_a_nested_teams_written_answer_is_an_output_to_the_team_above():
    model = ScriptedModel({scripts.ANSWER: SECRET})
    inner = Supervisor("inner", workers=[giving(1)], model=model, plan=[task("a", "give"), task("b", "give")])
    result = team(inner, guardrails={"output": block}).run("Go", plan=[task("t", "inner")])
    assert statuses(result)["t"] == "failed" and not leaks(result)


def test_a_crash_after_any_commit_repeats_no_guardrail_and_skips_none():
    for commits in range(1, 100):
        seen, sent = [], []
        model = ScriptedModel(lambda request: call("send", text=SECRET) if len(request.messages) == 2 else SECRET)
        rails = {point: [saying(None, seen), redact] for point in ("goal", "arguments", "result", "output", "answer")}
        supervisor = team(agent(model, sender(sent, effect="idempotent")), guardrails=rails)
        with crash_after(commits) as crash:
            supervisor.run(f"Go {SECRET}", id=f"r{commits}", plan=[task("t", "agent")])
        assert supervisor.resume(f"r{commits}").output == {"t": "***"}
        assert (len(seen), sent) == (5, ["***"])
        if not crash.happened:
            break


def test_rulings_are_in_the_stream():
    updates = []
    team(giving(1), guardrails={"goal": block}).run(SECRET, watch=updates.append)
    assert [each.message for each in updates if each.kind == "check.ruled"] == [
        'Guardrail "rail" on the goal blocked it: No secrets.'
    ]


def test_a_guardrail_added_before_a_resume_holds_for_what_is_left():
    model = ScriptedModel([call("send", text=SECRET), last])
    sent = []
    team(agent(model, sender(sent, approval=True))).run("Go", id="a", plan=[task("t", "agent")])
    Runs().approve("a")
    result = team(agent(model, sender(sent, approval=True)), guardrails={"arguments": block}).resume("a")
    assert (result.status, sent) == ("failed", []) and "sent" not in heard(model)
