"""Reads back what a command printed before it failed."""

from chargehand.core import State
from chargehand.core.state import TaskState
from chargehand.store import Values


def kept_stdout(state: State, task: TaskState, values: Values) -> tuple[str, ...]:
    """All of it, from the task's checkpoint. Output that a guardrail has yet to pass stays in the journal."""
    if task.checkpoint is None or not task.ended or (worker := state.policy.workers.get(task.worker)) is None:
        return ()
    if worker.adapter != "command" or "output" in worker.checks:
        return ()
    saved = values.get(task.checkpoint)
    stdout = saved.get("kept", {}).get("stdout") if isinstance(saved, dict) else None
    return (stdout,) if stdout else ()
