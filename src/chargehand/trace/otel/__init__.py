"""Sends traces and metrics to OpenTelemetry. The SDK is imported only when sending is turned on."""

import os
from importlib.util import find_spec
from typing import Literal

from chargehand.contracts.errors import ConfigError

Setting = bool | Literal["content"]

VARIABLE = "CHARGEHAND_OTEL"
_VALUES: dict[str, Setting] = {
    **dict.fromkeys(("", "0", "false", "no", "off"), False),
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    "content": "content",
}


def setting_of(given: object) -> Setting:
    """Reads the `otel` option or, if that is None, the variable. Raises ConfigError if sending is on and can't work."""
    if given is None:
        text = os.environ.get(VARIABLE, "")
        if (given := _VALUES.get(text.strip().casefold())) is None:
            raise ConfigError(f'{VARIABLE} must be 1, 0 or "content", not {text[:80]!r}.')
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
