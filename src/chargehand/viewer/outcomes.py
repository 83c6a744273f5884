"""Tells what has become of an action that a person took on a page: it is pending, done or refused."""

from collections.abc import Iterable, Sequence
from typing import Any

from chargehand.contracts import events as e
from chargehand.contracts.ids import slot_detail, slot_kind
from chargehand.contracts.messages import Message
from chargehand.contracts.tools import error_cause
from chargehand.store import BlobStore, Record
from chargehand.viewer.cache import CachedRun, RunCache

Outcome = dict[str, Any]
"""A `state`, a `text` and, where the action is done, a headline in `done`."""
_ACCEPTED = {"state": "done", "text": "The run has accepted it."}


def outcome(run_cache: RunCache, *, run: str, instance: str, kind: str, request: str, seq: int) -> Outcome:
    """What has become of an action that was taken after the event `seq`.

    For a resume, `request` has the ids of the requests whose answers were waiting for it, with commas between them.
    """
    journal, latest, _ = run_cache.pending_work_of(run)
    requests = request.split(",") if request else []
    # The commit that takes a message from the inbox also records the result, so the inbox is read first.
    queued = any(each.request in requests if request else each.kind == kind for each in journal.inbox().values())
    now = run_cache.status_of(run)
    if now["instance"] != instance:
        return _refused(f'Another run has taken the id "{run}".')
    if kind == "resume" and (failure := (now["next"] or {}).get("failure")):
        return _refused(f"The run could not be resumed. {failure}")
    if kind == "resume" and latest <= seq:
        return {"state": "pending", "text": "Its team is being loaded."}
    if kind == "cancel" and now["ended"] and now["status"] != "cancelled":
        return _refused(f"The run has ended as {now['status']}, not as cancelled.")
    if kind == "cancel" and now["ended"]:
        text = "The run has ended, and nothing more will run. To print what it got done:"
        return {"state": "done", "done": "Cancelled.", "text": text, "command": run_cache.command("resume", run)}
    if queued:
        return {"state": "pending"} | (now["next"] or {"text": "The live run is about to act on it."})
    verdicts = [_verdict(run_cache.run(run), each, seq) for each in requests]
    if refusals := [each["text"] for each in verdicts if each["state"] == "refused"]:
        return _refused(" ".join(["The run was resumed.", *refusals] if kind == "resume" else refusals))
    if pending := [each for each in verdicts if each["state"] == "pending"]:
        return pending[0] | (now["next"] or {})
    if kind in ("resume", "retry") and now["status"] in ("failed", "partial"):
        return _refused(f"The run went on, and has ended as {now['status']}. {now['cause'] or ''}".strip())
    if kind == "resume":
        return {"state": "done", "done": "Resumed.", "text": "It was given its own process, which outlives the viewer."}
    if kind == "answer":
        return verdicts[0] | {"done": f"Answered {request}."}
    return _ACCEPTED if requests else {"state": "done", "text": "The run has acted on it."}


def _refused(text: str) -> Outcome:
    return {"state": "refused", "text": text}


def _verdict(run: CachedRun, request: str, seq: int) -> Outcome:
    """What the run made of the answer that it took from its inbox after the event `seq`."""
    if (opened := run.requests.get(request)) is not None:
        records = [each for each in run.records[opened.task] if each.seq > seq]
        for index, (_, at, event) in enumerate(records):
            if isinstance(event, e.AnswerRefused) and event.request == request:
                return _refused(f"The answer to {request} was refused. {event.reason}")
            if isinstance(event, e.RequestAnswered) and event.request == request:
                later = records[index + 1 :]
                return _later_verdict(opened, event, at, later, run.journal.values) if event.given else _ACCEPTED
    return _refused(f"Request {request} was closed before the run got to the answer.")


def _later_verdict(
    request: e.RequestOpened, answer: e.RequestAnswered, at: float, later: Sequence[Record], values: BlobStore
) -> Outcome:
    """What a person supplied still has to pass the guardrails, and a tool may refuse the arguments that it is given."""
    at_once = [record.event for record in later if record.at == at]
    use = _edited_use(at_once, answer)
    if use is None and not any(_is_check_of(request, event) for event in at_once):
        return _ACCEPTED
    calls, accepted, refused = set(), _ACCEPTED, f"The answer to {request.request} was refused"
    for _, _, event in later:
        match event:
            case e.CallStarted() if _is_check_of(request, event) or (event.kind, event.use) == ("tool", use):
                calls.add(event.call)
            case e.GuardrailsChecked(ruling="send_back" | "block") if event.call in calls:
                return _refused(f"{refused}. {event.reason}")
            case e.GuardrailsChecked(ruling="ask") if event.call in calls:
                return {"state": "done", "text": f"It needs another approval. {event.reason}"}
            case e.GuardrailsChecked() if event.call in calls:
                if event.outcome is not None:
                    accepted = {"state": "done", "text": "A guardrail rewrote it, and the run has accepted that."}
                if use is None:
                    return accepted
            case e.CallFailed() if event.call in calls and event.failure.kind != "interrupted":
                return _refused(f"The run took the answer to {request.request}, and failed. {event.failure.message}")
            case e.ToolReturned() if event.call in calls and event.ending == "refused":
                cause = event.refusal or error_cause(values.typed(event.result, Message).content)
                return _refused(f"{refused} by the tool. {cause}")
            case e.ToolReturned() if event.call in calls and event.ending == "raised":
                cause = error_cause(values.typed(event.result, Message).content)
                return _refused(f"The call was made with the answer to {request.request}, and raised. {cause}")
            case e.ToolReturned() if event.call in calls:
                return accepted
            case e.ToolAnswered() if event.use == use:
                return _refused(f"{refused}. {error_cause(event.text)}") if event.result is None else accepted
            case e.AttemptFailed() | e.TaskEnded():
                return _refused(f"The task stopped before it had used the answer to {request.request}.")
    return {"state": "pending", "text": "The run is checking it." if use is None else "The call has yet to return."}


def _edited_use(events: Iterable[e.Event], answer: e.RequestAnswered) -> int | None:
    """The index in its turn of the tool call whose arguments the answer replaced, if it did."""
    given = answer.given and answer.given.output
    return next((each.use for each in events if isinstance(each, e.ToolEdited) and each.arguments == given), None)


def _is_check_of(request: e.RequestOpened, event: e.Event) -> bool:
    """A task can have several requests open, for the calls of one turn or for a team's failed tasks."""
    if not isinstance(event, e.CallStarted) or event.kind != "check":
        return False
    kind, detail = slot_kind(request.slot), slot_detail(request.slot)
    if kind == "approval":  # The first three parts are the call's attempt, turn and index.
        return event.name.split(":")[:4] == ["arguments", *detail.split(":")[:3]]
    return kind not in ("ask", "failure") or event.name.endswith(f":{detail}")
