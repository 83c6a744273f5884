"""Classifies a provider's error by what its body says, since one status can mean several things."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from chargehand.contracts.http_limits import MOST_ERROR_BYTES
from chargehand.contracts.messages import ModelError, ModelErrorKind


def _any(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_BAD_REPLY = _any(
    "tool_use_failed",
    "json_validate_failed",
    "output_parse_failed",
    "(error parsing|failed to parse) tool call",
    "invalid sequence as part of ToolUse",
)
_QUOTA = _any(
    "insufficient[_ ](quota|balance|credits|funds)",
    "credit balance is too low",
    "billing_(hard_limit|not_active|error|disabled)",
    "(usage|spend|spending) (limits?|cap)",
    "key limit exceeded",
    "budget has been exceeded",
    "PerDayPer",
    r"\blimit: 0\b",
)
# Google words a per-minute limit exactly as OpenAI words an empty account, but adds how long to wait.
_QUOTA_UNLESS_BRIEF = _any("exceeded your current quota", "per[- ]day")
_BRIEF_SECONDS = 120
_CONTEXT = _any(
    "context[_ ](length|window|size|limit)",
    "(prompt|input) is too long",
    "exceeds the maximum number of tokens",
    "maximum (model|prompt) length",
    "request[_ ]too[_ ]large",
    "reduce the length of the messages",
    "too many input tokens",
)
_AUTH = _any(
    "api[_ ]key (not valid|expired)",
    "api_key_invalid",
    "(invalid|incorrect)[_ ](x-)?api[_ -]key",
    "authentication_error",
)
_REFUSAL = _any("content_filter", "content_policy_violation", "ResponsibleAIPolicyViolation", "was flagged")
_RATE_LIMIT = _any("rate[_ -]limit", "throttling", "resource_exhausted", "too many requests")
_BAD_REQUEST = _any("invalid_request_error", "validationException")
_WAIT = re.compile(r'(?:try again in |retry in |retry after |"retryDelay": ?")((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)', re.I)
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MAX_TOKENS = 100_000_000
_MAX_USD = 10_000
"""The most tokens and dollars that one call can report. Both are far above what any model's context allows."""


def classify(status: int, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """The error for a response, whose `body` is text or parsed JSON.

    A status of 200 stands for an error inside a reply, which may name its own status.
    """
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    error = _innermost(body)
    if isinstance(error, dict):
        # What the model wrote could contain any of the phrases above.
        error = {key: value for key, value in error.items() if key != "failed_generation"}
        if status == 200:
            codes = (str(error.get(key)) for key in ("status_code", "code", "status"))
            status = next((int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)), 200)
    text = (error if isinstance(error, str) else json.dumps(error, default=str))[:20_000]
    wait = _wait_in_headers(headers or {})
    if wait is None and (said := _WAIT.search(text)):
        wait = sum(float(size) * _UNITS[unit] for size, unit in re.findall(r"([\d.]+) ?(ms|[hms])", said[1].lower()))
    kind = _kind(status, text, wait)
    message = " ".join(_message(error)[:MOST_ERROR_BYTES].split()) or "The server gave no reason."
    return ModelError(
        kind, message if status == 200 else f"HTTP {status}: {message}", retry_after=wait, billed=kind == "bad_reply"
    )


def unfinished_stream() -> ModelError:
    return ModelError(
        "unavailable",
        "The stream ended with no finish reason, so the reply may be cut short. If every call ends so, "
        "check the server, and any gateway in front of it.",
        billed=True,
    )


def checked_tokens(name: str, value: object) -> int:
    """A token count from a reply's usage. An impossible count fails the call, since it would corrupt the budget."""
    if not isinstance(value, int | float) or not 0 <= value <= _MAX_TOKENS:
        raise _impossible_usage(name, value)
    return int(value)


def checked_cost(usd: object) -> float:
    if not isinstance(usd, int | float) or not 0 <= usd <= _MAX_USD:
        raise _impossible_usage("cost", usd)
    return float(usd)


def _impossible_usage(name: str, value: object) -> ModelError:
    return ModelError(
        "unavailable",
        f"The reply's usage is impossible: its {name} is {value!r:.40}. The call counts as all that it reserved. "
        "Check how the server, or any gateway in front of it, counts usage.",
        billed=True,
    )


def _kind(status: int, text: str, wait: float | None) -> ModelErrorKind:
    if _BAD_REPLY.search(text):
        return "bad_reply"
    if status == 402 or _QUOTA.search(text):
        return "quota"
    if _QUOTA_UNLESS_BRIEF.search(text) and (wait is None or wait > _BRIEF_SECONDS):
        return "quota"
    if status == 413 or _CONTEXT.search(text):
        return "context"
    if _REFUSAL.search(text):
        return "refusal"
    if status in (401, 403) or _AUTH.search(text):
        return "auth"
    if status == 429 or (status in (200, 400) and _RATE_LIMIT.search(text)):
        return "rate_limit"
    if status == 200:
        return "bad_request" if _BAD_REQUEST.search(text) else "unavailable"
    return "unavailable" if status >= 500 or status in (408, 409, 424, 425, 498, 499) else "bad_request"


def _innermost(body: Any) -> Any:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        return body.get("error") or body.get("Error") or body
    return body or ""


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error)
    said = error.get("message") or error.get("Message") or error.get("detail") or error
    message = said if isinstance(said, str) else json.dumps(said, default=str)
    # OpenRouter's own message is "Provider returned error", and the cause is in here.
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        return f"{message}: {metadata['raw']}"
    return message


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if 0 <= (wait := float(headers.get(name, "")) * unit) < math.inf:
                return wait
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
