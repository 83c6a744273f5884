"""Writes a report as Markdown in which nothing from a model or a repository can act as markup.

Writes a report as SARIF 2.1.0, for GitHub code scanning and other viewers.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from chargehand.team.builtin.review.findings import SEVERITIES, Finding, Report, Unreviewed

_HIDDEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_WORD = re.compile(r"(?:`[^`]+`|\S)+")
_PUNCTUATED = re.compile(r"""([("']*)(.*[^.,;:!?)"']|)(.*)""")
# A backslash is not enough: GitHub looks for mentions, references and addresses after it has taken those out.
_ACTIVE = re.compile(r"[\\`*_\[\]<>&@#|~$]|:\S|\w\w\.\w*[^\W\d]|www\.|gh-\d", re.IGNORECASE)
SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"low": "note", "medium": "warning", "high": "error"}
_HELP = "A language model reported this. Code checked that the quoted line exists, but not that the finding is right."
# They have no `security-severity`, which GitHub would show for every finding of the rule in place of its own level.
_RULES = {
    "security": ("SecurityFlaw", "Security flaw", "The change may let an attacker read, change or run something."),
    "deployment": ("DeploymentRisk", "Deployment risk", "The change may break or lose something when it is deployed."),
    "tests": ("TestCoverage", "Missing test coverage", "The change has behaviour that no test seems to cover."),
}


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
    where = f" under {_code(report.folder)}" if report.folder else ""
    skipped = sum(not gap.failed for gap in report.not_reviewed)
    rest = f" {_counted(skipped, 'file')} {'was' if skipped == 1 else 'were'} left out." if skipped else ""
    if not report.files:
        return f"{'No changes to review' if report.complete else 'Nothing was reviewed'}{where} {since}.{rest}"
    counts = Counter(finding.severity for finding in report.findings)
    tally = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES[::-1] if counts[severity])
    found = f"{_counted(len(report.findings), 'finding')} ({tally})" if tally else "No findings"
    if not report.complete:
        found += " so far"
    if report.set_aside:
        rest += f" {_counted(len(report.set_aside), 'claim')} set aside."
    return f"{found} in {_counted(len(report.files), 'file')} changed{where} {since}.{rest}"


def _gap(gap: Unreviewed) -> str:
    return f"- {_code(gap.file)}: {_prose(gap.reason)}{' (this fails the review)' * gap.failed}"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"## {finding.severity.capitalize()}, {finding.category}: {_code(f'{finding.file}:{finding.line}')}"
    if finding.removed:
        yield "This code was removed here:"
    quote = _visible(finding.quote)
    fence = "`" * max(3, _longest_ticks(quote) + 1)
    yield f"{fence}\n{quote}\n{fence}"
    if len({each.severity for each in finding.found_by}) > 1:
        yield "The reviewers disagree on its severity."
    yield "\n".join(f"- **{each.reviewer}** ({each.severity}): {_prose(each.message)}" for each in finding.found_by)


def _prose(text: str) -> str:
    """One line, in which each word that could be markup is a code span."""
    return " ".join(map(_word, _WORD.findall(_visible(" ".join(text.split())))))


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
    text = _visible(text.replace("\n", " "))
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if len(ticks) > 1 else f"`{text}`"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _visible(text: str) -> str:
    """Spells out control codes and the marks that reorder text."""
    return _HIDDEN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sarif(report: Report) -> str:
    driver = {"name": "chargehand", "version": version("chargehand"), "rules": [_rule(id) for id in _RULES]}
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": report.complete, "toolExecutionNotifications": _notices(report)}],
        "results": _results(report),
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(id: str) -> dict[str, Any]:
    name, short, full = _RULES[id]
    return {
        "id": id,
        "name": name,
        "shortDescription": {"text": short},
        "fullDescription": {"text": full},
        "help": {"text": _HELP},
        "defaultConfiguration": {"level": "warning"},
        "properties": {"tags": [id]},
    }


def _results(report: Report) -> list[dict[str, Any]]:
    results, seen = [], Counter[str]()
    # In the order of the file, so that equal lines keep their fingerprints when their severities change.
    for finding in sorted(report.findings, key=lambda each: (each.file, each.line)):
        seen[mark := _fingerprint(finding)] += 1
        region: dict[str, Any] = {"startLine": finding.line, "endLine": finding.end_line}
        if not finding.removed:
            region["snippet"] = {"text": finding.quote}
        results.append(
            {
                "ruleId": finding.category,
                "ruleIndex": list(_RULES).index(finding.category),
                "level": _LEVELS[finding.severity],
                "message": _message(_describe(finding)),
                "locations": [_location(finding.file, region=region)],
                "partialFingerprints": {"primaryLocationLineHash": f"{mark}:{seen[mark]}"},
                "properties": {
                    "severity": finding.severity,
                    "foundBy": [{"reviewer": each.reviewer, "severity": each.severity} for each in finding.found_by],
                },
            }
        )
    return results


def _describe(finding: Finding) -> str:
    others = (f"The {each.reviewer} reviewer rates it {each.severity}: {each.message}" for each in finding.found_by[1:])
    removed = [f"This code was removed here: {finding.quote.strip()}"] if finding.removed else []
    return "\n".join([finding.message, *others, *removed])


def _fingerprint(finding: Finding) -> str:
    """Has neither the line's number nor the model's words, which change from run to run."""
    line = "".join(finding.quote.partition("\n")[0].split())
    return hashlib.sha256(json.dumps([finding.category, finding.file, line]).encode()).hexdigest()[:16]


def _notices(report: Report) -> list[dict[str, Any]]:
    gaps = (
        {
            "level": "error" if gap.failed else "note",
            "message": _message(f"{gap.file} was not reviewed: {gap.reason}."),
            "locations": [_location(gap.file)],
        }
        for gap in report.not_reviewed
    )
    aside = (
        {"level": "warning", "message": _message(f"Set aside, as not in the change: {each.file}: {each.message}")}
        for each in report.set_aside
    )
    return [*gaps, *aside]


def _location(file: str, **more: Any) -> dict[str, Any]:
    return {"physicalLocation": {"artifactLocation": {"uri": quote(file), "uriBaseId": "%SRCROOT%"}, **more}}


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads square brackets as links and braces as placeholders."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}
