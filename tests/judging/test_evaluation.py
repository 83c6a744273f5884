import asyncio
import json

import pytest

from chargehand import Budget, ConfigError, Memory, Price, Runs, Supervisor, Verdict, Worker, tool
from chargehand.judging import evaluate
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.judging.kit import HANDBOOK, code, echo_team, is_baseline, model_team, task

CASES = [{"id": name, "goal": f"Say {name}", "expected": name} for name in ("ant", "bee", "cat", "dog")]


def knowing(*names):
    return lambda request: next((name for name in names if f"Say {name}" in request.messages[-1].content), "Pass.")


def test_the_team_and_one_agent_are_scored_and_losing_counts_only_when_asked():
    def reply(request):
        return knowing(*("ant", "bee", "cat") if is_baseline(request) else ("ant", "dog"))(request)

    team, model = model_team(ScriptedModel(reply, price=Price(1, 2)))
    found = evaluate(team, CASES, id="e")
    assert (found.status, found.team.score, found.baseline.score) == ("passed", 0.5, 0.75)
    assert found.notes == ("One agent scores 0.75, and the team only 0.5.",)
    shown = [Runs().show(each.team.run) for each in found.cases]
    assert [each.output for each in shown] == ["ant", "Pass.", "Pass.", "dog"]
    assert found.team.usage.usd == pytest.approx(sum(each.usage.usd for each in shown))
    with open(found.path) as file:
        assert json.load(file) == found.to_dict()
    statuses = [
        evaluate(team, CASES, id="e", **gate).status
        for gate in ({"match_baseline": True}, {"min_score": 0.5}, {"min_score": 0.51})
    ]
    assert (statuses, len(model.requests)) == (["regressed", "passed", "regressed"], 8)


def test_a_case_that_got_worse_is_a_regression_and_does_not_replace_the_reference(tmp_path):
    def run(names, cases=CASES, **keywords):
        return evaluate(model_team(knowing(*names))[0], cases, baseline=False, **keywords)

    saved = tmp_path / "saved.json"
    first = run(["ant", "bee"], save=saved)
    before = saved.read_bytes()
    worse = run(["ant", "cat"], [{"id": "new", "goal": "Hm"}, *CASES[::-1]], against=saved, save=saved)
    assert (worse.status, worse.regressions) == ("regressed", ("Worse than the saved results: bee.",))
    assert [each.rpartition(": ")[2] for each in worse.notes[1:]] == ["cat.", "new."]
    assert worse.notes[0] == "In 1 of 5 cases, all that is checked is that the run succeeded."
    assert saved.read_bytes() == before
    assert run(["ant"], against=first.id, tolerance=0.25).status == "passed"
    assert run([], against=first.id, tolerance=0.25).status == "regressed"
    with pytest.raises(ConfigError, match="no result for any of these cases"):
        run([], against=saved, scorers=["exact"])


def test_a_stopped_evaluation_goes_on_and_a_finished_one_is_run_anew():
    calls = []

    def stop(line):
        if line.startswith("bee"):
            raise ConfigError("Stop here.")

    with pytest.raises(ConfigError, match="Stop here"):
        evaluate(echo_team(calls), CASES, parallel=1, progress=stop)
    assert len(calls) == 2
    second = evaluate(echo_team(calls), CASES, parallel=1)
    assert calls == [each["goal"] for each in CASES]
    assert evaluate(echo_team(calls), CASES).id != second.id
    assert len(calls) == 8


def test_a_changed_team_is_run_again_under_the_same_id():
    model = ScriptedModel(knowing("ant"))
    for instructions in ("Be brief.", "Be brief.", "Be kind."):
        evaluate(model_team(model, instructions=instructions)[0], CASES[:1], id="e", baseline=False)
    assert len(model.requests) == 2


def test_a_run_that_waits_for_a_person_is_left_and_taken_up_again():
    team = Supervisor("t", workers=[code("ask", lambda task: task.ask("Which?") if "ant" in task.objective else "bee")])
    cases = [*CASES[:2], {"goal": "Must ask of ant", "status": "waiting"}]
    first = evaluate(team, cases, min_score=1)
    assert (first.status, first.team.passed, first.team.unfinished) == ("waiting", 2, 1)
    assert evaluate(team, [*cases, CASES[2]], min_score=1).status == "regressed"
    Runs().answer(first.cases[0].team.run, value="ant")
    second = evaluate(team, cases, min_score=1)
    assert (second.id, second.status, second.team.passed) == (first.id, "passed", 3)


def test_a_run_that_uses_up_its_own_cap_fails_its_case():
    found = evaluate(model_team(knowing("ant"))[0], CASES[:1], budget=Budget(tokens=10), min_score=1)
    assert (found.status, found.team.unfinished, found.team.usage.tokens) == ("regressed", 0, 0)
    assert "budget" in found.cases[0].team.cause


@pytest.mark.parametrize("total", [Budget(tokens=1300), Budget(usd=0.0013)])
def test_the_total_holds_over_all_runs_and_lifting_it_pays_for_nothing_twice(total):
    team, model = model_team(ScriptedModel(lambda request: "word " * 100, price=Price(1, 1), max_output_tokens=256))
    for _ in range(2):
        first = evaluate(team, CASES, total=total)
        assert first.status == "waiting"
        assert 0 < sum(each.tokens for each in Runs().list()) <= 1300
    second = evaluate(team, CASES)
    assert (second.id, second.status, len(model.requests)) == (first.id, "passed", 8)


def test_cases_run_side_by_side_up_to_the_limit():
    inside, peak, full = set(), [], asyncio.Event()

    async def meet(task):
        inside.add(task.objective)
        peak.append(len(inside))
        if len(inside) == 3:
            full.set()
        await full.wait()
        inside.remove(task.objective)

    found = evaluate(
        Supervisor("t", workers=[Worker("meet", function=meet)]), [{"goal": f"{n}"} for n in range(6)], parallel=3
    )
    assert (max(peak), found.team.passed) == (3, 6)


def test_the_baseline_has_the_teams_tools_rules_guardrails_and_output_type():
    @tool(effect="read", thread=True)
    def rate(currency: str) -> float:
        """Looks up a rate."""
        return 1.1

    async def hide(goal):
        return Verdict.rewrite(goal.replace("Marta", "someone"))

    model = ScriptedModel(lambda request: {"city": "Lisbon"})
    workers = [Worker("reader", tools=[files(HANDBOOK)], rules=["No jokes."]), Worker("teller", tools=[rate])]
    plan = [task("a", "reader"), task("b", "teller"), task("c", "sum")]
    team = Supervisor(
        "t",
        workers=[*workers, code("sum", lambda task: 1)],
        plan=plan,
        output={"city": "string"},
        guardrails={"goal": [hide]},
        memory=True,
    )
    found = evaluate(team, [{"goal": "Where is Marta?", "expected": {"city": "Lisbon"}}], model=model)
    [request] = filter(is_baseline, model.requests)
    assert {each.name for each in request.tools} == {"list_files", "read_file", "search_files", "rate"}
    assert "city" in str(request.output_schema) and "No jokes." in str(request.messages)
    assert "Where is someone?" in str(request.messages) and "Marta" not in str(request.messages)
    assert (found.team.passed, found.baseline.passed) == (1, 1)
    assert found.notes == ("The baseline does without the workers that are not models: sum.",)
    assert not Memory().list()


def test_the_baseline_does_not_double_an_effect_unasked():
    paid = []

    @tool(thread=True)
    def pay() -> str:
        """Pays."""
        paid.append(1)
        return "paid"

    team, _ = model_team(lambda request: "Done." if request.messages[-1].role == "tool" else call("pay"), tools=[pay])
    found = evaluate(team, [{"goal": "Pay"}])
    assert (found.baseline, paid) == (None, [1]) and "--allow-effects" in found.notes[0]
    with pytest.raises(ConfigError, match="can't be held to a baseline"):
        evaluate(team, [{"goal": "Pay"}], match_baseline=True)
    assert (evaluate(team, [{"goal": "Pay"}], allow_effects=True).baseline.passed, paid) == (1, [1, 1, 1])


def test_the_baseline_keeps_a_workers_documents_from_another_provider():
    hosted, private = (ScriptedModel(lambda request: "Done.", name=name) for name in ("hosted", "private"))
    reader = Worker("reader", tools=[files(HANDBOOK)], model=private)
    team = Supervisor("t", workers=[reader], model=hosted, plan=[task("a", "reader")])
    assert "--baseline-model" in evaluate(team, [{"goal": "Read"}]).notes[0]
    assert evaluate(team, [{"goal": "Read"}], baseline_model=private).baseline.passed == 1
    assert (sum(map(is_baseline, hosted.requests)), sum(map(is_baseline, private.requests))) == (0, 1)


def test_a_plans_one_output_is_scored_bare_or_by_its_id_and_each_case_has_its_folder(tmp_path):
    (tmp_path / "own").mkdir()
    cases = [{"goal": "a", "exact": "handbook"}, {"goal": "b", "files": "own", "fields": {"name": "own"}, "note": "hi"}]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    team = Supervisor("t", workers=[code("name", lambda task: task.folder.name)])
    found = evaluate(team, tmp_path / "cases.json", plan=[task("name", "name")], files=HANDBOOK)
    assert found.team.passed == 2
    assert "no model worker" in found.notes[0] and found.notes[1].endswith(": note.")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"min_score": 80}, "from 0 to 1"),
        ({"parallel": 0}, "1 or more"),
        ({"id": "../x"}, "can't be the id"),
        ({"against": "nothing"}, "No such file"),
        ({"against": __file__}, "not the results of an evaluation"),
        ({"save": "no/such/folder.json"}, "can't be saved"),
        ({"total": Budget(usd=1)}, "price .* is unknown"),
        ({"files": "no/such"}, "no folder"),
    ],
)
def test_a_bad_call_runs_nothing(keywords, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(model_team(knowing())[0], CASES, **keywords)
    assert not Runs().list()
