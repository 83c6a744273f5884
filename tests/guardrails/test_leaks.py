"""Content that a guardrail stopped reaches neither a later task nor the result by another path."""

import pytest

from chargehand import Runs, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent import scripts
from tests.guardrails.rails import SECRET, block, giving, heard, leaks, reader, redact, send_back, sender
from tests.supervision.kit import agent, task, team

THEN = [task("t", "agent", optional=True), task("then", "later", after=["t"])]


def onlooker():
    model = ScriptedModel({"": "seen"})
    return agent(model, name="later", context="full"), model


@pytest.mark.parametrize("rail", [block, redact, send_back])
def test_an_output_is_in_no_partial_work_and_no_later_context_but_the_journal_keeps_it(rail):
    later, model = onlooker()
    first = agent(ScriptedModel([call("look"), *[SECRET] * 3]), reader(SECRET), attempts=1, guardrails={"output": rail})
    result = team(first, later).run("Go", id="a", plan=THEN)
    assert result.output == {"then": "seen"} and not leaks(result) and SECRET not in heard(model)
    assert ("assistant", SECRET) in Runs().transcript("a", "t")


@pytest.mark.parametrize("rail", [block, redact, send_back])
def test_arguments_are_in_no_later_context(rail):
    later, model = onlooker()
    script = ScriptedModel([call("look"), call("send", text=SECRET), "done"])
    first = agent(script, reader("harmless text", trusted=True), sender([]), guardrails={"arguments": rail})
    assert not leaks(team(first, later).run("Go", plan=THEN))
    assert "harmless text" in heard(model) and SECRET not in heard(model)


@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        ({"cannot": f"It is {SECRET}."}, {}),
        ({"count": SECRET}, {"output": {"count": "integer"}}),
        ({"evidence": [{"quote": SECRET}], "answer": "yes"}, {"evidence": "required"}),
    ],
)
def test_a_failure_does_not_carry_a_models_words_to_the_supervisor_or_the_result(reply, settings):
    first = agent(ScriptedModel({"": reply}), attempts=1, guardrails={"output": block}, **settings)
    supervisor, model = scripts.team({"": "done"}, first, giving(1))
    result = supervisor.run("Go", plan=[task("t", "agent"), task("u", "give")])
    assert "only its transcript says more" in result.tasks[0].error.message
    assert not leaks(result) and SECRET not in heard(model)


def test_a_functions_misshapen_output_is_not_in_its_failure():
    assert not leaks(team(giving({"n": SECRET}, output={"n": "integer"}), guardrails={"output": block}).run("Go"))


def test_a_misshapen_answer_is_not_in_the_runs_error():
    supervisor, _ = scripts.team({"": {"n": SECRET}}, giving(1), output={"n": "integer"}, guardrails={"answer": block})
    assert not leaks(supervisor.run("Go", plan=[task("a", "give"), task("b", "give")]))


@pytest.mark.parametrize(("answer", "output"), [(f"It is {SECRET}.", None), ({"word": SECRET}, {"word": "string"})])
def test_what_a_rewrite_took_out_of_an_output_does_not_come_back_as_evidence(tmp_path, answer, output):
    (tmp_path / "notes.txt").write_text(f"The word is {SECRET}.\nThe door is green.\n")
    quotes = [{"quote": f"The word is {SECRET}."}, {"quote": "The door is green."}]
    model = ScriptedModel([call("read_file", path="notes.txt"), {"evidence": quotes, "answer": answer}])
    first = agent(model, files(tmp_path), evidence="required", output=output)
    later, looker = onlooker()
    result = team(first, later, guardrails={"output": redact}).run("Go", plan=THEN)
    assert [each.text for each in result.tasks[0].evidence] == ["The door is green."]
    assert not leaks(result) and SECRET not in heard(looker)


def test_a_rewritten_result_can_be_quoted_only_as_it_was_left(tmp_path):
    (tmp_path / "notes.txt").write_text(f"The word is {SECRET}.\nThe door is green.\n")
    replies = [{"evidence": [{"quote": quote}], "answer": "yes"} for quote in (SECRET, "The door is green.")]
    model = ScriptedModel([call("read_file", path="notes.txt"), *replies])
    reading = Worker("agent", model=model, tools=[files(tmp_path)], evidence="required", guardrails={"result": redact})
    [found] = team(reading).run("Go", plan=THEN[:1]).tasks[0].evidence
    assert (found.source, found.line) == ("notes.txt", 2)
