"""Checks what a person has supplied in answer to a request, as strictly as if a model had."""

import json
from collections.abc import Iterator
from typing import Any

from chargehand.contracts.commands import Job
from chargehand.contracts.events import Asked
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Outcome, PlanError
from chargehand.contracts.tooling import ToolError
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import accept_object
from chargehand.steps.plans import check_plan, propose
from chargehand.steps.shapes import Invalid
from chargehand.steps.tool_calls import checked_arguments
from chargehand.steps.wording import as_text


def vet(desk: Desk, request: Asked, job: Job, value: Any) -> Outcome:
    """`job` is that of the task concerned. Raises Invalid."""
    desk, member = desk.exact, desk.member(job)
    if request.kind in ("plan", "approval"):
        listed = request.kind == "plan" and isinstance(value, list)
        value = desk.values.restored({"tasks": value} if listed else value, request.detail)
    if request.kind == "plan":
        try:
            packets = check_plan(value, desk.crew, member, job.standings)
        except PlanError as error:
            raise Invalid(str(error)) from None
        return Outcome(proposal=propose(packets, member, desk.values, job.standings, experience=desk.crew.experience))
    if request.kind == "approval" and request.tool:
        try:
            return Outcome(checked_arguments(desk, job, request.tool, json.dumps(value)))
        except ToolError as error:
            raise Invalid(str(error)) from None
    if request.kind in ("approval", "undo_failed"):
        raise Invalid("This request can only be approved or denied.")
    if request.kind == "question" and member.kind == "function":
        return Outcome(desk.store(value))
    if request.kind == "question" or request.tool:
        text = as_text(value)
        return Outcome(desk.store(Message("tool", text, passages=(Passage("(a person)", text),))), len(text.encode()))
    errors = []
    for reading in _readings(value):
        try:
            return accept_object(desk, job, reading)
        except Invalid as error:
            errors.append(error)
    raise errors[0]


def _readings(value: Any) -> Iterator[Any]:
    """Typed at a terminal, `42` reads as a number, and may be meant as text."""
    yield value
    if isinstance(value, bool | int | float):
        yield as_text(value)
