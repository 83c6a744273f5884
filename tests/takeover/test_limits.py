"""A provider's rate and a model's breaker count the calls of all processes together."""

import time

from benchmarks.cluster.loads import packet
from tests.servers import ChatServer, Reply
from tests.takeover.teams import RATE


def test_a_breaker_and_a_rate_hold_across_two_processes(fleet_of):
    arrivals = []

    def respond(body):
        if body["model"] != "stand-in":
            return Reply(status=503) if body["model"] == "failing" else "done"
        arrivals.append(time.monotonic())
        # While these two have the only slots, the calls behind them gather in the queues.
        return Reply("done", delay=2.2 * (len(arrivals) <= 2))

    with ChatServer(respond) as model, fleet_of("limited", model.url) as fleet:
        fleet.spawn(slots=1)
        fleet.start(slots=1, pool="far")

        chain = [packet("a", "wary_near"), packet("b", "wary_far", after=["a"]), packet("c", "wary_near", after=["b"])]
        assert fleet.run("breaker", plan=chain).status == "succeeded"
        assert [each["model"] for each in model.requests] == ["failing", "spare", "failing", "spare", "spare"]

        plan = [packet(f"t{number}", ("near", "far")[number % 2]) for number in range(6)]
        assert fleet.run("rate", plan=plan).status == "succeeded"

    assert len(arrivals) == 6
    # A request arrives a moment after its call is claimed, and that moment varies.
    assert min(later - earlier for earlier, later in zip(arrivals, arrivals[RATE.calls :], strict=False)) > RATE.per / 2
