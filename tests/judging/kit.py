"""Small teams and models for the tests of `compare` and `eval`."""

from pathlib import Path

from chargehand import Supervisor, Worker
from chargehand.routing import rule
from chargehand.testing import ScriptedModel

HANDBOOK = Path(__file__).parents[2] / "examples" / "handbook"


def task(id, worker, objective="Do it", **more):
    return {"id": id, "worker": worker, "objective": objective, **more}


def code(name, function, **keywords):
    return Worker(name, function=function, thread=True, **keywords)


def echo_team(calls=None):
    """Its output is its case's `say` input."""

    async def echo(task):
        if calls is not None:
            calls.append(task.objective)
        return task.inputs.get("say", "nothing")

    return Supervisor("echo", workers=[Worker("echo", function=echo)])


def model_team(script, team=None, **keywords):
    """One model worker, `clerk`, that gets the whole goal."""
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    clerk = Worker("clerk", model=model, **keywords)
    return Supervisor("desk", workers=[clerk], supervise=False, routers=[rule("clerk")], **(team or {})), model


def is_baseline(request):
    return request.messages[0].content.startswith('You are "agent"')


def said(request):
    return [(message.role, message.content) for message in request.messages]
