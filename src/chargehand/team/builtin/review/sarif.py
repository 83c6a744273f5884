"""Writes a report as SARIF 2.1.0, for GitHub code scanning and other viewers."""

import hashlib
import json
import re
from collections import Counter
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from chargehand.team.builtin.review.findings import Finding, Report

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"low": "note", "medium": "warning", "high": "error"}
_HELP = "A language model reported this. Code checked that the quoted line exists, but not that the finding is right."
# The rules have no `security-severity`, which GitHub would show in place of each finding's own level.
_RULES = {
    "security": ("SecurityFlaw", "Security flaw", "The change may let an attacker read, change or run something."),
    "deployment": ("DeploymentRisk", "Deployment risk", "The change may break or lose something when it is deployed."),
    "tests": ("TestCoverage", "Missing test coverage", "The change has behaviour that no test seems to cover."),
}


def sarif(report: Report) -> str:
    driver = {"name": "chargehand", "version": version("chargehand"), "rules": [_rule(id) for id in _RULES]}
    # GitHub refuses a log whose `executionSuccessful` is false, which would lose the other reviewers' findings.
    invocation = {
        "executionSuccessful": True,
        "toolExecutionNotifications": _notices(report),
        "properties": {"complete": report.complete},
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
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
                # GitHub's upload action computes `primaryLocationLineHash`, and warns about any other value for it.
                "partialFingerprints": {"chargehandFinding/v1": f"{mark}:{seen[mark]}"},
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
    """Identifies a finding without its line number or the model's message, which change from run to run."""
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
