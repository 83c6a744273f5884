"""A PostgreSQL store behind a real PgBouncer. Those tests are skipped where `pgbouncer` is not on PATH."""

import shutil
import signal
import socket
import subprocess

import pytest

from chargehand import Runs, StoreError, Supervisor, worker
from tests.backends import Server

PGBOUNCER = shutil.which("pgbouncer")
needs_pgbouncer = pytest.mark.skipif(PGBOUNCER is None, reason="pgbouncer is not installed")


class PgBouncer(Server):
    CRASH = signal.SIGKILL

    def __init__(self, postgres, **settings):
        super().__init__()
        self._postgres, self._settings = postgres, settings

    def fresh(self):
        return self._postgres.fresh().replace(f":{self._postgres.port}/", f":{self.port}/")

    def stop(self, *, crash=True):
        super().stop(crash=crash)

    def _install(self):
        own = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": "", "auth_file": "users"}
        settings = own | {"auth_type": "scram-sha-256"} | self._settings
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self.folder / "users").write_text(f'"{self._postgres.USER}" "{self._postgres.PASSWORD}"\n')
        self.folder.chmod(0o755)

    def _spawn(self, **options):
        return subprocess.Popen([PGBOUNCER, "pgbouncer.ini"], **options, **self._postgres._owner)

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@worker
async def answer(task):
    return 42


TEAM = Supervisor("team", workers=[answer])


@needs_pgbouncer
@pytest.mark.parametrize("settings", [{}, {"ignore_startup_parameters": "options"}, {"server_round_robin": 1}])
def test_a_run_goes_through_session_pooling_into_the_schema_that_the_url_names(postgres, settings):
    with PgBouncer(postgres, pool_mode="session", **settings) as pooler:
        url = pooler.fresh()
        assert TEAM.run("Go", id="a", store=url).output == 42
        assert Runs(url).show("a").status == "succeeded"
    assert postgres.sql(f"SELECT id FROM {url.rpartition('%3D')[2]}.runs") == [("a",)]


@needs_pgbouncer
@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_refused_and_keeps_its_settings(postgres, mode, round_robin):
    with PgBouncer(postgres, pool_mode=mode, server_round_robin=round_robin) as pooler:
        url = pooler.fresh()
        with pytest.raises(StoreError, match="pool_mode = session") as caught:
            TEAM.run("Go", store=url)
        assert postgres.PASSWORD not in str(caught.value)
        assert postgres.sql("SHOW search_path", url=url.partition("?")[0]) == [('"$user", public',)]


@pytest.mark.parametrize(
    "options", ["-c search_path={}", "--search-path={} -c work_mem=8MB", r"-cwork_mem=8MB -csearch_path=none,\ {}"]
)
def test_the_schema_may_be_named_in_any_form_that_the_server_takes(postgres, monkeypatch, options):
    schema = postgres.fresh().rpartition("%3D")[2]
    monkeypatch.setenv("PGOPTIONS", options.format(schema))
    TEAM.run("Go", id="a", store=postgres.url)
    assert postgres.sql(f"SELECT id FROM {schema}.runs") == [("a",)]
