import re

from pydantic import BaseModel

from chargehand import Worker, worker
from chargehand.contracts.messages import ModelError
from tests.agent.scripts import ANSWER, MERGE, PLAN, plan, said, task, team


class Verdict(BaseModel):
    ship: bool


def facts(request):
    """Keeps every fact that it is shown, and drops the padding."""
    return " ".join(re.findall(r"FACT\d+", request.messages[-1].content)) or "none"


@worker
async def wordy(task):
    """Pads one fact."""
    return f"FACT{task.inputs['n']} " + "padding " * task.inputs["words"]


def many(count, words):
    return [task(f"t{n}", "wordy", inputs={"n": n, "words": words}) for n in range(count)]


def test_the_answer_has_the_user_s_type_and_every_output_stays_intact():
    script = {PLAN: plan(task("x"), task("y", "b")), "do x": "x says go", "do y": "y says go"}
    supervisor, model = team({ANSWER: [{"ship": "perhaps"}, {"ship": True}], **script}, output=Verdict)
    result = supervisor.run("goal")
    assert result.output == Verdict(ship=True)
    assert result.to_dict()["output"] == {"ship": True}
    assert [each.output for each in result.tasks] == ["x says go", "y says go"]
    assert "x says go" in said(model, ANSWER)[0] and "y says go" in said(model, ANSWER)[0]


def test_a_lone_task_is_asked_for_the_team_s_type():
    supervisor, model = team({PLAN: plan(task("x")), "Task:": {"ship": False}}, output=Verdict)
    assert (supervisor.run("goal").output, len(model.requests)) == (Verdict(ship=False), 2)


def test_a_lone_task_of_another_type_is_turned_into_the_team_s():
    script = {PLAN: plan(task("x")), "Task:": {"bugs": 0}, ANSWER: {"ship": True}}
    supervisor, _ = team(script, Worker("a", "Counts.", output={"bugs": "integer"}), output=Verdict)
    assert supervisor.run("goal").output == Verdict(ship=True)


def test_results_that_overflow_the_context_are_merged_in_a_tree_and_nothing_is_dropped():
    supervisor, model = team({MERGE: facts, ANSWER: facts}, wordy, profile={"context_tokens": 2000})
    result = supervisor.run("goal", plan=many(20, 100))
    assert result.output.split() == [f"FACT{n}" for n in range(20)]
    assert len(said(model, MERGE)) > 1
    assert all(
        len(text) // 4 + each.max_output_tokens <= 2000 for text, each in zip(said(model), model.requests, strict=True)
    )


def test_one_result_longer_than_the_context_is_read_in_pieces():
    supervisor, model = team({MERGE: facts, ANSWER: facts}, wordy, profile={"context_tokens": 2000})
    assert supervisor.run("goal", plan=many(2, 2000)).output == "FACT0 FACT1"
    shown = "".join(request.messages[-1].content for request in model.requests)
    assert shown.count("d") >= 2 * 2000 * 2


def test_a_context_that_is_smaller_than_declared_is_found_by_halving():
    def narrow(request):
        return ModelError("context", "too long") if len(request.messages[-1].content) > 4000 else facts(request)

    supervisor, _ = team({MERGE: narrow, ANSWER: narrow}, wordy)
    result = supervisor.run("goal", plan=many(20, 100))
    assert (result.status, result.output.split()) == ("succeeded", [f"FACT{n}" for n in range(20)])


def test_when_every_worker_fails_no_answer_is_written():
    script = {PLAN: plan(task("x"), task("y")), "Task: do x": {"cannot": "no x"}, "Task: do y": {"cannot": "no y"}}
    supervisor, model = team({**script, ANSWER: "All is well."})
    result = supervisor.run("goal")
    assert (result.status, result.output) == ("failed", None)
    assert "no x" in result.error.message and "no y" in result.error.message
    assert not said(model, ANSWER)


def test_one_failure_among_five_keeps_the_other_results_and_is_named():
    @worker(attempts=1)
    async def shaky(task):
        """Fails once."""
        if task.id == "t2":
            raise OSError("disk on fire")
        return f"FACT{task.id[1]}"

    supervisor, model = team({ANSWER: facts}, shaky)
    result = supervisor.run("goal", plan=[task(f"t{n}", "shaky") for n in range(5)])
    assert (result.status, result.output) == ("partial", "FACT0 FACT1 FACT3 FACT4")
    assert "disk on fire" in result.error.message and "disk on fire" in said(model, ANSWER)[0]


def test_an_answer_that_cannot_be_written_leaves_the_results():
    supervisor, _ = team({ANSWER: ModelError("bad_request", "no such model")}, wordy)
    result = supervisor.run("goal", plan=many(2, 0))
    assert (result.status, result.output, result.tasks[1].output) == ("partial", None, "FACT1 ")
    assert "no such model" in result.error.message
