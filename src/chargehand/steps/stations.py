"""Sends each function worker's call its way, and makes those of workers that have instances of their own."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallFunction, Request
from chargehand.contracts.errors import ChargehandError, StoreError
from chargehand.steps import batches, calls
from chargehand.steps.crew import Crew
from chargehand.steps.desk import Desk
from chargehand.steps.outputs import accept_object
from chargehand.steps.shapes import Invalid
from chargehand.tools.pool import Terms


def terms_of(crew: Crew, deps: Any, redact: Callable[[str], str]) -> dict[str, Terms]:
    """For the workers that need more than a plain call, by key."""

    def warn(message: str) -> None:
        logging.getLogger("chargehand").warning("%s", redact(message))

    every = {
        key: Terms(
            function=member.function,
            thread=member.thread,
            batch=bool(member.batch),
            setup=member.setup,
            deps=deps,
            warm=member.warm,
            most=member.concurrency,
            idle=member.idle,
            warn=warn,
        )
        for key, member in crew.members.items()
        if member.function is not None
    }
    return {key: terms for key, terms in every.items() if terms.batch or terms.kept}


def call_function(desk: Desk, command: CallFunction) -> Awaitable[e.CallEvent]:
    if command.job.worker not in desk.runner.stations:
        return calls.call_function(desk, command)
    if desk.member(command.job).batch:
        return batches.call_function(desk, command)
    return _call_instance(desk, command)


async def _call_instance(desk: Desk, command: CallFunction) -> e.CallEvent:
    job, unanswered = command.job, list[str | Request]()
    task, serve = calls.task_of(desk, job), calls.serving(desk, command, unanswered)
    try:
        value = await desk.runner.stations[job.worker].call(
            lambda prepared: replace(task, prepared=prepared), lambda: serve("began", None), serve
        )
        if not unanswered:
            return e.FunctionReturned(job.task, command.call, accept_object(desk, job, value))
    except StoreError:
        raise
    except (ChargehandError, Invalid) as error:
        if not unanswered:
            return calls.failed(desk, command, error)
    return calls.cut_short(desk, command, calls.Question(unanswered))
