"""Reads a YAML or JSON file as data that remembers its lines, and says where a broken file is at fault."""

import json
import math
import os
import re
from contextlib import suppress
from pathlib import Path

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.spec.document import Document, DocumentBuilder, ParseError
from chargehand.text.decode import decode_config

MOST_BYTES = 32_000_000
SUFFIXES = (".yaml", ".yml", ".json")
_FENCE = re.compile(r"(\s*+)```\w*+ *+(\n.*\n)```\s*", re.DOTALL)
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\n{}\[\]]|[^\s,:{}\[\]"]+')
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_DECODER = json.JSONDecoder(parse_int=float)


def read_document(path: Path) -> Document:
    """Raises ConfigError, as `file:line: cause`, for a file that is neither YAML nor JSON."""
    builder = DocumentBuilder()
    try:
        text = text_of(path)
        declared = path.suffix.lower() == ".json"
        # YAML parsers refuse some JSON, such as tabs and escaped emoji, so JSON is read as JSON under any name.
        if text.lstrip().startswith(("{", "[")) or (declared and text.strip()):
            if (fault := json_error(text)) is None:
                parse_json(text, builder)
                return builder.document(path)
            if declared:
                raise fault
        from chargehand.spec.yaml import parse_yaml

        parse_yaml(text, builder)
        return builder.document(path)
    except ParseError as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None


def data_files_near(path: Path) -> list[str]:
    """The YAML and JSON files in the folder where `path` would be, spelled like `path`."""
    with suppress(OSError, ValueError):
        return [str(path.parent / name) for name in os.listdir(path.parent) if name.lower().endswith(SUFFIXES)]
    return []


def no_such_file(path: Path) -> str:
    """The error message for a missing file, with the nearest name in its folder."""
    names = [Path(each).name for each in data_files_near(path)]
    return f"there is no such file. {suggest(path.name, names) if names else ''}".rstrip()


def text_of(path: Path) -> str:
    """The text of a data file, without a Markdown fence around it. Raises ParseError as `read_config` does."""
    try:
        text = read_config(path, MOST_BYTES)
    except FileNotFoundError:
        raise ConfigError(f"{path}: {no_such_file(path)}") from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a folder. Name a YAML or JSON file.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: it can't be read: {getattr(error, 'strerror', error)}.") from None
    fenced = _FENCE.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def read_config(path: Path, most_bytes: int) -> str:
    """A file's text, with LF line ends. Raises ParseError if the file is too large or is not Unicode."""
    with open(os.path.expanduser(path), "rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ParseError(1, f"the file is too large. The limit is {most_bytes // 10**6} MB.")
    try:
        return decode_config(data)
    except ValueError as error:
        raise ParseError(1, f"{error}.") from None


def json_error(text: str) -> ParseError | None:
    """Why the text is not JSON, or None if it is."""
    try:
        _DECODER.decode(text)
    except RecursionError:
        return None  # The builder stops far short of this depth, and can name the line.
    except json.JSONDecodeError as error:
        line, cause = error.lineno, f"{error.msg.removesuffix(' at')} at column {error.colno}"
        before = text[: error.pos + 1].removesuffix("]").removesuffix("}").rstrip()
        if before.endswith(",") and _TRAILING_COMMA.match(text, len(before) - 1):
            line, cause = before.count("\n") + 1, "a comma comes before a closing bracket. Remove it"
        elif text.startswith(("//", "/*", "#"), error.pos):
            cause = "it can't have comments. Remove them, or use a .yaml file"
        return ParseError(line, f"not valid JSON: {cause}.")
    return None


def parse_json(text: str, builder: DocumentBuilder) -> None:
    """Reads JSON with its lines, which the standard parser drops. `text` must have no `json_error`."""
    line = 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == '"':
            builder.scalar(_DECODER.decode(token) if "\\" in token else token[1:-1], line)
        elif token == "\n":
            line += 1
        elif token in "{[":
            builder.open(token == "{", line)
        elif token in "}]":
            builder.close()
        elif token[0] in "tfn" or math.isfinite(float(token)):
            builder.scalar(json.loads(token), line)
        else:
            raise ParseError(line, f"{token[:40]} is not a number that JSON can hold. If it is text, put it in quotes.")


def read_data(path: Path) -> object:
    """The data in any YAML or JSON file."""
    return read_document(path).data
