"""Runs compensations one at a time, the latest first. One that fails, or is cut off, goes to a person."""

from collections.abc import Iterator

from chargehand.contracts import events as e
from chargehand.contracts.commands import Job, Undo
from chargehand.contracts.errors import Failure
from chargehand.contracts.policies import tool_name
from chargehand.core import once
from chargehand.core.jobs import key_of
from chargehand.core.limits import Limit
from chargehand.core.state import Deed, State, TaskState
from chargehand.core.step import Step

MOST_NAMED = 5
_CUT_SHORT = ("cancelled", "skipped")
"""A team that is skipped may have been at work before a restart."""


def deeds_to_undo(state: State, team: TaskState, *, everything: bool = False) -> tuple[int, ...]:
    """What was done below the team, where it asks for rollback or a nested team that was cut short does."""
    if team.id not in state.deeds_below:
        return ()
    nested = [each for each in state.inside(team) if each.kind == "team" and each.status in _CUT_SHORT]
    teams = [each.id for each in (team, *nested) if everything or state.rules(each).on_failure == "rollback"]
    places = {place for id in teams for place in state.deeds_below.get(id, ())}
    deeds = ((place, state.deeds[place]) for place in sorted(places))
    # The plan does not wait for subscribers, so only a person's rollback, which stops them, undoes what they did.
    return tuple(
        place for place, deed in deeds if deed.status == "done" and (everything or deed.background == team.background)
    )


def advance(step: Step, team: TaskState, *, everything: bool) -> bool:
    """Says whether the rollback is over, or none is called for."""
    state, lead = step.state, team.lead
    assert lead is not None
    if not lead.rolled_back and (deeds := deeds_to_undo(state, team, everything=everything)):
        step.emit(e.RollbackStarted(team.id, deeds))
    if not lead.undoing:
        return True
    index = lead.undoing[-1]
    deed = state.deeds[index]
    if deed.status == "undone":
        step.emit(e.UndoSkipped(team.id))
        return False
    if deed.trouble is None:
        _undo(step, team, index, deed)
        return False
    what = _named(deed.task, deed.tool)
    message = f"Undoing {what} did not finish: {deed.trouble.message} Approve to try again, or deny to leave it."
    slot = f"undo:{index}:{deed.tries}"
    answer = step.consult(
        team, slot, "undo_failed", message, tool=deed.tool or "", detail=deed.arguments, about=deed.task
    )
    if answer is not None and answer.approved:
        _undo(step, team, index, deed)
    elif answer is not None:
        step.emit(e.UndoGivenUp(team.id))
        step.emit(e.Warned(f"Not undone: {what}. {deed.trouble.message}"))
    return False


def _undo(step: Step, team: TaskState, index: int, deed: Deed) -> None:
    worker = step.state.policy.workers[deed.worker]
    tool = worker.tools.get(deed.tool or "")
    timeout = (tool.timeout if tool else None) or worker.timeout
    job = Job(deed.task, deed.worker, deed.packets, key=key_of(step.state, deed.task), item=deed.item)
    last = team.lead is not None and len(team.lead.undoing) == 1
    command = Undo(step.next_call, job, deed.tool, deed.arguments, deed.result, deed.id, deed.tries > 0, last)
    limit = Limit(timeout, Failure("timeout", f"Stopped at its deadline of {timeout:g} s."))
    step.start_call(e.CallStarted(team.id, command.call, "undo", deed.tool or "", index), command, limit)


def _named(task: str, tool: str | None) -> str:
    return f'"{tool_name(tool)}" in task "{task}"' if tool else f'task "{task}"'


def remaining(state: State) -> Iterator[tuple[str, str]]:
    """The effects that have not been undone, or may not have been: each one's task, and what it is and why."""
    for deed in state.deeds:
        if deed.status != "undone":
            yield deed.task, _named(deed.task, deed.tool) + (", whose undo failed" if deed.status == "left" else "")
    listed = {deed.once for deed in state.deeds}
    whole = {deed.task for deed in state.deeds if deed.tool is None and deed.status == "undone"}
    reasons = {"returned": "which has no undo", "raised": "which raised and may have taken effect"}
    calls = (call for call in state.once_calls.values() if call.call not in listed and not call.mended)
    others = [(call.task, call.tool, reasons.get(call.status, "whose outcome is unknown")) for call in calls]
    others += ((task, tool, reasons["returned"]) for task, tools in state.irreversible.items() for tool in tools)
    for task, tool, reason in dict.fromkeys(others):
        # A worker's own undo answers for the tools that were called under it.
        above = {task[:end] for end, mark in enumerate(task) if mark in "/["} | ({task} if tool else set())
        if whole.isdisjoint(above):
            yield task, f"{_named(task, tool)}, {reason}"


def verdict(state: State) -> Failure:
    """How a rollback of the whole run has ended."""
    if not (left := [what for _, what in remaining(state)]):
        return Failure("rolled_back", "The run was rolled back.")
    more = f"; and {len(left) - MOST_NAMED:,} more" if len(left) > MOST_NAMED else ""
    return Failure(
        "rollback_incomplete", f"The rollback is incomplete. Not undone: {'; '.join(left[:MOST_NAMED])}{more}."
    )


def failure_now(state: State) -> Failure | None:
    """The run's failure. Since its rollback ended, a subscriber may have run again, or a fork undone the rest."""
    failure = state.root.failure or (once.failure_in_run(state) if state.status in ("partial", "failed") else None)
    return verdict(state) if failure and failure.kind in ("rolled_back", "rollback_incomplete") else failure


def note_undone(step: Step, event: e.UndoneElsewhere) -> None:
    """Records what another run has undone. A run that had succeeded on it no longer has."""
    state = step.state
    step.emit(event)
    if event.deed in state.keyed_deeds:
        warn_of(step, event.by)
        for id in state.deeds[state.keyed_deeds[event.deed]].teams:
            step.agenda.mark(id)
    if state.root.status == "succeeded" and (failure := undermined(state)):
        step.emit(e.AnswerWithdrawn(failure))


def warn_of(step: Step, run: str) -> None:
    step.warn(f'Run "{run}" has undone work that this run shares with it.')


def undermined(state: State) -> Failure | None:
    """Why the run can't succeed, if it rests on work that another run has undone."""
    for id, run in state.tasks_undone_by.items():
        task = state.tasks.get(id)
        if task is None or not task.rolled_back or task.background:
            continue
        if not any(each.replaced_by or (each.ended and each.status != "succeeded") for each in state.lineage(task)):
            return Failure("undone", f'Run "{run}" has undone work of task "{id}". `chargehand retry` does it again.')
    return None
