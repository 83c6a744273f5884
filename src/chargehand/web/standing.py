"""How a run stands: whom it waits for, and what must happen for it to go on."""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from chargehand.contracts.events import Origin, RunStatus
from chargehand.contracts.policies import HELP
from chargehand.contracts.results import Waiting
from chargehand.contracts.values import digest
from chargehand.core import State
from chargehand.engines.hearing import REOPENING
from chargehand.store import Journal, Store
from chargehand.store.dispatches import Dispatches
from chargehand.trace.results import waiting_for
from chargehand.trace.stalls import stalls
from chargehand.web.texts import pretty, shown

Command = Callable[..., str]
"""Makes the words of a subcommand into a line to paste into a shell."""

MOST_REQUESTS = 25
"""Shown at a time. The next come up as these are answered."""


class Needs(NamedTuple):
    """The part of a run's standing that changes only with its journal."""

    status: RunStatus
    requests: list[Waiting]
    reasons: dict[str, str]
    dead: list[dict[str, str]]
    dead_count: int
    origin: Origin


def needs_of(state: State, journal: Journal) -> Needs:
    dead = [
        task
        for task in state.tasks.values()
        if task.status in ("failed", "cancelled")
        and task.leaf
        and not task.replaced_by
        # Help that failed was an answer to its asker.
        and not any(each.link and each.link.kind == HELP for each in state.lineage(task))
    ]
    return Needs(
        state.status,
        [waiting_for(each, state, journal.values) for each in state.requests.values()],
        {each.kind: each.message for each in state.reasons},
        [{"id": task.id, "error": task.failure.message[:300] if task.failure else task.status} for task in dead[:5]],
        len(dead),
        state.origin,
    )


def standing(store: Store, journal: Journal, needs: Needs, command: Command) -> dict[str, Any]:
    live, words = journal.lease.held(), journal.inbox().values()
    answered = {word.request for word in words}
    ended = needs.status not in ("running", "waiting") and not any(word.kind in REOPENING for word in words)
    requests = [each for each in needs.requests if each.id not in answered]
    outline = State(origin=needs.origin, status=needs.status)
    stalled = stalls(store.database, journal, outline) if needs.origin.engine else []
    resume = command("resume", journal.id, *(() if needs.origin.team else ("--team", "module:name")))
    if ended or live:
        following = None
    elif Dispatches(store.database).posting(journal.run) is not None:
        following = {
            "text": "Worker processes carry this run out, and act on what you record. To follow it:",
            "command": command("resume", journal.id),
        }
    else:
        following = {"text": _why_resume(needs, bool(words), bool(requests)), "command": resume}
    return {
        "id": journal.id,
        "status": needs.status if ended or (live and needs.status == "running" and not stalled) else "waiting",
        "ended": ended,
        "live": live,
        "requests": [_request(each) for each in islice(requests, MOST_REQUESTS)],
        "open": len(requests),
        "reasons": [*needs.reasons.values(), *(each.message for each in stalled)],
        "dead": needs.dead,
        "dead_count": needs.dead_count,
        "retriable": not any(word.kind == "retry" and not word.tasks for word in words)
        and bool(needs.dead or (ended and needs.status in ("failed", "cancelled"))),
        "next": following,
    }


def _why_resume(needs: Needs, has_words: bool, has_requests: bool) -> str:
    said = ["No process drives this run, so nothing happens until it is resumed."]
    if has_words:
        said.append("It then acts on what you have recorded.")
    elif has_requests:
        said.append("Answer first, or it will only wait again.")
    if "budget" in needs.reasons:
        said.append("Add a higher cap to the command: --max-tokens, --max-usd, --max-calls or --max-time.")
    if not needs.origin.team:
        said.append("It was started from Python: call `team.resume` there, or put its team in place of module:name.")
    return " ".join(said)


def _request(request: Waiting) -> dict[str, Any]:
    """The detail is never cut, since a person vouches for all of it. As text, no browser rounds its numbers."""
    detail = None if request.detail is None else pretty(request.detail)
    plain = {name: getattr(request, name) for name in ("id", "kind", "message", "task", "tool", "allowable")}
    earlier = [
        {
            "task": call.task,
            "status": call.status,
            "same": call.arguments == request.detail,
            "arguments": shown(call.arguments),
            "result": None if call.result is None else shown(call.result),
        }
        for call in request.earlier
    ]
    subject = digest(request.id, request.kind, request.task or "", request.tool or "", detail or "")
    return plain | {"detail": detail, "earlier": earlier, "digest": subject}
