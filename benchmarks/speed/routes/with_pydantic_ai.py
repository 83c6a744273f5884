"""Pydantic AI: one `Agent`, with its runs gathered. It records nothing."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.speed.routes.client import http_client
from benchmarks.speed.routes.measuring import INSTRUCTIONS, MODEL, Job, measure, prompt, read_job


async def main(job: Job) -> None:
    async with http_client() as http:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(http_client=http))
        agent, slots = Agent(model, name="labeller", instructions=INSTRUCTIONS), asyncio.Semaphore(job["concurrency"])

        async def call(number: int) -> str:
            async with slots:
                return (await agent.run(prompt(number))).output

        await measure(job, lambda tasks: asyncio.gather(*map(call, range(tasks))))


if __name__ == "__main__":
    asyncio.run(main(read_job()))
