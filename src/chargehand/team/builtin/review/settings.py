"""The inputs that a review takes."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.style import SMALL, STANDARD
from chargehand.team.builtin.review.findings import SEVERITIES, Severity

Format = Literal["markdown", "sarif"]

LONG_PIECE = STANDARD.review_piece_chars
SHORT_PIECE = SMALL.review_piece_chars
SHORTEST_PIECE = 200


class ReviewSettings(Struct, frozen=True):
    base: str | None = None
    format: Format = "markdown"
    fail_on: Severity | None = None
    scope: tuple[str, ...] = ()
    """If given, only these paths are reviewed, with any hidden files that it names."""
    piece_size: int = LONG_PIECE
    """The most characters of the diff that a reviewer gets at a time."""
    store: str | None = None
    """The folder of the runs, which is no part of the change even if it is in the repository."""
    base_name: str | None = None
    """What the report calls the base, in place of its ref and its hash."""


def read_settings(inputs: Mapping[str, Any]) -> ReviewSettings:
    """Picks the review's settings out of a run's inputs. The other inputs are for the reviewers to read."""
    for name, choices in (("format", get_args(Format)), ("fail_on", SEVERITIES)):
        if (value := inputs.get(name)) is not None and value not in choices:
            raise ConfigError(f"The review's {name} can't be {value!r}. {suggest(str(value), choices)}")
    try:
        settings = msgspec.convert({name: each for name, each in inputs.items() if each is not None}, ReviewSettings)
    except msgspec.ValidationError as error:
        raise ConfigError(f"The review's inputs are wrong: {error}.") from None
    if settings.piece_size < SHORTEST_PIECE:
        raise ConfigError(f"The review's piece_size must be at least {SHORTEST_PIECE} characters.")
    return settings
