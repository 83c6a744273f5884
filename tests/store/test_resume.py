"""A run goes on where it stopped: from a snapshot, under a changed team, or as a fork."""

import os

import pytest

from chargehand import ConfigError, Runs, Worker, worker
from chargehand.testing import crash_after
from tests.store.kit import sql, tables
from tests.supervision.kit import kinds, noting, task, tasks, team

pytestmark = pytest.mark.usefixtures("location")

PERSON = Worker("editor", person=True)
CHAIN = [task("a", "note"), task("b", "note", after=["a"]), task("c", "note", after=["b"]), task("d", "note")]


@pytest.fixture
def long_run(location):
    ran = []
    supervisor = team(noting(ran), PERSON, concurrency=100)
    paused = supervisor.run("Go", id="r", plan=[*tasks(600, "note"), task("sign", "editor")])
    ran.clear()
    return supervisor, paused, ran


def test_a_snapshot_spares_a_resume_the_events_before_it(long_run, location):
    supervisor, paused, ran = long_run
    assert sql(location, "DELETE FROM events WHERE seq <= (SELECT seq FROM snapshots) RETURNING seq")
    assert Runs().show("r") == paused
    Runs().answer("r", value="signed")
    assert (supervisor.resume("r").status, ran) == ("succeeded", [])


def test_a_damaged_snapshot_is_passed_over_for_the_events(long_run, location):
    assert sql(location, "UPDATE snapshots SET body = substr(body, 9) RETURNING seq")
    assert Runs().show("r") == long_run[1]


def test_an_ended_run_is_returned_again_and_its_id_is_taken():
    ran = []
    supervisor = team(noting(ran))
    assert (supervisor.run("Go", id="r"), ran) == (supervisor.resume("r"), ["note"])
    with pytest.raises(ConfigError, match="already exists"):
        supervisor.run("Go", id="r")


@pytest.mark.parametrize("id", ["", "nope", None, 7, "a\0b", "\ud800"], ids=ascii)
def test_an_id_that_names_no_run_is_a_config_error_and_makes_no_store(id, location):
    with pytest.raises(ConfigError):
        team(noting([])).resume(id)
    assert not (tables(location) or os.path.exists(location))


def test_resuming_with_a_changed_team_says_what_changed():
    async def before(task):
        return [number + 1 for number in (1, 2)]

    async def after(task):
        return [number + 2 for number in (1, 2)]

    plan = [task("sign", "editor"), task("a", "add", after=["sign"])]
    team(PERSON, worker(before, name="add")).run("Go", id="r", plan=plan)
    assert team(PERSON, worker(before, name="add")).resume("r").warnings == ()
    Runs().answer("r", value="signed")
    result = team(PERSON, worker(after, name="add", attempts=5)).resume("r")
    assert result.output == {"a": [3, 4]}
    assert result.warnings == (
        'The team changed: worker "add": attempts was 3, and is 5.',
        'The team changed: worker "add": its function changed.',
    )


@pytest.mark.parametrize("approve_plan", [False, True])
def test_a_team_that_lacks_a_worker_still_needed_is_refused(approve_plan):
    plan = [task("sign", "editor"), task("a", "note", after=["sign"])]
    paused = team(PERSON, noting([]), approve_plan=approve_plan).run("Go", id="r", plan=plan)
    with pytest.raises(ConfigError, match='still needs worker "note"'):
        team(PERSON, approve_plan=approve_plan).resume("r")
    assert Runs().show("r") == paused


def test_a_fork_reruns_a_task_and_what_rests_on_it_and_leaves_the_original():
    ran = []
    supervisor = team(noting(ran))
    original = supervisor.run("Go", id="r", plan=CHAIN)
    ran.clear()
    assert [Runs().fork("r", "b"), Runs().fork("r", "d")] == ["r-fork1", "r-fork2"]
    assert kinds(Runs().show("r-fork1")) == ["resume"]
    assert (supervisor.resume("r-fork1").status, ran) == ("succeeded", ["b", "c"])
    assert Runs().show("r") == original


def test_a_fork_of_a_fork_that_has_not_started_reruns_both_tasks():
    ran = []
    supervisor = team(noting(ran))
    supervisor.run("Go", id="r", plan=CHAIN)
    ran.clear()
    supervisor.resume(Runs().fork(Runs().fork("r", "c"), "d"))
    assert sorted(ran) == ["c", "d"]


def test_a_fork_does_not_repeat_a_once_effect():
    ran = []
    supervisor = team(noting(ran, effect="once"))
    supervisor.run("Go", id="r", plan=CHAIN)
    assert (supervisor.resume(Runs().fork("r", "a", "copy")).status, len(ran)) == ("succeeded", 4)


def test_a_fork_that_is_cancelled_before_it_starts_runs_nothing():
    ran = []
    supervisor = team(noting(ran))
    supervisor.run("Go", id="r", plan=CHAIN)
    Runs().cancel(copy := Runs().fork("r", "a"))
    assert (supervisor.resume(copy).status, len(ran)) == ("cancelled", 4)


def test_a_fork_needs_a_real_task_and_a_free_id():
    team(noting([])).run("Go", id="r", plan=CHAIN)
    with pytest.raises(ConfigError, match="no task"):
        Runs().fork("r", "z")
    with pytest.raises(ConfigError, match="already exists"):
        Runs().fork("r", "a", "r")


def test_a_fork_of_a_run_that_crashed_in_mid_call_finishes():
    supervisor = team(noting([]))
    with crash_after(2):
        supervisor.run("Go", id="r", plan=CHAIN)
    assert supervisor.resume(Runs().fork("r", "a")).output == {"c": "c", "d": "d"}
