"""Functions reach the pool from wherever they were defined."""

import asyncio
import functools
import importlib.util
import os
import sys
import threading

import pytest

from chargehand.contracts.errors import ConfigError
from chargehand.process.errors import ProcessCrashed
from chargehand.process.executor import FunctionExecutor
from chargehand.tools import tool
from tests.process import jobs

LOCK = threading.Lock()


@tool
def in_a_test_module():
    with LOCK:
        return __name__


@pytest.fixture
def load(write, monkeypatch):
    def load(name, source, register=True):
        spec = importlib.util.spec_from_file_location(name, write(f"file_{name.replace('.', '_')}.py", source))
        module = importlib.util.module_from_spec(spec)
        if register:
            monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return load


def only_in_the_pool(statement):
    return f"import os, time\nif os.getpid() != {os.getpid()}: {statement}\ndef job(): ...\n"


async def test_decorated_functions_share_their_modules_state(executor, call):
    functions = [jobs.counted.function, jobs.counted, jobs.Counter().counted.function, functools.partial(jobs.counted)]
    await executor.start(functions)
    assert [await call(function) for function in functions] == [1, 2, 3, 4]
    assert await call(in_a_test_module.function) == __name__


async def test_closures_and_local_classes(call):
    offset = [1]

    class Point:
        def shifted(self):
            return offset[0]

    method = Point.shifted
    point, shifted = await call(lambda: (Point(), Point().shifted()))
    assert (type(point), shifted) == (Point, 1)
    assert Point.shifted is method


async def test_a_function_is_pickled_once(call):
    pickled = []

    class Job:
        def __getstate__(self):
            pickled.append(True)

        def run(self):
            return "ran"

    job = Job()
    assert [await call(job.run) for _ in range(3)] == ["ran"] * 3
    assert len(pickled) == 1


async def test_a_stream_of_new_functions(call):
    assert [await call(functools.partial(jobs.echo, n)) for n in range(300)] == list(range(300))


async def test_a_function_that_cannot_leave_is_named(executor):
    lock = threading.Lock()

    def guarded():
        return lock.locked()

    with pytest.raises(ConfigError, match=r'"guarded".*lock.*thread=True or make it async'):
        await executor.start([guarded])


@pytest.mark.parametrize("name", ["_team_1f.jobs", "colorsys"], ids=["no such package", "another module's name"])
async def test_modules_loaded_from_a_path(executor, call, load, name):
    load("_neighbour", "ANSWER = 42")
    module = load(
        name,
        """
        import threading, _neighbour
        LOCK = threading.Lock()
        class Answer(int): ...
        def job():
            with LOCK:
                return Answer(_neighbour.ANSWER)
        """,
    )
    await executor.start([module.job])
    answer = await call(module.job)
    assert (type(answer), answer) == (module.Answer, 42)


async def test_modules_that_are_late_unregistered_or_deleted(executor, call, load):
    await executor.start([jobs.echo])
    late = load("_late", "import threading\nLOCK = threading.Lock()\ndef job(): return LOCK.locked()")
    unregistered = load("_unregistered", "def job(): return 1", register=False)
    deleted = load("_deleted", "def job(): return 2")
    os.remove(deleted.__file__)
    assert [await call(module.job) for module in (late, unregistered, deleted)] == [False, 1, 2]


@pytest.mark.parametrize(
    ("setup", "shared"),
    [
        ("log = open(__file__ + '.log', 'a')", True),
        ("import sqlite3; db = sqlite3.connect(__file__ + '.db'); db.execute('pragma user_version')", False),
        ("import threading, time; threading.Thread(target=time.sleep, args=(1,), daemon=True).start()", False),
    ],
    ids=["log", "connection", "thread"],
)
async def test_a_module_is_imported_once_unless_a_fork_would_break_it(executor, call, load, setup, shared):
    module = load(
        "_stateful", f"import os\n{setup}\n__pid__ = os.getpid()\ndef job(): return __pid__, os.getpid(), os.getppid()"
    )
    await executor.start([module.job])
    importer, worker, zygote = await call(module.job)
    assert importer == (zygote if shared else worker)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("os._exit(1)", "the process died"),
        (
            "import asyncio, chargehand.process.executor as p; asyncio.run(p.FunctionExecutor().start([]))",
            "starts a run",
        ),
    ],
)
async def test_an_import_that_fails(executor, load, statement, message):
    with pytest.raises(ConfigError, match=f'"job".*{message}.*thread=True'):
        await executor.start([jobs.echo, load("_failing", only_in_the_pool(statement)).job])


async def test_an_import_that_hangs_is_given_up(load):
    job = load("_hanging", only_in_the_pool("time.sleep(100)")).job
    early, late = FunctionExecutor(load_timeout=3), FunctionExecutor(load_timeout=3)
    errors = await asyncio.gather(early.start([job]), late.call(job, (), {}, began=print), return_exceptions=True)
    await asyncio.gather(early.close(), late.close())
    assert all("took more than 3 s" in str(error) for error in errors)


async def test_closing_ends_an_import_that_hangs(executor, load, watch, tmp_path):
    pid = tmp_path / "pid"
    module = load("_hanging", only_in_the_pool(f"os.symlink(str(os.getpid()), {str(pid)!r}); time.sleep(100)"))
    starting = asyncio.create_task(executor.start([module.job]))
    await watch.until(pid.is_symlink)
    await executor.close()
    assert not watch.alive(os.readlink(pid))
    with pytest.raises(ProcessCrashed, match="closed"):
        await starting
