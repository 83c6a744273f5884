"""A run's status for the viewer: what it waits for, what people have recorded, and what must happen next."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from chargehand.contracts.commands import ControlMessage
from chargehand.contracts.errors import for_people
from chargehand.contracts.events import Origin, RunStatus
from chargehand.contracts.limits import Budget, cap_reached
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import HELP
from chargehand.contracts.results import Waiting
from chargehand.core import State
from chargehand.core.recovery.rollback import failure_now
from chargehand.engines.base import REOPENING_KINDS
from chargehand.store import BlobStore, Journal, Store
from chargehand.store.call_queue import CallQueue
from chargehand.trace.result import brief_result, waiting_for
from chargehand.trace.stalls import find_stalls
from chargehand.viewer.resume import CAP_FLAGS, obstacle_to_resume
from chargehand.viewer.shapes import AnswerShape, form_fields, shape_of
from chargehand.viewer.transcript import display_text, inline, one_line, pretty

CommandFormatter = Callable[..., str]
"""Joins a subcommand and its arguments into a line to paste into a shell."""

MOST_REQUESTS = 25
"""The most requests that are shown at a time. The next ones appear as these are answered."""
MOST_DEAD = 5


class OpenRequest(NamedTuple):
    waiting: Waiting
    """Its message leaves out the refusal."""
    refusal: str | None
    """Why the last answer was not accepted."""
    shape: AnswerShape


class DeadTask(NamedTuple):
    id: str
    error: str
    lineage: tuple[str, ...]
    """Its own id and its ancestors'. A retry of any of them covers it."""


class PendingWork(NamedTuple):
    """The part of a run's status that changes only with its journal."""

    instance: str
    """Tells the run from any other that has had its id."""
    status: RunStatus
    requests: dict[str, OpenRequest]
    reasons: dict[str, str]
    dead: list[DeadTask]
    origin: Origin
    budget: Budget | None
    cause: str | None
    """Why the run did not succeed. It may have no dead task, as when a patch fails its check."""


def pending_work_of(state: State, journal: Journal) -> PendingWork:
    dead = [
        DeadTask(
            task.id,
            for_people(task.failure)[:300] if task.failure else task.status,
            tuple(each.id for each in state.self_and_ancestors(task)),
        )
        for task in state.tasks.values()
        if task.status in ("failed", "cancelled")
        and task.leaf
        and not task.end.replaced_by
        # Failed help was reported to the task that asked for it, so it needs no person.
        and not any(each.origin.link and each.origin.link.kind == HELP for each in state.self_and_ancestors(task))
    ]
    requests = {}
    for id, request in state.requests.items():
        waiting, refusal = waiting_for(request, state, journal.values), state.refusals.get(id)
        if refusal:
            waiting = replace(waiting, message=waiting.message.partition(" The last answer was not accepted: ")[0])
        requests[id] = OpenRequest(waiting, refusal, shape_of(request, state, journal.values))
    reasons: dict[str, str] = {each.kind: each.message for each in state.reasons}
    instance = digest(state.nonce, str(journal.run))
    cause = one_line(for_people(failure), 300) if (failure := failure_now(state)) else None
    return PendingWork(instance, state.status, requests, reasons, dead, state.origin, state.root.budget, cause)


def run_status(store: Store, journal: Journal, pending_work: PendingWork, command: CommandFormatter) -> dict[str, Any]:
    live, controls = journal.lease.held(), list(journal.inbox().values())
    ended = pending_work.status not in ("running", "waiting") and not any(
        control.kind in REOPENING_KINDS for control in controls
    )
    # A retry that follows a cancellation or a rollback calls it off.
    kinds = [control.kind for control in controls if control.kind in ("cancel", *REOPENING_KINDS)]
    stopping = bool(kinds) and kinds[-1] in ("cancel", "rollback")
    open_ = {} if stopping else pending_work.requests
    answers = {control.request: control for control in controls if control.request in open_}
    requests = [each for id, each in open_.items() if id not in answers]
    retried = {id for control in controls if control.kind == "retry" for id in control.tasks or [""]}
    dead = [each for each in pending_work.dead if retried.isdisjoint(each.lineage)]
    outline = State(origin=pending_work.origin, status=pending_work.status)
    stalled = find_stalls(store.database, journal, outline) if pending_work.origin.engine else []
    if ended or live:
        next_step = None
    elif "budget" not in pending_work.reasons and CallQueue(store.database).posting(journal.run) is not None:
        next_step = {
            "text": "Worker processes carry this run out, and act on what you record. To follow it:",
            "command": command("resume", journal.id),
        }
    else:
        next_step = _resume_step(journal.id, pending_work, controls, command, stopping=stopping)
    return {
        "id": journal.id,
        "instance": pending_work.instance,
        "status": pending_work.status
        if ended or (live and pending_work.status == "running" and not stalled)
        else "waiting",
        "ended": ended,
        "live": live,
        "user": pending_work.origin.user,
        "conversation": pending_work.origin.conversation,
        "requests": [_request(pending_work.instance, each) for each in requests[:MOST_REQUESTS]],
        "open": len(requests),
        "answered": [
            _request(pending_work.instance, open_[id]) | {"answer": _recorded(control, journal.values)}
            for id, control in list(answers.items())[-MOST_REQUESTS:]
        ],
        "recorded": [_recorded(each, journal.values) for each in controls if not each.request][-MOST_REQUESTS:],
        "reasons": [*([] if stopping else pending_work.reasons.values()), *(each.message for each in stalled)],
        "dead": [{"id": each.id, "error": each.error} for each in dead[:MOST_DEAD]],
        "cause": pending_work.cause,
        "dead_count": len(dead),
        "retried": sorted(retried),
        "stopping": stopping,
        "retriable": bool(dead and not stopping) or (ended and pending_work.status in ("failed", "cancelled")),
        "next": next_step,
    }


def request_digest(instance: str, request: Waiting) -> str:
    """Identifies a request as a page shows it, so that no answer or draft is taken for another request's."""
    subject = (request.id, request.kind, request.task or "", request.tool or "", pretty(request.detail))
    return digest(instance, *subject, request.message if request.kind == "question" else "")


def _resume_step(
    id: str,
    pending_work: PendingWork,
    controls: Collection[ControlMessage],
    command: CommandFormatter,
    *,
    stopping: bool,
) -> dict[str, Any]:
    """What to tell a person about a run that no process drives. It is `resumable` if the page can move it on."""
    origin, reasons = pending_work.origin, pending_work.reasons
    sentences = ["No process drives this run, so nothing happens until it is resumed."]
    only_waits = pending_work.status == "waiting" and bool(pending_work.requests) and not controls and not reasons
    if controls:
        sentences.append("It then acts on what you have recorded.")
    elif only_waits:
        sentences.append("Answer first, or it will only wait again.")
    obstacle = obstacle_to_resume(origin)
    cap = cap_reached(reasons["budget"]) if "budget" in reasons and not stopping else None
    if cap and obstacle:
        sentences.append(f"Add a higher cap to the command, with {CAP_FLAGS[cap]}.")
    return {
        "text": " ".join([*sentences, *filter(None, [obstacle])]),
        "command": command("resume", id, *(() if origin.team or origin.engine else ("--team", "module:name"))),
        "found": obstacle is None,
        "resumable": obstacle is None and not only_waits,
        "cap": cap and {"name": cap, "value": getattr(pending_work.budget, cap, None)},
    }


def _recorded(control: ControlMessage, values: BlobStore) -> dict[str, Any]:
    """A control message that the run has yet to act on. The inbox gives it with its secrets, so they are redacted."""
    value = msgspec.json.decode(values.text(control.value))
    return {
        "kind": control.kind,
        "by": control.by,
        "for_run": control.for_run,
        "tasks": control.tasks,
        "note": display_text(values.redact(control.note), 2000),
        "value": display_text(value) if control.kind == "answer" else None,
    }


def _request(instance: str, open_request: OpenRequest) -> dict[str, Any]:
    """The detail is never cut, since a person vouches for all of it.

    It is sent as text, so no browser rounds numbers.
    """
    request, refusal, shape = open_request
    plain = {name: getattr(request, name) for name in ("id", "kind", "message", "task", "tool", "allowable")}
    earlier = [
        {
            "task": call.task,
            "status": call.status,
            "same": call.arguments == request.detail,
            "arguments": display_text(call.arguments),
            "result": None if call.result is None else brief_result(call),
        }
        for call in request.earlier
    ]
    packet = request.detail if request.kind == "task" and isinstance(request.detail, dict) else {}
    return plain | {
        "packet": [(name, inline(each)) for name, each in packet.items() if name not in ("id", "worker")],
        "detail": None if request.detail is None else pretty(request.detail),
        "earlier": earlier,
        "refusal": refusal,
        "fields": [] if request.kind == "approval" else form_fields(shape.schemas),
        "digest": request_digest(instance, request),
    }
