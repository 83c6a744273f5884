"""Short ways to script a supervisor and its workers."""

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel

REVIEW = "The tasks so far"
PLAN = "you write a plan"
MERGE = "some of a team's results"
ANSWER = "Answer the goal"


def task(id, worker="a", objective=None, **more):
    return {"id": id, "worker": worker, "objective": objective or f"do {id}", **more}


def plan(*tasks, **more):
    return {"tasks": list(tasks), **more}


def team(script, *workers, profile=None, **keywords):
    """Reviews add nothing unless the script says otherwise."""
    model = ScriptedModel({REVIEW: plan(), **script}, **(profile or {}))
    workers = workers or (Worker("a", "Does a."), Worker("b", "Does b."))
    return Supervisor("team", workers=workers, model=model, **keywords), model


def alone(worker, replies, *, profile=None, files=None, **packet):
    """Runs one task with no supervisor's model, and returns it with the worker's model."""
    model = ScriptedModel(replies, **(profile or {}))
    supervisor = Supervisor("team", workers=[Worker("a", "Does a.", model=model, backoff=0, **worker)])
    return supervisor.run("goal", plan=[task("t", **packet)], files=files), model


def said(model, marker=""):
    """The text of each request whose opening holds `marker`."""
    texts = ("\n".join(message.content for message in request.messages) for request in model.requests)
    return [text for text in texts if marker in text]


def statuses(result):
    return {each.id: each.status for each in result.tasks}
