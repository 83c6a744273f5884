"""A call that is paid for, or that can't be repeated, starts only once the record of it is on the disk."""

import threading
import time

import pytest

from chargehand import Runs, StoreError, tool, worker
from chargehand.store import Journal
from chargehand.testing import ScriptedModel, call
from tests.supervision.kit import PATIENCE, agent, kinds, sql, task, team


class Disk:
    """Flushes slowly, and knows how much of the journal each flush covered."""

    def __init__(self, store, patch):
        self.store, self.flushed, self.early = store, 0, {}
        flush = Journal.flush

        def slow(journal):
            covered = self._last("%")
            time.sleep(0.03)
            flush(journal)
            self.flushed = covered

        patch.setattr(Journal, "flush", slow)

    def _last(self, pattern):
        return sql(self.store, "SELECT max(seq) FROM events WHERE body LIKE ?", pattern)[0][0]

    def note(self, name):
        self.early[name] = self.early.get(name) or self.flushed < self._last('%"call.started"%')
        return name


def test_what_must_wait_for_the_disk_does_and_all_is_there_at_the_end(tmp_path, monkeypatch):
    disk = Disk(tmp_path / "store", monkeypatch)

    def using(effect):
        async def use() -> str:
            return disk.note(f"{effect} tool")

        return tool(use, name=effect, effect=effect)

    async def undo(task, output):
        disk.note("undo")

    @worker(effect="once", undo=undo)
    async def pay(task):
        return disk.note("once function")

    @worker(attempts=1, effect="read")
    async def look(task):
        raise RuntimeError(disk.note("read function"))

    replies = iter([call("read"), call("idempotent"), call("once"), "Done."])
    model = ScriptedModel(lambda request: disk.note("model") and next(replies))
    user = agent(model, *map(using, ("read", "idempotent", "once")))
    plan = [task("a", "agent"), task("b", "pay", after=["a"]), task("c", "look", after=["b"])]
    team(user, pay, look, on_failure="rollback", on_untrusted="allow").run("Go", plan=plan)
    waited = ("model", "idempotent tool", "once tool", "once function", "undo")
    assert disk.early == dict.fromkeys(waited, False) | {"read tool": True, "read function": True}
    assert disk.flushed == disk._last("%")


@pytest.mark.parametrize("failures", [1, 99])
def test_a_flush_that_fails_stops_the_run_before_the_call(failures, monkeypatch):
    paid, left = [], iter(range(failures))

    @worker(effect="once")
    async def pay(task):
        paid.append(task.id)

    def failing(journal):
        if next(left, None) is not None:
            raise StoreError("The disk is full.")

    threads = set(threading.enumerate())
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="disk is full"):
        patch.setattr(Journal, "flush", failing)
        team(pay).run("Go", id="run", plan=[task("a", "pay")])
    for thread in set(threading.enumerate()) - threads:
        thread.join(PATIENCE)
        assert not thread.is_alive()
    assert (paid, kinds(team(pay).resume("run"))) == ([], ["unknown_outcome"])
    Runs().approve("run")
    assert (team(pay).resume("run").status, paid) == ("succeeded", ["a"])
