"""An undo gets what its tool returned, or the rollback says that the call is left."""

import math

from chargehand import Runs, Supervisor, Worker, tool
from chargehand.testing import ScriptedModel, call

PLAN = [{"id": "a", "worker": "clerk", "objective": "Book"}]


def rolled_back(value, undone):
    async def cancel(result):
        undone.append(result)

    @tool(effect="once", undo=cancel)
    async def book():
        return value

    clerk = Worker("clerk", model=ScriptedModel([call("book"), "Done."]), tools=[book])
    team = Supervisor("office", workers=[clerk])
    team.run("Go", plan=PLAN, id="r")
    Runs().rollback("r")
    return team, team.resume("r")


def test_an_undo_gets_what_json_can_not_carry(monkeypatch, tmp_path):
    monkeypatch.setenv("BOOKING_TOKEN", "s3cr3t-0123456789abcdef")
    undone, token = [], b"\xff s3cr3t-0123456789abcdef"
    _, result = rolled_back({"rate": math.nan, "token": token, "by": {1: "a", "1": "b"}, "rows": (1, 2)}, undone)
    assert result.error.kind == "rolled_back" and math.isnan(undone[0].pop("rate"))
    assert undone == [{"token": token, "by": {1: "a", "1": "b"}, "rows": [1, 2]}]
    assert not any(b"s3cr3t" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_call_whose_result_is_too_large_for_a_model_is_undone(monkeypatch):
    monkeypatch.setattr("chargehand.store.blobs.LARGEST", 2**20)
    undone, value = [], ['"' * 400_000]  # Each mark is escaped once in the value, and twice in a message.
    _, result = rolled_back(value, undone)
    assert (result.error.kind, undone) == ("rolled_back", [value])


def test_a_call_whose_result_can_not_be_kept_is_named_as_left(monkeypatch):
    monkeypatch.setattr("chargehand.store.blobs.LARGEST", 2**20)
    undone = []
    team, result = rolled_back("word " * 2**19, undone)
    [request] = result.waiting
    assert request.kind == "undo_failed" and "too large to keep" in request.message
    Runs().deny("r")
    error = team.resume("r").error
    assert (error.kind, undone) == ("rollback_incomplete", []) and '"book" in task "a"' in error.message
