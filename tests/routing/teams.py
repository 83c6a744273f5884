"""Teams whose workers return their own names, so that a result shows where each task went."""

from chargehand import Supervisor, Worker


def named_worker(name, description="", **keywords):
    async def answer(task):
        return name

    return Worker(name, description, **{"function": answer, "backoff": 0, **keywords})


async def _items(task):
    return {"all": task.inputs["all"]}


def routed_team(*routers, workers=None, **keywords):
    workers = workers or [named_worker(name, capabilities=["help"]) for name in "abc"]
    return Supervisor("desk", workers=[*workers, Worker("items", function=_items)], routers=routers, **keywords)


def one(team, *, run=None, **packet):
    """The one task, which names the capability."""
    plan = [{"id": "t", "capability": "help", "objective": "Help", **packet}]
    return team.run("Goal", plan=plan, **(run or {})).tasks[0]


def each(team, items, objective="Help"):
    """Where each item went."""
    plan = [
        {"id": "list", "worker": "items", "objective": "List", "inputs": {"all": list(items)}},
        {"id": "each", "capability": "help", "objective": objective, "for_each": "list.all"},
    ]
    result = team.run("Goal", plan=plan)
    assert result.status == "succeeded", result.error
    return result.output["each"]
