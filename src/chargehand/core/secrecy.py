"""Keeps words that no guardrail has passed from leaving their task by a side door: a transcript or a failure."""

from collections.abc import Sequence

from chargehand.contracts.commands import Entry
from chargehand.contracts.errors import Failure
from chargehand.core.state import State, TaskState

_QUOTING = {
    "cannot": "The worker said that it can't do the task.",
    "refusal": "The model refused.",
    "invalid_output": "The output did not have the right shape.",
    "evidence": "The output's evidence did not check.",
    "check_error": "A validator of the output raised.",
}
"""The failures whose messages repeat what a model wrote, with what is said in their place."""


def _guarded(state: State, task: TaskState) -> bool:
    checks = state.worker(task).checks
    return "output" in checks if task.role == "work" else task.role in ("merge", "answer") and "answer" in checks


def sharable(state: State, task: TaskState, entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """What the result and other workers may see of a transcript. What an output may not say, a tool may have said."""
    if _guarded(state, task):
        return ()
    if "arguments" in state.worker(task).checks:
        return tuple(entry for entry in entries if entry.tool)
    return tuple(entries)


def tellable(state: State, task: TaskState, failure: Failure) -> Failure:
    quotes_stdout = state.worker(task).adapter == "command" and failure.kind in ("error", "crashed", "cannot")
    if quotes_stdout and _guarded(state, task):
        return Failure(failure.kind, "The command failed. As it has guardrails, only its transcript says more.")
    quotes = failure.kind in _QUOTING if task.kind == "model" else failure.kind == "invalid_output"
    if not quotes or task.judging or not _guarded(state, task):
        return failure
    return Failure(failure.kind, f"{_QUOTING[failure.kind]} As it has guardrails, only its transcript says more.")
