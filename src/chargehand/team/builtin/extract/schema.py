"""Reads the fields of a row from a file, from inline shorthand, or from a class."""

import os
from pathlib import Path
from typing import Any

from chargehand.agent.roles.extractor.fields import fields_of
from chargehand.agent.schema import OutputSchema
from chargehand.contracts.errors import ConfigError
from chargehand.spec.data_file import read_document
from chargehand.spec.document import DocumentBuilder, ParseError
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.yaml import parse_yaml


def read_row_schema(given: object) -> Any:
    """Returns a class unchanged, and anything else as a JSON Schema. Raises ConfigError."""
    where, found = "The schema", given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and (os.path.exists(given) or ":" not in given)):
        where, found = os.fspath(given), read_document(Path(given)).data
    elif isinstance(given, str):
        found = _from_reference(given) if is_reference(given) else _from_shorthand(given)
    try:
        schema = OutputSchema({} if found is None or isinstance(found, str) else found).schema
        fields_of(schema)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{where}: it is nested too deeply.") from None
    return found if isinstance(found, type) else schema


def _from_reference(reference: str) -> Any:
    try:
        return look_up(reference, Path.cwd())
    except ConfigError as error:
        raise ConfigError(
            f'The schema: {error} For inline fields, put a space after the colon: "title: string".'
        ) from None


def _from_shorthand(text: str) -> Any:
    builder = DocumentBuilder()
    # Braces are awkward in a shell, so the outer pair may be left out.
    braced = text if text.lstrip().startswith("{") or "\n" in text else f"{{{text}}}"
    try:
        parse_yaml(braced, builder)
        return builder.document(Path("The schema")).data
    except ParseError as error:
        raise ConfigError(f"The schema is neither a file nor shorthand such as {{title: string}}: {error}") from None
