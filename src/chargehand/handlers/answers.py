"""Validates what a person supplies in answer to a request, as strictly as if a model had written it."""

import json
from collections.abc import Iterator
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.agent.output import accept_object
from chargehand.agent.plans.build import build_proposal, check_plan
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import as_text
from chargehand.contracts.commands import Job
from chargehand.contracts.events import RequestOpened
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Outcome, PlanError
from chargehand.contracts.policies import MAKE_TOOL
from chargehand.contracts.tools import ToolError
from chargehand.handlers.tool import checked_arguments


def validate_answer(run_ctx: RunContext, request: RequestOpened, job: Job, value: Any) -> Outcome:
    """Checks a person's answer to a request about the task of `job`. Raises InvalidValue."""
    run_ctx, member = run_ctx.exact, run_ctx.member(job)
    if request.kind in ("plan", "approval"):
        listed = request.kind == "plan" and isinstance(value, list)
        value = run_ctx.values.restored({"tasks": value} if listed else value, request.detail)
    if request.kind == "plan":
        try:
            packets = check_plan(value, run_ctx.compiled, member, job.standings)
        except PlanError as error:
            raise InvalidValue(str(error)) from None
        return Outcome(
            proposal=build_proposal(
                packets, member, run_ctx.values, job.standings, experience=run_ctx.compiled.experience
            )
        )
    if request.kind == "approval" and request.tool:
        try:
            return Outcome(checked_arguments(run_ctx, job, request.tool, json.dumps(value)))
        except ToolError as error:
            raise InvalidValue(str(error)) from None
    if request.kind in ("approval", "undo_failed"):
        raise InvalidValue("This request can only be approved or denied.")
    if request.kind == "question" and member.kind == "function":
        return Outcome(run_ctx.store(value))
    if request.kind == "question" or request.tool:
        text = as_text(value)
        is_json = MAKE_TOOL in member.tools and request.kind != "question" and not isinstance(value, str)
        message = Message("tool", text, passages=(Passage("(a person)", text),), is_json=is_json)
        return Outcome(run_ctx.store(message), len(text.encode()))
    errors = []
    for reading in _readings(value):
        try:
            return accept_object(run_ctx, job, reading)
        except InvalidValue as error:
            errors.append(error)
    raise errors[0]


def _readings(value: Any) -> Iterator[Any]:
    """The ways to read an answer. Typed at a terminal, `42` parses as a number, but may be meant as text."""
    yield value
    if isinstance(value, bool | int | float):
        yield as_text(value)
