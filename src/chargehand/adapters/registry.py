"""Tells which library an agent is from by its classes' names, so that no other library is imported."""

from importlib import import_module
from typing import Any

from chargehand.adapters.base import Adapter
from chargehand.contracts.errors import ConfigError

_ADAPTERS = {
    ("pydantic_ai", "AbstractAgent"): ("pydantic_ai", "PydanticAIAdapter"),
    ("agents", "AgentBase"): ("openai_agents", "OpenAIAgentsAdapter"),
    ("langgraph", "Pregel"): ("langgraph", "LangGraphAdapter"),
    ("langgraph", "StateGraph"): ("langgraph", "LangGraphAdapter"),
}


def adapter_for(agent: Any) -> Adapter:
    for kind in type(agent).__mro__:
        if found := _ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            adapter: Adapter = getattr(import_module(f"chargehand.adapters.{found[0]}"), found[1])(agent)
            return adapter
    hint = "Give plain code as `function`."
    if isinstance(agent, str):
        hint = "Give the object itself, a URL as `a2a`, or a Markdown file as `agent_file`."
    wanted = "a Pydantic AI agent, an OpenAI Agents SDK agent or a LangGraph graph"
    raise ConfigError(f"agent must be {wanted}, not a {type(agent).__name__}. {hint}")
