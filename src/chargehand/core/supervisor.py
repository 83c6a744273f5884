"""A supervisor's decisions, taken whenever none of its tasks is open: plan, review, escalate, answer.

Gets a team's results into one answer, through a tree of merges when they don't fit one prompt.

Takes the majority of a team whose workers were all given the same task.
"""

import math

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import TaskRole
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Bundle, Outcome, Proposal, Ref, ResultPart, Value, digest
from chargehand.contracts.policies import ANY, ROOT, GuardrailPoint, local_name, qualify
from chargehand.core.apply.table import failure_slot
from chargehand.core.attempt import guardrails
from chargehand.core.jobs import item_of, recalled_summaries
from chargehand.core.limits.budget import BYTES_PER_TOKEN, output_limit
from chargehand.core.recovery import at_most_once, restart, rollback
from chargehand.core.schedule import routing
from chargehand.core.schedule.fanout import bundle_outcomes, name_failures, task_limit_failure
from chargehand.core.state import State, SupervisorState, TaskState
from chargehand.core.step import Step, denial

PROMPT_TOKENS = 600
"""Room for the goal and the instructions. Where that or the bytes are a wrong guess, the capacity is halved."""
LEAST_CAPACITY = 512
MOST_ROUNDS = 16


def advance(step: Step, team: TaskState) -> None:
    supervisor = team.supervisor
    assert supervisor is not None
    if team.open or team.calls:
        return
    if supervisor.stopped is not None:
        _give_up(step, team, supervisor.stopped)
    elif supervisor.deciding is not None:
        _act_on(step, team, step.state.tasks[supervisor.deciding])
    elif not supervisor.planned and not team.guard.goal_cleared and "goal" in step.state.worker(team).checks:
        goal = _cleared(step, team, "goal", "", Outcome(team.packet))
        if goal is not None and isinstance(goal.output, str):
            step.emit(e.GoalCleared(team.id, goal.output))
    elif not supervisor.planned:
        _find_plan(step, team, supervisor)
    else:
        _conclude(step, team, supervisor)


def _find_plan(step: Step, team: TaskState, supervisor: SupervisorState) -> None:
    """The user's plan comes first, then the routers' choice of one worker for the whole goal, then the planner."""
    rules, routed = step.state.rules(team), supervisor.shortlist
    if given := rules.plan or (routed and routed.proposal):
        if (plan := _screened(step, team, given, "written")) and (plan := _approved(step, team, plan, "plan")):
            _adopt(step, team, plan)
    elif rules.routes_goal and routed is None:
        routing.route_goal(step, team)
    elif step.state.worker(team).models:
        _add_supervisor_task(step, team, "plan")
    else:
        message = f"No router could place the goal, and there is no model to plan it. {routed.reason if routed else ''}"
        step.emit(e.TeamStopped(team.id, Failure("routing", message.strip())))


def outputs(state: State, team: TaskState) -> Outcome:
    """A team's result where no model writes one: the outputs of the tasks that nothing depends on."""
    work = state.work(team)
    if state.rules(team).vote:
        return won if isinstance(won := majority(work), Outcome) else Outcome()
    if len(work) == 1 and (work[0].spec.packet is None or work[0].spec.capability == ANY):
        return work[0].outcome or Outcome()
    needed = {id for task in work for id in task.after}
    last = [task for task in work if task.id not in needed and task.outcome is not None]
    return bundle_outcomes(last, tuple(local_name(task.id) for task in last))


def partial_outcome(state: State, team: TaskState) -> Outcome | None:
    """What a team that has not finished can show. Nothing gets round a guardrail on its answer."""
    worker = state.worker(team)
    return None if worker.models or "answer" in worker.checks else outputs(state, team)


def _cleared(step: Step, team: TaskState, point: GuardrailPoint, name: str, subject: Outcome) -> Outcome | None:
    """For what no model of the team wrote, so that there is nobody to send it back to."""
    ruling = guardrails.apply_guardrails(step, team, point, name, subject)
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


def _add_supervisor_task(step: Step, team: TaskState, role: TaskRole, *, second_pass: bool = False) -> None:
    step.emit(e.SupervisorCalled(team.id, role, second_pass=second_pass))
    step.scheduler.mark(team.children[-1])


def _act_on(step: Step, team: TaskState, supervisor_task: TaskState) -> None:
    proposal = supervisor_task.outcome.proposal if supervisor_task.outcome else None
    if proposal is not None and proposal.specs:
        if (approved := _approved(step, team, proposal, supervisor_task.id)) is not None:
            _adopt(step, team, approved)
        return
    cause = supervisor_task.failure or Failure("invalid_output", "It proposed no tasks.")
    if supervisor_task.role == "plan" and (proposal is None or not recalled_summaries(step.state, team)):
        step.emit(e.TeamStopped(team.id, Failure(cause.kind, f"The supervisor could not plan: {cause.message}")))
        return
    if supervisor_task.failure is not None:
        step.emit(e.WarningIssued(f"The supervisor could not review the results: {cause.message}"))
    _adopt(step, team, Proposal())


def _approved(step: Step, team: TaskState, proposal: Proposal, name: str) -> Proposal | None:
    assert team.supervisor is not None
    if not step.state.rules(team).approve_plan:
        return proposal
    packets = guardrails.packets_of(proposal)
    answer = step.consult(team, f"plan:{team.retry.resets}:{name}", "plan", "Run this plan?", detail=packets)
    if answer is None:
        return None
    if answer.approved:
        edited = answer.given and answer.given.proposal
        return _screened(step, team, edited, f"edited:{name}") if edited else proposal
    if team.supervisor.planned:
        return Proposal()
    step.emit(e.TeamStopped(team.id, denial("the plan", answer)))
    return None


def _adopt(step: Step, team: TaskState, proposal: Proposal) -> None:
    state = step.state
    if failure := task_limit_failure(state, len(proposal.specs), background=team.origin.background):
        step.emit(e.TeamStopped(team.id, failure))
        return
    step.emit(e.TasksAdded(team.id, None if proposal is state.rules(team).plan else proposal))
    for spec in proposal.specs:
        step.scheduler.mark(id := qualify(team.id, spec.id))
        if spec.replaces is not None:
            earlier = state.tasks[qualify(team.id, spec.replaces)].dependents
            later = [state.tasks[each] for each in earlier if each in state.tasks]
            again = [each for each in later if each.end.replaced_by is None and each.status != "succeeded"]
            restart.reset_tasks(step, again, why=f'It now rests on "{id}".')


def _conclude(step: Step, team: TaskState, supervisor: SupervisorState) -> None:
    state = step.state
    rules, work = state.rules(team), state.work(team)
    supervised = bool(state.worker(team).models)
    missing = [
        task for task in work if task.status != "succeeded" and not task.end.excused and not task.end.replaced_by
    ]
    if not supervisor.merging:
        failures = sum(task.status == "failed" for task in work)
        news = (
            (missing and failures > supervisor.reviewed_failures)
            or supervisor.wants_review
            or len(state.notes) > supervisor.notes
        )
        if supervised and news and supervisor.reviews < rules.max_replans and not _stuck(supervisor, work):
            _add_supervisor_task(step, team, "review")
            return
        if supervised and supervisor.reviews < rules.max_replans and _second_pass(step, team, supervisor, work):
            return
        if rules.on_failure == "ask" and _escalate(step, team, missing):
            return
    failure = Failure("incomplete", name_failures(missing)) if missing else None
    if failure is None and team.id == ROOT:
        failure = at_most_once.failure_of(list(at_most_once.unmended_in_plan(state)))
    if failure is not None and rollback.pending_compensations(state, team):
        step.emit(e.TeamStopped(team.id, failure))
        return
    outcome: Outcome | Failure | None
    if supervised:
        outcome = advance_synthesis(step, team, supervisor)
    else:
        outcome = majority(work) if rules.vote else outputs(state, team)
        # Where all failed there is no answer to check, and a guardrail's verdict on that would hide the causes.
        if isinstance(outcome, Outcome) and state.worker(team).checks and (not failure or _says_something(outcome)):
            outcome = _cleared(step, team, "answer", digest(outcome.output), outcome)
    if isinstance(outcome, Failure):
        step.emit(e.TeamStopped(team.id, failure if failure and outcome.kind == "nothing" else outcome))
    elif outcome is not None:
        if supervisor.wants_review and failure is None:
            failure = Failure("max_replans", "The supervisor had more to plan, but its reviews ran out or stalled.")
        step.end(team, "failed" if failure else "succeeded", outcome, failure)


def _says_something(outcome: Outcome) -> bool:
    return bool(outcome.output.values) if isinstance(outcome.output, Bundle) else outcome.output is not None


def _second_pass(step: Step, team: TaskState, supervisor: SupervisorState, work: list[TaskState]) -> bool:
    """Has code compare what models said, and the supervisor look once at any conflict. Says whether to wait."""
    if (
        supervisor.second_pass
        or sum(1 + (task.kind == "fan") for task in work if task.outcome and task.outcome.said) < 2
    ):
        return False
    ruled = guardrails.verdict(step, team, None, f"conflicts:{len(work)}", Outcome())
    if ruled is not None and ruled.ruling == "send_back":
        _add_supervisor_task(step, team, "review", second_pass=True)
    return ruled is None or ruled.ruling == "send_back"


def _stuck(supervisor: SupervisorState, work: list[TaskState]) -> bool:
    """A review that brought nothing new is followed by one that is told to replan. After that, none is."""
    successes = len({task.spec.fingerprint for task in work if task.status == "succeeded"})
    return supervisor.stalled and successes == supervisor.reviewed_successes


def _escalate(step: Step, team: TaskState, missing: list[TaskState]) -> bool:
    """Puts each failed task to a person, and says whether the team must wait or has more to do."""
    for task in missing:
        if task.status != "failed" or task.failure is None:
            continue
        message = f'Task "{task.id}" failed: {task.failure.message} Approve to run it again, or answer with its output.'
        answer = step.consult(team, failure_slot(task), "failure", message, detail=task.packet, about=task.id)
        if answer is not None and answer.approved:
            if answer.given is None:
                restart.retry(step, [task])
            else:
                _take_given(step, team, task, answer.given)
            return True
    return bool(team.waits.requests)


def _take_given(step: Step, team: TaskState, task: TaskState, given: Outcome) -> None:
    """If the guardrails turn it down, the task fails anew, and so the person is asked again and told why."""
    point: GuardrailPoint = "answer" if step.state.worker(task).kind == "team" else "output"
    ruling = guardrails.apply_guardrails(step, team, point, failure_slot(task), given, about=task)
    if ruling is None:
        return
    restart.reset_tasks(step, [task], why="A person gave its output.")
    if isinstance(ruling, Outcome):
        step.end(task, "succeeded", ruling, reused=True)
    else:
        step.end(task, "failed", failure=ruling)


def _give_up(step: Step, team: TaskState, failure: Failure) -> None:
    if rollback.advance(step, team, everything=failure.kind == "rolled_back"):
        outcome = partial_outcome(step.state, team)
        cancelled = team.id == ROOT and failure.kind in ("cancelled", "rolled_back")
        if team.id == ROOT and failure.kind == "rolled_back":
            failure = rollback.verdict(step.state)
        step.end(team, "cancelled" if cancelled else "failed", outcome, failure)


def advance_synthesis(step: Step, team: TaskState, supervisor: SupervisorState) -> Outcome | Failure | None:
    """The answer once there is one. Until then, starts the next round and returns None."""
    state = step.state
    last_round = [state.tasks[id] for id in supervisor.merging]
    parts = [] if last_round else _results(state, team)
    capacity = supervisor.capacity if last_round else _capacity(state, team)
    for supervisor_task in last_round:
        if supervisor_task.outcome is not None and supervisor_task.role == "answer":
            return supervisor_task.outcome
        if supervisor_task.outcome is not None:
            parts.append(_part(supervisor_task.id, supervisor_task.outcome))
        elif supervisor_task.failure is not None and supervisor_task.failure.kind == "context":
            parts.extend(supervisor_task.origin.parts)
            capacity = min(capacity, sum(part.size for part in supervisor_task.origin.parts) // 2)
        elif supervisor_task.failure is not None and supervisor_task.failure.kind in ("blocked", "denied"):
            return supervisor_task.failure
        elif supervisor_task.failure is not None:
            return Failure(
                supervisor_task.failure.kind,
                f"The supervisor could not write the answer: {supervisor_task.failure.message}",
            )
    if not parts:
        return Failure("nothing", "No task gave a result.")
    if capacity < LEAST_CAPACITY or supervisor.merge_rounds >= MOST_ROUNDS:
        return Failure("context", "The results could not be merged into the model's context. They are all in `tasks`.")

    whole = len(parts) == 1 and not last_round
    groups = (tuple(parts),) if whole else _group(parts, capacity)
    step.emit(e.SupervisorCalled(team.id, "answer" if len(groups) == 1 else "merge", groups, capacity))
    for id in supervisor.merging:
        step.scheduler.mark(id)
    return None


def _capacity(state: State, team: TaskState) -> int:
    profile = state.model(team)[1]
    tokens = profile.context_tokens - output_limit(team, profile)
    return max(tokens - PROMPT_TOKENS, tokens // 2) * BYTES_PER_TOKEN


def _results(state: State, team: TaskState) -> list[ResultPart]:
    """What was recalled is no excuse for an answer where all the new work failed."""
    parts, work = [], state.work(team)
    for task in work:
        for each in state.work(task) if task.kind == "fan" and task.children else [task]:
            if each.outcome is not None and task.end.replaced_by is None and each.outcome.size:
                item = item_of(state, each)[1] if each.index is not None and not each.after else None
                parts.append(_part(each.id, each.outcome, each.packet, item))
    earlier = [_part(each.id, each.outcome, each.packet) for each in recalled_summaries(state, team) if each.outcome]
    return [*earlier, *parts] if parts or not work else []


def _part(id: str, outcome: Outcome, packet: Ref | None = None, item: Value = None) -> ResultPart:
    part = ResultPart(id, outcome.output, outcome.size, packet, item, evidence=outcome.evidence)
    return replace(part, unchecked=outcome.unchecked, from_code=not outcome.said)


def _group(parts: list[ResultPart], capacity: int) -> tuple[tuple[ResultPart, ...], ...]:
    groups: list[list[ResultPart]] = [[]]
    used = 0
    for part in parts:
        count = math.ceil(part.size / capacity)
        for index in range(count):
            piece = replace(part, size=part.size // count, piece=part.piece * count + index, pieces=part.pieces * count)
            if groups[-1] and used + piece.size > capacity:
                groups.append([])
                used = 0
            groups[-1].append(piece)
            used += piece.size
    return tuple(tuple(group) for group in groups)


def group_votes(voters: list[TaskState]) -> list[list[TaskState]]:
    """The voters that agree with each other, the largest group first."""
    by_gist: dict[str, list[TaskState]] = {}
    for voter in voters:
        if voter.status == "succeeded" and voter.outcome is not None:
            by_gist.setdefault(voter.outcome.gist or digest(voter.outcome.output), []).append(voter)
    return sorted(by_gist.values(), key=len, reverse=True)


def majority(voters: list[TaskState]) -> Outcome | Failure:
    """More than half of all the voters must agree, those that failed included."""
    groups = group_votes(voters)
    if groups and 2 * len(groups[0]) > len(voters):
        outcomes = [voter.outcome for voter in groups[0] if voter.outcome]
        evidence = tuple(each.evidence for each in outcomes if each.evidence)
        best = min(outcomes, key=lambda each: each.unchecked)
        return replace(best, evidence=Bundle(evidence) if evidence else None)
    split = " against ".join(", ".join(local_name(voter.id) for voter in group) for group in groups) or "no votes"
    failed = [voter for voter in voters if voter.status != "succeeded"]
    message = f"No answer has a majority of the {len(voters)} workers: {split}."
    return Failure("no_majority", f"{message} {name_failures(failed)}" if failed else message)
