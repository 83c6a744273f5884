"""Runs compensations one at a time, the latest first. One that fails, or is cut off, goes to a person."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import Job, Undo
from chargehand.contracts.errors import Failure
from chargehand.contracts.policies import tool_name
from chargehand.core.jobs import key_of
from chargehand.core.limits import Limit
from chargehand.core.state import Deed, State, TaskState
from chargehand.core.step import Step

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
    if deed.trouble is None:
        _undo(step, team, index, deed)
        return False
    what = f'"{tool_name(deed.tool)}" in task "{deed.task}"' if deed.tool else f'task "{deed.task}"'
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
    command = Undo(step.next_call, job, deed.tool, deed.arguments, deed.result)
    limit = Limit(timeout, Failure("timeout", f"Stopped at its deadline of {timeout:g} s."))
    step.start_call(e.CallStarted(team.id, command.call, "undo", deed.tool or "", index), command, limit)
