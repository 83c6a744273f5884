"""The type parameters work at run time too. `typed_usage.py` has what type checkers make of them."""

from dataclasses import dataclass

from chargehand import Supervisor, Task, ToolContext, Worker, tool, worker
from chargehand.testing import ScriptedModel, call


@dataclass
class Shop:
    stock: dict[str, int]


@dataclass
class Reply:
    count: int


@worker
def count(task: Task[Shop]) -> Reply:
    return Reply(task.deps.stock[task.objective])


@tool(effect="read")
def stock(item: str, context: ToolContext[Shop]) -> int:
    return context.deps.stock[item]


def test_a_team_with_type_parameters_gives_its_output_type_on_run_and_on_resume():
    team = Supervisor[Reply, Shop]("shop", workers=[count], output=Reply)
    assert team.run("pear", id="a", deps=Shop({"pear": 12})).output == Reply(12)
    assert team.resume("a").output == Reply(12)


def test_a_typed_context_is_hidden_from_the_model_and_has_the_deps():
    model = ScriptedModel([call("stock", item="pear"), "Twelve."])
    team = Supervisor("shop", workers=[Worker("clerk", tools=[stock], model=model)])
    team.run("Count", plan=[{"id": "pears", "worker": "clerk", "objective": "Count"}], deps=Shop({"pear": 12}))
    assert list(stock.spec.parameters["properties"]) == ["item"]
    assert model.requests[1].messages[-1].content == "12"
