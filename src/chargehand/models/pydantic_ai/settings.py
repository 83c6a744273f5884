"""Translates a model's `temperature`, `reasoning` and `options` into pydantic-ai's settings for one request."""

from collections.abc import Mapping
from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP

from chargehand.models.providers import ModelSettings
from chargehand.models.support import MIN_THINKING_BUDGET

_LAST_VERSION_WITH_SAMPLING = "2023-06-01"
"""Later versions of Anthropic's API refuse a temperature for every model."""
_DROP_STALE_THINKING = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def request_settings(model: Model, provider: str, given: ModelSettings, max_tokens: int) -> dict[str, Any]:
    """Gemini's options are left out, since only its client takes them."""
    table: Mapping[str, Any] = model.profile
    claude, effort = "claude" in model.model_name, given.reasoning
    settings: dict[str, Any] = {"max_tokens": max_tokens}
    fields = dict(given.options)
    if given.temperature is not None:
        settings["temperature"] = given.temperature
    if claude and provider != "bedrock" and (given.temperature is not None or fields.keys() & {"top_p", "top_k"}):
        settings["extra_headers"] = {"anthropic-version": _LAST_VERSION_WITH_SAMPLING}
    adaptive = table.get("anthropic_supports_adaptive_thinking") or table.get("bedrock_supports_adaptive_thinking")
    if claude and not adaptive and effort not in (None, "none"):
        # The budget must be below the output limit, which the run's caps may have lowered.
        if max_tokens > MIN_THINKING_BUDGET:
            budgets: Mapping[Any, int] = ANTHROPIC_THINKING_BUDGET_MAP
            budget = max(MIN_THINKING_BUDGET, min(budgets[effort], max_tokens * 3 // 4))
            fields.setdefault("thinking", {"type": "enabled", "budget_tokens": budget})
    elif provider != "bedrock" and table.get("anthropic_binds_thinking_blocks") and effort != "none":
        # Claude binds a thinking block to the tools and messages before it, and both change when a long result is
        # abridged or the transcript is compacted.
        settings["anthropic_thinking"] = _DROP_STALE_THINKING
        if effort is not None:
            settings["anthropic_effort"] = effort
    elif effort is not None:
        settings["thinking"] = effort != "none" and effort
    if fields and provider == "bedrock":
        settings["bedrock_additional_model_requests_fields"] = fields
    elif fields and (provider == "anthropic" or claude):
        settings["extra_body"] = fields
    return settings
