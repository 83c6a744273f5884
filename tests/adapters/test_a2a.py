"""Remote A2A agents as workers: one that streams over JSON-RPC, and one that is polled over HTTP+JSON."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest
from a2a.helpers import get_data_parts

from chargehand import ConfigError, Runs, Worker, load_team
from tests.adapters.kit import answer, error, output, question, run, stored, team_of, until
from tests.adapters.remote_agent import RemoteAgent


@pytest.fixture(scope="module", params=[(True, "JSONRPC"), (False, "HTTP+JSON")], ids=["streamed", "polled"])
def served(request):
    with RemoteAgent(streaming=request.param[0], binding=request.param[1]) as agent:
        yield agent


@pytest.fixture
def remote(served):
    served.reset()
    yield served
    served.released = True


def following(remote):
    """Whether the journal has the id of the remote task."""
    return bool(remote.messages) and remote.messages[-1].task_id.encode() in stored()


@pytest.mark.parametrize(
    ("objective", "shape", "expected"),
    [
        ("echo Lisbon", None, "Lisbon"),
        ("say Lisbon", None, "Lisbon"),
        ("data now", None, ["Here.", {"count": 3}]),
        ("data now", {"count": "integer"}, {"count": 3}),
    ],
)
def test_its_artifacts_or_its_message_are_the_output(remote, objective, shape, expected):
    got = output(run(Worker("w", a2a=remote.url, output=shape), objective))
    assert json.dumps(got) == json.dumps(expected)
    assert get_data_parts(remote.messages[0].parts)[0]["objective"] == objective


def test_a_failed_task_is_started_again_and_a_rejected_one_is_not(remote):
    result = run(Worker("w", a2a=f"{remote.url}/.well-known/agent-card.json", backoff=0), "flaky Lisbon")
    assert (output(result), len({each.message_id for each in remote.messages})) == ("Lisbon", 2)
    [task] = team_of(Worker("w", a2a=remote.url)).run("reject Not mine").tasks
    assert (task.error.kind, task.attempts) == ("cannot", 1) and "Not mine" in task.error.message


def test_its_questions_go_to_a_person(remote):
    asker = Worker("w", a2a=remote.url)
    assert question(run(asker, "ask Which city?")) == "Which city?"
    assert question(answer(asker, "ask Which city?")) == "Which city? (question 2)"
    assert output(answer(asker, "echo Lisbon")) == "Lisbon"
    assert len(remote.messages) == 3 and len({each.task_id for each in remote.messages}) == 1


def test_a_cancel_reaches_it(remote):
    def cancel():
        until(lambda: following(remote))
        Runs().cancel("a")

    threading.Thread(target=cancel).start()
    assert run(Worker("w", a2a=remote.url), "wait long").status == "cancelled"
    until(lambda: remote.cancelled == [remote.messages[0].task_id])


def test_a_deadline_cancels_it_and_the_next_attempt_starts_another(remote):
    result = run(Worker("w", a2a=remote.url, timeout=1, attempts=9, backoff=0), "stall Lisbon")
    assert output(result) == "Lisbon" and remote.messages[-1].task_id not in remote.cancelled
    assert remote.cancelled[0] in {each.task_id for each in remote.messages[:-1]}


def test_after_a_kill_the_same_task_is_followed(remote, tmp_path):
    path = tmp_path / "team.yaml"
    path.write_text(f"workers:\n  w: {{a2a: '{remote.url}'}}")
    with subprocess.Popen([sys.executable, "-m", "chargehand", "run", path, "wait Lisbon", "--id", "a"]) as supervisor:
        try:
            until(lambda: following(remote))
        finally:
            supervisor.kill()
    remote.released, updates = True, []
    result = load_team(path).resume("a", watch=updates.append)
    assert (result.output, len(remote.messages), remote.cancelled) == ("Lisbon", 1, [])
    assert not [each for each in updates if each.kind == "run.warning"]


async def test_an_interrupted_run_leaves_the_task_for_its_resume(remote):
    team = team_of(Worker("w", a2a=remote.url))
    running = asyncio.create_task(team.arun("wait Lisbon", id="a"))
    await asyncio.to_thread(until, lambda: following(remote))
    running.cancel()
    await asyncio.wait([running])
    remote.released = True
    assert ((await team.aresume("a")).output, len(remote.messages), remote.cancelled) == ("Lisbon", 1, [])


def test_another_url_is_a_team_change(remote):
    question(run(Worker("w", a2a=remote.url), "ask Which city?"))
    updates = []
    team_of(Worker("w", a2a=f"{remote.url}/other")).resume("a", watch=updates.append)
    assert 'The team changed: worker "w": its URL changed.' in [each.message for each in updates]


def test_headers_are_sent_and_never_recorded(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", "open-sesame-123")
    path = tmp_path / "team.yaml"
    path.write_text(f"workers:\n  w: {{a2a: '{remote.url}', headers: {{X-Pass: 'Bearer ${{SHOP}}'}}}}")
    assert load_team(path).run("ask me").status == "waiting"
    assert {each[b"x-pass"] for each in remote.headers} == {b"Bearer open-sesame-123"}
    assert load_team(path).run("say open-sesame-123").output == "open-sesame-123" and b"sesame" not in stored()


@pytest.mark.parametrize(("status", "kind", "attempts"), [(401, "cannot", 1), (503, "error", 3)])
def test_a_refusal_says_why(remote, status, kind, attempts):
    remote.status = status
    found = error(run(Worker("w", a2a=remote.url, backoff=0)))
    assert found[:2] == (kind, attempts) and str(status) in found[2] and remote.url in found[2]


def test_a_reply_has_a_size_limit(remote, monkeypatch):
    monkeypatch.setattr("chargehand.adapters.a2a.MOST_BYTES", 5000)
    assert "reply is over" in error(run(Worker("w", a2a=remote.url), "say " + "x" * 6000))[2]


@pytest.mark.parametrize(
    "url", ["example.com", "ftp://example.com", "https://me:hunter2@example.com", "http://a/?hunter2"]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigError, match="a2a must be a URL") as caught:
        Worker("w", a2a=url)
    assert "hunter2" not in str(caught.value)
