"""Real worker processes: pools, draining, refusals, and what is said when nobody serves a run."""

import shutil
import signal
import time

from chargehand import Runs, Supervisor, Worker
from chargehand.runtime.cluster_worker import serve_cluster_worker
from chargehand.testing import ScriptedModel
from tests.engines.kit import events, histories, supervisors
from tests.servers import ChatServer, Reply
from tests.supervision.kit import task

KEY, TOKEN = "provider-key-81d4c0a6b2", "vault-token-3e9b7d1f60"


def peeking(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else Reply(tool_calls=[("peek", {})])


async def test_secrets_stay_with_their_pool_and_only_references_pass_through_temporal(site, temporal):
    with ChatServer(peeking) as server:
        site.work("--deps", "jobs:DEPS")
        site.work("--pool", "vault", env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY, "VAULT_TOKEN": TOKEN})
        said = {"id": "said", "worker": "echo", "inputs": {"value": "private output " * 40}}
        broke = {"id": "broke", "worker": "fragile", "inputs": {"why": "private error"}}
        run, team, _, *rest = site.plan(said, broke, look="clerk", hello="greet")
        result = site.json(run, team, "A private goal", *rest, code=1)

    outputs = {each["id"]: each["output"] for each in result["tasks"]}
    assert outputs["look"] == "The vault's token is [redacted]."
    assert outputs["hello"] == {"greeting": "hello", "api_key": "deps-key-5f1c9a7e33"}
    assert outputs["said"].startswith("private output")
    assert any("VAULT_TOKEN" in each for each in result["warnings"])
    assert {each["authorization"] for each in server.headers} == {f"Bearer {KEY}"}
    recorded = repr([events(), Runs().transcript("a", "look"), server.requests])
    assert TOKEN not in recorded and KEY not in recorded

    found = await histories(temporal.address, site.name)
    sent = b"".join(event.SerializeToString() for each in found for event in each.events)
    assert sent.count(b'"envelope":') == 2 * len(found)
    assert sent.count(b"json/plain") == 2 * len(found)
    for text in ("private", "vault's", "hello", KEY, TOKEN, "postgresql", str(site.folder)):
        assert text.encode() not in sent
    assert not [line for line in site.log if line.startswith("unpickled")]


def test_a_run_or_a_pool_that_nobody_serves_says_so_and_goes_on_once_it_is_served(site):
    site.touch("open")
    client = site.spawn(*site.plan(near="echo", away="far"), "--json")
    site.hear(client, f'No process serves team "{site.name}"')
    assert f"chargehand work {site.folder / 'team.yaml'}`" in site("show", "a").stdout

    site.work("--slots", "3")
    site.hear(client, 'No process serves pool "far"')
    shown = site.json("show", "a")
    assert (shown["status"], [each["kind"] for each in shown["waiting"]]) == ("waiting", ["unserved"])
    assert "--pool far`" in shown["waiting"][0]["message"]
    default, far = site.json("pools")
    assert far.pop("oldest_wait_seconds") >= 2 and default.pop("oldest_wait_seconds") == 0
    assert default == {"team": site.name, "pool": "default", "backlog": 0, "running": 0, "processes": 1, "slots": 3}
    assert far == {"team": site.name, "pool": "far", "backlog": 1, "running": 0, "processes": 0, "slots": 0}

    served = site.work("--pool", "far")
    assert site.result(client)["output"] == {"near": "near", "away": "through"}
    assert f"away {served.pid}" in site.log


def test_a_process_with_another_team_refuses_and_a_right_one_gets_the_work(site):
    other = shutil.copytree(site.folder, site.folder.parent / "other")
    (other / "jobs.py").write_text((other / "jobs.py").read_text().replace('"value", task.id', '"value", "wrong"'))
    wrong = site.work(cwd=other)
    client = site.spawn(*site.plan(one="echo", two="echo", three="echo"), "--json")
    why = f':{wrong.pid} refuses run "a": its team differs. Worker "echo": its function changed.'
    site.hear(wrong, why)
    assert why in site("show", "a").stdout
    site.hear(client, why)

    right = site.work()
    assert site.result(client)["output"] == {"one": "one", "two": "two", "three": "three"}
    assert {line.split()[1] for line in site.log} == {str(right.pid)}
    assert wrong.said().count("refuses") == 1


def test_sigterm_hands_the_supervisor_over_and_lets_the_running_call_end(site):
    first = site.work()
    client = site.spawn(*site.plan({"id": "later", "worker": "echo", "after": ["slow"]}, slow="gated"), "--json")
    site.until(lambda: site.log)
    second = site.work()
    first.terminate()
    site.until(lambda: supervisors() == [first.pid, second.pid])
    assert first.poll() is None and "Draining, with 1 call in hand" in first.said()

    site.touch("open")
    assert [each["attempts"] for each in site.result(client)["tasks"]] == [1, 1]
    assert site.log == [f"slow {first.pid}", f"later {second.pid}"]
    assert first.wait(30) == 0


def test_a_second_signal_gives_the_call_up_and_another_process_makes_it(site):
    first = site.work()
    client = site.spawn(*site.plan(slow="gated"), "--json")
    site.until(lambda: site.log)
    first.terminate()
    site.hear(first, "Draining")
    time.sleep(1.1)  # A signal sooner than this is taken for an echo of the first.
    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 0

    site.touch("open")
    second = site.work()
    assert site.result(client)["output"] == {"slow": "through"}
    assert site.log == [f"slow {first.pid}", f"slow {second.pid}"]


async def test_two_models_of_one_name_are_not_taken_for_each_other_across_runs(site):
    team = Supervisor(site.name, workers=[Worker(name, model=ScriptedModel([name])) for name in ("ours", "theirs")])
    async with serve_cluster_worker(team):
        for name in ("ours", "theirs"):
            assert (await team.arun("Go", plan=[task("who", name)])).output == {"who": name}
