"""Runs a Pydantic AI agent."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied, UsageLimitExceeded
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.usage import RunUsage, UsageLimits

from chargehand.adapters.base import AgentRequirements, AgentTask, UsageTotals


class PydanticAIAdapter:
    location = ""
    counts_turns = True

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.description: str = agent.description or ""

    def replies_in_text(self, requirements: AgentRequirements) -> bool:
        return str in _listed(self._agent.output_type)

    def identity(self) -> Iterator[object]:
        agent = self._agent
        while hasattr(agent, "wrapped"):
            agent = agent.wrapped
        yield "pydantic_ai"
        yield agent.model if isinstance(agent.model, str | None) else agent.model.model_name
        yield [getattr(each, "output", getattr(each, "outputs", each)) for each in _listed(agent.output_type)]
        # The library has no public way to read prompts back without running them.
        yield [getattr(each, "instruction", each) for each in getattr(agent, "_instructions", ())]
        yield getattr(agent, "_system_prompts", ())
        yield [each.function for each in getattr(agent, "_system_prompt_functions", ())]
        for toolset in agent.toolsets:
            tools = getattr(toolset, "tools", None)
            yield [(name, each.function) for name, each in tools.items()] if isinstance(tools, dict) else toolset

    async def run(self, agent_task: AgentTask) -> Any:
        meter = _UsageMeter(agent_task)
        limits = UsageLimits(request_limit=agent_task.most_calls)
        while True:
            start = _after_pause(agent_task) if agent_task.saved else {"user_prompt": agent_task.prompt}
            try:
                result = await self._agent.run(
                    **start,
                    deps=agent_task.task.deps,
                    usage=meter.usage,
                    usage_limits=limits,
                    capabilities=[meter],
                    infer_name=False,
                )
            except UsageLimitExceeded:
                meter.report()
                if meter.usage.requests < (limits.request_limit or 0):
                    raise
                raise agent_task.out_of_turns() from None
            finally:
                meter.report()
            if not isinstance(waiting := result.output, DeferredToolRequests):
                return result.output
            agent_task.save(
                messages=ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json"),
                approvals=[_call(each) for each in waiting.approvals],
                calls=[_call(each) for each in waiting.calls],
            )


class _UsageMeter(AbstractCapability[Any]):
    """Reports usage from the library's totals, which include those of any agent that a tool gives `ctx.usage`."""

    def __init__(self, agent_task: AgentTask) -> None:
        self.usage = RunUsage()
        self._agent_task = agent_task
        self._model: str | None = None

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        self._agent_task.check_budget()
        self._model = f"{request_context.model.system}:{request_context.model.model_name}"
        return request_context

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        self.report()
        return result

    def report(self) -> None:
        usage = self.usage
        totals = UsageTotals(usage.requests, usage.input_tokens, usage.output_tokens, float(usage.cost or 0))
        self._agent_task.report_usage(totals, self._model)
        self._model = None  # What a tool's own agent uses before the next request may be on any model.


def _listed(output_type: Any) -> list[Any]:
    return list(output_type) if isinstance(output_type, list | tuple) else [output_type]


def _call(part: Any) -> tuple[str, str]:
    return part.tool_call_id, f'the call to "{part.tool_name}" with {part.args_as_json_str()}'


def _after_pause(agent_task: AgentTask) -> dict[str, Any]:
    saved, results = agent_task.saved, DeferredToolResults()
    for id, call in saved["approvals"]:
        results.approvals[id] = ToolDenied(refusal) if (refusal := agent_task.ask_approval(call)) else True
    for id, call in saved["calls"]:
        results.calls[id] = agent_task.ask(f"What is the result of {call}?")
    history = ModelMessagesTypeAdapter.validate_python(saved["messages"])
    return {"message_history": history, "deferred_tool_results": results}
