"""The list of runs tells a run that declined from one that broke."""

from chargehand import Runs, Supervisor, Worker
from chargehand.testing import ScriptedModel


def test_the_list_says_which_runs_declined_at_their_last_end(cli):
    store, replies = cli.folder / ".chargehand", [{"cannot": "The documents do not say."}]
    reader = Worker("reader", model=ScriptedModel(lambda request: replies[0]), attempts=1)
    plan = [{"id": "a", "worker": "reader", "objective": "Look"}]
    model = ScriptedModel({"": "Not answered."}, name="writer")
    team = Supervisor("t", workers=[reader], plan=plan, model=model, cite=True, max_replans=0)
    assert all(team.run("Who?", id=id, store=store).declined for id in ("declined", "broken"))
    replies[0] = ""
    Runs(store).retry("broken")
    assert not team.resume("broken", store=store).declined
    listed = {each["id"]: (each["status"], each["declined"]) for each in cli.json("list", "--store", str(store))}
    assert listed == {"declined": ("failed", True), "broken": ("failed", False)}
    assert cli("list", "--store", str(store)).stdout.count("failed (declined)") == 1
