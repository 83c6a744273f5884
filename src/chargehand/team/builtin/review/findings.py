"""The types of the reviewers' replies and of the report."""

from typing import Any, Literal, get_args

from msgspec import Struct

from chargehand.contracts.style import Style

Severity = Literal["low", "medium", "high"]
Category = Literal["security", "deployment", "tests"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

REMOVED = "(removed)/"
"""Prefixes the path of lines from the old file, so that no evidence claims that they are still there."""


def reply_schema(style: Style) -> dict[str, Any]:
    """The JSON Schema of a reviewer's reply.

    Code fills in a small model's `line`. A larger model gives `near_line`, which is not checked: it would otherwise
    have to count lines, and be sent back for each slip.
    """
    # A model writes the fields in this order, so it says what is wrong before it picks a line and grades.
    fields = {
        "message": {"type": "string"},
        "quote": {"type": "string"},
        "file": {"type": "string"},
        style.review_line_field: {"type": "integer"},
        "category": {"enum": list(get_args(Category))},
        "severity": {"enum": list(SEVERITIES)},
    }
    findings = {"type": "array", "items": {"type": "object", "properties": fields, "required": list(fields)}}
    return {"type": "object", "properties": {"findings": findings}, "required": ["findings"]}


class DiffLine(Struct, frozen=True, array_like=True):
    sign: str
    line: int
    """The number in the new file. For a removed line, the number of the line that stands in its place."""
    old_line: int
    """The number in the old file, or 0 for an added line."""
    text: str


class DiffRegion(Struct, frozen=True):
    """Changed lines of a file, with those around them."""

    file: str
    rows: list[DiffLine]


class RawFinding(Struct, frozen=True):
    """A finding as one reviewer gave it."""

    reviewer: str
    file: str
    line: int
    severity: Severity
    category: Category
    message: str
    quote: str


class ReviewerComment(Struct, frozen=True):
    reviewer: str
    severity: Severity
    message: str


class Finding(Struct, frozen=True):
    """A finding whose quote was found in the diff, merged with its duplicates."""

    file: str
    line: int
    end_line: int
    severity: Severity
    category: Category
    message: str
    quote: str
    """The whole lines, as they are in the diff."""
    removed: bool
    """The quote is of removed code, and `line` is where it was."""
    found_by: list[ReviewerComment]
    """What each reviewer said, the most severe first."""


class Unreviewed(Struct, frozen=True):
    """A file, or some of its lines, that was not reviewed."""

    file: str
    reason: str
    failed: bool = False
    """The file may hold code, and either it could not be sent to a reviewer or its reviewer failed."""


class Report(Struct, frozen=True):
    base: str
    commit: str | None
    folder: str
    files: list[str]
    """The files that the reviewers were given."""
    findings: list[Finding]
    not_reviewed: list[Unreviewed]
    set_aside: list[RawFinding]
    """Claims that point to no line in or next to the change."""

    @property
    def complete(self) -> bool:
        return not any(gap.failed for gap in self.not_reviewed)


def rank(severity: Severity) -> int:
    return SEVERITIES.index(severity)
