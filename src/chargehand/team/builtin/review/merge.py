"""Merges the reviewers' replies into one report: locates each quote, merges duplicates and names the gaps."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import replace

from chargehand.agent.evidence.quotes import normalize_quote
from chargehand.team.builtin.review.findings import (
    REMOVED,
    DiffLine,
    DiffRegion,
    Finding,
    RawFinding,
    Report,
    ReviewerComment,
    Unreviewed,
    rank,
)
from chargehand.team.builtin.review.pieces import SHARES, SplitDiff, format_ranges

MAX_DUPLICATE_DISTANCE = 3
"""The most lines between two reviewers' findings that can still be duplicates."""
MIN_SHARED_WORDS = 0.5
"""The share of the shorter message's words that a duplicate must have."""
_LONGEST_QUOTE = 2_000


def merge(results: Mapping[str, Any]) -> Report:
    """`results` has the output of `diff` and of each reviewer, in which a failed piece is None."""
    diff = msgspec.convert(results["diff"], SplitDiff)
    claims, gaps, files = [], [], {each.file for each in diff.regions}
    for reviewer, share in SHARES.items():
        pieces = getattr(diff, share)
        missed: dict[str, list[int]] = {}
        for piece, reply in zip(pieces, results.get(reviewer) or [None] * len(pieces), strict=True):
            if reply is not None:
                claims += [_claim(reviewer, each) for each in reply["findings"]]
                continue
            for passage in piece:
                # Removed code comes with the line that stands in its place, unless no line is left.
                if (source := passage.get("source")) in files or "status" in passage:
                    numbers = range(passage["line"], passage["line"] + passage["text"].count("\n") + 1)
                    missed.setdefault(source if source in files else source.removeprefix(REMOVED), []).extend(numbers)
        for file, lines in missed.items():
            reason = f"the {reviewer} reviewer failed on lines {format_ranges(sorted(set(lines)))}"
            gaps.append(Unreviewed(diff.prefix + file, reason, failed=True))
    gaps += [Unreviewed(diff.prefix + file, reason, failed=True) for file, reason in diff.unread]
    placed = [locate_finding(claim, diff.regions, diff.prefix) for claim in claims]
    return Report(
        diff.base,
        diff.commit,
        diff.prefix,
        list(dict.fromkeys(diff.prefix + each.file for each in diff.regions)),
        _without_duplicates([finding for finding in placed if finding]),
        [*gaps, *(Unreviewed(diff.prefix + file, reason) for file, reason in diff.skipped)],
        list(dict.fromkeys(claim for claim, finding in zip(claims, placed, strict=True) if finding is None)),
    )


def _claim(reviewer: str, given: dict[str, Any]) -> RawFinding:
    return msgspec.convert(
        {**given, "reviewer": reviewer, "line": given.get("near_line", given.get("line"))}, RawFinding
    )


def _without_duplicates(findings: Sequence[Finding]) -> list[Finding]:
    """Merges each group of duplicates into its most severe finding."""
    by_file: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=_order):
        kept = by_file.setdefault(finding.file, [])
        duplicates = [index for index, each in enumerate(kept) if _is_duplicate(each, finding)]
        if not duplicates:
            kept.append(finding)
            continue
        index = min(duplicates, key=lambda each: _distance(kept[each], finding))
        kept[index] = replace(kept[index], found_by=list(dict.fromkeys([*kept[index].found_by, *finding.found_by])))
    return sorted((finding for kept in by_file.values() for finding in kept), key=_order)


def _order(finding: Finding) -> tuple[int, str, int]:
    return -rank(finding.severity), finding.file, finding.line


def _is_duplicate(kept: Finding, new: Finding) -> bool:
    """One line can have two problems, and a reviewer that says the same of two lines means both."""
    distance = _distance(kept, new)
    if distance > MAX_DUPLICATE_DISTANCE:
        return False
    alike = _alike(kept.message, new.message)
    if any(each.reviewer == new.found_by[0].reviewer for each in kept.found_by):
        return distance == 0 and alike and kept.category == new.category
    return alike or (distance == 0 and kept.category == new.category)


def _distance(one: Finding, other: Finding) -> int:
    return max(one.line - other.end_line, other.line - one.end_line, 0)


def _alike(one: str, other: str) -> bool:
    first, second = (set(re.findall(r"\w{4,}", text.casefold())) or {text.casefold()} for text in (one, other))
    return len(first & second) > MIN_SHARED_WORDS * min(len(first), len(second))


def locate_finding(claim: RawFinding, regions: Sequence[DiffRegion], prefix: str) -> Finding | None:
    """The nearest place to the claimed line that holds the quote. None if the change has no such place."""
    wanted = normalize_quote(claim.quote).strip("' ")
    if not wanted or not claim.message.strip():
        return None
    places = [
        (region.file, rows)
        for name in dict.fromkeys((claim.file.removeprefix(REMOVED), claim.file))
        for region in _regions_of_file(name, regions, prefix)
        for side in ("+ ", "- ")
        for rows in _lines_with_quote(wanted, [row for row in region.rows if row.sign in side])
    ]
    if not places:
        return None
    file, rows = min(places, key=lambda each: _distance_from_claim(claim, each[1]))
    gone = [row for row in rows if row.sign == "-"]
    message = " ".join(claim.message.split())
    return Finding(
        prefix + file,
        (gone or rows)[0].line,
        gone[0].line if gone else rows[-1].line,
        claim.severity,
        claim.category,
        message,
        _quote(rows, claim.quote),
        bool(gone),
        [ReviewerComment(claim.reviewer, claim.severity, message)],
    )


def _quote(rows: Sequence[DiffLine], quoted: str) -> str:
    """The whole lines, unless they are too long for a person to read."""
    whole = "\n".join(row.text for row in rows)
    return whole if len(whole) <= max(_LONGEST_QUOTE, len(quoted)) else quoted


def _distance_from_claim(claim: RawFinding, rows: Sequence[DiffLine]) -> tuple[bool, int]:
    """A claim about removed code counts in the old file's lines."""
    old = claim.file.startswith(REMOVED)
    first, last = (row.old_line if old else row.line for row in (rows[0], rows[-1]))
    return old and all(row.sign != "-" for row in rows), max(first - claim.line, claim.line - last, 0)


def _regions_of_file(name: str, regions: Sequence[DiffRegion], prefix: str) -> list[DiffRegion]:
    """A model may put more before a path, such as `./`, or give only its end."""
    exact = [each for each in regions if name in (each.file, prefix + each.file)]
    return exact or [each for each in regions if name.endswith(f"/{each.file}") or each.file.endswith(f"/{name}")]


def _lines_with_quote(wanted: str, rows: Sequence[DiffLine]) -> Iterator[Sequence[DiffLine]]:
    texts = [normalize_quote(row.text) for row in rows]
    ends = list(accumulate(len(text) + bool(text) for text in texts))
    for match in re.finditer(re.escape(wanted), " ".join(filter(None, texts))):
        yield rows[bisect_right(ends, match.start()) : bisect_right(ends, match.end() - 1) + 1]
