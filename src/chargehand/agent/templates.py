"""Fills in the prompts, which are the text files in `prompts/`."""

import json
import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

SHORT = 200
"""A result up to this long takes the place of `#ID` in an objective, and joins a search."""


def prompt(name: str, /, **parts: object) -> str:
    """A part that is empty takes its paragraph with it."""
    paragraphs = (paragraph.substitute(parts).strip() for paragraph in _paragraphs(name))
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else compact_json(value)


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def section(heading: str, body: str) -> str:
    return f"{heading}:\n{body}" if body else ""


def preview(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} [cut: {len(text) - most:,} more characters]"


def safe_preview(text: str, most: int) -> str:
    """A preview with no lone surrogate, which could not be stored."""
    return preview(text, most).encode(errors="replace").decode()


def substitute_results(objective: str, results: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Puts short results where the objective says `#ID`, and returns those that are still to be shown."""
    short = {id: each for id, each in results.items() if isinstance(each, str) and len(each) <= SHORT}
    if "#" not in objective or not short:
        return objective, results
    pattern = re.compile(rf"#({'|'.join(map(re.escape, sorted(short, key=len, reverse=True)))})(?!\w)")
    used = set(pattern.findall(objective))
    filled = pattern.sub(lambda match: short[match[1]].strip().removesuffix("."), objective)
    return filled, {id: each for id, each in results.items() if id not in used}


@cache
def _paragraphs(name: str) -> tuple[Template, ...]:
    text = (files("chargehand.agent") / "prompts" / f"{name}.txt").read_text(encoding="utf-8")
    return tuple(Template(paragraph) for paragraph in re.split(r"\n{2,}", text))
