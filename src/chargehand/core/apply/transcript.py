"""Applies the events that make a model's transcript: the prompt, replies, tools' results and the verifier."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import ToolUse, TranscriptEntry, Write
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome, digest
from chargehand.contracts.policies import RUN_SKILL_TOOL, tool_name
from chargehand.contracts.tools import ShownPage, UnreadableFile, error_cause
from chargehand.core.apply import effects, made_tools, taint
from chargehand.core.apply.calls import attempt_of, finish_call
from chargehand.core.limits import budget
from chargehand.core.limits.budget import BYTES_PER_TOKEN, READ_BACK_BYTES, STUB_BYTES
from chargehand.core.state import Attempt, State, TaskState, ToolCallState

_ANSWER_AGAIN = "[This happened after your answer. Take it into account, and answer again.]\n"
MESSAGE_OVERHEAD = 32
"""Tokens that a provider may add around one message."""


def _prompt_built(state: State, event: e.PromptBuilt) -> None:
    finish_call(state, event)
    attempt = attempt_of(state, event)
    attempt.transcript, attempt.opening = list(event.entries), len(event.entries)
    attempt.input_bound = event.size + MESSAGE_OVERHEAD * len(event.entries)
    attempt.uses, attempt.outcome = [ToolCallState(use) for use in event.uses], event.outcome
    attempt.uncounted, attempt.folder, attempt.prefix = event.size, event.folder, event.prefix
    if event.listing is not None and not state.tasks[event.task].origin.background:
        state.listings.setdefault(event.folder, {})[event.listing] = None
        if RUN_SKILL_TOOL in state.worker(state.tasks[event.task]).tools:
            attempt.listing = event.listing


def _model_replied(state: State, event: e.ModelReplied) -> None:
    model = finish_call(state, event, Usage(usd=0.0) if event.cached else event.usage).name
    task, attempt = state.tasks[event.task], attempt_of(state, event)
    usage, attempt.prefix = None if event.cached else event.usage, ""
    if event.cached:
        state.cached_replies += 1
        budget.refund_call(state, task)
    else:
        surplus = usage.input_tokens - attempt.input_bound if usage else 0
        state.extra_input_tokens[model] = max(surplus, state.extra_input_tokens.get(model, 0))
        state.throttle_counts.pop(state.policy.models[model].provider, None)
    if event.warning:
        state.warnings[event.warning] = None
    if event.unseen:
        _note_unseen(state, attempt, event.unseen)
    attempt.next_output_limit = None if attempt.cut_short else event.next_output_limit
    attempt.output_limit = attempt.next_output_limit or attempt.output_limit
    # A reply that the budget or thinking cut short is asked for again, and no provider takes half a tool call back.
    again = (attempt.cut_short or attempt.next_output_limit) and event.failure and event.failure.kind == "truncated"
    if event.entries and not again:
        attempt.transcript.extend(event.entries)
        # What the provider counted is a far tighter bound on the same text than its length in bytes.
        before = usage.input_tokens if usage and not event.warning else attempt.input_bound
        written = max(event.size, usage.output_tokens if usage else 0)
        attempt.input_bound = before + written + MESSAGE_OVERHEAD
        if usage and not event.warning:
            attempt.counted, attempt.uncounted = usage.input_tokens, 0
        attempt.uncounted += event.size
    attempt.answer = event.outcome if event.uses else None
    attempt.turns += bool(event.uses) and attempt.answer is None
    attempt.final_turns += attempt.answer is not None
    attempt.uses = [ToolCallState(use, after_untrusted=bool(task.guard.taint)) for use in event.uses]
    attempt.outcome = None if event.uses else event.outcome
    task.retry.pending_failure, task.retry.retry_after = event.failure, None


def _note_unseen(state: State, attempt: Attempt, unseen: tuple[UnreadableFile, ...]) -> None:
    """A file whose images the model did not get was opened, but not read."""
    state.unreadable.update((each.path, each.reason) for each in unseen)
    paths, shown = {each.path for each in unseen}, state.shown.get(attempt.folder, set())
    pages = {each for each in shown if each.path in paths}
    shown -= pages
    shown |= {ShownPage(each.path) for each in pages}


def _message_injected(state: State, event: e.MessageInjected) -> None:
    attempt = attempt_of(state, event)
    attempt.transcript.append(TranscriptEntry(text=event.text))
    attempt.input_bound += len(event.text.encode()) + MESSAGE_OVERHEAD
    attempt.uncounted += len(event.text.encode())
    attempt.notes += event.notes


def _transcript_compacted(state: State, event: e.TranscriptCompacted) -> None:
    attempt = attempt_of(state, event)
    for index in event.entries:
        entry = attempt.transcript[index]
        attempt.transcript[index] = replace(entry, aside=True)
        attempt.uncounted -= entry.size - STUB_BYTES
    # A byte that goes may have been only a fraction of a token, so the bound can't be lowered with the estimate.
    attempt.input_bound += READ_BACK_BYTES + STUB_BYTES * len(event.entries)
    attempt.uncounted = max(attempt.uncounted, -attempt.counted * BYTES_PER_TOKEN)


def _verification_started(state: State, event: e.VerificationStarted) -> None:
    paused = attempt_of(state, event)
    attempt = Attempt(seconds=paused.seconds, notes=len(state.notes), draft=event.draft, paused=paused)
    attempt.environments = paused.environments
    state.tasks[event.task].attempt = attempt


def _outcome_judged(state: State, event: e.OutcomeJudged) -> None:
    task, judging = state.tasks[event.task], attempt_of(state, event)
    attempt = task.attempt = judging.paused or judging
    attempt.seconds, attempt.verified = judging.seconds, event.failure is None
    task.retry.pending_failure = event.failure
    attempt.outcome = judging.draft if attempt.verified else None


def _tool_returned(state: State, event: e.ToolReturned) -> None:
    started = finish_call(state, event, event.usage)
    if started.reserved and (most := budget.larger(started.reserved, event.usage)) != started.reserved:
        state.dearest_tool_calls[started.model] = budget.larger(most, state.dearest_tool_calls.get(started.model))
    task, attempt = state.tasks[event.task], attempt_of(state, event)
    use = attempt.uses[started.use]
    outcome = Outcome(event.result, event.size)
    effects.tool_returned(state, task, started, event)
    state.unreadable.update((each.path, each.reason) for each in event.unreadable)
    made_tools.count_result(state, event)
    use.shown, use.refused = event.shown, event.ending == "refused"
    if event.environment is not None:
        attempt.environments = {**(attempt.environments or {}), event.environment.name: event.environment}
    for write in filter(None, (event.write, *event.writes)):
        _note_write(task, write)
    if attempt.listing is not None and started.name == RUN_SKILL_TOOL and event.ending == "returned":
        state.script_listings.setdefault(attempt.folder, {})[attempt.listing] = None
    if event.skill is not None and event.skill not in attempt.skills:
        attempt.skills += (event.skill,)
    if task.guard.refused_changes and event.ending == "returned":
        task.guard.refused_changes.pop(use.asked.change, None)
    if event.refusal:
        task.guard.refusals += (f"{use.asked.tool}: {event.refusal}",)
    policy = state.worker(task).tools[started.name]
    if event.ending == "returned" and policy.breaker is not None and policy.breaker.last_good:
        state.last_good[digest(started.name, use.asked.arguments)] = outcome
    origin = f"[From {tool_name(started.name)}, as {use.asked.tool} is failing.]\n"
    text = "" if started.name == use.asked.tool else origin
    answer = e.ToolAnswered(task.id, started.use, text, event.result, event.size, checked=event.ending == "refused")
    # Even a tool's refusal may repeat a stranger's words, such as where a redirect led.
    use.taints = event.untrusted or (policy.taints and not event.wordless)
    if event.follow_up is not None:
        _follow(use, event.follow_up)
    else:
        _finish_use(state, task, use, answer)


def _follow(use: ToolCallState, follow_up: ToolUse) -> None:
    """Makes a tool call into its follow-up, about which nothing has been decided."""
    use.first_tool, use.follow_ups = use.first_tool or use.asked.tool, use.follow_ups + 1
    use.asked, use.replayed_follow_up = replace(follow_up, id=use.asked.id), None
    use.running, use.pending_failure, use.call, use.occurrence = False, None, 0, None
    use.edits, use.rewritten = 0, False


def _note_write(task: TaskState, write: Write) -> None:
    task.guard.written, task.guard.unwritten = task.guard.written or {}, task.guard.unwritten or {}
    if write.refusal:
        task.guard.unwritten[write.file] = write.refusal
    else:
        task.guard.written[write.file] = write.digest
        task.guard.unwritten.pop(write.file, None)


def _note_change(state: State, task: TaskState, asked: ToolUse, answer: e.ToolAnswered) -> None:
    """Nothing is lost by refusing a repeat, or the result, of a call that has returned."""
    refused = task.guard.refused_changes = task.guard.refused_changes or {}
    made = effects.own_call(state, task, effects.once_key(task, asked.tool), digest(asked.arguments))
    if answer.result is None and (made is None or made.status != "returned"):
        refused[asked.change] = error_cause(answer.text)
    elif not answer.refused:
        refused.pop(asked.change, None)


def _tool_answered(state: State, event: e.ToolAnswered) -> None:
    task = state.tasks[event.task]
    use = attempt_of(state, event).uses[event.use]
    if use.replayed_follow_up is not None:
        _follow(use, use.replayed_follow_up)
        return
    if event.refused:
        use.refused = True
        task.guard.refusals += (f"{use.asked.tool}: {error_cause(event.text)}",)
    if use.asked.change:
        _note_change(state, task, use.asked, event)
    use.taints = event.result is not None and (
        use.taints if use.held else taint.is_replay_tainted(state, task, use.asked.tool)
    )
    _finish_use(state, task, use, event)


def _finish_use(state: State, task: TaskState, use: ToolCallState, answer: e.ToolAnswered) -> None:
    """Keeps a tool call's result. A turn's results join the transcript together, once all are in."""
    attempt = task.attempt
    assert attempt is not None
    use.running, use.pending_failure, use.held = False, None, None
    if answer.result is not None and not answer.checked and "result" in state.worker(task).checks:
        use.held = answer
        return
    if use.shown and answer.result is not None and not task.origin.background:
        state.shown.setdefault(attempt.folder, set()).update(use.shown)
    editor = "A person" if use.edits else "A guardrail" if use.rewritten else ""
    text = f"[{editor} changed the arguments of this call.]\n{answer.text}" if editor else answer.text
    text = _ANSWER_AGAIN + text if attempt.answer is not None else text
    size, shown = answer.size + len(text.encode()), use.shown if answer.result is not None else ()
    use.entry = TranscriptEntry(answer.result, text, use.asked.id, use.first_tool or use.asked.tool, size, shown=shown)
    if use.parent is not None:
        made_tools.inner_call_finished(state, task, attempt, use.parent)
        return
    own = [each for each in attempt.uses if each.parent is None]
    if len(entries := [each.entry for each in own if each.entry]) == len(own):
        outcome, attempt.answer = attempt.answer, None
        is_news = any(each.follow_ups or each.refused for each in own) or not all(each.message for each in entries)
        if outcome is not None and not is_news:
            attempt.outcome, attempt.uses = outcome, []
            return
        attempt.transcript.extend(entries)
        attempt.input_bound += sum(entry.size + MESSAGE_OVERHEAD for entry in entries)
        attempt.uncounted += sum(entry.size for entry in entries)
        if source := next((each.asked.tool for each in own if each.taints), None):
            taint.mark_tainted(state, task, source)
        for key in dict.fromkeys(_repeat_key(each, attempt) for each in own):
            attempt.repeats[key] = attempt.repeats.get(key, 0) + 1
            attempt.most_repeats = max(attempt.most_repeats, attempt.repeats[key])
        attempt.uses = []


def _repeat_key(use: ToolCallState, attempt: Attempt) -> str:
    """A call is no repeat if an environment has changed since, as when tests are run again after an edit."""
    assert use.entry is not None
    checkpoints = (each.checkpoint for each in (attempt.environments or {}).values())
    return digest(use.asked.tool, use.asked.arguments, use.entry.message or use.entry.text, *checkpoints)


def _tool_edited(state: State, event: e.ToolEdited) -> None:
    use = attempt_of(state, event).uses[event.use]
    use.asked = replace(use.asked, arguments=event.arguments)
    use.edits += not event.by_guardrail
    use.rewritten = event.by_guardrail


HANDLERS: dict[type[e.Event], Callable[[State, Any], None]] = {
    e.PromptBuilt: _prompt_built,
    e.ModelReplied: _model_replied,
    e.MessageInjected: _message_injected,
    e.TranscriptCompacted: _transcript_compacted,
    e.VerificationStarted: _verification_started,
    e.OutcomeJudged: _outcome_judged,
    e.ToolReturned: _tool_returned,
    e.ToolAnswered: _tool_answered,
    e.ToolEdited: _tool_edited,
}
