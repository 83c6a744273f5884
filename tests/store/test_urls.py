"""A wrong store is refused with its cause, nothing in it is touched, and its password is never shown."""

import os
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from chargehand import ConfigError, Memory, Runs, StoreError, worker
from chargehand.store import Store
from chargehand.store.migrations import FORMAT, MIGRATIONS
from chargehand.team.runs import StoredRun
from tests.store.kit import sql, stored, tables
from tests.supervision.kit import noting, team

SECRET = "k3ep0ut"


def refusal(store):
    """The error as a traceback would show it, and everything that hangs from it."""
    with pytest.raises(StoreError) as caught:
        team(noting([])).run("Go", store=store)
    error, said = caught.value, "".join(traceback.format_exception(caught.value))
    while error := error.__cause__ or error.__context__:
        said += repr(error) + repr(getattr(getattr(error, "pgconn", None), "password", ""))
    assert SECRET not in said
    return str(caught.value)


@pytest.fixture
def closed_port():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield taken.getsockname()[1]


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ann:a@{secret}@{at}/db",
        "postgresql://ann:a/{secret}@{at}/db",
        "postgresql://ann:{secret}?a=b@{at}/db",
        "postgresql://ann:{secret}%zz@{at}/db",
        "postgresql://ann:{secret}%ff@{at}/db",
        "postgresql://ann:{secret} x@{at}/db",
        "postgresql://ann:{secret}\0@{at}/db",
        "postgresql://127.0.0.1:{secret}/db",
        "postgresql://ann:{secret}@[::1/db",
        "postgresql://{at}/db?password=a&{secret}",
        "postgresql://{at}/db?password=a&{secret}=b",
        "postgresql://{at}/db?password={secret}&connect_timeout=soon",
        "postgresql:/ann:{secret}@{at}/db",
        "ann:{secret}@{at}/db",
        "host=127.0.0.1 password={secret}",
    ],
)
def test_a_malformed_url_is_refused_and_makes_no_folder(form, closed_port, tmp_path, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.chdir(tmp_path)
    assert "malformed" in refusal(form.format(secret=SECRET, at=f"127.0.0.1:{closed_port}"))
    assert os.listdir() == []


@pytest.mark.parametrize("scheme", ["mysql", "postgresql+psycopg", "jdbc:postgresql"])
def test_another_scheme_is_named(scheme, closed_port):
    assert f"can't be at {scheme}://" in refusal(f"{scheme}://ann:{SECRET}@127.0.0.1:{closed_port}/db")


def test_a_missing_driver_is_named(closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, "chargehand.store.postgres", None)
    assert 'pip install ".[temporal]"' in refusal(f"postgres://ann:{SECRET}@127.0.0.1:{closed_port}/db")


@pytest.mark.parametrize(
    "form", ["tester:{secret}@{at}/postgres", "tester@{at}/postgres?pass%77ord={secret}", "tester@{at}/postgres"]
)
def test_no_server_and_a_wrong_password_are_told_apart(form, postgres, closed_port, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", SECRET)
    for port, cause in ((closed_port, "Connection refused"), (postgres.port, "password authentication failed")):
        said = refusal("postgres://" + form.format(secret=SECRET, at=f"127.0.0.1:{port}"))
        assert cause in said and f"postgres://tester@127.0.0.1:{port}/postgres:" in said


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "timeout" in refusal(f"postgresql://ann:{SECRET}@127.0.0.1:{mute.getsockname()[1]}/db")


def test_a_missing_database_schema_or_right_is_named(postgres, url):
    assert 'database "postgresx" does not exist' in refusal(postgres.url + "x")
    assert "CREATE SCHEMA" in refusal(url + "x")
    [(schema,)] = sql(url, "SELECT current_schema()")
    postgres.sql(f"CREATE ROLE of_{schema} LOGIN PASSWORD '{SECRET}'; GRANT USAGE ON SCHEMA {schema} TO of_{schema}")
    guest = url.replace(f"{postgres.USER}:{postgres.PASSWORD}", f"of_{schema}:{SECRET}")
    assert "permission denied for schema" in refusal(guest)
    team(noting([])).run("Go", id="r")
    assert "permission denied for table" in refusal(guest)
    postgres.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO of_{schema}")
    assert Runs(guest).show("r").status == "succeeded"


def test_a_newer_format_and_another_programs_tables_are_left_as_they_are(postgres, url):
    sql(other := postgres.fresh(), "CREATE TABLE runs AS SELECT 'theirs' AS id")
    team(noting([])).run("Go")
    sql(url, "UPDATE chargehand_format SET format = 99")
    for store, complaint in ((url, "Upgrade chargehand"), (other, "not a chargehand store")):
        before = stored(store)
        assert complaint in refusal(store)
        assert stored(store) == before


def test_a_store_keeps_to_the_first_schema_of_its_path(postgres, url):
    team(noting([])).run("Go", id="r")
    both = f"{postgres.fresh()},{url.rpartition('%3D')[2]}"
    assert Runs(both).list() == []
    with Store(url) as store:
        store.open("r").acquire()
        assert team(noting([])).run("Other", id="r", store=both).status == "succeeded"
    assert [each.goal for each in Runs(url).list()] == ["Go"]


def test_many_open_an_old_store_at_once(url, postgres, monkeypatch):
    with monkeypatch.context() as old:
        old.setattr("chargehand.store.postgres.database.MIGRATIONS", MIGRATIONS[:2])
        old.setattr("chargehand.store.postgres.database.FORMAT", 2)
        with Store() as store, store.database.transaction() as connection:
            connection.execute(
                """INSERT INTO memory (team, key, kind, run_number, at, untrusted, subject, text, evidence, terms)
                VALUES ('t', 'k', 'fact', 0, 1, 0, '', 'Prices are net.', '[]', 'prices are net')"""
            )
    assert "calls" not in tables(url)
    with ThreadPoolExecutor(8) as threads:
        listed = list(threads.map(lambda _: Memory().list(), range(8)))
    assert [(entry.text, entry.user) for [entry] in listed] == [("Prices are net.", None)] * 8
    assert "calls" in tables(url) and sql(url, "SELECT * FROM chargehand_format") == [(FORMAT,)]


@pytest.mark.parametrize("place", ["user part", "query"])
def test_the_password_reaches_no_journal_hint_or_message(place, postgres, postgres_url, tmp_path):
    bare = postgres_url.replace(f":{postgres.PASSWORD}", "")
    url = postgres_url if place == "user part" else f"{bare}&password={postgres.PASSWORD}"

    @worker
    async def careless(task):
        return url

    assert team(careless).run(f"Use {url}", id="r", store=url).output == url
    assert postgres.PASSWORD.encode() not in stored(url)
    assert StoredRun(url).command("resume", "r") == f"chargehand resume r --store '{bare}'"
    with pytest.raises(ConfigError) as caught:
        Runs(url).show("other")
    assert f"in {bare}." in str(caught.value)
    assert Store(url).cache.is_relative_to(tmp_path / "cache") and Store(url).cache == Store(bare).cache


@pytest.mark.parametrize(("flag", "cause"), [("--store", "Connection refused"), ("--stor", "unrecognized")])
def test_the_command_exits_2_with_the_cause(flag, cause, closed_port):
    pytest.importorskip("psycopg")
    url = f"postgresql://ann:{SECRET}@127.0.0.1:{closed_port}/db"
    command = [Path(sys.executable).with_name("chargehand"), "list", flag, url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and SECRET not in done.stderr and "Traceback" not in done.stderr
