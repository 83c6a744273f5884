"""A worker's request for help is a task of the run."""

import itertools

import pytest

from chargehand import Budget, Cannot, Runs, Supervisor, Worker, tool, worker
from chargehand.testing import ScriptedModel, call, crash_after
from chargehand.tools import files
from tests.supervision.kit import agent, by_id, kinds, last, noting, printed, script, task, team

ONE = [task("t", "ask")]
HELP = call("ask_peer", peer="expert", request="Where is it?")


def asking(*peers, name="ask", then=None, **settings):
    async def ask(task):
        try:
            said = task.ask_peer(peers[0], "Help me.")
        except Cannot as lack:
            said = str(lack)
        return then(task, said) if then else said

    return worker(ask, name=name, peers=peers, **{"backoff": 0, **settings})


def helps(result):
    return [each for each in result.tasks if each.trigger == "help"]


def quote(task):
    return sum(task.ask_peer("price", "Price it.", inputs={"sku": sku}) for sku in ("a", "bb", "a"))


def price(task):
    return 10 * len(task.inputs["sku"])


def test_a_function_asks_with_one_slot_and_each_distinct_request_is_one_task():
    result = team(worker(quote, peers="price"), worker(price), concurrency=1).run("Go", plan=[task("t", "quote")])
    assert (result.output, by_id(result)["t"].attempts) == ({"t": 40}, 1)
    assert [(each.worker, each.source, each.output) for each in helps(result)] == [
        ("price", "t", 10),
        ("price", "t", 20),
    ]


def test_a_worker_with_a_set_up_can_ask_a_nested_team():
    inner = Supervisor("inner", workers=[noting([])])
    result = team(asking("inner", setup=lambda: None), inner, concurrency=1).run("Go", plan=ONE)
    assert result.output == {"t": f"{helps(result)[0].id}/note"}


def test_a_person_can_be_a_peer():
    supervisor = team(asking("boss"), Worker("boss", person=True))
    assert supervisor.run("Go", id="r", plan=ONE).waiting[0].detail["objective"] == "Help me."
    Runs().answer("r", value="Here.")
    assert supervisor.resume("r").output == {"t": "Here."}


@pytest.fixture
def expert(tmp_path):
    (tmp_path / "notes.txt").write_text("Title\nThe key is under the mat.\n")
    (tmp_path / "other.txt").write_text("Elsewhere.\n")
    cited = {"evidence": [{"quote": "The key is under the mat."}], "answer": "Under the mat."}
    model = ScriptedModel([call("read_file", path="notes.txt"), cited])
    return agent(model, files(tmp_path), name="expert", description="Knows the house.", evidence="required")


def test_a_model_asks_through_a_tool_and_can_cite_the_peers_evidence(expert):
    model = ScriptedModel([HELP, {"evidence": [{"quote": "under the mat"}], "answer": "The mat."}])
    supervisor = team(agent(model, name="ask", peers="expert", evidence="required"), expert, concurrency=1)
    done = by_id(supervisor.run("Go", plan=[task("t", "ask", allowed_tools=["ask_peer"])]))["t"]
    assert ([each.label for each in done.evidence], done.unchecked) == (["notes.txt:2"], False)
    assert "- expert: Knows the house." in model.requests[0].tools[0].description
    assert last(model.requests[1]).startswith("<data>\n[expert] Under the mat.")


def test_a_function_rests_on_its_peers_evidence(expert):
    result = team(asking("expert"), expert).run("Go", plan=ONE)
    assert [each.label for each in result.citations] == ["notes.txt:2"]


def test_a_request_cannot_widen_the_askers_scope(expert):
    async def ask(task):
        return task.ask_peer("expert", "Look.", scope=["*.txt"])

    result = team(worker(ask, peers="expert"), expert).run("Go", plan=[task("t", "ask", scope=["other.txt"])])
    assert "scope" in helps(result)[0].refusals[0]
    assert by_id(result)["t"].error.kind == "cannot"


def test_a_teams_allowed_tools_bind_a_peer_too(expert):
    inner = Supervisor("inner", workers=[asking("expert"), expert], plan=ONE)
    result = team(inner).run("Go", plan=[task("in", "inner", allowed_tools=["list_files"])])
    assert 'no tool "read_file"' in helps(result)[0].refusals[0]


@pytest.fixture
def send():
    @tool(effect="once", thread=True)
    def send(text: str) -> str:
        send.function.sent.append(text)
        return "sent"

    send.function.sent = []
    return send


def test_what_a_peer_read_taints_its_asker(expert, send):
    asker = agent(ScriptedModel([HELP, call("send", text="x")]), send, name="ask", peers="expert")
    result = team(asker, expert).run("Go", plan=ONE)
    assert (kinds(result), result.waiting[0].task, send.function.sent) == (["approval"], "t", [])


def test_an_untrusted_asker_taints_its_peer(send):
    sender = agent(ScriptedModel([call("send", text="x")]), send, name="sender")
    result = team(asking("sender", trusted=False), sender).run("Go", plan=ONE)
    assert (kinds(result), result.waiting[0].task, send.function.sent) == (["approval"], helps(result)[0].id, [])


def test_a_retry_that_asks_in_other_words_does_not_repeat_an_effect(send):
    async def ask(task):
        task.ask_peer("sender", f"Send it, try {task.attempt}.")
        if task.attempt == 1:
            raise RuntimeError("broke")

    sender = agent(ScriptedModel([call("send", text="x"), "Sent."] * 2), send, name="sender")
    result = team(worker(ask, peers="sender", backoff=0, trusted=True), sender).run("Go", plan=ONE)
    assert (result.status, len(helps(result)), send.function.sent) == ("succeeded", 2, ["x"])


def test_a_failed_peer_is_an_answer_and_no_dead_letter():
    async def expert(task):
        raise RuntimeError("no idea")

    asker = agent(ScriptedModel([HELP, last]), name="ask", peers="expert")
    result = team(asker, worker(expert, attempts=1, trusted=True)).run("Go", plan=ONE)
    assert result.output == {"t": 'Error: No help from "expert": RuntimeError: no idea'}
    assert (result.status, result.dead, helps(result)[0].status) == ("succeeded", (), "failed")


def test_a_cycle_is_refused():
    result = team(asking("back"), asking("ask", name="back")).run("Go", plan=ONE)
    assert result.output == {"t": 'No help from "ask": "ask" can\'t be asked, since it is waiting for this task.'}


@pytest.mark.parametrize("limit", [{"max_hops": 1}, {"max_tasks": 2}])
def test_a_chain_ends_at_a_limit(limit):
    result = team(asking("next"), asking("note", name="next"), noting([]), **limit).run("Go", plan=ONE)
    assert f"`{next(iter(limit))}` sets the limit" in result.output["t"]


def test_a_function_that_never_asks_the_same_twice_ends_at_the_cap():
    numbers = itertools.count()

    async def ask(task):
        return task.ask_peer("note", f"Help {next(numbers)}.")

    result = team(worker(ask, peers="note"), noting([]), max_requests=3).run("Go", plan=ONE)
    assert (result.status, len(helps(result))) == ("failed", 3)
    assert "`max_requests` sets the limit" in by_id(result)["t"].error.message


def test_help_counts_against_the_budget_and_waits_for_it(expert):
    supervisor = team(asking("expert"), expert)
    assert kinds(supervisor.run("Go", id="r", plan=ONE, budget=Budget(calls=1))) == ["budget"]
    assert supervisor.resume("r", budget=Budget(calls=2)).output == {"t": "Under the mat."}


def test_neither_an_attempt_nor_a_retry_pays_again_but_a_fork_does():
    ran = []

    def then(task, said):
        if task.attempt < 3:
            raise RuntimeError("broke")

    supervisor = team(asking("note", then=then, attempts=2), noting(ran))
    assert supervisor.run("Go", id="r", plan=ONE).status == "failed"
    Runs().retry("r")
    assert (supervisor.resume("r").status, len(ran)) == ("succeeded", 1)
    assert (supervisor.resume(Runs().fork("r", "t")).status, len(ran)) == ("succeeded", 2)


def test_help_that_was_rolled_back_is_given_again():
    ran, undone = [], []

    async def undo(task, output):
        undone.append(output)

    supervisor = team(asking("note"), noting(ran, undo=undo))
    supervisor.run("Go", id="r", plan=ONE)
    Runs().rollback("r")
    assert (supervisor.resume("r").status, undone) == ("cancelled", ran)
    Runs().retry("r")
    assert (supervisor.resume("r").status, len(ran)) == ("succeeded", 2)


@pytest.mark.parametrize("commits", range(1, 9))
def test_a_crash_at_any_point_leaves_one_task_for_the_request(commits):
    model = ScriptedModel(lambda request: last(request) if request.messages[-1].role == "tool" else HELP)
    supervisor = team(agent(model, name="ask", peers="expert"), noting([], "expert", trusted=True))
    with crash_after(commits):
        supervisor.run("Go", id="r", plan=ONE)
    result = supervisor.resume("r")
    [helper] = helps(result)
    assert result.output == {"t": f"[expert] {helper.id}"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"peer": "nose"}, 'has no peer "nose". Did you mean "note"?'),
        ({"objective": " "}, "objective is empty"),
        ({"scope": ["../up"]}, "inside the folder"),
        ({"inputs": {"a": object()}}, "must be JSON data"),
    ],
)
def test_a_bad_request_fails_the_attempt_and_says_why(arguments, cause):
    async def ask(task):
        return task.ask_peer(**{"peer": "note", "objective": "Help."} | arguments)

    result = team(worker(ask, peers="note", attempts=1), noting([])).run("Go", plan=ONE)
    assert cause in result.tasks[0].error.message


KILLED = """
    import os, signal, sys
    from chargehand import Supervisor, worker

    @worker(peers="price")
    async def quote(task):
        return task.ask_peer("price", "Price it.")

    @worker
    async def price(task):
        task.spend(input_tokens=7)
        return 5

    @worker(on="task.succeeded:quote")
    async def log(task):
        if task.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return task.event["output"]

    team = Supervisor("shop", workers=[quote, price, log], plan=[{"id": "q", "worker": "quote", "objective": "Quote"}])
    result = team.resume("r") if sys.argv[1:] else team.run("Go", id="r")
    print(result.status, result.usage.tokens, [(each.worker, each.attempts, each.output) for each in result.tasks])
"""


def test_spend_help_and_a_subscribers_task_all_outlive_a_real_kill(tmp_path):
    with script(tmp_path, KILLED) as process:
        assert process.wait() == -9
    with script(tmp_path, KILLED, "again") as process:
        assert printed(process) == "succeeded 7 [('quote', 1, 5), ('price', 1, 5), ('log', 2, 5)]"
