"""Turns the journal's events into the updates that `stream` yields and the live view shows."""

from collections.abc import Iterator, Sequence

from chargehand.contracts import events as e
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ROOT, qualify
from chargehand.contracts.results import Update
from chargehand.contracts.tools import error_cause
from chargehand.core import State
from chargehand.core.limits.budget import spent
from chargehand.store import BlobStore
from chargehand.trace.result import untrusted_notices, waiting_for
from chargehand.trace.unmetered import cap_notices


def updates(event: e.Event, state: State, values: BlobStore) -> Iterator[Update]:
    """The updates for one event. `state` is the state after the whole step that the event is part of."""
    if isinstance(event, e.RunStarted | e.RunResumed):
        yield from _opening(event, state, values)
    elif isinstance(event, e.TasksAdded | e.FannedOut | e.SupervisorCalled):
        yield from _additions(event, state, values)
    elif isinstance(event, e.SubscriberNotified | e.HelperAdded):
        if (id := event.helper if isinstance(event, e.HelperAdded) else event.task) in state.tasks:
            yield _added(id, state, values)
    elif isinstance(event, e.RequestOpened):
        yield _request("request.opened", event, state, values)
    elif isinstance(event, e.TasksReset):
        yield from _resets(event, state)
    elif isinstance(event, e.TaskEvent):
        task = state.tasks.get(event.task)
        of_call = isinstance(event, e.CallStarted | e.GuardrailsChecked)
        described = _describe_task_event(event) if task is not None and (task.id != ROOT or of_call) else None
        if task is not None and described is not None:
            usage = event.usage if isinstance(event, e.ModelReplied) else None
            yield Update(
                described[0],
                state.at,
                task=task.id or None,
                worker=_worker(state, task.id),
                message=described[1],
                usage=usage,
            )
        if task is not None and isinstance(event, e.TaskEnded) and task.fan.later:
            kind, worker = f"task.{event.status}", task.shown_worker
            yield from (Update(kind, state.at, task=id, worker=worker) for id in task.pending_item_ids())
        if task is not None and isinstance(event, e.ToolReturned) and event.refusal:
            yield Update("tool.refused", state.at, task=task.id, worker=_worker(state, task.id), message=event.refusal)
        if task is not None and task.account is not None and _may_cost(event):
            for each in state.self_and_ancestors(task):
                kind = "run.spent" if each.id == ROOT else "task.spent"
                yield Update(kind, state.at, task=each.id or None, usage=spent(each))
    elif described := _describe_run_event(event):
        yield Update(described[0], state.at, message=described[1])
        if isinstance(event, e.AnswerRefused) and event.request in state.requests:
            yield _request("request.reopened", state.requests[event.request], state, values)


def _may_cost(event: e.TaskEvent) -> bool:
    """Whether the event can change what was spent. A lost model call counts as what was reserved for it."""
    if isinstance(event, e.ToolReturned):
        return event.usage is not None
    return isinstance(event, e.ModelReplied | e.UsageReported) or (isinstance(event, e.CallFailed) and event.unknown)


def _request(kind: str, asked: e.RequestOpened, state: State, values: BlobStore) -> Update:
    request = waiting_for(asked, state, values)
    return Update(kind, state.at, task=request.task, message=request.message, request=request)


def _worker(state: State, id: str) -> str:
    task = state.tasks[id]
    return task.shown_worker if task.role == "work" and id != ROOT else "supervisor"


def _resets(event: e.TasksReset, state: State) -> Iterator[Update]:
    for kind, ids in (("task.started", event.reopened), ("task.reset", event.fresh)):
        for id in (id for id in ids if id != ROOT and id in state.tasks):
            message = _round(state, id) if kind == "task.reset" else ""
            yield Update(kind, state.at, task=id, worker=_worker(state, id), message=message)


def _round(state: State, id: str) -> str:
    flow = state.tasks[id].flow
    return f"round {len(flow.earlier) + 1}" if flow and flow.earlier else ""


def _added(id: str, state: State, values: BlobStore) -> Update:
    task = state.tasks[id]
    if task.role != "work":
        message: str = task.role
    else:
        message = values.typed(task.packet, Packet).objective if task.index is None else ""
    return Update("task.added", state.at, task=id, worker=_worker(state, id), message=message)


def _opening(event: e.RunStarted | e.RunResumed, state: State, values: BlobStore) -> Iterator[Update]:
    if isinstance(event, e.RunStarted):
        yield Update("run.started", state.at, message=state.origin.name)
        yield from (Update("run.warning", state.at, message=notice) for notice in untrusted_notices(event.policy))
        yield from (Update("run.warning", state.at, message=each) for each in cap_notices(event.policy, event.budget))
    else:
        yield Update("run.resumed", state.at, message=state.origin.name)
        for change in event.changes:
            yield Update("run.warning", state.at, message=f"The team changed: {change}")
        # A resumption with no policy only wakes a run whose watcher has seen it all.
        if event.policy is not None:
            for notice in cap_notices(event.policy, state.root.budget):
                yield Update("run.warning", state.at, message=notice)
            yield from _restored(state, values)


def _restored(state: State, values: BlobStore) -> Iterator[Update]:
    """Updates that bring a new watcher up to date on a resumed run. The message of a task is its status."""
    yield Update("run.spent", state.at, usage=spent(state.root))
    for task in state.below(state.root):
        worker, usage = _worker(state, task.id), spent(task) if task.account else None
        yield Update("task.restored", state.at, task=task.id, worker=worker, message=task.status, usage=usage)
    for fan in [task for task in state.tasks.values() if task.fan.later] if state.later else []:
        worker, status = fan.shown_worker, fan.status if fan.ended else "pending"
        yield from (
            Update("task.restored", state.at, task=id, worker=worker, message=status) for id in fan.pending_item_ids()
        )
    yield from (_request("request.restored", each, state, values) for each in state.requests.values())


def _additions(
    event: e.TasksAdded | e.FannedOut | e.SupervisorCalled, state: State, values: BlobStore
) -> Iterator[Update]:
    parent = state.tasks.get(event.task)
    if parent is None:
        return
    ids: Sequence[str]
    if isinstance(event, e.TasksAdded) and event.proposal is None:
        ids = [task.id for task in state.work(parent)]
    elif isinstance(event, e.TasksAdded) and event.proposal is not None:
        ids = [qualify(event.task, spec.id) for spec in event.proposal.specs]
    elif isinstance(event, e.SupervisorCalled):
        ids = [id for id in parent.children if state.tasks[id].role == event.role][-len(event.groups) :]
    else:
        ids = parent.children
    yield from (_added(id, state, values) for id in ids if id in state.tasks)
    if isinstance(event, e.FannedOut):
        yield from (
            Update("task.added", state.at, task=id, worker=parent.shown_worker) for id in parent.pending_item_ids()
        )


def _describe_task_event(event: e.TaskEvent) -> tuple[str, str] | None:
    """The kind and message of the update, or None if the event has no update."""
    match event:
        case e.AttemptStarted() | e.TaskContinued():
            return "task.started", ""
        case e.TaskRouted(reason=reason):
            return "task.routed", reason
        case e.TaskPaused():
            return "task.waiting", ""
        case e.AttemptFailed(failure=failure, rung=recovery):
            return "task.retrying", f"{recovery}: {failure.message}"
        case e.TaskEnded(status=status, failure=failure, reason=reason):
            return f"task.{status}", failure.message if failure else reason
        case e.RoundEnded(again=again, message=message):
            return "loop.repeated" if again else "loop.ended", message
        case e.CallStarted(kind="model" | "tool" | "undo" as kind, name=name, continues=False):
            return f"{kind}.called", name
        case e.ToolAnswered(refused=True, text=text):
            return "tool.refused", error_cause(text)
        case e.HelpRefused(failure=failure):
            return "tool.refused", failure.message
        case e.GuardrailsChecked(ruling="send_back" | "block" | "ask", reason=reason):
            return "check.ruled", reason
        case e.ModelReplied(failure=failure):
            return "model.replied", failure.message if failure else ""
        case e.ToolReturned(ending=ending):
            return "tool.returned", "" if ending == "returned" else ending
        case e.ToolDefined(tool=tool):
            return "tool.defined", tool.name
    return None


def _describe_run_event(event: e.Event) -> tuple[str, str] | None:
    match event:
        case e.WarningIssued(message=message):
            return "run.warning", message
        case e.RequestAnswered(request=request):
            return "request.answered", request
        case e.AnswerRefused(request=request, reason=reason):
            return "run.warning", f"The answer to {request} was not accepted: {reason}"
        case e.ProviderPaused(provider=provider, reason=reason):
            return "provider.held", f"{provider}: {reason}"
        case e.ProviderLimitChanged(provider=provider, limit=limit, reason=reason):
            return "provider.paced", f"{provider}: {limit or 'any number of'} calls at a time. {reason}"
        case e.BreakerChanged(key=key, state="open" | "half_open" as to):
            return "breaker.moved", f"{key} is {to.replace('_', '-')}"
        case e.CoordinatorAttached(by=by):
            return "run.supervised", by
        case e.RunSteered(note=note):
            return "run.steered", note
        case e.RunPaused(reasons=reasons):
            return "run.waiting", " ".join(each.message for each in reasons if each.kind == "allowance")
        case e.RunEnded(status=status):
            return "run.ended", status
    return None
