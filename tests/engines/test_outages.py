"""A server that goes away during a run pauses it, says so, and loses nothing."""

import signal

import pytest

LATER = {"id": "later", "worker": "echo", "after": ["slow"]}


@pytest.mark.parametrize("away", ["temporal", "postgres"])
def test_the_running_call_is_kept_and_the_next_waits(site, request, away):
    worker = site.work()
    client = site.spawn(*site.plan(LATER, slow="gated"), "--json")
    site.until(lambda: site.log)
    leaver = site.spawn("resume", "a")
    site.hear(leaver, "resumed")
    with request.getfixturevalue(away).down(crash=True):
        site.touch("open")
        site.hear(client, "can reach temporal://" if away == "temporal" else "goes on when the store is back")
        leaver.send_signal(signal.SIGINT)
        assert leaver.wait(20) == 130 and "chargehand resume a" in leaver.said()
        assert site.log == [f"slow {worker.pid}"]
    assert [(each["status"], each["attempts"]) for each in site.result(client)["tasks"]] == [("succeeded", 1)] * 2
    assert site.log == [f"slow {worker.pid}", f"later {worker.pid}"]
