"""Carries out what a person does on a page, such as an approval or a retry."""

from typing import Any, Literal

import msgspec

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import amount
from chargehand.store import Journal
from chargehand.team.runs import Runs
from chargehand.viewer.cache import RunCache
from chargehand.viewer.made_tools import decide_tool
from chargehand.viewer.outcomes import outcome
from chargehand.viewer.resume import CAP_FLAGS, ResumeProcess
from chargehand.viewer.shapes import check_answer
from chargehand.viewer.status import PendingWork, request_digest


class Action(msgspec.Struct, forbid_unknown_fields=True):
    run: str
    kind: Literal[
        "approve", "deny", "answer", "retry", "cancel", "resume", "dismiss", "restore", "approve_tool", "delete_tool"
    ]
    request: str = ""
    note: str = ""
    text: str | None = None
    json: str | None = None
    """An answer as JSON text. It is parsed on the server, since a browser would round a long number."""
    tasks: list[str] = []
    for_run: bool = False
    cap: float | None = None
    """With `resume`, the new value of the cap that the run has reached."""
    instance: str | None = None
    """Which run of that id the page showed."""
    digest: str | None = None
    """The digest of the request or the tool, as the page showed it."""


def run_action(run_cache: RunCache, body: bytes) -> dict[str, Any]:
    """The reply has `follow`, the query with which the endpoint `outcome` tells what becomes of the action."""
    try:
        action = msgspec.json.decode(body, type=Action)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"That is not an action: {error}.") from None
    if action.kind in ("approve_tool", "delete_tool"):  # A tool outlasts the run that made it.
        return decide_tool(run_cache.store(), action.digest, approved=action.kind == "approve_tool")
    journal, seq, pending_work = run_cache.pending_work_of(action.run)
    if action.instance not in (None, pending_work.instance):
        raise ConfigError(f'Another run has taken the id "{action.run}", so nothing was sent.')
    if action.kind in ("dismiss", "restore"):
        return _dismiss(run_cache, action, journal, seq)
    request = action.request if action.kind in ("approve", "deny", "answer") else ""
    if action.kind == "resume":
        request = ",".join(each.request for each in journal.inbox().values() if each.kind == "answer")
        done = _resume(run_cache, action, seq)
    else:
        done = _record(Runs(run_cache.store().location), action, pending_work)
    follow = {"run": action.run, "instance": pending_work.instance, "kind": action.kind, "request": request}
    return {"done": done, "follow": follow | {"seq": seq}} | outcome(run_cache, **follow, seq=seq)


def _dismiss(run_cache: RunCache, action: Action, journal: Journal, seq: int) -> dict[str, Any]:
    if action.kind == "restore":
        run_cache.store().dismiss(journal, 0)
        return {"state": "done", "done": "Back in the inbox.", "text": ""}
    if not run_cache.status_of(action.run)["ended"]:
        raise ConfigError(f'Run "{action.run}" has not ended, so it stays in the inbox. Cancel it to end it.')
    run_cache.store().dismiss(journal, seq)
    return {"state": "done", "done": "Dismissed.", "text": "It is still in the list of runs."}


def _resume(run_cache: RunCache, action: Action, seq: int) -> str:
    now = run_cache.status_of(action.run)
    if (step := now["next"]) is None:
        raise ConfigError(f'Run "{action.run}" {"has ended" if now["ended"] else "is live"}, so it needs no resume.')
    if step.get("starting"):
        raise ConfigError(f'Run "{action.run}" is already being resumed.')
    if not step.get("resumable"):
        raise ConfigError(f"The viewer can't resume this run. {step['text']}")
    flags = []
    if action.cap is not None:
        if not (cap := step["cap"]):
            raise ConfigError(f'Run "{action.run}" has reached no cap, so there is none to raise.')
        if amount("The cap", action.cap) <= (cap["value"] or 0):
            raise ConfigError(f"The new cap must be above {cap['value']:,}, or the run will only wait again.")
        flags = [CAP_FLAGS[cap["name"]], f"{action.cap:.9f}".rstrip("0").removesuffix(".")]
    run_cache.resumes[now["instance"]] = ResumeProcess(run_cache.store(), action.run, seq, flags)
    return "Resuming."


def _record(runs: Runs, action: Action, pending_work: PendingWork) -> str:
    if action.kind == "cancel":
        runs.cancel(action.run)
        return "Asked to cancel."
    if action.kind == "retry":
        runs.retry(action.run, action.tasks)
        return "Asked for a retry."
    # A page that is out of date must not answer whichever request happens to be open now.
    if not action.request:
        raise ConfigError("Name the request to answer.")
    request = pending_work.requests.get(action.request)
    if action.digest is not None and action.digest != (
        request and request_digest(pending_work.instance, request.waiting)
    ):
        raise ConfigError(f"Request {action.request} is no longer open as it was shown, so nothing was sent.")
    if action.kind == "approve" and action.for_run:
        runs.approve(action.run, action.request, note=action.note, for_run=True)
        return f"Approved {action.request}, and allowed its tool for the rest of the run."
    if action.kind == "approve":
        return f"Approved {runs.approve(action.run, action.request, note=action.note)}."
    if action.kind == "deny":
        return f"Denied {runs.deny(action.run, action.request, note=action.note)}."
    value = _value(action)
    if request is not None:
        check_answer(request.shape, value, request.waiting.detail)
    runs.answer(action.run, action.request, value=value, note=action.note)
    return f"Recorded the answer to {action.request}, which the run has yet to check."


def _value(action: Action) -> Any:
    value: Any = action.text or ""
    try:
        if action.json is not None and action.json.strip():
            value = msgspec.json.decode(action.json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{error}. Nothing was sent.") from None
    if isinstance(value, str) and not any(each.isprintable() and not each.isspace() for each in value):
        raise ConfigError("The answer is empty, so nothing was sent.")
    return value
