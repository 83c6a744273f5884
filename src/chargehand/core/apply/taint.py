"""Follows untrusted content from the tool that returned it to every task that it can have influenced.

Keeps words that no guardrail has passed from leaving their task by a side door: a transcript or a failure.
"""

from collections.abc import Sequence

from chargehand.contracts.commands import TranscriptEntry
from chargehand.contracts.errors import Failure, rule_for
from chargehand.contracts.policies import ROOT
from chargehand.core.jobs import neighbour_summaries, sources_of
from chargehand.core.state import State, TaskState


def inherit(state: State, task: TaskState) -> None:
    """For a task that is starting or being briefed. A supervisor that had read such content may have written it."""
    if task.guard.taint or not state.tainted:
        return
    seen = [*_above(state, task), *sources_of(state, task).values()]
    if task.role == "review":
        seen += state.inside(state.team_of(task))
    elif task.role == "work":
        # It is shown the results only of those that have ended, and these have their children's taint by then.
        seen += neighbour_summaries(state, task)
    task.guard.taint = next((each.guard.taint for each in seen if each.guard.taint), "")


def carried_taint(state: State, source: TaskState) -> str:
    """For a task that another sets off, by its request or by what became of it."""
    if source.role == "work" and state.worker(source).taints:
        state.tainted = True
        return source.guard.taint or f'worker "{source.worker}" in task "{source.id}"'
    seen = (*_above(state, source), *sources_of(state, source).values()) if state.tainted else ()
    return next((each.guard.taint for each in seen if each.guard.taint), "")


def _above(state: State, task: TaskState) -> list[TaskState]:
    """The task too. What went into the run's answer is nothing to a subscriber that was not shown it."""
    return [each for each in state.self_and_ancestors(task) if not (task.origin.background and each.id == ROOT)]


def mark_tainted(state: State, task: TaskState, what: str) -> None:
    task.guard.taint = task.guard.taint or f'{what} in task "{task.id}"'
    state.tainted = True


def taint_result(state: State, task: TaskState, *, reused: bool) -> None:
    """Its result carries the taint of all that went into it. One that is reused was made by a task of its kind."""
    worker = state.worker(task)
    if task.role == "work" and (worker.taints or (reused and any(tool.taints for tool in worker.tools.values()))):
        task.guard.taint_from_below |= not (task.guard.taint or reused)  # What it was asked is still clean.
        mark_tainted(state, task, f'worker "{task.worker}"')
    if reused:
        inherit(state, task)
    if state.tainted and not task.guard.taint:
        task.guard.taint = next((taint for id in task.children if (taint := state.tasks[id].guard.taint)), "")
        task.guard.taint_from_below = bool(task.guard.taint)


def doubt(task: TaskState, tool: str) -> str:
    """Tells a person why a call of a tainted task is put to them, and which declarations would spare them that."""
    taint = task.origin.prompted_by if task.kind == "function" else task.guard.taint
    source, named, _ = taint.partition(' in task "')
    trust = f" If no stranger can write what {source} returns, declare it `trusted=True`." if named else ""
    return (
        f"Untrusted content, from {taint}, may have prompted it.{trust}"
        f' If {tool} changes nothing, declare it `effect="read"`.'
    )


def is_replay_tainted(state: State, task: TaskState, tool: str) -> bool:
    """Whether a recorded result is untrusted. It may have come from any of the tool's fallbacks."""
    tools = state.worker(task).tools
    return any(policy.taints for key, policy in tools.items() if key.partition(">")[0] == tool)


def _guarded(state: State, task: TaskState) -> bool:
    checks = state.worker(task).checks
    return "output" in checks if task.role == "work" else task.role in ("merge", "answer") and "answer" in checks


def visible_entries(state: State, task: TaskState, entries: Sequence[TranscriptEntry]) -> tuple[TranscriptEntry, ...]:
    """What the result and other workers may see of a transcript. What an output may not say, a tool may have said."""
    if _guarded(state, task):
        return ()
    if "arguments" in state.worker(task).checks:
        return tuple(entry for entry in entries if entry.tool)
    return tuple(entries)


def redacted_failure(state: State, task: TaskState, failure: Failure) -> Failure:
    quotes_stdout = state.worker(task).adapter == "command" and failure.kind in ("error", "crashed", "cannot")
    if quotes_stdout and _guarded(state, task):
        return Failure(failure.kind, "The command failed. As it has guardrails, only its transcript says more.")
    redacted = rule_for(failure).redacted
    quotes = bool(redacted) if task.kind == "model" else failure.kind == "invalid_output"
    if not quotes or task.judging or not _guarded(state, task):
        return failure
    return Failure(failure.kind, f"{redacted} As it has guardrails, only its transcript says more.")
