"""Runs an agent of the OpenAI Agents SDK."""

from collections.abc import Iterator
from typing import Any

import agents

from chargehand.adapters.base import AgentRequirements, AgentTask, UsageTotals
from chargehand.contracts.errors import Cannot

_TRIPWIRES = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


class OpenAIAgentsAdapter:
    location = ""
    counts_turns = True

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self.description: str = agent.handoff_description or ""

    def replies_in_text(self, requirements: AgentRequirements) -> bool:
        return self._agent.output_type in (None, str)

    def identity(self) -> Iterator[object]:
        yield "agents"
        found, seen = [self._agent], set()
        for agent in found:
            if not isinstance(agent, agents.Agent):
                yield getattr(agent, "agent_name", agent)
            elif id(agent) not in seen:  # Handoffs may go round in a circle.
                seen.add(id(agent))
                found += agent.handoffs
                yield agent.name, agent.instructions, getattr(agent.model, "model", agent.model), agent.output_type
                yield [(each.name, getattr(each, "description", ""), _parameters(each)) for each in agent.tools]

    async def run(self, agent_task: AgentTask) -> Any:
        while True:
            start = await self._after_pause(agent_task) if agent_task.saved else agent_task.prompt
            meter = _UsageHooks(agent_task)
            try:
                result = await agents.Runner.run(
                    self._agent,
                    start,
                    context=agent_task.task.deps,
                    max_turns=agent_task.requirements.max_turns,
                    hooks=meter,
                )
            except agents.MaxTurnsExceeded:
                raise agent_task.out_of_turns() from None
            except _TRIPWIRES as error:
                raise Cannot(f"The agent's own guardrail stopped it: {error}") from None
            finally:
                meter.report(None)
            if not result.interruptions:
                return result.final_output
            agent_task.save(state=_without_deps(result.to_state().to_json(context_serializer=lambda _: {})))

    async def _after_pause(self, agent_task: AgentTask) -> Any:
        deps: Any = agent_task.task.deps
        state = await agents.RunState.from_json(self._agent, agent_task.saved["state"], context_override=deps)
        for call in state.get_interruptions():
            if refusal := agent_task.ask_approval(f'the call to "{call.name}" with {call.arguments}'):
                state.reject(call, rejection_message=refusal)
            else:
                state.approve(call)
        return state


class _UsageHooks(agents.RunHooks[Any]):
    """Reports usage from the SDK's totals for its run, which include those of agents that are used as tools."""

    def __init__(self, agent_task: AgentTask) -> None:
        self._agent_task = agent_task
        self._usage: agents.Usage | None = None

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: Any, input_items: Any) -> None:
        self._follow(context.usage)
        self.report(None)
        self._agent_task.check_budget()

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        self._follow(context.usage)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        name = getattr(agent.model, "model", agent.model) or agents.models.get_default_model()
        self.report(name.removeprefix("litellm/").replace("/", ":", 1) if isinstance(name, str) else None)

    def report(self, model: str | None) -> None:
        if self._usage is not None:
            self._agent_task.report_usage(_totals(self._usage), model)

    def _follow(self, usage: agents.Usage) -> None:
        """A run that goes on after a pause starts from totals that have been reported already."""
        if self._usage is None:
            self._agent_task.reported = _totals(usage)
        self._usage = usage


def _totals(usage: agents.Usage) -> UsageTotals:
    return UsageTotals(usage.requests, usage.input_tokens, usage.output_tokens)


def _parameters(tool: Any) -> list[str]:
    return list(getattr(tool, "params_json_schema", {}).get("properties", ()))


def _without_deps(state: Any) -> Any:
    """Removes `deps` from a saved state. The SDK writes a context that is a mapping, whatever its serializer."""
    if isinstance(state, list):
        return list(map(_without_deps, state))
    if not isinstance(state, dict):
        return state
    if "context_meta" in state:
        return state | {"context": None, "context_meta": None}
    return {key: _without_deps(value) for key, value in state.items()}
