"""What type checkers must infer and refuse. mypy and pyright read this file, and nothing runs it.

Both report an `ignore` that is not needed, so each one asserts that its line is an error.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=true, reportUnknownVariableType=true

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Optional, assert_type

from pydantic import BaseModel

from chargehand import Result, Supervisor, Task, ToolContext, Worker, load_team, tool, worker


class Reply(BaseModel):
    text: str


@dataclass
class Clients:
    url: str


@tool
def look_up(order: int, context: ToolContext[Clients]) -> str:
    context.deps.uri  # type: ignore[attr-defined]  # noqa: B018
    return assert_type(context.deps, Clients).url


@worker
def fetch(task: Task[Clients]) -> str:
    return assert_type(task.deps, Clients).url


def deps_are_any_unless_declared(task: Task, context: ToolContext) -> None:
    assert_type(task.deps, Any)
    assert_type(context.deps, Any)
    Supervisor("help", workers=[fetch], output=Reply).run("Go", deps=object())


async def the_result_has_the_output_type() -> None:
    team = Supervisor("help", workers=[fetch, Worker("clerk", tools=[look_up])], output=Reply)
    assert_type(team.run("Go"), Result[Reply])
    assert_type(team.run("Go").output, Reply | None)
    assert_type(await team.arun("Go"), Result[Reply])
    assert_type(team.resume("id"), Result[Reply])
    assert_type(await team.aresume("id"), Result[Reply])
    async for update in team.stream("Go"):
        assert_type(update.result, Result[Reply] | None)
    assert_type(Supervisor("outer", workers=[team, fetch], output=list[Reply]).run("Go"), Result[list[Reply]])
    assert_type(Supervisor("count", workers=[fetch], output=int).run("Go"), Result[int])


def other_outputs_are_any() -> None:
    assert_type(Supervisor("help", workers=[fetch]).run("Go"), Result[Any])
    assert_type(Supervisor("help", workers=[fetch], output={"text": "str"}).run("Go"), Result[Any])
    assert_type(Supervisor("help", workers=[fetch], output="integer").run("Go"), Result[Any])
    assert_type(load_team("team.yaml").run("Go"), Result[Any])
    Supervisor("help", workers=[fetch], output=Literal["yes", "no"])
    Supervisor("help", workers=[fetch], output=Reply | None)
    assert_type(
        Supervisor[Reply | Clients]("help", workers=[fetch], output=Reply | Clients).run("Go"), Result[Reply | Clients]
    )
    Supervisor("help", workers=[fetch], output=Optional[Reply])  # noqa: UP045
    Supervisor("help", workers=[fetch], output=Annotated[int, "A count."])


def keywords_are_checked() -> None:
    Supervisor("help", workers=[fetch], concurrency="many")  # type: ignore[arg-type]
    Supervisor("help", workers=[fetch], outputs=Reply)  # type: ignore[call-arg]


async def deps_are_checked() -> None:
    team = Supervisor[Reply, Clients]("help", workers=[fetch], output=Reply)
    assert_type(team.run("Go", deps=Clients("url")), Result[Reply])
    team.run("Go", deps="url")  # type: ignore[arg-type]
    await team.arun("Go", deps="url")  # type: ignore[arg-type]
    team.resume("id", deps="url")  # type: ignore[arg-type]
    await team.aresume("id", deps="url")  # type: ignore[arg-type]
    team.stream("Go", deps="url")  # type: ignore[arg-type]
    team.draft("Go", deps="url")  # type: ignore[arg-type]
