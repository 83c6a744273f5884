"""LangGraph: a `Send` fan-out under `max_concurrency`, with the SQLite checkpointer at its default durability."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.speed.routes.client import http_client
from benchmarks.speed.routes.measuring import INSTRUCTIONS, MODEL, Job, measure, prompt, read_job


class State(TypedDict):
    tasks: int
    outputs: Annotated[list[Any], operator.add]


class Item(TypedDict):
    number: int


async def fan_out(state: State) -> list[Send]:
    return [Send("work", {"number": number}) for number in range(state["tasks"])]


async def noop(item: Item) -> dict[str, Any]:
    return {"outputs": [item["number"]]}


async def main(job: Job) -> None:
    async with http_client() as http, AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        model = ChatOpenAI(model=MODEL, http_async_client=http, use_responses_api=False)

        async def call(item: Item) -> dict[str, Any]:
            reply = await model.ainvoke([("system", INSTRUCTIONS), ("user", prompt(item["number"]))])
            return {"outputs": [reply.content]}

        builder = StateGraph(State)
        builder.add_node("work", call if job["kind"] == "calls" else noop)
        builder.add_conditional_edges(START, fan_out, ["work"])
        builder.add_edge("work", END)
        graph = builder.compile(checkpointer=saver)

        async def run(tasks: int) -> list[Any]:
            config = {"configurable": {"thread_id": uuid4().hex}, "max_concurrency": job["concurrency"]}
            return (await graph.ainvoke({"tasks": tasks}, config))["outputs"]

        await measure(job, run)


if __name__ == "__main__":
    asyncio.run(main(read_job()))
