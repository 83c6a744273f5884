"""Builds a run's `Result` from its state. No model writes any part of it."""

import re
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from chargehand.agent.evidence import conflicts
from chargehand.agent.evidence.amounts import KnownAmounts
from chargehand.agent.evidence.citations import (
    sources_line,
    sources_of,
    unknown_labels,
    without_labels,
    without_marks,
)
from chargehand.agent.evidence.marks import unvouched
from chargehand.agent.evidence.quotes import check_quotes, load_evidence, quotes_in
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.changes import Changes
from chargehand.contracts.events import RequestOpened
from chargehand.contracts.ids import is_outside_plan, parse_resource, slot_kind
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import Policy, qualify, tool_name
from chargehand.contracts.results import Conflict, EarlierCall, Result, RoundResult, TaskResult, Waiting
from chargehand.contracts.tools import UnreadableFile
from chargehand.core import State, supervisor
from chargehand.core.apply import effects
from chargehand.core.jobs import item_of, output_of, results_of, task_summaries
from chargehand.core.limits.budget import overrun, spent
from chargehand.core.merge import with_rejection
from chargehand.core.recovery import rollback
from chargehand.core.state import OnceCall, TaskState
from chargehand.core.supervisor import partial_outcome
from chargehand.store import BlobStore, Journal
from chargehand.store.blobs import encode
from chargehand.store.compensations import apply_undone
from chargehand.store.journal import gc_paused
from chargehand.text.terminal import as_json, one_line
from chargehand.trace.coverage import coverage_of
from chargehand.trace.unmetered import cap_warnings, unmetered_workers
from chargehand.workspace.paging import some_of

LONGEST_SHOWN = 200
_RESULT_CHARS = 100
FALSE_QUOTE = "The answer has a `quote` that is in no worker's evidence."
FALSE_CITATIONS = "The answer cites what is in no worker's evidence"
INVENTED_NUMBERS = "The answer has numbers that are in no worker's result or evidence"
_LIST_NUMBER = re.compile(r"^\s*\d+[.)] ", re.MULTILINE)
_OVERRUN = "The run is over its budget: a server counted more than it was sent or allowed, or the cap was lowered."


@gc_paused()
def result_of(
    id: str, state: State, values: BlobStore, *, live: bool = False, answered: Collection[str] = (), exact: bool = False
) -> Result[Any]:
    """The result of a run in this state.

    `live` says that a process drives the run, and `answered` names the requests that have an answer in the inbox. With
    `exact`, outputs are as their workers gave them, with no secret redacted, for the calling program.
    """
    root, outputs = state.root, values.exact if exact else values
    status = "waiting" if state.status == "running" and not live else state.status
    work = [task for task in state.below(root) if task.role == "work"]
    tasks = tuple(_task_results(state, outputs, work, paused=status == "waiting"))
    left: dict[str, list[str]] = {}
    for task, what in rollback.remaining(state) if state.undone else ():
        left.setdefault(task, []).append(what)
    not_undone = [f"Not undone: {what}." for task in tasks if task.rolled_back for what in left.get(task.id, ())]
    if not_undone:
        tasks = tuple(replace(task, rolled_back=False) if task.id in left else task for task in tasks)
    outcome = root.outcome if root.ended else partial_outcome(state, root)
    output, citations = (
        (outputs.get(outcome.output), load_evidence(values, outcome.evidence)) if outcome else (None, [])
    )
    planned, found = _support(state, tasks, citations)
    sources = sources_of(found)
    warnings = [
        *state.warnings,
        *_unknown_outcome_warnings(state),
        *_raised_warnings(state, values),
        *not_undone,
        *([_OVERRUN] if overrun(root) else []),
        *cap_warnings(state),
    ]
    if outcome:
        warnings += _answer_warnings(state, values, outcome, output, planned, found)
    if isinstance(output, str) and sources and state.rules(root).cite:
        output += sources_line(citations)
    if isinstance(output, str):
        output = with_rejection(state, output)
    waiting = [waiting_for(each, state, values) for each in state.requests.values() if each.request not in answered]
    if status == "waiting":
        for kind, message in {each.kind: each.message for each in state.reasons}.items():
            waiting.append(Waiting(kind, kind, message, until=state.until if kind == "allowance" else None))
        if not waiting and answered:
            waiting = [Waiting("resume", "resume", "Its requests are answered, and it goes on when resumed.")]
        waiting = waiting or [Waiting("interrupted", "interrupted", "Its process ended before it did.")]
    return Result(
        id,
        status,
        output,
        tasks,
        tuple(waiting),
        spent(root),
        rollback.failure_now(state),
        sources,
        tuple(UnreadableFile(*each) for each in state.unreadable.items()),
        tuple(warnings),
        tuple(citations),
        coverage_of(state, values, [task for task in work if not task.origin.background]),
        tuple(each for team in (root, *work) if team.kind == "team" for each in _conflicts(state, values, team)),
        state.cached_replies,
        unmetered_workers(state),
        changes=outputs.typed(state.merged.changes, Changes) if state.merged else None,
        priced_usd=(round(root.account.usd, 9) or None) if root.account and root.account.unpriced else None,
    )


def answer_warnings(state: State, values: BlobStore, prompt: str) -> list[str]:
    """The result's warnings about the answer. Where no source vouches for it, its numbers must be in `prompt`."""
    if (outcome := state.root.outcome) is None:
        return []
    work = [task for task in state.below(state.root) if task.role == "work"]
    tasks, output = _task_results(state, values, work, paused=False), values.get(outcome.output)
    planned, found = _support(state, tasks, load_evidence(values, outcome.evidence))
    warnings = list(_answer_warnings(state, values, outcome, output, planned, found))
    if prompt and isinstance(output, str) and not (state.rules(state.root).cite and sources_of(found)):
        warnings += _invented_numbers(without_labels(output, ()), prompt)
    return warnings


def recorded_result(journal: Journal, state: State, *, live: bool | None = None, exact: bool = False) -> Result[Any]:
    """The result as another process sees it. By default the run is `live` if some process holds its lease."""
    controls = journal.inbox().values()
    answered = {control.request for control in controls if control.request}
    if undone := [control for control in controls if control.kind == "undone"]:
        apply_undone(state := deepcopy(state), undone)
    live = journal.lease.held() if live is None else live
    return result_of(journal.id, state, journal.values, live=live, answered=answered, exact=exact)


def waiting_for(request: RequestOpened, state: State, values: BlobStore) -> Waiting:
    """An open request, with all that a person needs to answer it."""
    message, detail = request.message, values.get(request.detail)
    if request.kind == "question" and isinstance(detail, dict):
        message, detail = str(detail.get("question")), None
    if slot_kind(request.slot) in ("goal", "result"):
        detail = detail.get("objective", detail.get("content", ""))
    if request.kind in ("task", "failure") and (task := state.tasks.get(request.about or request.task)):
        detail |= _task_inputs(task, state, values)
    if refusal := state.refusals.get(request.request):
        message += f" The last answer was not accepted: {refusal}"
    calls = (state.once_calls.get(number) or state.other_calls.get(number) for number in request.earlier)
    earlier = tuple(_earlier_call(call, values) for call in calls if call)
    about = request.about or request.task or None
    return Waiting(
        request.request, request.kind, message, about, request.tool or None, detail, earlier, request.allowable
    )


def brief_result(call: EarlierCall) -> str:
    """The start of what an earlier call returned, which may be a whole page."""
    first, _, rest = (
        call.result.strip().partition("\n") if isinstance(call.result, str) else (as_json(call.result), "", "")
    )
    return one_line(f"{first} ..." if rest else first, _RESULT_CHARS)


def describe_earlier(request: Waiting) -> Iterator[str]:
    """A short line for each earlier call. It may be cut, since the person does not approve that call."""
    for call in request.earlier:
        same = call.arguments == request.detail
        arguments = "the same arguments" if same else one_line(as_json(call.arguments), LONGEST_SHOWN)
        result = f'"{brief_result(call)}"' if isinstance(call.result, str) else brief_result(call)
        outcome = {"running": "is still running", "unknown": "was cut off"}.get(call.status, f"{call.status} {result}")
        yield f"Earlier, in task {call.task}, a call with {arguments} {outcome}"


def untrusted_notices(policy: Policy) -> list[str]:
    """Names the tools that will come to need approval because of untrusted content."""
    workers = policy.workers
    sources = [tool_name(name) for worker in workers.values() for name, tool in worker.tools.items() if tool.taints]
    sources += [key for key, worker in workers.items() if worker.taints]
    guarded = dict.fromkeys(
        tool_name(name)
        for worker in workers.values()
        for name, tool in worker.tools.items()
        if tool.guarded and not tool.approval and sources
    )
    if not guarded:
        return []
    names = some_of([f'"{name}"' for name in guarded], 20)
    which, it = (f"Tool {names} has", "it") if len(guarded) == 1 else (f"Tools {names} have", "one")
    return [
        f'{which} effect "once", so each call will need approval after its task has read untrusted content '
        f'(from {", ".join(list(dict.fromkeys(sources))[:4])}). If {it} changes nothing, give it effect="read". '
        "If any call to it is safe, declare it harmless=True. "
        "If a source returns no text from strangers, declare it trusted=True."
    ]


def _conflicts(state: State, values: BlobStore, team: TaskState) -> list[Conflict]:
    if not state.rules(team).vote:
        if not state.policy.models:
            return []  # Only the results of model workers are compared.
        found = conflicts.find_conflicts(values, task_summaries(state, team))
        return [
            Conflict(each.about, {qualify(team.id, id): said for id, said in each.answers.items()}) for each in found
        ]
    groups = supervisor.group_votes(state.work(team))
    answers = {voter.id: values.get(voter.outcome.output) for group in groups for voter in group if voter.outcome}
    return [Conflict(values.get(team.packet)["objective"][:200], answers)] if len(groups) > 1 else []


def _earlier_call(call: OnceCall, values: BlobStore) -> EarlierCall:
    arguments, result = values.get(call.arguments), values.get(call.outcome.output if call.outcome else None)
    if call.item is not None:
        arguments |= {"item": values.get(call.item)}
    if call.tool and result is not None:
        result = result.get("content", "")
    elif call.status == "raised" and call.failure is not None:
        result = call.failure.message
    return EarlierCall(call.task, arguments, result, call.status)


def _task_inputs(task: TaskState, state: State, values: BlobStore) -> dict[str, Any]:
    """What a worker gets besides its packet. The list that an item came from would be repeated for every item."""
    has_item, item = item_of(state, task)
    source = task.spec.spread.source if has_item and task.spec.spread else None
    results = {id: values.get(value) for id, value in results_of(state, task).items() if id != source}
    return ({"item": values.get(item)} if has_item else {}) | ({"results": results} if results else {})


def _task_results(state: State, values: BlobStore, work: list[TaskState], *, paused: bool) -> list[TaskResult]:
    """Also lists the items that a fan-out has not yet made, after those that it has."""
    if not state.later:
        return [_task_result(state, task, values, paused=paused) for task in work]
    listed: list[TaskResult] = []
    fans: list[TaskState] = []
    for task in (*work, None):
        while fans and (task is None or all(each is not fans[-1] for each in state.self_and_ancestors(task))):
            fan = fans.pop()
            status, error = (fan.status, fan.failure) if fan.ended else ("pending", None)
            listed += (TaskResult(id, fan.shown_worker, status, 0, None, error) for id in fan.pending_item_ids())
        if task is not None:
            listed.append(_task_result(state, task, values, paused=paused))
            fans += [task] if task.fan.later else []
    return listed


def _task_result(state: State, task: TaskState, values: BlobStore, *, paused: bool) -> TaskResult:
    outcome = task.outcome
    halted = task.status == "running" and (paused or (task.kind == "team" and bool(task.waits.requests)))
    evidence = load_evidence(values, outcome.evidence) if outcome and outcome.evidence and task.kind != "fan" else ()
    return TaskResult(
        task.id,
        task.shown_worker,
        "waiting" if halted else task.status,
        task.attempts,
        values.get(outcome.output) if outcome else None,
        task.failure if task.ended else None,
        tuple(evidence),
        _partial_text(task, values) if task.end.partial else _saved_stdout(state, task, values),
        bool(outcome and outcome.stale),
        task.spec.optional,
        task.end.replaced_by,
        task.end.rolled_back,
        bool(outcome and outcome.unchecked),
        tuple(task.guard.refusals),
        task.assignment.route.reason if task.assignment.route else "",
        *((task.origin.link.kind, task.origin.link.source) if task.origin.link else ("", "")),
        task.end.reason,
        _rounds(task, values) if task.flow else (),
    )


def _rounds(task: TaskState, values: BlobStore) -> tuple[RoundResult, ...]:
    if task.flow is None or not task.flow.loops:
        return ()
    return tuple(
        RoundResult(number, status, values.get(outcome.output) if outcome else None)
        for number, (status, outcome) in enumerate((*task.flow.earlier, (task.status, task.outcome)), 1)
    )


def _partial_text(task: TaskState, values: BlobStore) -> tuple[str, ...]:
    said = (values.typed(entry.message, Message).content for entry in task.end.partial if entry.message)
    return tuple(text for text in said if text)


def _saved_stdout(state: State, task: TaskState, values: BlobStore) -> tuple[str, ...]:
    """What a command printed before it failed, from the task's checkpoint.

    Output that a guardrail has yet to pass stays in the journal.
    """
    if task.retry.checkpoint is None or not task.ended or (worker := state.policy.workers.get(task.worker)) is None:
        return ()
    if worker.adapter != "command" or "output" in worker.checks:
        return ()
    saved = values.get(task.retry.checkpoint)
    stdout = saved.get("kept", {}).get("stdout") if isinstance(saved, dict) else None
    return (stdout,) if stdout else ()


def _support(
    state: State, tasks: Sequence[TaskResult], citations: list[Passage]
) -> tuple[Sequence[TaskResult], list[Passage]]:
    """The tasks of the plan, and all the evidence that an answer can rest on."""
    planned = [task for task in tasks if not is_outside_plan(task.id)] if state.background.ids else tasks
    return planned, [*(each for task in planned if task.status == "succeeded" for each in task.evidence), *citations]


def _answer_warnings(
    state: State, values: BlobStore, outcome: Outcome, output: Any, planned: Sequence[TaskResult], found: list[Passage]
) -> Iterator[str]:
    root = state.root
    if isinstance(output, str) and state.rules(root).cite and sources_of(found):
        earlier = [values.get(output_of(state.tasks[id])) for id in state.recalled]
        yield from _unsupported_warnings(
            values.redact(output), found, [values.get(root.packet), [task.output for task in planned], earlier]
        )
    elif outcome.unchecked and state.worker(root).models and (quotes := quotes_in(output)):
        try:
            check_quotes(quotes, load_evidence(values, outcome.evidence))
        except InvalidValue:
            yield FALSE_QUOTE


def _unsupported_warnings(answer: str, found: list[Passage], results: object) -> Iterator[str]:
    """Warns of labels and numbers with no evidence.

    Sources under an answer vouch for it, and a date or a figure is what a model most readily makes up.
    """
    labels = {each.label for each in found}
    if false := unknown_labels(answer, labels):
        yield f"{FALSE_CITATIONS}: {', '.join(false[:10])}."
    shown = encode([results, [(each.source, each.text) for each in found]])
    yield from _invented_numbers(without_labels(unvouched(answer, found), labels), shown)


def _invented_numbers(answer: str, shown: str) -> Iterator[str]:
    """Warns of the numbers in an answer that are not in the text `shown`, nor worked out from those that are."""
    statements = _LIST_NUMBER.sub("", without_marks(answer))
    if unknown := KnownAmounts(shown).lacks(statements, [shown], statements):
        yield f"{INVENTED_NUMBERS}: {', '.join(unknown[:10])}."


def _unknown_outcome_warnings(state: State) -> list[str]:
    if not state.ended:
        return []
    unknown = dict.fromkeys((call.task, call.key) for call in state.once_calls.values() if call.status == "unknown")
    return [
        f'In task "{task}", a call to {" ".join(parse_resource(key))} was cut off. Whether it took effect is unknown.'
        for task, key in unknown
    ]


def _raised_warnings(state: State, values: BlobStore) -> Iterator[str]:
    """Names each `once` tool call that raised and never succeeded, with its error unless guardrails check errors."""
    for id in state.raised:
        for call in effects.unresolved_calls(state, id):
            earlier, checks = _earlier_call(call, values), state.worker(effects.nearest(state, call.task)).checks
            said = "." if checks else f" with {encode(earlier.arguments)[:LONGEST_SHOWN]}. {earlier.result}"
            yield f'In task "{call.task}", a call to tool {call.tool} raised{said}'
