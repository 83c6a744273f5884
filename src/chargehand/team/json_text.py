"""Reads JSON with its line numbers, which the standard parser does not keep."""

import json
import math
import re

from chargehand.team.document import Builder, Unreadable

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\n{}\[\]]|[^\s,:{}\[\]"]+')
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_DECODER = json.JSONDecoder(strict=False, parse_int=float)


def json_fault(text: str) -> Unreadable | None:
    """Why this is not JSON, if it isn't."""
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
        return Unreadable(line, f"not valid JSON: {cause}.")
    return None


def parse_json(text: str, builder: Builder) -> None:
    """`text` has no `json_fault`, so commas and colons can be passed over."""
    line = 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] == '"':
            builder.scalar(_DECODER.decode(token) if "\\" in token else token[1:-1], line)
            line += token.count("\n")
        elif token == "\n":
            line += 1
        elif token in "{[":
            builder.open(token == "{", line)
        elif token in "}]":
            builder.close()
        elif token[0] in "tfn" or math.isfinite(float(token)):
            builder.scalar(json.loads(token), line)
        else:
            raise Unreadable(line, f"{token[:40]} is not a number that JSON can hold. If it is text, put it in quotes.")
