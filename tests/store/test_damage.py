"""A full disk or a damaged store gets a clear error, and what was committed stays readable."""

import pytest

from chargehand import Runs, StoreError, worker
from tests.supervision.kit import noting, printed, script, sql, team

CRAMPED = """
    import resource, sys
    from chargehand import Runs, StoreError, Supervisor, worker

    @worker
    async def bulky(task):
        return task.id * 30_000

    plan = [{"id": f"t{number}", "worker": "bulky", "objective": "Write."} for number in range(12)]
    team = Supervisor("team", workers=[bulky], plan=plan, concurrency=1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
    try:
        if Runs().list():
            print(Runs().show("r").status)
            team.resume("r")
        else:
            team.run("Go", id="r")
    except StoreError as error:
        print(error)
"""


@pytest.fixture
def store(tmp_path):
    @worker
    async def bulky(task):
        return "x" * 1000

    team(bulky).run("Go", id="r")
    team(noting([])).run("Go", id="other")
    return tmp_path / "store"


def test_a_run_that_fills_the_disk_stops_clearly_and_resumes_when_there_is_room(tmp_path):
    with script(tmp_path, CRAMPED, 500_000) as process:
        assert "The disk may be full" in printed(process)
    kept = Runs().show("r").output
    assert 0 < len(kept) < 12

    with script(tmp_path, CRAMPED, 0) as process:
        status, error = printed(process).splitlines()
    assert status == "waiting" and "The disk may be full" in error

    ran = []
    assert team(noting(ran, "bulky")).resume("r").status == "succeeded"
    assert len(ran) == 12 - len(kept) and not kept.keys() & ran


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM events WHERE run = 1 AND seq = 4",
        "DELETE FROM events WHERE run = 1 AND seq > 4",
        "UPDATE events SET body = substr(body, 9) WHERE run = 1 AND seq = 4",
        "UPDATE events SET body = replace(body, 'bulky', 'bulkz') WHERE run = 1 AND seq = 4",
        "UPDATE events SET at = 'noon' WHERE run = 1 AND seq = 4",
        "UPDATE blobs SET body = CAST('\"y\"' AS BLOB)",
        "DELETE FROM blobs",
        "INSERT INTO inbox (run, body) VALUES (1, '{')",
    ],
)
def test_damage_to_one_run_is_named_and_spares_the_others(store, damage):
    sql(store, damage)
    with pytest.raises(StoreError, match="is damaged"):
        Runs().show("r")
    assert Runs().show("other").status == "succeeded"
    assert Runs().prune("r") == ["r"]


@pytest.mark.parametrize("start", [0, 4096])
def test_a_file_overwritten_with_noise_is_reported_and_left_as_it_is(store, start):
    path = store / "journal.db"
    path.write_bytes(noise := path.read_bytes()[:start].ljust(path.stat().st_size, b"\xa5"))
    with pytest.raises(StoreError, match="is damaged"):
        team(noting([])).run("Go")
    assert path.read_bytes() == noise


@pytest.mark.parametrize(
    ("pragma", "message"), [("user_version = 99", "Upgrade chargehand"), ("application_id = 1", "not a chargehand")]
)
def test_a_newer_format_or_another_programs_file_is_refused(store, pragma, message):
    sql(store, f"PRAGMA {pragma}")
    with pytest.raises(StoreError, match=message):
        Runs().list()


def test_a_store_that_is_not_a_folder_is_reported(store):
    with pytest.raises(StoreError, match="Can't use the store"):
        team(noting([])).run("Go", store=store / "journal.db")
