"""Blocking code sees what the program has set since its imports, and what it writes is kept."""

import subprocess
import sys
from textwrap import dedent

import pytest

PRELUDE = """
from chargehand import ConfigError, Supervisor, Worker

def run(function, count=1, deps=None, **settings):
    plan = [{"id": f"t{n}", "worker": "w", "objective": "Work"} for n in range(count)]
    try:
        result = Supervisor("s", workers=[Worker("w", function=function, **settings)]).run("Go", plan=plan, deps=deps)
    except ConfigError as error:
        return f"refused: {error}"
    assert result.status == "succeeded", result
    return result.output["t0"]
"""

CONFIG = """
import contextvars, dataclasses, enum, threading

class Mode(enum.Enum):
    LIVE = 1
    DRY = 2

@dataclasses.dataclass
class Settings:
    dry: bool = False
    lock: object = dataclasses.field(default_factory=threading.Lock)

class Base:
    LIMIT = 1

class Policy(Base):
    @classmethod
    def limit(cls):
        return cls.LIMIT

DRY, MODE, UNSET, client = False, Mode.LIVE, object(), None
settings = Settings()
OPTIONS = {"hosts": ["live"], "old": 1}
LIVE, TEST = {"db": "live"}, {"db": "test"}
CURRENT = LIVE
tenant = contextvars.ContextVar("tenant", default="public")

def send():
    return "sent"

def is_dry():
    return DRY

def is_unset(value=UNSET):
    return value is UNSET
"""

THREAD = "import threading, time; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()\n"


@pytest.fixture
def program(tmp_path):
    def program(main, **modules):
        for name, source in {"config": CONFIG, **modules}.items():
            (tmp_path / f"{name}.py").write_text(dedent(source))
        (tmp_path / "main.py").write_text(PRELUDE + dedent(main))
        done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return program


@pytest.mark.parametrize("start", ["", THREAD], ids=["forked", "imported by each process"])
def test_each_kind_of_setting_is_seen_and_a_second_run_sees_the_next(program, start):
    jobs = """
        import decimal, os, config
        from config import OPTIONS, Policy, settings
        os.environ["STAGE"] = "import"
        OWN = 0

        def look(task):
            import late
            return [
                OWN, config.is_dry(), config.MODE is config.Mode.DRY, settings.dry, OPTIONS, Policy.limit(),
                config.CURRENT["db"], config.LIVE["db"], config.send(), config.is_unset(), config.tenant.get(),
                late.VALUE, getattr(config, "EXTRA"), os.environ["STAGE"], os.path.basename(os.getcwd()),
                str(decimal.Decimal(1) / 3),
            ]
    """
    main = """
        import decimal, os, config, jobs, late
        config.DRY, config.MODE, config.settings.dry, config.Base.LIMIT = True, config.Mode.DRY, True, 7
        config.OPTIONS["hosts"].append("test")
        del config.OPTIONS["old"]
        config.CURRENT, config.send, config.EXTRA, late.VALUE = config.TEST, lambda: "faked", [1], "set"
        decimal.getcontext().prec = 3
        os.mkdir("below")
        os.chdir("below")
        for turn in ("first", "second"):
            jobs.OWN = os.environ["STAGE"] = turn
            config.tenant.set(turn)
            assert (seen := run(jobs.look, 3)) == jobs.look(None), (seen, jobs.look(None))
    """
    program(main, jobs=start + dedent(jobs), late="VALUE = 'import'")


def test_a_scripts_own_function_a_setup_and_deps_see_them_too(program):
    main = """
        import contextvars, config, shop
        from config import tenant
        own = contextvars.ContextVar("own")
        config.DRY = shop.DRY = True
        tenant.set("acme"), own.set("mine")

        def look(task):
            before = [tenant.get(), own.get(), task.prepared, task.deps.is_dry()]
            tenant.set("another")
            return before if task.id == "t0" else 1 / (before[0] == "acme")

        print(run(look, 3, shop.Shop(), setup=config.is_dry, concurrency=1, attempts=1))
    """
    shop = "DRY = False\nclass Shop:\n    def is_dry(self): return DRY"
    assert program(main, shop=shop) == "['acme', 'mine', True, True]"


def test_the_options_of_a_library_and_of_its_client_are_seen(program):
    jobs = """
        import httpx, yaml
        client = httpx.Client(base_url="http://live.invalid")
        def look(task): return [str(client.base_url), client.headers.get("x-dry"), getattr(yaml, "option", None)]
    """
    main = """
        import httpx, jobs, yaml
        jobs.client, yaml.option = httpx.Client(base_url="http://test.invalid", headers={"x-dry": "1"}), "on"
        print(run(jobs.look))
    """
    assert program(main, jobs=jobs) == "['http://test.invalid', '1', 'on']"


@pytest.mark.parametrize(
    ("module", "change", "named"),
    [
        ("X = None", "import threading; jobs.X = threading.Lock()", "jobs.X"),
        ("X = print", "from unittest import mock; jobs.X = mock.MagicMock(lock=open(__file__).buffer.raw)", "jobs.X"),
        ("import sqlite3; X = sqlite3.connect('live.db')", "jobs.X = jobs.sqlite3.connect('test.db')", "jobs.X"),
        ("X = open('rows', 'w')", "", "jobs.X` is an open file in which processes would overwrite each other. Open it"),
        ("import csv; X = csv.DictWriter(open('rows', 'w'), ['a'])", "", "jobs.X"),
        ("import gzip; X = gzip.open('rows', 'at')", "", "jobs.X` is a compressed"),
    ],
    ids=["lock", "mock", "database", "file", "csv", "gzip"],
)
def test_what_cannot_be_shared_refuses_the_run_by_name(program, tmp_path, module, change, named):
    jobs = f"{module}\ndef job(task):\n    open('ran', 'w').close()\n    return bool(X)"
    said = program(f"import jobs\n{change}\nprint(run(jobs.job))", jobs=jobs)
    assert said.startswith("refused: ")
    assert named in said
    assert "thread=True" in said
    assert not (tmp_path / "ran").exists()


def test_a_scripts_variable_that_cannot_be_copied_is_named(program):
    assert "`GUARD`" in program("import threading\nGUARD = threading.Lock()\nprint(run(lambda task: GUARD.locked()))")


def test_what_the_code_does_not_use_or_opens_itself_is_no_obstacle(program, tmp_path):
    jobs = """
        import sqlite3
        REPORT = open("report", "w")
        other, _connection, _ready = None, None, False

        def connect():
            global _connection, _ready
            if not _ready:
                _connection, _ready = sqlite3.connect(":memory:"), True
            return _connection

        def job(task):
            return connect().execute("SELECT 42").fetchone()[0]
    """
    main = """
        import jobs
        jobs.other = jobs.connect()
        print("kept", file=jobs.REPORT, flush=True)
        print(run(jobs.job))
    """
    assert program(main, jobs=jobs) == "42"
    assert (tmp_path / "report").read_text() == "kept\n"


@pytest.mark.parametrize("start", ["", THREAD], ids=["forked", "imported by each process"])
def test_buffered_writes_reach_the_disk_once(program, tmp_path, start):
    jobs = """
        import csv, functools
        ROWS = csv.writer(open("rows", "a", newline=""))
        ROWS.writerow(["heading"])
        LATE = None
        lazy = functools.cache(lambda: open("lazy", "a"))

        def job(task):
            ROWS.writerow([task.id])
            LATE.write(task.id + "\\n")
            lazy().write(task.id + "\\n")
    """
    main = """
        import jobs
        jobs.LATE, OWN = open("late", "a"), open("own", "a")
        run(lambda task: [jobs.job(task), print(task.id, file=OWN)], 6)
    """
    program(main, jobs=start + dedent(jobs))
    ids = [f"t{n}" for n in range(6)]
    heading, *rows = (tmp_path / "rows").read_text().split()
    assert (heading, sorted(rows)) == ("heading", ids)
    for name in ("late", "lazy", "own"):
        assert sorted((tmp_path / name).read_text().split()) == ids


def test_logs_reach_the_programs_handlers_once(program, tmp_path):
    jobs = """
        import logging
        log = logging.getLogger("jobs")
        log.addHandler(logging.FileHandler("own.log", "w"))

        def job(task):
            log.debug("hidden")
            log.info("did %s", task.id, extra={"shop": "acme"})
    """
    main = """
        import logging.handlers, jobs
        target = logging.FileHandler("all.log")
        target.setFormatter(logging.Formatter("%(shop)s %(message)s"))
        logging.basicConfig(level=logging.INFO, handlers=[logging.handlers.MemoryHandler(100, target=target)])
        jobs.log.info("before", extra={"shop": "none"})
        run(jobs.job, 2)
    """
    program(main, jobs=jobs)
    assert sorted((tmp_path / "own.log").read_text().splitlines()) == ["before", "did t0", "did t1"]
    assert sorted((tmp_path / "all.log").read_text().splitlines()) == ["acme did t0", "acme did t1", "none before"]


def test_a_switch_that_is_set_during_the_run_is_seen_by_later_calls(program):
    main = """
        import os, config
        OWN = False

        async def switch(task):
            global OWN
            OWN = config.DRY = config.settings.dry = True
            os.environ["DRY"] = "1"

        def look(task):
            return [OWN, config.is_dry(), config.settings.dry, "DRY" in os.environ]

        steps = [("a", "look", []), ("b", "switch", ["a"]), ("c", "look", ["b"])]
        plan = [{"id": id, "worker": name, "objective": "Work", "after": after} for id, name, after in steps]
        workers = [Worker("look", function=look), Worker("switch", function=switch)]
        result = Supervisor("s", workers=workers).run("Go", plan=plan)
        print([task.output for task in result.tasks])
    """
    assert program(main) == str([[False] * 4, None, [True] * 4])
