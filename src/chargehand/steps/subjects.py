"""What a guardrail is shown at each point, and how what it writes back is checked and stored."""

import json
import re
from typing import Any

from msgspec.structs import replace

from chargehand.contracts.commands import Check
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Outcome, Packet
from chargehand.core.checks import packets_of
from chargehand.steps import evidence, paging
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import Expected, output_data
from chargehand.steps.plans import check_plan, propose
from chargehand.steps.shapes import Invalid
from chargehand.steps.tool_calls import checked_arguments, result_size


def shown(desk: Desk, command: Check, subject: Outcome) -> Any:
    """A fresh copy, so that a guardrail changes nothing unless it says so."""
    if subject.proposal is not None:
        return desk.values.get(packets_of(subject.proposal))["tasks"]
    value = desk.values.get(subject.output)
    if command.point == "goal":
        return value["objective"]
    return value.get("content", "") if command.point == "result" else value


def rewritten(desk: Desk, command: Check, subject: Outcome, value: Any) -> Outcome:
    """A rewrite must meet all that the original had to. Raises Invalid or a ChargehandError."""
    job, values = command.job, desk.values
    if subject.proposal is not None:
        team = desk.member(job)
        packets = check_plan(value, desk.crew, team, job.standings)
        proposal = propose(packets, team, values, job.standings, experience=desk.crew.experience)
        return Outcome(proposal=replace(proposal, review=subject.proposal.review))
    if command.point == "arguments":
        return Outcome(checked_arguments(desk, job, command.tool, json.dumps(output_data(value))))
    if command.point in ("output", "answer"):
        return _output(desk, command, subject, value)
    if command.point == "result" and isinstance(value, str) and not value.strip():
        value = "(no output)"
    if not isinstance(value, str) or not value.strip():
        raise Invalid(f"a rewritten {command.point} that is not text, or is empty.")
    assert isinstance(subject.output, str)
    if command.point == "goal":
        return Outcome(desk.store(replace(values.typed(subject.output, Packet), objective=value)))
    old = values.typed(subject.output, Message)
    size = old.page_size or max(paging.SMALL_PAGE, len(old.content))
    result = replace(
        old, content=value, passages=_still_in(value, old, command.tool), page_size=size * (len(value) > size)
    )
    return Outcome(desk.store(result), result_size(desk, job, result))


def _still_in(text: str, old: Message, tool: str) -> tuple[Passage, ...]:
    """Lines that the rewrite left alone keep their place in their file. What it took out can't be quoted."""
    kept, lines = [], set(text.split("\n"))
    for passage in old.passages:
        if passage.text in text:
            kept.append(passage)
        elif passage.line or passage.page:
            numbered = enumerate(passage.text.split("\n"))
            same = ((index, line) for index, line in numbered if line.strip() and line in lines)
            kept += [replace(passage, text=line, line=passage.line and passage.line + index) for index, line in same]
    return (*kept, Passage(tool, text))


def _output(desk: Desk, command: Check, subject: Outcome, value: Any) -> Outcome:
    """Evidence that the rewrite took out of the output must not come back as a citation."""
    job, values = command.job, desk.values
    bundled = desk.member(job).kind == "team" and job.role == "work"
    value = value if bundled else Expected(desk, job).from_code(value)
    gone = _words(values.get(subject.output)) - _words(values.get(desk.store(value)))
    found = evidence.stored(values, subject.evidence)
    kept = [each for each in found if gone.isdisjoint(_words(each.text))]
    grounds = subject.evidence if len(kept) == len(found) else desk.store(kept) if kept else None
    unchecked = subject.unchecked or (subject.said and bool(found) and not kept)
    return desk.outcome(job, value, grounds, said=subject.said, unchecked=unchecked)


def _words(value: Any) -> set[str]:
    """Short words are left out, since any rewording drops some."""
    if isinstance(value, dict | list):
        return set().union(*map(_words, value.values() if isinstance(value, dict) else value))
    words = re.findall(r"\w+", evidence.plain(str(value)).casefold())
    return {word for word in words if len(word) > 3 or not word.isalpha()}
