"""Finds the JSON in a reply that may have wrapped it in fences, prose or thinking tags."""

import json
import re
from typing import Any

from chargehand.steps.shapes import Invalid

_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
MOST_STARTS = 50


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decoder = json.JSONDecoder(strict=False, parse_constant=_refuse)


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip()


def unwrap(text: str) -> Any:
    """The whole text if it is JSON, or else the longest object or list in it."""
    text = without_thinking(text)
    try:
        return _decoder.decode(text)
    except (ValueError, RecursionError):
        pass
    best: tuple[int, Any, str] = (0, None, "it has no object in it")
    position = 0
    for _ in range(MOST_STARTS):
        if not (opening := _OPENING.search(text, position)):
            break
        start = opening.start()
        try:
            value, position = _decoder.raw_decode(text, start)
            problem = ""
        except (ValueError, RecursionError) as error:
            # A broken object counts with its length, so that a sound fragment inside it is not taken for the reply.
            value, position, problem = None, max(start + 1, getattr(error, "pos", len(text))), str(error)
            if text.startswith('{"', start) or re.match(r'\{\s+"', text[start : start + 40]):
                position = max(position, text.rfind("}") + 1)
        if position - start >= best[0]:
            best = (position - start, value, problem)
    if best[2]:
        raise Invalid(f"The reply is not valid JSON: {best[2]}.")
    return best[1]
