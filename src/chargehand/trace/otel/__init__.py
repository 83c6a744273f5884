"""Sends traces and metrics to OpenTelemetry. Nothing of it is imported until that is asked for."""

import os
from importlib.util import find_spec
from typing import Literal

from chargehand.contracts.errors import ConfigError

Setting = bool | Literal["content"]

VARIABLE = "CHARGEHAND_OTEL"
_WORDS: dict[str, Setting] = {
    **dict.fromkeys(("", "0", "false", "no", "off"), False),
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    "content": "content",
}


def setting_of(given: object) -> Setting:
    """What the option says or, if that is None, the variable. Raises ConfigError if it is on and can't work."""
    if given is None:
        word = os.environ.get(VARIABLE, "")
        if (given := _WORDS.get(word.strip().casefold())) is None:
            raise ConfigError(f'{VARIABLE} must be 1, 0 or "content", not {word[:80]!r}.')
    if given is False:
        return False
    if given is not True and given != "content":
        raise ConfigError(f'otel must be True, False or "content", not {repr(given)[:80]}.')
    try:
        found = find_spec("opentelemetry.exporter.otlp.proto.http")
    except ModuleNotFoundError:
        found = None
    if found is None:
        raise ConfigError('Sending to OpenTelemetry needs its extra: pip install ".[otel]".')
    return True if given is True else "content"
