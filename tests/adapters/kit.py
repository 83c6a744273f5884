"""Runs one worker on one task, as run `a`."""

import os
import time
from pathlib import Path

from chargehand import Runs, Supervisor


def team_of(worker):
    return Supervisor("team", workers=[worker])


def run(worker, objective="Do it", packet=None, **options):
    plan = [{"id": "job", "worker": worker.name, "objective": objective, **(packet or {})}]
    return team_of(worker).run("Go", id="a", plan=plan, **options)


def answer(worker, value, **options):
    Runs().answer("a", value=value)
    return team_of(worker).resume("a", **options)


def output(result):
    assert result.status == "succeeded", (result.tasks, result.waiting)
    return result.output["job"]


def error(result):
    [task] = result.tasks
    assert task.status == "failed", task
    return task.error.kind, task.attempts, task.error.message


def question(result):
    assert [each.kind for each in result.waiting] == ["question"], (result.tasks, result.waiting)
    return result.waiting[0].message


def stored():
    return b"".join(path.read_bytes() for path in Path(os.environ["CHARGEHAND_STORE"]).rglob("*") if path.is_file())


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
