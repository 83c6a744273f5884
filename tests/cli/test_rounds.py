"""The command tells a loop's rounds from retries."""

from chargehand import Supervisor, Worker


def test_show_counts_attempts_by_round(cli):
    left = [RuntimeError("Down.")]

    async def judge(task):
        if task.round == 2 and left:
            raise left.pop()
        return {"ok": False}

    plan = [{"id": "x", "worker": "judge", "objective": "Go", "repeat": {"from": "x", "until": "ok", "max": 3}}]
    store = str(cli.folder / "store")
    Supervisor("t", workers=[Worker("judge", function=judge, backoff=0)], plan=plan).run("Go", id="r", store=store)
    shown = cli("show", "r", "--store", store).stdout
    assert [line.partition("{")[0].split()[-1] for line in shown.splitlines()[1:5]] == ["2", "1", "2", "1"]
    assert "x (judge, round 3):" in shown
    assert "x (judge), attempt 2 in round 2" in cli("show", "r", "--trace", "--store", store).stdout
