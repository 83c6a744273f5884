"""Reads a Markdown file's front matter, which people write like YAML without always keeping to it."""

import os
import re
import textwrap
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.team.document import Builder, Unreadable
from chargehand.tools.decoding import decode

MOST_BYTES = 1_000_000
_OPENING = re.compile(r"\s*+(?:<!--.*?-->\s*+)?+-{3,}+[^\S\n]*+\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:-{3,}+|\.\.\.)[^\S\n]*+$", re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z][\w-]*+)["']?[^\S\n]*+:(?!//)(.*)""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
"""Left in text that was copied from a terminal, it would hide the key after it."""
_BLOCK_MARK = re.compile(r"\A[>|][-+]?\d?[^\S\n]*\n")


def read_markdown(path: Path, known: Collection[str]) -> tuple[dict[str, Any] | None, str]:
    """The front matter, if there is any, and the body. Keys come in lower case, with no - or _.

    A description may run over lines that look like keys, so only one that is `known` ends it.
    """
    text = _text_of(path)
    if not (opening := _OPENING.match(text)):
        return None, text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ConfigError(f"{path}: its front matter has no end. Put a line of --- after it.")
    fields: list[tuple[str, list[str]]] = []
    for line in textwrap.dedent(text[opening.end() : closing.start()]).split("\n"):
        found = _KEY.fullmatch(line)
        if found and (_folded(found[1]) in known or not fields or fields[-1][0] != "description"):
            fields.append((_folded(found[1]), [found[2].strip()]))
        elif fields:
            fields[-1][1].append(line)
    front: dict[str, Any] = {}
    for key, lines in fields:
        if key in front:
            raise ConfigError(f'{path}: its front matter has "{key}" twice. Keep one.')
        front |= _values(key, "\n".join(lines))
    return front, text[closing.end() :].strip()


def _values(key: str, written: str) -> dict[str, Any]:
    """Each key is read on its own, so that one which is not YAML spoils no other."""
    from chargehand.team.yaml_text import parse_yaml

    with suppress(Unreadable):
        builder = Builder()
        parse_yaml(f"{key}: {written}\n", builder)
        values = {_folded(name): value for name, value in builder.document(Path()).data.items()}
        if key != "description" or isinstance(values[key], str | None):
            return values
    text = _BLOCK_MARK.sub("", written).strip()
    return {key: text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text}


def _folded(key: str) -> str:
    return re.sub("[-_]", "", key.lower())


def _text_of(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES // 10**6} MB")
        return _COLOUR.sub("", decode(data))
    except FileNotFoundError:
        near = (
            [name for name in os.listdir(path.parent) if name.lower().endswith(".md")] if path.parent.is_dir() else []
        )
        raise ConfigError(
            f"{path}: there is no such file. {suggest(path.name, near) if near else ''}".rstrip()
        ) from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a folder. Name one Markdown file in it.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: it can't be read: {getattr(error, 'strerror', error)}.") from None
