"""Reads the fields of a row from a file, from inline shorthand, or from a class."""

import os
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.steps.fields import fields_of
from chargehand.steps.shapes import Shape
from chargehand.team.data_file import read_document
from chargehand.team.document import Builder, Unreadable
from chargehand.team.references import is_reference, look_up
from chargehand.team.yaml_text import parse_yaml


def read_row_schema(given: object) -> Any:
    """A class, or else a JSON Schema. Raises ConfigError."""
    where, found = "The schema", given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and (os.path.exists(given) or ":" not in given)):
        where, found = os.fspath(given), read_document(Path(given)).data
    elif isinstance(given, str):
        found = _referred(given) if is_reference(given) else _inline(given)
    try:
        schema = Shape({} if found is None or isinstance(found, str) else found).schema
        fields_of(schema)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{where}: it is nested too deeply.") from None
    return found if isinstance(found, type) else schema


def _referred(reference: str) -> Any:
    try:
        return look_up(reference, Path.cwd())
    except ConfigError as error:
        raise ConfigError(
            f'The schema: {error} For inline fields, put a space after the colon: "title: string".'
        ) from None


def _inline(text: str) -> Any:
    builder = Builder()
    # Braces are awkward in a shell, so the outer pair may be left out.
    braced = text if text.lstrip().startswith("{") or "\n" in text else f"{{{text}}}"
    try:
        parse_yaml(braced, builder)
        return builder.document(Path("The schema")).data
    except Unreadable as error:
        raise ConfigError(f"The schema is neither a file nor shorthand such as {{title: string}}: {error}") from None
