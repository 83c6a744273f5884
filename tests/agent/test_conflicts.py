import pytest

from chargehand import Worker
from tests.agent.scripts import ANSWER, PLAN, REVIEW, plan, said, task, team

BOTH = plan(task("x", "a", "When is it due?"), task("y", "b", "When is it due?"))
FINDING = {"file": "app.py", "line": 7, "severity": "high", "why": "It runs a shell command."}


def run(first, second, tasks=BOTH, script=None, **keywords):
    workers = [Worker(name, **keywords) for name in "ab"]
    replies = {PLAN: tasks, ANSWER: "The answer.", "Task: settle": "May", '"a"': first, '"b"': second}
    supervisor, model = team(replies | (script or {}), *workers)
    return supervisor.run("goal"), model


def test_results_that_disagree_get_a_second_pass_aimed_at_the_point():
    result, model = run("May", "June", script={REVIEW: plan(task("z", "a", "settle the month"))})
    [review] = said(model, REVIEW)
    assert "When is it due?: task x says May; task y says June" in review
    assert [each.id for each in result.tasks] == ["x", "y", "z"]


def test_a_disagreement_stays_visible_though_the_supervisor_leaves_it_out():
    result, _ = run("May", "June")
    assert result.output == "The answer.\n\nResults disagree:\n- When is it due?: task x says May; task y says June"
    assert [(each.about, each.answers) for each in result.conflicts] == [("When is it due?", {"x": "May", "y": "June"})]


@pytest.mark.parametrize(
    ("first", "second", "conflicts"),
    [
        ("May", "may.", 0),
        ("May", "It is due in May", 0),
        ("May", "Not May", 1),
        ("3.5", "3", 1),
        ("5", "5 million", 1),
        ("$1,200", "$1200", 0),
        ("10 days", "ten days", 0),
        ("\u4e00" * 40, "\u4e8c" * 40, 0),
        ("a b " * 9, "c d " * 9, 0),
    ],
)
def test_only_short_answers_that_really_differ_are_a_conflict(first, second, conflicts):
    result, model = run(first, second)
    assert len(result.conflicts) == len(said(model, REVIEW)) == conflicts


def test_answers_to_different_questions_cost_no_review():
    result, model = run("May", "June", plan(task("x", "a"), task("y", "b")))
    assert (result.output, result.conflicts, said(model, REVIEW)) == ("The answer.", (), [])


def test_duplicate_findings_reach_the_supervisor_once_and_each_output_stays_whole():
    other = FINDING | {"why": "The user's text gets to the shell."}
    tasks = plan(task("x", "a"), task("y", "b"))
    result, model = run({"findings": [FINDING]}, {"findings": [other]}, tasks, output={"findings": "array"})
    [prompt] = said(model, ANSWER)
    assert prompt.count('"line":7') == 1
    assert '"also_found_by":[{"task":"y","why":"The user\'s text gets to the shell."}]' in prompt
    assert [each.output["findings"] for each in result.tasks] == [[FINDING], [other]]


def test_findings_about_one_line_that_differ_are_a_conflict_and_both_are_kept():
    tasks, low = plan(task("x", "a"), task("y", "b")), FINDING | {"severity": "low"}
    result, model = run({"findings": [FINDING]}, {"findings": [low]}, tasks, output={"findings": "array"})
    assert said(model, ANSWER)[0].count('"line":7') == 2
    assert [(each.about, each.answers) for each in result.conflicts] == [
        ("app.py:7 (severity)", {"x": "high", "y": "low"})
    ]


def test_free_text_for_an_instruction_is_no_conflict_and_nor_is_what_writers_write():
    tasks = plan(task("x", "a", "Translate the greeting"), task("y", "b", "Translate the greeting"))
    assert run("Bonjour", "Guten Morgen", tasks)[0].conflicts == ()
    assert run("May", "June", evidence="off")[0].conflicts == ()


def test_two_different_findings_on_one_line_are_neither_merged_nor_in_conflict():
    loop = FINDING | {"severity": "low", "why": "The loop never ends."}
    tasks = plan(task("x", "a"), task("y", "b"))
    result, _ = run({"findings": [FINDING, loop]}, {"findings": [loop, FINDING]}, tasks, output={"findings": "array"})
    assert result.conflicts == ()
    _, model = run(
        {"findings": [FINDING]}, {"findings": [loop | {"severity": "high"}]}, tasks, output={"findings": "array"}
    )
    assert "also_found_by" not in said(model, ANSWER)[0]


def test_the_items_of_one_fan_out_can_disagree():
    script = {"do list": {"parts": ["p", "q"]}, "Item:\np": FINDING, "Item:\nq": FINDING | {"severity": "low"}}
    tasks = plan(task("list"), task("each", "b", for_each="list.parts", expected_output={"file": "string"}))
    supervisor, _ = team({PLAN: tasks, ANSWER: "The answer.", **script})
    assert [each.answers for each in supervisor.run("goal").conflicts] == [{"each[0]": "high", "each[1]": "low"}]
