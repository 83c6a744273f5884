"""Makes room in a transcript before it overflows, by setting older tool results aside."""

from chargehand.contracts import events as e
from chargehand.contracts.policies import LOAD_SKILL_TOOL
from chargehand.core.limits.budget import BYTES_PER_TOKEN, STUB_BYTES, output_limit
from chargehand.core.state import Attempt, TaskState
from chargehand.core.step import Step

FULL, AFTERWARDS = 0.8, 0.5
"""Shares of the room for input: when to compact, and how far. Compacting spoils a provider's cache, so it frees plenty.
"""


def compact(step: Step, task: TaskState, attempt: Attempt, *, overflowed: bool = False) -> bool:
    """Sets results aside if the transcript is nearly full, and returns whether it did. The newest result stays.

    `overflowed` says that the provider has refused the transcript as too long, whatever the estimate is.
    """
    profile = step.state.model(task)[1]
    room = profile.context_tokens - output_limit(task, profile)
    tokens = attempt.counted + attempt.uncounted // BYTES_PER_TOKEN
    if tokens <= room * FULL and not overflowed:
        return False
    wanted = (tokens - min(tokens, room) * AFTERWARDS) * BYTES_PER_TOKEN
    results = [(index, entry) for index, entry in enumerate(attempt.transcript) if entry.call_id]
    chosen: list[int] = []
    # A skill's instructions are not a result that the model has used and can do without, so they go last.
    for index, entry in sorted(results[:-1], key=lambda each: each[1].tool == LOAD_SKILL_TOOL):
        if entry.tool == LOAD_SKILL_TOOL and (chosen or not overflowed):
            break
        if wanted > 0 and entry.message and not entry.aside and entry.size > STUB_BYTES:
            chosen.append(index)
            wanted -= entry.size - STUB_BYTES
    if chosen:
        step.emit(e.TranscriptCompacted(task.id, tuple(chosen)))
    return bool(chosen)
