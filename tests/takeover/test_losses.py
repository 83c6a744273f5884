"""Worker processes are really killed and frozen, and their runs go on."""

import threading

from benchmarks.cluster.fleet import in_background, until
from benchmarks.cluster.loads import packet
from chargehand.contracts import events as e
from tests.servers import ChatServer


def notes(fleet):
    return (fleet.folder / "notes").read_text().splitlines()


def events(fleet, kind):
    return [event for _, _, event in fleet.records("run") if isinstance(event, kind)]


def supervisors(fleet):
    return [each.by for each in events(fleet, e.CoordinatorAttached)]


def test_a_killed_supervisor_is_taken_over_and_its_calls_elsewhere_are_not_made_again(fleet_of):
    answer = threading.Event()
    with ChatServer(lambda body: answer.wait(60) and "Paris") as model, fleet_of("killed", model.url) as fleet:
        [first] = fleet.start()
        run = in_background(fleet.run, "run", plan=[packet("a", "held"), packet("b", "asker")])
        until("a supervisor", lambda: supervisors(fleet))
        [second] = fleet.start(pool="far")
        until("both calls", lambda: notes(fleet) and model.requests)

        first.kill()
        until("the takeover", lambda: len(supervisors(fleet)) > 1)
        answer.set()
        (fleet.folder / "gate1").touch()

        assert run.result(60).output == {"a": "from attempt 1", "b": "Paris"}
        assert supervisors(fleet) == [first.name, second.name]
        assert (notes(fleet), len(model.requests)) == (["began a 1", "ended a 1"], 1)
        assert events(fleet, e.CallFailed) == []


def test_a_frozen_process_that_wakes_late_overwrites_nothing_and_takes_no_call_further(fleet_of):
    with fleet_of("frozen") as fleet:
        [first] = fleet.start(pool="far")
        run = in_background(fleet.run, "run", plan=[packet("a", "held"), packet("b", "poised")])
        until("the calls", lambda: len(notes(fleet)) == 2)

        first.freeze()
        (fleet.folder / "gate1").touch()  # Its pool process is not frozen, so a result awaits it.
        [second] = fleet.start(pool="far")
        until("the second attempt", lambda: {"ended a 1", "began a 2", "began b 2"} <= set(notes(fleet)))
        first.wake()
        first.terminate()
        assert first.wait(30) == 0, "it has said all that it had to say"
        (fleet.folder / "gate2").touch()

        assert run.result(60).output == {"a": "from attempt 2", "b": None}
        assert [each for each in notes(fleet) if each.startswith("acted")] == ["acted b 2"]
        assert supervisors(fleet) == [first.name, second.name]
        losses = [(each.lost, first.name in each.failure.message) for each in events(fleet, e.CallFailed)]
        assert losses == [(True, True)] * 2


def test_a_task_that_kills_every_process_that_takes_it_ends(fleet_of):
    with fleet_of("poisoned") as fleet:
        fleet.start()
        run = in_background(fleet.run, "run", plan=[packet("a", "deadly")])
        until("a supervisor", lambda: supervisors(fleet))
        victims = [fleet.spawn(pool="far") for _ in range(2)]

        [task] = run.result(90).tasks
        assert (task.status, task.error.kind) == ("failed", "crashed")
        assert "was lost" in task.error.message
        assert notes(fleet) == ["began", "began"]
        assert [each.wait(10) for each in victims] == [-9, -9]


def test_a_task_that_takes_all_of_the_loops_threads_holds_up_no_other(fleet_of):
    with fleet_of("crowded") as fleet:
        fleet.start(pool="far")
        plan = [packet("a", "crowding"), packet("b", "opening"), packet("last", "opening", after=["b"])]
        assert in_background(fleet.run, "run", plan=plan).result(30).status == "succeeded"
