"""A set-up runs once for each instance, and one that fails costs only the attempts that need it."""

import asyncio
import os
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import pytest

from chargehand import ConfigError, Runs, Worker, load_team, worker
from chargehand.process import setup as setups
from tests.supervision.kit import alive, by_id, forever, noting, statuses, task, tasks, team


def outputs(result):
    assert result.status == "succeeded", result.tasks
    return [each.output for each in result.tasks]


def test_it_is_made_once_from_the_deps_stays_where_it_is_and_is_cleaned_up(placed, log, tmp_path):
    def load(deps):
        log.add("up")
        yield {"lock": threading.Lock(), "word": deps["word"].upper(), "calls": []}
        log.add("down")

    def work(task):
        task.prepared["calls"].append(task.id)
        return [os.getpid(), task.prepared["word"] == "PERIWINKLE", len(task.prepared["calls"])]

    supervisor = team(placed(work, setup=load), concurrency=1)
    result = supervisor.run("Go", plan=tasks(5, "work"), deps={"word": "periwinkle"})
    [pid] = log.pids("up")
    assert sorted(outputs(result)) == [[pid, True, number] for number in range(1, 6)]
    assert log.pids("down") == [pid]
    assert (pid != os.getpid()) == placed.pooled
    assert alive(pid) != placed.pooled
    assert b"PERIWINKLE" not in b"".join(path.read_bytes() for path in (tmp_path / "store").glob("journal.db*"))


@pytest.mark.parametrize("thread", [False, True])
def test_each_form_of_set_up(log, thread):
    async def coroutine():
        return "coroutine"

    @contextmanager
    def manager(name):
        yield name
        log.add("down", name)

    async def generator():
        yield "generator"
        await asyncio.sleep(0)
        log.add("down", "generator")

    class Class:
        def __enter__(self):
            return "class"

        def __exit__(self, *_):
            log.add("down", "class")

    forms = {
        "coroutine": coroutine,
        "manager": partial(manager, "manager"),
        "returned": lambda: manager("returned"),
        "generator": generator,
        "async": asynccontextmanager(generator),
        "class": Class,
        "default": lambda name="default": name,
        "named": lambda deps=None: deps,
        "lock": lambda: threading.Lock(),
    }

    def work(task):
        return task.prepared.locked() if task.id == "lock" else task.prepared

    supervisor = team(*(worker(work, name=name, setup=setup, thread=thread) for name, setup in forms.items()))
    result = supervisor.run("Go", plan=[task(name, name) for name in forms], deps="named")
    assert result.output == {name: name for name in forms} | {"async": "generator", "lock": False}
    assert sorted(log.details("down")) == ["class", "generator", "generator", "manager", "returned"]


def test_a_slow_set_up_holds_up_no_other_task_and_uses_none_of_the_deadline(placed, log):
    def load():
        log.wait("other")
        time.sleep(0.7)
        return "ready"

    async def other(task):
        log.add("other")

    supervisor = team(placed(lambda task: task.prepared, setup=load, timeout=0.5, attempts=1), worker(other))
    assert supervisor.run("Go", plan=[task("a", "work"), task("b", "other")]).output == {"a": "ready", "b": None}


def test_a_set_up_that_keeps_failing_is_tried_a_few_times_for_a_whole_queue(placed, log):
    def load(deps):
        log.add("up")
        raise OSError(f"no weights for {deps['api_key']}")

    supervisor = team(placed(lambda task: log.add("ran"), setup=load), noting([]))
    result = supervisor.run(
        "Go", plan=[*tasks(40, "work"), task("other", "note")], deps={"api_key": "hunter2-hunter2-9"}
    )
    *failed, other = result.tasks
    assert other.status == "succeeded"
    [message] = {each.error.message for each in failed}
    assert "failed: OSError: no weights for" in message and message.startswith("Setting up")
    assert "hunter2" not in message
    assert 3 <= len(log.pids("up")) <= 6
    assert not log.pids("ran")


def test_a_set_up_that_fails_once_costs_one_attempt(placed, log):
    def load():
        log.add("up")
        if len(log.pids("up")) == 1:
            raise OSError("not yet")
        return "ready"

    result = team(placed(lambda task: task.prepared, setup=load, warm=0)).run("Go", plan=tasks(1, "work"))
    assert outputs(result) == ["ready"]
    assert result.tasks[0].attempts == 2


@pytest.mark.parametrize("fault", ["crash", "hang", "async hang"])
def test_a_once_worker_is_not_left_in_doubt(log, monkeypatch, fault):
    def load():
        log.add("up")
        if not log.pids("mended"):
            os._exit(3) if fault == "crash" else time.sleep(600)

    async def async_load():
        if not log.pids("mended"):
            await forever()

    settings = {"setup": async_load, "thread": True} if fault == "async hang" else {"setup": load}
    supervisor = team(worker(lambda task: log.add("ran"), name="work", effect="once", warm=0, **settings))
    with monkeypatch.context() as patch:
        patch.setattr(setups, "SETUP_SECONDS", 60 if fault == "crash" else 0.3)
        result = supervisor.run("Go", plan=tasks(1, "work"), id="a")
    assert (result.status, list(result.waiting)) == ("failed", [])
    assert ("exited with code 3" if fault == "crash" else "stopped after 0.3 s") in result.tasks[0].error.message
    assert not any(map(alive, log.pids("up")))
    log.add("mended")
    Runs().retry("a")
    assert supervisor.resume("a").status == "succeeded"
    assert len(log.pids("ran")) == 1


def test_a_clean_up_that_fails_is_logged_and_costs_nothing(placed, caplog):
    def breaks():
        yield
        raise OSError("stuck shut")

    assert outputs(team(placed(lambda task: 1, setup=breaks)).run("Go", plan=tasks(1, "work"))) == [1]
    assert "OSError: stuck shut" in caplog.text


def test_a_clean_up_that_hangs_is_logged_and_costs_nothing(log, caplog, monkeypatch):
    def hangs():
        yield
        log.wait("over")

    monkeypatch.setattr(setups, "CLEANUP_SECONDS", 0.2)
    supervisor = team(worker(lambda task: 2, name="b", setup=hangs, thread=True))
    assert outputs(supervisor.run("Go", plan=[task("b", "b")])) == [2]
    log.add("over")
    assert "it took more than 0.2 s" in caplog.text


def test_a_worker_with_a_set_up_can_ask_save_and_read_results(placed):
    def work(task):
        if task.checkpoint is None:
            task.save("saved")
            raise OSError("again")
        return [task.prepared, task.checkpoint, task.results, task.ask("Which?")]

    supervisor = team(placed(work, setup=lambda: "ready"), noting([]))
    result = supervisor.run("Go", plan=[task("a", "note"), task("b", "work", after=["a"])], id="a")
    assert statuses(result)["b"] == "waiting"
    Runs().answer("a", value="this")
    assert by_id(supervisor.resume("a"))["b"].output == ["ready", "saved", {"a": "a"}, "this"]


def test_resume_tells_of_a_changed_set_up():
    def supervisor(setup):
        return team(worker(lambda task: task.ask("Well?"), name="work", thread=True, setup=setup))

    supervisor(lambda: 1).run("Go", plan=tasks(1, "work"), id="a")
    assert any("its setup changed" in each for each in supervisor(lambda: 2).resume("a").warnings)


def test_a_team_file_has_the_same_keywords(tmp_path):
    (tmp_path / "pooled_jobs.py").write_text(
        "def load():\n    return 10\n\ndef add(tasks):\n    return [t.prepared + t.inputs['n'] for t in tasks]\n"
    )
    keywords = "function: 'pooled_jobs:add', setup: 'pooled_jobs:load', warm: 2, concurrency: 3, idle: 1m, batch: 4"
    (tmp_path / "team.yaml").write_text(f"name: team\nworkers:\n  add: {{{keywords}}}\n")
    plan = [task(f"t{n}", "add", inputs={"n": n}) for n in range(6)]
    assert outputs(load_team(tmp_path / "team.yaml").run("Go", plan=plan)) == list(range(10, 16))


def test_a_set_up_that_cannot_reach_the_pool_is_refused_before_the_run():
    lock = threading.Lock()

    def load():
        return lock

    with pytest.raises(ConfigError, match=r"\"load\" can't be sent to a pool process.*thread=True"):
        team(worker(lambda task: 1, name="work", setup=load)).run("Go", plan=tasks(1, "work"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"setup": lambda a, b: 1}, "no argument, or one"),
        ({"setup": "load"}, "must be a function"),
        ({"warm": -1}, "warm"),
        ({"warm": 3, "concurrency": 2}, "can't keep 3 warm"),
        ({"warm": 1000}, "at most 256"),
        ({"warm": 2, "thread": True, "setup": dict}, "this warm would do nothing"),
        ({"idle": 5, "thread": True}, "this idle would do nothing"),
        ({"batch": 0}, "batch"),
        ({"batch": 2, "effect": "once"}, "takes no batch"),
        ({"function": None, "setup": dict}, "takes no setup"),
    ],
)
def test_bad_keywords(settings, message):
    with pytest.raises(ConfigError, match=message):
        Worker("work", **{"function": lambda task: 1, **settings})
