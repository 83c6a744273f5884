"""Real `chargehand work` processes for one team, and the servers that they share."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from chargehand import Result
from chargehand.store import Store
from chargehand.store.journal import Record
from chargehand.team.loader import load_team
from tests.backends import Postgres, Temporal

T = TypeVar("T")
ROOT = Path(__file__).parents[2]


def plain_environment() -> dict[str, str]:
    kept = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONPATH", "TMPDIR")
    return {name: os.environ[name] for name in kept if name in os.environ}


def until(what: str, look: Callable[[], T], seconds: float = 90.0) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {what}.")
        time.sleep(0.1)
    return found


def in_background(function: Callable[..., T], *args, **kwargs) -> Future[T]:
    """On a daemon thread, so that a run which never ends can't keep a failed check from being reported."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Work(subprocess.Popen):
    log: Path

    @property
    def name(self) -> str:
        """As the journal shows it."""
        return f"{socket.gethostname()}:{self.pid}"

    def serves(self) -> bool:
        said = self.log.read_text()
        if self.poll() is not None:
            raise RuntimeError(f"A worker process exited with {self.returncode}:\n{said}")
        return " serves team " in said

    def freeze(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def wake(self) -> None:
        self.send_signal(signal.SIGCONT)


class Fleet:
    """Its processes work in `folder`, and are killed when the block ends."""

    def __init__(self, team: str, postgres: Postgres, temporal: Temporal, folder: Path, model_url: str = "") -> None:
        self.postgres, self.temporal, self.folder = postgres, temporal, folder
        self.team, self.store = load_team(team), postgres.fresh()
        self.processes: list[Work] = []
        self._command = [sys.executable, "-m", "chargehand", "work", team]
        path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
        self._environment = plain_environment() | {
            "PYTHONPATH": path,
            "CHARGEHAND_ENGINE": temporal.url,
            "CHARGEHAND_STORE": self.store,
            "CHARGEHAND_CACHE": str(folder / "cache"),
            **({"OPENAI_BASE_URL": model_url} if model_url else {}),
        }

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        for each in self.processes:
            each.kill()
            each.wait()
            if kind is not None:
                print(f"{each.name} said:\n{each.log.read_text()[-3000:]}", file=sys.stderr)

    @property
    def alive(self) -> list[Work]:
        return [each for each in self.processes if each.poll() is None]

    def spawn(self, *, slots: int = 8, pool: str = "default") -> Work:
        log = self.folder / f"work{len(self.processes)}.log"
        with log.open("w") as file:
            command = [*self._command, "--slots", str(slots), "--pool", pool]
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = Work(command, cwd=self.folder, env=self._environment, **streams)
        process.log = log
        self.processes.append(process)
        return process

    def start(self, count: int = 1, **options) -> list[Work]:
        started = [self.spawn(**options) for _ in range(count)]
        self.ready()
        return started

    def ready(self) -> None:
        starting = self.alive
        until("the worker processes to start", lambda: all(each.serves() for each in starting))

    def run(self, id: str, goal: str = "Carry out the plan.", **options) -> Result:
        return self.team.run(goal, id=id, store=self.store, engine=self.temporal.url, **options)

    def records(self, id: str) -> list[Record]:
        with Store(self.store) as store:
            posted = store.exists and store.database.rows("SELECT 1 FROM runs WHERE id = ?", id)
            return list(store.open(id).records()) if posted else []

    def sql(self, statement: str, *parameters: object) -> list[tuple]:
        return self.postgres.sql(statement, *parameters, url=self.store)


@contextmanager
def servers() -> Iterator[tuple[Postgres, Temporal, Path]]:
    """And a scratch folder. PostgreSQL syncs its commits, as it would in service."""
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync=True) as postgres, Temporal() as temporal:
        os.environ["CHARGEHAND_CACHE"] = str(Path(folder, "cache"))
        yield postgres, temporal, Path(folder)


def show(figures: dict[str, object]) -> None:
    for name, figure in figures.items():
        print(f"{name}: {figure}", flush=True)
