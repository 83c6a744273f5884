"""Short ways to write plans, read results and watch processes."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager
from pathlib import Path

from chargehand import Supervisor, Worker, worker

PATIENCE = 60


def task(id, worker, **more):
    return {"id": id, "worker": worker, "objective": f"Do {id}.", **more}


def tasks(count, worker):
    return [task(f"t{number}", worker) for number in range(count)]


def team(*workers, **settings):
    return Supervisor("team", workers=workers, **settings)


def agent(model, *tools, name="agent", **settings):
    return Worker(name, model=model, tools=tools, **{"backoff": 0, **settings})


def noting(ran, name="note", failing=(), **settings):
    """A worker that appends each task's id to `ran` and returns it, but raises while that id is in `failing`."""

    async def note(task):
        ran.append(task.id)
        if task.id in failing:
            raise RuntimeError(f"{task.id} broke")
        return task.id

    return worker(note, name=name, **{"backoff": 0, **settings})


def by_id(result):
    return {each.id: each for each in result.tasks}


def statuses(result):
    return {each.id: each.status for each in result.tasks}


def kinds(result):
    return [each.kind for each in result.waiting]


def last(request):
    """The last thing that a model was told. As a reply in a script, it makes that the task's output."""
    return request.messages[-1].content


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def pids(path):
    return [int(pid) for pid in Path(path).read_text().split()] if Path(path).exists() else []


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)
    return found


async def forever(*_):
    await asyncio.Event().wait()


@contextmanager
def script(folder, source, *arguments):
    """Runs Python in a process of its own, which is killed when the block ends."""
    path = folder / "main.py"
    if not path.exists() or path.read_text() != textwrap.dedent(source):
        path.write_text(textwrap.dedent(source))
    # Starting is several times slower where bytecode is not cached.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if sys.dont_write_bytecode:
        environment["PYTHONPYCACHEPREFIX"] = str(folder.parent / "bytecode")
    command = [sys.executable, path, *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def printed(process):
    output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0, output
    return output.strip()


def sql(store, statement, *parameters):
    with closing(sqlite3.connect(store / "journal.db", timeout=PATIENCE, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()
