"""Checks a model's `temperature`, `reasoning` and `options`, by their form and against what the model supports."""

import json
from collections.abc import Mapping
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.models.providers import ModelSettings
from chargehand.models.support import EFFORTS, MIN_THINKING_BUDGET, support_of

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict")
# Reservations and the transcript depend on these fields.
_RESERVED = {
    *("model", "messages", "input", "contents", "system", "instructions", "tools", "stream", "response_format"),
    *("n", "candidate_count", "candidateCount", "previous_response_id"),
}
_KEYWORD_FOR = dict.fromkeys(_OUTPUT_LIMITS, "max_output_tokens") | {
    "temperature": "temperature",
    "reasoning_effort": "reasoning",
    "api_key": "api_key",
    "base_url": "base_url",
}


def checked_effort(name: str, value: object) -> str:
    if not isinstance(value, str) or value not in EFFORTS:
        raise ConfigError(f"{name} can't be {value!r}. {suggest(str(value), EFFORTS)}")
    return value


def checked_options(options: object) -> dict[str, Any]:
    """A copy of the options as JSON data. Errors leave the values out, since one may be a secret."""
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise ConfigError('A model\'s options must map the names of request fields to values, as {"seed": 7} does.')
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(options), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"A model's options must be JSON data: {error}.") from None
    # Gemini and Ollama keep their limits one level down.
    inner = (copy.get(name) for name in ("generationConfig", "generation_config", "options"))
    for key in (*copy, *(key for each in inner if isinstance(each, dict) for key in each)):
        if key in _KEYWORD_FOR:
            raise ConfigError(f"A model's options can't hold \"{key}\". Set the model's own {_KEYWORD_FOR[key]}.")
        if key in _RESERVED:
            raise ConfigError(f"A model's options can't hold \"{key}\", which chargehand decides. Leave it out.")
    return copy


def unsupported(provider: str, model: str, settings: ModelSettings, max_output_tokens: int | None) -> str | None:
    """The setting that the model can't take and what to do, as the end of a sentence about the model."""
    temperature, effort = settings.temperature, settings.reasoning
    sampling = [name for name in ("top_p", "top_k") if name in settings.options]
    if temperature is None and effort is None and not sampling:
        return None
    support = support_of(provider, model)
    reasons = support.reasons_by_default if effort is None else effort != "none"
    if effort is not None and effort not in support.efforts:
        if not support.efforts:
            return "does not reason. Leave reasoning out."
        return f'can\'t take reasoning "{effort}". It takes {", ".join(support.efforts)}.'
    if reasons and support.thinking_budget and max_output_tokens and max_output_tokens <= MIN_THINKING_BUDGET:
        return f"needs more than {MIN_THINKING_BUDGET:,} output tokens to reason. Raise max_output_tokens."
    if sampling and not support.takes_temperature:
        return f"takes no {sampling[0]}. Leave it out of the options."
    if temperature is None:
        return None
    if not support.takes_temperature:
        return "takes no temperature. Leave it out."
    if reasons and not support.temperature_with_reasoning:
        other = ', or set reasoning to "none"' if "none" in support.efforts else ""
        return f"takes no temperature while it reasons. Leave the temperature out{other}."
    if support.max_temperature is not None and temperature > support.max_temperature:
        return f"takes a temperature from 0 to {support.max_temperature:g}, not {temperature:g}."
    return None
