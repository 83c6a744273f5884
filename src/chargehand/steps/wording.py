"""Fills in the prompts, which are the text files in `prompts/`."""

import json
import re
from functools import cache
from importlib.resources import files
from string import Template


def prompt(name: str, /, **parts: object) -> str:
    """A part that is empty takes its paragraph with it."""
    paragraphs = (paragraph.substitute(parts).strip() for paragraph in _paragraphs(name))
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else compact(value)


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def section(heading: str, body: str) -> str:
    return f"{heading}:\n{body}" if body else ""


def preview(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} [cut: {len(text) - most:,} more characters]"


@cache
def _paragraphs(name: str) -> tuple[Template, ...]:
    text = (files("chargehand.steps") / "prompts" / f"{name}.txt").read_text(encoding="utf-8")
    return tuple(Template(paragraph) for paragraph in re.split(r"\n{2,}", text))
