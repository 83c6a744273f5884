"""A supervisor's decisions, taken whenever none of its tasks is open: plan, review, escalate, answer."""

from chargehand.contracts import events as e
from chargehand.contracts.commands import Role
from chargehand.contracts.errors import Failure
from chargehand.contracts.guardrails import Point
from chargehand.contracts.plans import Outcome, Proposal
from chargehand.contracts.policies import ANY, ROOT, local, within
from chargehand.contracts.values import Bundle, digest
from chargehand.core import checks, once, rewind, rollback, routing, synthesis, votes
from chargehand.core.fans import bundled, name_failures, too_many
from chargehand.core.jobs import recalled
from chargehand.core.state import State, TaskState, Team
from chargehand.core.step import Step, denial
from chargehand.core.table import failure_slot


def advance(step: Step, team: TaskState) -> None:
    lead = team.lead
    assert lead is not None
    if team.open or team.calls:
        return
    if lead.stopped is not None:
        _give_up(step, team, lead.stopped)
    elif lead.deciding is not None:
        _act_on(step, team, step.state.tasks[lead.deciding])
    elif not lead.planned and not team.goal_cleared and "goal" in step.state.worker(team).checks:
        goal = _cleared(step, team, "goal", "", Outcome(team.packet))
        if goal is not None and isinstance(goal.output, str):
            step.emit(e.GoalCleared(team.id, goal.output))
    elif not lead.planned:
        _find_plan(step, team, lead)
    else:
        _conclude(step, team, lead)


def _find_plan(step: Step, team: TaskState, lead: Team) -> None:
    """The user's plan comes first, then the routers' choice of one worker for the whole goal, then the planner."""
    rules, routed = step.state.rules(team), lead.shortlist
    if given := rules.plan or (routed and routed.proposal):
        if (plan := _screened(step, team, given, "written")) and (plan := _approved(step, team, plan, "plan")):
            _adopt(step, team, plan)
    elif rules.routes_goal and routed is None:
        routing.ask_about_goal(step, team)
    elif step.state.worker(team).models:
        _add_duty(step, team, "plan")
    else:
        message = f"No router could place the goal, and there is no model to plan it. {routed.reason if routed else ''}"
        step.emit(e.TeamStopped(team.id, Failure("routing", message.strip())))


def outputs(state: State, team: TaskState) -> Outcome:
    """A team's result where no model writes one: the outputs of the tasks that nothing depends on."""
    work = state.work(team)
    if state.rules(team).vote:
        return won if isinstance(won := votes.majority(work), Outcome) else Outcome()
    if len(work) == 1 and (work[0].spec.packet is None or work[0].spec.capability == ANY):
        return work[0].outcome or Outcome()
    needed = {id for task in work for id in task.after}
    last = [task for task in work if task.id not in needed and task.outcome is not None]
    return bundled(last, tuple(local(task.id) for task in last))


def so_far(state: State, team: TaskState) -> Outcome | None:
    """What a team that has not finished can show. Nothing gets round a guardrail on its answer."""
    worker = state.worker(team)
    return None if worker.models or "answer" in worker.checks else outputs(state, team)


def _cleared(step: Step, team: TaskState, point: Point, name: str, subject: Outcome) -> Outcome | None:
    """For what no model of the team wrote, so that there is nobody to send it back to."""
    ruling = checks.cleared(step, team, point, name, subject)
    if isinstance(ruling, Failure):
        kind = "blocked" if ruling.kind == "sent_back" else ruling.kind
        step.emit(e.TeamStopped(team.id, Failure(kind, ruling.message)))
        return None
    return ruling


def _screened(step: Step, team: TaskState, proposal: Proposal, name: str) -> Proposal | None:
    if not proposal.specs or proposal.specs[0].packet is None:
        return proposal
    cleared = _cleared(step, team, "plan", name, Outcome(proposal=proposal))
    return cleared.proposal if cleared else None


def _add_duty(step: Step, team: TaskState, role: Role, *, second_pass: bool = False) -> None:
    step.emit(e.DutyAdded(team.id, role, second_pass=second_pass))
    step.agenda.mark(team.children[-1])


def _act_on(step: Step, team: TaskState, duty: TaskState) -> None:
    proposal = duty.outcome.proposal if duty.outcome else None
    if proposal is not None and proposal.specs:
        if (approved := _approved(step, team, proposal, duty.id)) is not None:
            _adopt(step, team, approved)
        return
    cause = duty.failure or Failure("invalid_output", "It proposed no tasks.")
    if duty.role == "plan" and (proposal is None or not recalled(step.state, team)):
        step.emit(e.TeamStopped(team.id, Failure(cause.kind, f"The supervisor could not plan: {cause.message}")))
        return
    if duty.failure is not None:
        step.emit(e.Warned(f"The supervisor could not review the results: {cause.message}"))
    _adopt(step, team, Proposal())


def _approved(step: Step, team: TaskState, proposal: Proposal, name: str) -> Proposal | None:
    assert team.lead is not None
    if not step.state.rules(team).approve_plan:
        return proposal
    packets = checks.packets_of(proposal)
    answer = step.consult(team, f"plan:{team.resets}:{name}", "plan", "Run this plan?", detail=packets)
    if answer is None:
        return None
    if answer.approved:
        edited = answer.given and answer.given.proposal
        return _screened(step, team, edited, f"edited:{name}") if edited else proposal
    if team.lead.planned:
        return Proposal()
    step.emit(e.TeamStopped(team.id, denial("the plan", answer)))
    return None


def _adopt(step: Step, team: TaskState, proposal: Proposal) -> None:
    state = step.state
    if failure := too_many(state, len(proposal.specs), background=team.background):
        step.emit(e.TeamStopped(team.id, failure))
        return
    step.emit(e.TasksAdded(team.id, None if proposal is state.rules(team).plan else proposal))
    for spec in proposal.specs:
        step.agenda.mark(id := within(team.id, spec.id))
        if spec.replaces is not None:
            earlier = state.tasks[within(team.id, spec.replaces)].dependents
            later = [state.tasks[each] for each in earlier if each in state.tasks]
            again = [each for each in later if each.replaced_by is None and each.status != "succeeded"]
            rewind.rewind(step, again, why=f'It now rests on "{id}".')


def _conclude(step: Step, team: TaskState, lead: Team) -> None:
    state = step.state
    rules, work = state.rules(team), state.work(team)
    supervised = bool(state.worker(team).models)
    missing = [task for task in work if task.status != "succeeded" and not task.excused and not task.replaced_by]
    if not lead.merging:
        failures = sum(task.status == "failed" for task in work)
        news = (missing and failures > lead.reviewed_failures) or lead.wants_review or len(state.notes) > lead.notes
        if supervised and news and lead.reviews < rules.max_replans and not _stuck(lead, work):
            _add_duty(step, team, "review")
            return
        if supervised and lead.reviews < rules.max_replans and _second_pass(step, team, lead, work):
            return
        if rules.on_failure == "ask" and _escalate(step, team, missing):
            return
    failure = Failure("incomplete", name_failures(missing)) if missing else None
    if failure is None and team.id == ROOT:
        failure = once.failure_of(list(once.unmended_in_plan(state)))
    if failure is not None and rollback.deeds_to_undo(state, team):
        step.emit(e.TeamStopped(team.id, failure))
        return
    outcome: Outcome | Failure | None
    if supervised:
        outcome = synthesis.advance(step, team, lead)
    else:
        outcome = votes.majority(work) if rules.vote else outputs(state, team)
        # Where all failed there is no answer to check, and a guardrail's verdict on that would hide the causes.
        if isinstance(outcome, Outcome) and state.worker(team).checks and (not failure or _says_something(outcome)):
            outcome = _cleared(step, team, "answer", digest(outcome.output), outcome)
    if isinstance(outcome, Failure):
        step.emit(e.TeamStopped(team.id, failure if failure and outcome.kind == "nothing" else outcome))
    elif outcome is not None:
        if lead.wants_review and failure is None:
            failure = Failure("max_replans", "The supervisor had more to plan, but its reviews ran out or stalled.")
        step.end(team, "failed" if failure else "succeeded", outcome, failure)


def _says_something(outcome: Outcome) -> bool:
    return bool(outcome.output.values) if isinstance(outcome.output, Bundle) else outcome.output is not None


def _second_pass(step: Step, team: TaskState, lead: Team, work: list[TaskState]) -> bool:
    """Has code compare what models said, and the supervisor look once at any conflict. Says whether to wait."""
    if lead.second_pass or sum(1 + (task.kind == "fan") for task in work if task.outcome and task.outcome.said) < 2:
        return False
    ruled = checks.verdict(step, team, None, f"conflicts:{len(work)}", Outcome())
    if ruled is not None and ruled.ruling == "send_back":
        _add_duty(step, team, "review", second_pass=True)
    return ruled is None or ruled.ruling == "send_back"


def _stuck(lead: Team, work: list[TaskState]) -> bool:
    """A review that brought nothing new is followed by one that is told to replan. After that, none is."""
    successes = len({task.spec.fingerprint for task in work if task.status == "succeeded"})
    return lead.stalled and successes == lead.reviewed_successes


def _escalate(step: Step, team: TaskState, missing: list[TaskState]) -> bool:
    """Puts each failed task to a person, and says whether the team must wait or has more to do."""
    for task in missing:
        if task.status != "failed" or task.failure is None:
            continue
        message = f'Task "{task.id}" failed: {task.failure.message} Approve to run it again, or answer with its output.'
        answer = step.consult(team, failure_slot(task), "failure", message, detail=task.packet, about=task.id)
        if answer is not None and answer.approved:
            if answer.given is None:
                rewind.retry(step, [task])
            else:
                _take_given(step, team, task, answer.given)
            return True
    return bool(team.requests)


def _take_given(step: Step, team: TaskState, task: TaskState, given: Outcome) -> None:
    """If the guardrails turn it down, the task fails anew, and so the person is asked again and told why."""
    point: Point = "answer" if step.state.worker(task).kind == "team" else "output"
    ruling = checks.cleared(step, team, point, failure_slot(task), given, about=task)
    if ruling is None:
        return
    rewind.rewind(step, [task], why="A person gave its output.")
    if isinstance(ruling, Outcome):
        step.end(task, "succeeded", ruling, reused=True)
    else:
        step.end(task, "failed", failure=ruling)


def _give_up(step: Step, team: TaskState, failure: Failure) -> None:
    if rollback.advance(step, team, everything=failure.kind == "rolled_back"):
        outcome = so_far(step.state, team)
        cancelled = team.id == ROOT and failure.kind in ("cancelled", "rolled_back")
        if team.id == ROOT and failure.kind == "rolled_back":
            failure = rollback.verdict(step.state)
        step.end(team, "cancelled" if cancelled else "failed", outcome, failure)
