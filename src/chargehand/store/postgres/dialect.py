"""Makes PostgreSQL take the SQL and the values that SQLite takes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format
from psycopg.types.numeric import NumericBinaryLoader

NOW = "date_part('epoch', clock_timestamp())"
STARTED = "date_part('epoch', pg_postmaster_start_time())"

_PLACEHOLDER = re.compile(r"'[^']*'|\"[^\"]*\"|\?(\d*)")
_DECLARATIONS = (
    ("INTEGER PRIMARY KEY AUTOINCREMENT", "BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY"),
    ("INTEGER", "BIGINT"),
    ("REAL", "DOUBLE PRECISION"),
    ("BLOB", "BYTEA"),
    ("WITHOUT ROWID", ""),
)


def translate_ddl(statement: str) -> str | None:
    """A migration's statement in PostgreSQL's dialect, or None for the search index, which `memory.py` does without."""
    if statement.startswith("CREATE VIRTUAL TABLE"):
        return None
    for theirs, ours in _DECLARATIONS:
        statement = re.sub(rf"\b{theirs}\b", ours, statement)
    return statement


@lru_cache(512)
def number_placeholders(sql: str) -> bytes:
    numbers = count(1)
    return _PLACEHOLDER.sub(
        lambda found: found[0] if found[1] is None else f"${found[1] or next(numbers)}", sql
    ).encode()


def bind_parameters(parameters: Sequence[Any]) -> list[Any]:
    return [
        _escaped(each) if isinstance(each, str) else int(each) if isinstance(each, bool) else each
        for each in parameters
    ]


def register_adapters(adapters: AdaptersMap) -> None:
    adapters.register_loader("text", _Text)
    adapters.register_loader("numeric", _Number)


def _escaped(text: str) -> str:
    """Escapes NUL, which PostgreSQL's text can't hold. JSON has no bare control characters, so it is unchanged."""
    return text.replace("\x01", "\x01\x02").replace("\0", "\x01\x03")


class _Text(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data, "utf-8", "replace").replace("\x01\x03", "\0").replace("\x01\x02", "\x01")


class _Number(NumericBinaryLoader):
    """Loads `numeric` as int or float, since a sum of integers would otherwise be a Decimal."""

    def load(self, data: Buffer) -> Any:
        number = super().load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)
