"""The two stores have the same tables, and take the same SQL and values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from chargehand import Memory, Runs, StoreError, worker
from chargehand.store import Store
from tests.store.kit import tables
from tests.supervision.kit import task, team

AWKWARD = "nul\0 \x01\x03 \x01\0\x02 ? %s $1 ' \\ 猫"


@pytest.fixture
def database(location):
    with Store() as store:
        yield store.database


def test_they_have_the_same_tables_and_columns(postgres_url, tmp_path):
    for each in (tmp_path / "store", postgres_url):
        Memory(each).add("t", "Prices are net.")
    local, shared = tables(tmp_path / "store"), tables(postgres_url)
    assert shared.pop("chargehand_format") and "events" in shared
    assert shared == {name: local[name] for name in local if not name.startswith(("sqlite_", "memory_index"))}


def test_any_text_and_a_large_value_come_back_as_they_were(location):
    @worker
    async def echo(task):
        return AWKWARD * task.inputs["times"]

    plan = [task(id, "echo", inputs={"times": times}) for id, times in (("short", 1), ("long", 200_000))]
    team(echo).run(AWKWARD, id="r %s ?", plan=plan)
    assert Runs().show("r %s ?").output == {"short": AWKWARD, "long": AWKWARD * 200_000}
    assert [each.goal for each in Runs().list()] == [AWKWARD]
    Memory().add("t", AWKWARD)
    assert [each.text for each in Memory().list(query="nul")] == [AWKWARD]


def test_a_transaction_counts_rows_reads_its_own_and_is_all_or_none(database):
    insert = "INSERT INTO experience VALUES (?, ?, '?') ON CONFLICT DO NOTHING"
    with database.transaction() as connection:
        assert connection.executemany(insert, [(1, "a"), (1, "b"), (2**40, "c")]).rowcount == 2
        assert connection.executemany(insert, []).rowcount == 0
        assert database.rows("SELECT team, body FROM experience WHERE run = ?", True) == [("a", "?")]
    with pytest.raises(StoreError), database.transaction() as connection:
        assert connection.execute("DELETE FROM experience WHERE run = ? RETURNING team", (1,)).fetchall() == [("a",)]
        connection.execute("INSERT INTO experience VALUES (3, NULL, '')")
    [(total, age)] = database.rows(f"SELECT sum(run), {database.NOW} - {database.STARTED} FROM experience")
    assert (total, type(total), type(age)) == (2**40 + 1, int, float) and age > 0


def test_threads_share_it(database):
    def add(number):
        with database.transaction() as connection:
            connection.execute("INSERT INTO inbox (run, body) VALUES (?, '')", (number,))
            return database.rows("SELECT run FROM inbox WHERE run = ?", number)[0][0]

    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(add, range(100))) == list(range(100))


def test_experience_is_recalled_until_its_run_is_pruned(location):
    @worker
    async def quick(task):
        return 1

    for id in "ab":
        team(quick).run("Go", id=id, plan=[task("t", "quick")])
    with Store() as store:
        assert list(store.experience("team").tallies) == ["quick"]
        Runs().prune(["a", "b"])
        assert not store.experience("team").tallies
