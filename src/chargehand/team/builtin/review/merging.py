"""Makes one report of the reviewers' replies: each claim placed, duplicates merged, and gaps named."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from chargehand.team.builtin.review.findings import REMOVED, Claim, Finding, Gap, Report, rank
from chargehand.team.builtin.review.pieces import SHARES, Cut, spans
from chargehand.team.builtin.review.placing import place

NEAR = 3
"""Lines between two reviewers' findings that may still be the same one."""
ALIKE = 0.5
"""The share of the shorter message's words that the other must have."""


def merge(results: Mapping[str, Any]) -> Report:
    """`results` has the output of `diff` and of each reviewer, in which a failed piece is None."""
    cut = msgspec.convert(results["diff"], Cut)
    claims, gaps, files = [], [], {each.file for each in cut.stretches}
    for reviewer, share in SHARES.items():
        pieces = getattr(cut, share)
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
            reason = f"the {reviewer} reviewer failed on lines {spans(sorted(set(lines)))}"
            gaps.append(Gap(cut.prefix + file, reason, failed=True))
    gaps += [Gap(cut.prefix + file, reason, failed=True) for file, reason in cut.unread]
    placed = [place(claim, cut.stretches, cut.prefix) for claim in claims]
    return Report(
        cut.base,
        cut.commit,
        cut.prefix,
        list(dict.fromkeys(cut.prefix + each.file for each in cut.stretches)),
        _without_duplicates([finding for finding in placed if finding]),
        [*gaps, *(Gap(cut.prefix + file, reason) for file, reason in cut.skipped)],
        list(dict.fromkeys(claim for claim, finding in zip(claims, placed, strict=True) if finding is None)),
    )


def _claim(reviewer: str, given: dict[str, Any]) -> Claim:
    return msgspec.convert({**given, "reviewer": reviewer, "line": given.get("near_line", given.get("line"))}, Claim)


def _without_duplicates(findings: Sequence[Finding]) -> list[Finding]:
    """The most severe of each kind comes first, and so speaks for the others."""
    by_file: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=_order):
        kept = by_file.setdefault(finding.file, [])
        twins = [index for index, each in enumerate(kept) if _same(each, finding)]
        if not twins:
            kept.append(finding)
            continue
        index = min(twins, key=lambda each: _distance(kept[each], finding))
        kept[index] = replace(kept[index], found_by=list(dict.fromkeys([*kept[index].found_by, *finding.found_by])))
    return sorted((finding for kept in by_file.values() for finding in kept), key=_order)


def _order(finding: Finding) -> tuple[int, str, int]:
    return -rank(finding.severity), finding.file, finding.line


def _same(kept: Finding, new: Finding) -> bool:
    """One line can have two problems, and a reviewer that says the same of two lines means both."""
    distance = _distance(kept, new)
    if distance > NEAR:
        return False
    alike = _alike(kept.message, new.message)
    if any(each.reviewer == new.found_by[0].reviewer for each in kept.found_by):
        return distance == 0 and alike and kept.category == new.category
    return alike or (distance == 0 and kept.category == new.category)


def _distance(one: Finding, other: Finding) -> int:
    return max(one.line - other.end_line, other.line - one.end_line, 0)


def _alike(one: str, other: str) -> bool:
    first, second = (set(re.findall(r"\w{4,}", text.casefold())) or {text.casefold()} for text in (one, other))
    return len(first & second) > ALIKE * min(len(first), len(second))
