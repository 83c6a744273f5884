"""A run's status for the viewer: what it waits for, and what must happen for it to continue."""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from chargehand.contracts.events import Origin, RunStatus
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import HELP
from chargehand.contracts.results import Waiting
from chargehand.core import State
from chargehand.engines.base import REOPENING_KINDS
from chargehand.store import Journal, Store
from chargehand.store.call_queue import CallQueue
from chargehand.trace.result import waiting_for
from chargehand.trace.stalls import find_stalls
from chargehand.viewer.transcript import display_text, pretty

CommandFormatter = Callable[..., str]
"""Joins a subcommand and its arguments into a line to paste into a shell."""

MOST_REQUESTS = 25
"""The most requests that are shown at a time. The next ones appear as these are answered."""


class PendingWork(NamedTuple):
    """The part of a run's status that changes only with its journal."""

    status: RunStatus
    requests: list[Waiting]
    reasons: dict[str, str]
    dead: list[dict[str, str]]
    dead_count: int
    origin: Origin


def pending_work_of(state: State, journal: Journal) -> PendingWork:
    dead = [
        task
        for task in state.tasks.values()
        if task.status in ("failed", "cancelled")
        and task.leaf
        and not task.end.replaced_by
        # Failed help was reported to the task that asked for it, so it needs no person.
        and not any(each.origin.link and each.origin.link.kind == HELP for each in state.self_and_ancestors(task))
    ]
    return PendingWork(
        state.status,
        [waiting_for(each, state, journal.values) for each in state.requests.values()],
        {each.kind: each.message for each in state.reasons},
        [{"id": task.id, "error": task.failure.message[:300] if task.failure else task.status} for task in dead[:5]],
        len(dead),
        state.origin,
    )


def run_status(store: Store, journal: Journal, pending_work: PendingWork, command: CommandFormatter) -> dict[str, Any]:
    live, controls = journal.lease.held(), journal.inbox().values()
    answered = {control.request for control in controls}
    ended = pending_work.status not in ("running", "waiting") and not any(
        control.kind in REOPENING_KINDS for control in controls
    )
    requests = [each for each in pending_work.requests if each.id not in answered]
    outline = State(origin=pending_work.origin, status=pending_work.status)
    stalled = find_stalls(store.database, journal, outline) if pending_work.origin.engine else []
    resume = command("resume", journal.id, *(() if pending_work.origin.team else ("--team", "module:name")))
    if ended or live:
        next_step = None
    elif CallQueue(store.database).posting(journal.run) is not None:
        next_step = {
            "text": "Worker processes carry this run out, and act on what you record. To follow it:",
            "command": command("resume", journal.id),
        }
    else:
        next_step = {"text": _why_resume(pending_work, bool(controls), bool(requests)), "command": resume}
    return {
        "id": journal.id,
        "status": pending_work.status
        if ended or (live and pending_work.status == "running" and not stalled)
        else "waiting",
        "ended": ended,
        "live": live,
        "requests": [_request(each) for each in islice(requests, MOST_REQUESTS)],
        "open": len(requests),
        "reasons": [*pending_work.reasons.values(), *(each.message for each in stalled)],
        "dead": pending_work.dead,
        "dead_count": pending_work.dead_count,
        "retriable": not any(control.kind == "retry" and not control.tasks for control in controls)
        and bool(pending_work.dead or (ended and pending_work.status in ("failed", "cancelled"))),
        "next": next_step,
    }


def _why_resume(pending_work: PendingWork, has_control_messages: bool, has_requests: bool) -> str:
    sentences = ["No process drives this run, so nothing happens until it is resumed."]
    if has_control_messages:
        sentences.append("It then acts on what you have recorded.")
    elif has_requests:
        sentences.append("Answer first, or it will only wait again.")
    if "budget" in pending_work.reasons:
        sentences.append("Add a higher cap to the command: --max-tokens, --max-usd, --max-calls or --max-time.")
    if not pending_work.origin.team:
        sentences.append(
            "It was started from Python: call `team.resume` there, or put its team in place of module:name."
        )
    return " ".join(sentences)


def _request(request: Waiting) -> dict[str, Any]:
    """The detail is never cut, since a person vouches for all of it.

    It is sent as text, so no browser rounds numbers.
    """
    detail = None if request.detail is None else pretty(request.detail)
    plain = {name: getattr(request, name) for name in ("id", "kind", "message", "task", "tool", "allowable")}
    earlier = [
        {
            "task": call.task,
            "status": call.status,
            "same": call.arguments == request.detail,
            "arguments": display_text(call.arguments),
            "result": None if call.result is None else display_text(call.result),
        }
        for call in request.earlier
    ]
    subject = digest(request.id, request.kind, request.task or "", request.tool or "", detail or "")
    return plain | {"detail": detail, "earlier": earlier, "digest": subject}
