"""Real PostgreSQL and Temporal servers on loopback, for tests and benchmarks.

with Postgres() as postgres, Temporal() as temporal:
    team.run(goal, store=postgres.fresh(), engine=temporal.url)
    postgres.restart()

Tests take the fixtures `postgres` and `temporal`, which the session shares, and `postgres_url`, an empty store.
"""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

BIN = os.environ.get("CHARGEHAND_TEST_BIN")
"""The folder of the programs. It is read on import, since each test runs with such variables cleared."""
START_SECONDS = 60
REST_SECONDS = 60


class Missing(Exception):
    """A server's program is not installed."""


def program(name: str) -> str:
    if path := shutil.which(name, path=BIN):
        return path
    where = f"CHARGEHAND_TEST_BIN ({BIN})" if BIN else "PATH"
    raise Missing(f"`{name}` is not in {where}. `.ci/run` shows how to install it.")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """Keeps its port and its files from one start to the next."""

    def __init__(self) -> None:
        self.port = free_port()
        self.process: subprocess.Popen | None = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="chargehand-test-"))
        try:
            self._install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def start(self) -> None:
        """Returns once it answers."""
        if self.process is not None:
            return
        with (self.folder / "log").open("ab") as log:
            # In a session of its own, so that a Ctrl-C meant for a run doesn't reach it.
            self.process = self._spawn(
                cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log[-2000:]}")
            time.sleep(0.03)

    def stop(self, *, crash: bool = False) -> None:
        """With `crash`, it saves nothing and says goodbye to no client."""
        if (process := self.process) is not None:
            process.send_signal(self.CRASH if crash else signal.SIGINT)
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            self.process = None

    def restart(self, *, crash: bool = False) -> None:
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def down(self, *, crash: bool = False):
        self.stop(crash=crash)
        try:
            yield
        finally:
            self.start()

    def _install(self) -> None:
        pass


class Postgres(Server):
    """With `fsync` off, a commit outlives a crash of the server, though not of the machine."""

    USER = "tester"
    PASSWORD = "pw-7Hq2xLm9Zt"
    CRASH = signal.SIGQUIT

    def __init__(self, *, fsync: bool = False) -> None:
        super().__init__()
        self._initdb, self._postgres = program("initdb"), program("postgres")
        self._fsync = fsync
        self._numbers = itertools.count(1)
        self._owner = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.url = f"postgresql://{self.USER}:{self.PASSWORD}@127.0.0.1:{self.port}/postgres"

    def fresh(self) -> str:
        """The URL of an empty store, which is a new schema."""
        schema = f"store{next(self._numbers)}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def sql(self, statement: str, *parameters: object, url: str | None = None) -> list[tuple]:
        """Runs one statement as the superuser, or as `url` says."""
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True, connect_timeout=5) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def _install(self) -> None:
        (self.folder / "password").write_text(self.PASSWORD)
        if self._owner:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, self._owner["user"], self._owner["group"])
        options = ["-U", self.USER, "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--locale=C"]
        command = [self._initdb, "-D", "data", "--no-sync", *options]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._owner)
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr}")

    def _spawn(self, **options) -> subprocess.Popen:
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        settings.append(f"fsync={'on' if self._fsync else 'off'}")
        command = [self._postgres, "-D", "data", *(f"--{each}" for each in settings)]
        return subprocess.Popen(command, **options, **self._owner)

    def _answers(self) -> bool:
        import psycopg

        try:
            return bool(self.sql("SELECT 1"))
        except psycopg.OperationalError:
            return False


class Temporal(Server):
    CRASH = signal.SIGKILL
    rest: threading.Timer | None = None

    def __init__(self) -> None:
        super().__init__()
        self._temporal = program("temporal")
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"temporal://{self.address}/default"

    def cli(self, *arguments: str) -> subprocess.CompletedProcess:
        command = [self._temporal, *arguments, "--address", self.address]
        return subprocess.run(command, env=self._environment(), capture_output=True, text=True, timeout=30)

    def _environment(self) -> dict[str, str]:
        return {"HOME": str(self.folder), "USER": "tester", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def _spawn(self, **options) -> subprocess.Popen:
        where = ["--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", "temporal.db"]
        # Its default journal doubles the CPU of a call. With these, a write still outlives a crash of the server.
        quick = ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=OFF"]
        command = [self._temporal, "server", "start-dev", "--headless", *where, *quick]
        return subprocess.Popen(command, env=self._environment() | {"GOGC": "400"}, **options)

    def _answers(self) -> bool:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        return self.cli("operator", "namespace", "describe", "--namespace", "default").returncode == 0


def _serving(kind: type[Server], driver: str):
    try:
        server = kind()
        __import__(driver)
    except (Missing, ImportError) as error:
        (pytest.fail if BIN else pytest.skip)(str(error))
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    yield from _serving(Postgres, "psycopg")


@pytest.fixture(scope="session")
def temporal_server():
    yield from _serving(Temporal, "temporalio")


@pytest.fixture
def temporal(temporal_server):
    """It is stopped when no test has wanted it for a while, since it uses a fiftieth of a core at rest."""
    if rest := temporal_server.rest:
        rest.cancel()
        rest.join()
    temporal_server.start()
    yield temporal_server
    temporal_server.rest = rest = threading.Timer(REST_SECONDS, temporal_server.stop, kwargs={"crash": True})
    rest.daemon = True
    rest.start()


@pytest.fixture
def postgres_url(postgres):
    return postgres.fresh()
