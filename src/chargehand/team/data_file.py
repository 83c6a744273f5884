"""Opens a YAML or JSON file, however it was saved, and says where it is broken."""

import os
import re
from contextlib import suppress
from pathlib import Path

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.team.document import Builder, Document, Unreadable
from chargehand.team.json_text import json_fault, parse_json
from chargehand.tools.decoding import decode

MOST_BYTES = 32_000_000
SUFFIXES = (".yaml", ".yml", ".json")
_FENCE = re.compile(r"(\s*+)```\w*+ *+(\n.*\n)```\s*", re.DOTALL)


def read_document(path: Path) -> Document:
    builder = Builder()
    try:
        text = text_of(path)
        declared = path.suffix.lower() == ".json"
        # YAML parsers refuse some JSON, such as tabs and escaped emoji, so JSON is read as JSON under any name.
        if text.lstrip().startswith(("{", "[")) or (declared and text.strip()):
            if (fault := json_fault(text)) is None:
                parse_json(text, builder)
                return builder.document(path)
            if declared:
                raise fault
        from chargehand.team.yaml_text import parse_yaml

        parse_yaml(text, builder)
        return builder.document(path)
    except Unreadable as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None


def data_files_near(path: Path) -> list[str]:
    """The YAML and JSON files in the folder where `path` would be, spelled as it is."""
    with suppress(OSError, ValueError):
        return [str(path.parent / name) for name in os.listdir(path.parent) if name.lower().endswith(SUFFIXES)]
    return []


def no_such_file(path: Path) -> str:
    names = [Path(each).name for each in data_files_near(path)]
    return f"there is no such file. {suggest(path.name, names) if names else ''}".rstrip()


def text_of(path: Path) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: {no_such_file(path)}") from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a folder. Name a YAML or JSON file.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: it can't be read: {getattr(error, 'strerror', error)}.") from None
    if len(data) > MOST_BYTES:
        raise Unreadable(1, f"the file is too large. The limit is {MOST_BYTES // 10**6} MB.")
    try:
        text = decode(data)
    except ValueError as error:
        raise Unreadable(1, f"{error}. Save it as YAML or JSON.") from None
    fenced = _FENCE.fullmatch(text)  # pasted from a chat or a web page
    return fenced[1] + fenced[2] if fenced else text
