"""What each model is told: the team's instructions, which item a result is for, and how to mend a reply."""

import pytest

from chargehand import Supervisor, Verdict, Worker, tool, worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import ANSWER, PLAN, REVIEW, alone, plan, said, task, team

RULE = "Sign as Team Kettle."
FIRMS = [f"firm-{number:02}" for number in range(30)]


@worker
async def lister(task):
    """Lists the firms."""
    return {"firms": FIRMS}


@worker
async def counter(task):
    """Counts."""
    return {"count": 30}


def rate(request):
    item = request.messages[1].content.partition("Item:\n")[2].split()[0]
    return f"grade {int(item[-2:])}."


def fan_out(*more, rating=rate, script=None, **keywords):
    tasks = plan(task("list", "lister"), task("rate", objective="Rate it", for_each="list.firms"), *more, **keywords)
    script = {PLAN: tasks, ANSWER: "Done.", **(script or {}), "Task: Rate it": rating}
    supervisor, model = team(script, lister, counter, Worker("a", "Does a."), Worker("b", "Does b."))
    return supervisor.run("Rate the firms"), model


@pytest.mark.parametrize("written", [None, [task("t")]])
def test_the_only_tasks_worker_gets_the_teams_instructions(written):
    supervisor, model = team({PLAN: plan(task("t")), "": "Hello."}, instructions=RULE)
    assert supervisor.run("Greet", plan=written).output == "Hello."
    assert RULE in said(model, 'You are "a"')[0]
    assert not said(model, ANSWER)


def test_where_the_supervisor_writes_the_answer_the_workers_do_not_get_them():
    supervisor, model = team({"": "Hello."}, instructions=RULE)
    supervisor.run("Greet", plan=[task("t"), task("u", "b")])
    assert [RULE in each for each in said(model)] == [False, False, True]


@pytest.mark.parametrize("tasks", [[task("t")], [task("t"), task("u")]])
def test_they_reach_whoever_writes_the_answer_in_a_nested_team(tasks):
    inner = Supervisor("inner", "Greets.", workers=[Worker("a")], plan=tasks, instructions="Be brief.")
    supervisor, model = team({"": "Hello."}, inner, instructions=RULE)
    supervisor.run("Greet", plan=[task("all", "inner")])
    assert RULE in said(model)[-1] and "Be brief." in said(model)[-1]


def test_with_no_supervisor_they_reach_the_last_tasks():
    model = ScriptedModel({"": "Hello."})
    supervisor = Supervisor("team", workers=[Worker("a", model=model)], instructions=RULE)
    supervisor.run("Greet", plan=[task("t"), task("u", after=["t"])])
    assert [RULE in each for each in said(model)] == [False, True]


def test_a_review_and_the_answer_see_each_results_item_and_nothing_for_each_item_again():
    _, model = fan_out(review=True)
    [review], [answer] = said(model, REVIEW), said(model, ANSWER)
    assert "firm-07: grade 7." in review and "firm-07\ngrade 7." in answer
    assert [(each.count("Rate it"), each.count("no evidence")) for each in (review, answer)] == [(1, 1)] * 2
    assert all(each.count("firm-") == 1 for each in said(model, "Task: Rate it"))


def test_a_later_task_and_a_chained_fan_out_keep_the_first_item():
    later = task("again", "b", for_each="rate"), task("sum", "b", after=["again"])
    _, model = fan_out(*later, script={"Task: do again": "checked", "Task: do sum": "summed"})
    assert "- firm-07: checked" in said(model, "Task: do sum")[0]
    assert "firm-07\nchecked" in said(model, ANSWER)[0]


def test_items_that_failed_alike_are_named_with_their_reason_once():
    _, model = fan_out(rating=lambda request: "fine" if "firm-0" in str(request.messages) else {"cannot": "No file."})
    for text in (*said(model, REVIEW), *said(model, ANSWER)):
        assert "firm-10; firm-11" in text and text.count("No file.") == 1


def test_codes_output_is_not_called_a_claim():
    supervisor, model = team({"": "fine"}, counter, Worker("a"), Worker("b"))
    supervisor.run("Go", plan=[task("t"), task("count", "counter", after=["t"]), task("u", "b", after=["count"])])
    [shown] = said(model, "Task: do u")
    assert '{"count":30}\n(Code returned this.' in shown and "claim" not in shown


@pytest.mark.parametrize(
    ("quote", "nearest"),
    [
        ("A refund takes 10 working days", "terms.txt:3, is:\n<data>\nRefunds take ten working days.\n</data>"),
        ("退款需要五个工作日才能到账", "terms.txt:5, is:\n<data>\n退款需要十个工作日才能到账。\n</data>"),
        ("Zebras vex my quick fox", None),
    ],
)
def test_a_refused_quote_comes_back_with_the_nearest_passage(tmp_path, quote, nearest):
    text = "Terms apply.\n\nRefunds take ten working days. Gifts are final.\n\n退款需要十个工作日才能到账。\n"
    (tmp_path / "terms.txt").write_text(text, encoding="utf-8")
    replies = [{"evidence": [{"quote": each}], "answer": "ten"} for each in (quote, "ten working days")]
    settings = {"tools": [files(tmp_path)], "evidence": "required"}
    _, model = alone(settings, [call("read_file", path="terms.txt"), *replies])
    told = model.requests[-1].messages[-1].content
    assert nearest in told if nearest else "nearest" not in told


@tool(effect="read")
async def echo(rows: list[dict[str, list[int]]] | None = None, note: str | list[str] = "") -> str:
    """Shows its arguments."""
    return repr((rows, note))


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"rows": '[{"a": [1]}]'}, "([{'a': [1]}], '')"),
        ({"rows": ['{"a": "[1]"}']}, "([{'a': [1]}], '')"),
        ({"note": '["a"]'}, """(None, '["a"]')"""),
        ({"rows": "[1,"}, "Bad arguments"),
        ({"rows": '{"a": [1]}'}, "Bad arguments"),
    ],
)
def test_json_text_is_decoded_only_where_text_does_not_fit(arguments, shown):
    _, model = alone({"tools": [echo]}, [call("echo", **arguments), "done"])
    assert shown in model.requests[-1].messages[-1].content


def test_a_guardrail_sees_the_list_that_the_tool_would_get():
    async def no_lists(arguments):
        return Verdict.block("A list.") if isinstance(arguments["rows"], list) else None

    result, _ = alone({"tools": [echo], "guardrails": {"arguments": no_lists}}, [call("echo", rows="[]"), "done"])
    assert "A list." in result.error.message


def test_an_outputs_list_may_be_json_text():
    result, _ = alone({"output": {"names": ["string"]}}, [{"names": '["a", "b"]'}])
    assert result.output == {"t": {"names": ["a", "b"]}}


@pytest.mark.parametrize(
    ("settings", "reply"),
    [
        ({}, 'I looked everywhere.\n\n```json\n{"cannot": "No such order."}\n```'),
        ({"evidence": "required"}, {"cannot": "No such order.", "answer": "", "evidence": []}),
    ],
)
def test_a_cannot_among_other_things_still_gives_its_reason(settings, reply):
    result, _ = alone(settings, [reply])
    assert (result.tasks[0].error.kind, result.error.message) == ("cannot", "t: No such order.")


def test_the_answer_is_told_a_long_reason_whole():
    reason = "The register is closed. " * 10 + "Ask Marta."
    supervisor, model = team({ANSWER: "Partly.", "Task: do t": {"cannot": reason}, "": "fine"})
    supervisor.run("Go", plan=[task("t"), task("u", "b")])
    assert reason in said(model, ANSWER)[0]


@pytest.mark.parametrize(
    ("verdict", "output", "shown"),
    [
        (None, None, "Card 4242 has expired."),
        (Verdict.rewrite("The card has expired."), None, "The card has expired."),
        (Verdict.block("A card."), None, None),
        (Verdict.ask("A card."), None, None),
        (None, {"paid": "boolean"}, None),
    ],
)
def test_a_guarded_workers_reason_is_shown_as_far_as_its_guardrails_pass_it(verdict, output, shown):
    async def check(text):
        return verdict

    result, _ = alone({"guardrails": {"output": check}, "output": output}, [{"cannot": "Card 4242 has expired."}])
    error = result.tasks[0].error
    assert error.kind == "cannot"
    assert error.message == shown if shown else "4242" not in error.message
