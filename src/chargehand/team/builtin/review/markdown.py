"""Writes a report as Markdown in which nothing from a model or a repository can act as markup."""

import re
from collections import Counter
from collections.abc import Iterator

from chargehand.team.builtin.review.findings import SEVERITIES, Finding, Report, Unreviewed
from chargehand.text.format import pluralize
from chargehand.text.terminal import escape_controls

_WORD = re.compile(r"(?:`[^`]+`|\S)+")
_PUNCTUATED = re.compile(r"""([("']*)(.*[^.,;:!?)"']|)(.*)""")
# A backslash is not enough: GitHub looks for mentions, references and addresses after it has taken those out.
_ACTIVE = re.compile(r"[\\`*_\[\]<>&@#|~$]|:\S|\w\w\.\w*[^\W\d]|www\.|gh-\d", re.IGNORECASE)


def markdown(report: Report) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    yield "# Code review"
    if not report.complete:
        yield '**This review is incomplete.** Some of the change was not read: see "Not reviewed".'
    yield _summary(report)
    for finding in report.findings:
        yield from _finding(finding)
    if report.not_reviewed:
        yield "## Not reviewed"
        yield "\n".join(map(_gap, report.not_reviewed))
    if report.set_aside:
        yield "## Set aside"
        yield "These point to no line in or next to the change, and are not counted."
        yield "\n".join(
            f"- {each.reviewer} ({each.severity}), {_code(f'{each.file}:{each.line}')}: {_prose(each.message)}"
            for each in report.set_aside
        )


def _summary(report: Report) -> str:
    since = f"since {_code(report.base)} ({_code(report.commit[:10])})" if report.commit else "before the first commit"
    since = f"since {_prose(report.base)}" if report.commit == "" else since
    where = f" under {_code(report.folder)}" if report.folder else ""
    skipped = sum(not gap.failed for gap in report.not_reviewed)
    rest = f" {pluralize(skipped, 'file')} {'was' if skipped == 1 else 'were'} left out." if skipped else ""
    if not report.files:
        return f"{'No changes to review' if report.complete else 'Nothing was reviewed'}{where} {since}.{rest}"
    counts = Counter(finding.severity for finding in report.findings)
    tally = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES[::-1] if counts[severity])
    found = f"{pluralize(len(report.findings), 'finding')} ({tally})" if tally else "No findings"
    if not report.complete:
        found += " so far"
    if report.set_aside:
        rest += f" {pluralize(len(report.set_aside), 'claim')} set aside."
    return f"{found} in {pluralize(len(report.files), 'file')} changed{where} {since}.{rest}"


def _gap(gap: Unreviewed) -> str:
    return f"- {_code(gap.file)}: {_prose(gap.reason)}{' (this fails the review)' if gap.failed else ''}"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"## {finding.severity.capitalize()}, {finding.category}: {_code(f'{finding.file}:{finding.line}')}"
    if finding.removed:
        yield "This code was removed here:"
    quote = escape_controls(finding.quote)
    fence = "`" * max(3, _longest_ticks(quote) + 1)
    yield f"{fence}\n{quote}\n{fence}"
    if len({each.severity for each in finding.found_by}) > 1:
        yield "The reviewers disagree on its severity."
    yield "\n".join(f"- **{each.reviewer}** ({each.severity}): {_prose(each.message)}" for each in finding.found_by)


def _prose(text: str) -> str:
    """One line, in which each word that could be markup is a code span."""
    return " ".join(map(_word, _WORD.findall(escape_controls(" ".join(text.split())))))


def _word(word: str) -> str:
    if not _ACTIVE.search(word) or not (parts := _PUNCTUATED.fullmatch(word)):
        return word
    before, middle, after = parts.groups()
    if re.fullmatch("`[^`]+`", middle):
        return f"{before}{_code(middle[1:-1])}{after}"
    if after.startswith(")") and middle.count("(") > middle.count(")"):
        middle, after = f"{middle})", after[1:]
    return f"{before}{_code(middle)}{after}" if middle else word


def _code(text: str) -> str:
    text = escape_controls(text.replace("\n", " "))
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if len(ticks) > 1 else f"`{text}`"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
