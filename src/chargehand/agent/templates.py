"""Fills in prompt templates, and formats the values that go into them."""

import json
import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from chargehand.contracts.plans import digest
from chargehand.contracts.style import STANDARD, Style

MAX_INLINE_CHARS = 200
"""The longest result that replaces `#ID` in an objective, or that is added to a search query."""
_CLOSING = re.compile(r"<\s*/\s*data", re.IGNORECASE)


class StyledText(str):
    """A built-in team's instructions for a small model, which carry the wording for a capable model."""

    __slots__ = ("standard",)
    standard: str


def styled_prompt(package: str, name: str) -> StyledText:
    """`prompts/NAME_small.txt` and `prompts/NAME.txt` in a package, for a team that doesn't yet know its model."""
    text = StyledText(package_prompt(package, f"{name}_small"))
    text.standard = package_prompt(package, name)
    return text


def in_style(text: str, style: Style) -> str:
    """The wording of some instructions that suits a model."""
    return text.standard if isinstance(text, StyledText) and style == STANDARD else text


def prompt(name: str, /, **parts: object) -> str:
    """Fills in one of the prompts in `agent/prompts/`."""
    return package_prompt("chargehand.agent", name, **parts)


def package_prompt(package: str, name: str, /, **parts: object) -> str:
    """Fills in the `$placeholders` of `prompts/NAME.txt` in a package. A paragraph that ends up empty is dropped."""
    paragraphs = (paragraph.substitute(parts).strip() for paragraph in _paragraphs(package, name))
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def as_text(value: object) -> str:
    """A string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else compact_json(value)


def as_data(text: str) -> str:
    """Fences untrusted text in tags.

    Text that has a closing tag gets a tag named after its hash, which it can't contain.
    """
    tag = f"data-{digest(text)[:12]}" if _CLOSING.search(text) else "data"
    return f"<{tag}>\n{text}\n</{tag}>"


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def section(heading: str, body: str) -> str:
    """The body under its heading, or nothing if the body is empty."""
    return f"{heading}:\n{body}" if body else ""


def preview(text: str, most: int) -> str:
    """The first `most` characters, with a note of how many were cut, unless the note would be the longer."""
    note = f" [cut: {len(text) - most:,} more characters]"
    return text if len(text) <= most + len(note) else text[:most] + note


def safe_preview(text: str, most: int) -> str:
    """A preview with no lone surrogate, which could not be stored."""
    return preview(text, most).encode(errors="replace").decode()


def substitute_results(objective: str, results: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Puts short results where the objective says `#ID`. Returns the objective and the results that it didn't use."""
    short = {id: each for id, each in results.items() if isinstance(each, str) and len(each) <= MAX_INLINE_CHARS}
    if "#" not in objective or not short:
        return objective, results
    pattern = re.compile(rf"#({'|'.join(map(re.escape, sorted(short, key=len, reverse=True)))})(?!\w)")
    used = set(pattern.findall(objective))
    filled = pattern.sub(lambda match: short[match[1]].strip().removesuffix("."), objective)
    return filled, {id: each for id, each in results.items() if id not in used}


@cache
def _paragraphs(package: str, name: str) -> tuple[Template, ...]:
    text = (files(package) / "prompts" / f"{name}.txt").read_text(encoding="utf-8")
    return tuple(Template(paragraph) for paragraph in re.split(r"\n{2,}", text))
