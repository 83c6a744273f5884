"""Separates the thinking that some models write ahead of their answer."""

import re

_LEADING = re.compile(r"\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


def split_thinking(text: str) -> tuple[str, str]:
    """The leading `<think>` block and the rest, which add up to `text`. A block that was cut short leaves no rest."""
    end = match.end() if (match := _LEADING.match(text)) else 0
    return text[:end], text[end:]
