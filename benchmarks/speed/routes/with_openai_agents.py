"""The OpenAI Agents SDK: one `Agent` on Chat Completions, with its runs gathered. It records nothing."""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.speed.routes.client import http_client
from benchmarks.speed.routes.measuring import INSTRUCTIONS, MODEL, Job, measure, prompt, read_job


async def main(job: Job) -> None:
    set_tracing_disabled(True)
    async with AsyncOpenAI(http_client=http_client()) as client:
        agent = Agent(name="labeller", instructions=INSTRUCTIONS, model=OpenAIChatCompletionsModel(MODEL, client))
        slots = asyncio.Semaphore(job["concurrency"])

        async def call(number: int) -> str:
            async with slots:
                return (await Runner.run(agent, prompt(number))).final_output

        await measure(job, lambda tasks: asyncio.gather(*map(call, range(tasks))))


if __name__ == "__main__":
    asyncio.run(main(read_job()))
