"""Tries several workers or models on one recorded task, each in a run of its own.

Writes the start of a run in which one recorded task stands just as it stood when it began.

Cuts a team down to the one worker that is tried on a task, and the teams above it.
"""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from chargehand.agent.schema import DIALECT
from chargehand.contracts import events as e
from chargehand.contracts.commands import TaskStatus
from chargehand.contracts.errors import ConfigError, Failure, suggest
from chargehand.contracts.limits import Budget
from chargehand.contracts.messages import Passage, Usage
from chargehand.contracts.plans import (
    Bundle,
    FanOutSpec,
    Outcome,
    Packet,
    PriorResult,
    Proposal,
    Ref,
    TaskSpec,
    Value,
    digest,
)
from chargehand.contracts.policies import ROOT, Policy, Verdict, local_name, qualify
from chargehand.contracts.results import Waiting
from chargehand.core import State, apply_event
from chargehand.core.jobs import is_user_written, item_of, neighbour_summaries, sources_of
from chargehand.core.limits.budget import spent
from chargehand.core.state import TaskState
from chargehand.judging.runner import Candidate, EvalSession, copy_with, make_candidate, side_effect_tools
from chargehand.runtime.launch import Launcher
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.inheritance import ModelSpec
from chargehand.spec.team import TeamDefinition
from chargehand.spec.worker import Worker
from chargehand.store import Journal, Store
from chargehand.store.database import StoreLocation
from chargehand.team.runs import TRIAL_SUFFIX
from chargehand.team.supervisor import Supervisor
from chargehand.trace.build import trace_of
from chargehand.trace.metrics import is_work, verdict_on
from chargehand.trace.result import recorded_result

_LEFT_OUT = Failure("left_out", "It is not part of the trial.")
_ASK = "It does more than read, and the recorded task may have done so already."


class Trial(Struct, frozen=True, kw_only=True):
    """How one worker did on the task."""

    run: str
    worker: str
    models: tuple[str, ...]
    """Those that it called."""
    status: TaskStatus
    output: Any
    error: Failure | None
    attempts: int
    failed_checks: int
    tool_calls: int
    evidence: tuple[Passage, ...]
    unchecked: bool
    usage: Usage
    seconds: float
    waiting: tuple[Waiting, ...]
    unmetered: tuple[str, ...] = ()
    """The workers whose spending `usage` leaves out."""


class Trials(Struct, frozen=True):
    id: str
    task: str
    objective: str
    recorded: Trial
    trials: tuple[Trial, ...]


async def run_trials(
    team: Supervisor,
    run: str,
    task: str,
    workers: Sequence[str] = (),
    models: Sequence[ModelSpec] = (),
    *,
    id: str | None = None,
    budget: Budget | None = None,
    allow_effects: bool = False,
    store: StoreLocation = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Trials:
    """Each worker on each model, one after another, so that none slows the others. All are checked before any runs."""
    with Store(store) as opened:
        source = opened.open(run)
        state, seq = state_before(source, task)
        given = state.tasks[task]
        home, layout = state.team_of(given).worker, TeamCompiler(team, state.origin.folder, None, resuming=True)
        candidates = [
            (name, *_prepare_trial(layout, state, home, name, model, budget, allow_effects))
            for name in dict.fromkeys(workers or [local_name(given.worker)])
            for model in (dict.fromkeys(models) if models and calls_a_model(layout, qualify(home, name)) else [None])
        ]
        session = EvalSession(store, "trial", digest(run, state.nonce, task, seq), id)
        progress(f"{'Going on with c' if session.statuses else 'C'}omparison {session.id}.")
        session.begin()
        trials = []
        for name, candidate, first in candidates:
            label = " on ".join([name, *[each.name for each in [candidate.main_model] if each]])
            new = session.run_id(label, digest(run, state.nonce, task, seq, candidate.fingerprint))
            if new not in session.statuses:
                target = opened.create(new, candidate.team.name, source.values.get(given.packet)["objective"])
                TaskReplay(source, state, given, target).write(qualify(home, name), first)
                target.release()
                session.statuses[new] = "waiting"
            progress(f"Trying {label}.")
            await Launcher(candidate.team, budget=budget, model=candidate.model, store=store, engine="local").resume(
                new
            )
            trials.append(_trial(opened.open(new), task))
        if not any(each.status == "waiting" for each in trials):
            session.finish()
        objective = source.values.get(given.packet)["objective"]
        return Trials(session.id, task, objective, _trial(source, task), tuple(trials))


def _prepare_trial(
    layout: TeamCompiler, state: State, home: str, name: str, model: ModelSpec, budget: Budget | None, effects: bool
) -> tuple[Candidate, e.RunStarted]:
    """Cuts the team down to the worker `name`, checks it, and builds the first event of its run.

    The cache is off, since a cached reply costs nothing and takes no time. The origin names no team file, so that
    `resume` can't take the run up with the whole team, whose supervisor would plan more.
    """
    team = substitute_worker(layout, home, name, other_model=model is not None, effects=effects)
    [top] = team.workers
    launcher = Launcher(team, model=model, budget=budget, cache=False)
    compilation = launcher.compile(origin=state.origin, recorded_plan=Proposal((TaskSpec(ROOT, top.name),)))
    candidate = make_candidate(launcher, compilation, state.root.budget)
    origin = launcher.origin(compilation.compiled, compilation.resolver, None)
    origin = replace(origin, directory=state.origin.directory, user=state.origin.user)
    return candidate, e.RunStarted("", "", candidate.policy, candidate.budget, origin)


def _trial(journal: Journal, id: str) -> Trial:
    trace = trace_of(journal)
    result = recorded_result(journal, trace.state)
    [task] = [each for each in result.tasks if each.id == id]
    spans = [each for each in trace.spans if each.task == id or each.task.startswith(f"{id}/")]
    own = [each for each in spans if each.task == id and each.kind in ("attempt", "team")]
    ended = trace.state.tasks[id].ended
    return Trial(
        run=journal.id,
        worker=task.worker,
        models=tuple(dict.fromkeys(each.name for each in spans if each.kind == "model")),
        status=task.status if ended or result.status != "waiting" else "waiting",
        output=task.output,
        error=task.error,
        attempts=task.attempts,
        failed_checks=sum(each.repairs + (verdict_on(each) == "failed_check") for each in spans if is_work(each)),
        tool_calls=sum(each.kind == "tool" for each in spans),
        evidence=task.evidence,
        unchecked=task.unchecked,
        usage=spent(trace.state.tasks[id]),
        seconds=round(sum(each.seconds for each in own), 3),
        waiting=() if ended else result.waiting,
        unmetered=tuple(sorted({each.worker for each in spans}.intersection(result.unmetered))),
    )


def state_before(journal: Journal, id: str) -> tuple[State, int]:
    """The run as it stood when the task's last attempt began, and the number of that event."""
    final, last = journal.load(), 0
    if (task := final.tasks.get(id)) is None or id == ROOT:
        known = [each.id for each in final.below(final.root) if each.role == "work"]
        raise ConfigError(f'Run "{journal.id}" has no task "{id}". {suggest(id, known[:2000])}')
    if task.role != "work":
        raise ConfigError(f'"{id}" is the supervisor\'s own. To try another model on it, run the goal with --model.')
    if any(each.origin.link is not None for each in final.self_and_ancestors(task)):
        raise ConfigError(f'Task "{id}" was set off by an event or a peer. Name a task of the plan.')
    if task.kind == "fan":
        raise ConfigError(f'Task "{id}" fans out. Name one of its items, such as "{id}[0]".')
    for seq, _, event in journal.records():
        if (
            isinstance(event, e.AttemptStarted) or (isinstance(event, e.TaskEnded) and event.reused)
        ) and event.task == id:
            last = seq
    if not last:
        raise ConfigError(
            f'Task "{id}" never started, so there is no record of what it was given. It is {task.status}.'
        )
    state = State()
    for seq, at, event in journal.records():
        apply_event(state, event, at)
        if seq == last:
            break
    return state, last


class TaskReplay:
    """The teams and fans above the task are rebuilt around it, so that its bounds come from the same code as before.

    The run keeps the source's nonce and the task its id. So its idempotency keys are the same too.
    """

    def __init__(self, source: Journal, state: State, task: TaskState, target: Journal) -> None:
        # The target learns the secrets that are read from the source, and so seals them again.
        source.values.redact = target.values.redact
        self._from, self._state, self._task, self._target = source.values.exact, state, task, target
        self._events: list[e.Event] = []
        self._calls = 0

    def write(self, worker: str, first: e.RunStarted) -> None:
        """`worker` is the key of the one that gets the task. Of `first`, the policy, budget and origin are kept."""
        state, task = self._state, self._task
        policy = Policy(
            workers=state.policy.workers | first.policy.workers, models=state.policy.models | first.policy.models
        )
        # What it is shown of its team's other work depends on the worker that has it now.
        around = neighbour_summaries(replace(state, policy=policy), replace(task, worker=worker))
        found = self._found(tainted=any(each.guard.taint for each in (task, *around)))
        self._events += [
            replace(first, nonce=state.nonce, goal=self._ref(state.root.packet), policy=policy, found=found),
            *map(e.RunSteered, state.notes),
            e.AttemptStarted(ROOT),
        ]
        for step in reversed([each for each in state.self_and_ancestors(task) if each.id and each.kind != "fan"]):
            if step is task:
                if not is_user_written(state, task):
                    # Tasks that follow a first plan count as a model's words, which are no evidence.
                    self._events.append(e.TasksAdded(task.team or ROOT, Proposal()))
                self._place(task, worker, around)
            else:
                self._place(step, step.worker, [])
                self._events.append(e.AttemptStarted(step.id))
        self._events.append(e.RunPaused())
        staged, now = State(), time.time()
        for event in self._events:
            apply_event(staged, event, now)
        self._target.commit(self._target.prepare(self._events, staged))
        self._target.flush()

    def _found(self, *, tainted: bool) -> tuple[PriorResult, ...]:
        """With no fingerprints, so that none is taken in place of running the task."""
        earlier = (self._state.tasks[id] for id in self._state.recalled)
        found = [
            PriorResult(each.id[1:], self._ref(each.packet), self._outcome(each.outcome) or Outcome())
            for each in earlier
        ]
        if tainted:
            # An empty result bears on no objective, so it is never shown.
            nothing = self._target.values.put(Packet(id="source", objective=""))
            found.append(PriorResult("source", nothing, Outcome(self._target.values.put("")), untrusted=True))
        return tuple(found)

    def _place(self, task: TaskState, worker: str, around: list[TaskState]) -> None:
        """Adds a task to its team, beside the ended ones whose results it is given."""
        state, team = self._state, task.team or ROOT
        own = task if task.index is None else state.tasks[task.parent or ROOT]
        given = {local_name(each.id): each for each in around if each.ended and each is not own}
        given |= sources_of(state, task) if task.spec.after else {}
        failed = {id for id, each in given.items() if each.status != "succeeded"}
        # A run must have the worker of each task that could be retried, and this one has no other.
        specs = [
            TaskSpec(id, worker if id in failed else each.worker, self._ref(each.packet), optional=id in failed)
            for id, each in given.items()
        ]
        takes_over = task.spec.packet is None and task.packet == state.team_of(task).packet
        spread = task.spec.spread and FanOutSpec("list", task.spec.spread.source)
        packet = None if takes_over else self._ref(task.packet)
        specs.append(
            replace(
                task.spec, worker=worker, packet=packet, spread=spread, capability="", replaces=None, optional=False
            )
        )
        self._events.append(e.TasksAdded(team, Proposal(tuple(specs))))
        for id, each in given.items():
            ended = e.TaskEnded(qualify(team, id), each.status, self._outcome(each.outcome), each.failure)
            self._events.append(replace(ended, reused=id not in failed, excused=id in failed))
        if task.index is not None:
            self._fan_out(own.id, task.index, self._target.values.put(self._from.get(item_of(state, task)[1])))

    def _fan_out(self, fan: str, index: int, item: Ref) -> None:
        """An item's id is its place, so the places before it are filled."""
        self._calls += 1
        self._events += [
            e.AttemptStarted(fan),
            e.CallStarted(fan, self._calls, "expand"),
            e.ItemsListed(fan, self._calls, (*["null"] * index, item)),
            e.FannedOut(fan, index + 1),
            *(e.TaskEnded(f"{fan}[{place}]", "cancelled", None, _LEFT_OUT, excused=True) for place in range(index)),
        ]

    def _outcome(self, outcome: Outcome | None) -> Outcome | None:
        if outcome is None:
            return None
        return replace(
            outcome, output=self._value(outcome.output), evidence=self._value(outcome.evidence), proposal=None
        )

    def _value(self, value: Value) -> Any:
        if isinstance(value, Bundle):
            return Bundle(tuple(map(self._value, value.values)), value.keys)
        return None if value is None else self._ref(value)

    def _ref(self, ref: Ref) -> Ref:
        return self._target.values.put(self._from.get(ref))


def substitute_worker(
    layout: TeamCompiler, team: str, name: str, *, other_model: bool, effects: bool
) -> TeamDefinition:
    """`team` is the key of the task's team in `layout`. Nothing in the result plans, reviews, answers or hands on."""
    if not isinstance(home := layout.definitions.get(team), TeamDefinition):
        raise ConfigError(f'The team no longer has the nested team "{team}". Name the right one with --team.')
    if (chosen := layout.definitions.get(key := qualify(team, name))) is None or "/" in name:
        known = [each.name for each in home.workers]
        raise ConfigError(f'Team "{home.name}" has no worker "{name}". {suggest(name, known)}')
    members = [each for at, each in layout.members.items() if at == key or at.startswith(f"{key}/")]
    if not effects and (once := next((each for each in members if each.only_once), None)):
        raise ConfigError(
            f'Worker "{once.key}" runs only once, and its effect would be real. Pass --allow-effects to run it.'
        )
    inner = _unpinned(chosen) if other_model else chosen
    if isinstance(inner, Worker):
        inner = copy_with(inner, fallback=(), fallback_models=(), on=(), peers=())
    if home.vote and inner.output is None and (ballot := layout.members[key].output):
        inner = copy_with(inner, output={"$schema": DIALECT, **ballot.schema})
    acts = () if effects else {tool for each in members for tool in side_effect_tools(each.tools)}
    while True:
        inner = _around(inner, layout.definitions[team], [_asking(acts)] if acts and team == ROOT else [])
        if team == ROOT:
            return copy_with(inner, name=f"{inner.name[:58]}{TRIAL_SUFFIX}", memory=False, _source=None)
        team = team.rpartition("/")[0]


def calls_a_model(layout: TeamCompiler, key: str) -> bool:
    return key not in layout.members or layout.members[key].kind in ("model", "team")


def _unpinned(definition: Worker | TeamDefinition) -> Worker | TeamDefinition:
    """A worker's own model would come before the one that is being tried."""
    inside = {} if isinstance(definition, Worker) else {"workers": tuple(map(_unpinned, definition.workers))}
    return copy_with(definition, model=None, tiers=(), fallback_models=(), **inside)


def _around(inner: Worker | TeamDefinition, team: Any, asking: list[Callable[..., Any]]) -> TeamDefinition:
    """It keeps the rules and the guardrails that it passes down. Its plan is never adopted."""
    guardrails = {
        point: chain for point, chain in (team.guardrails or {}).items() if point not in ("goal", "plan", "answer")
    }
    guardrails["arguments"] = (*guardrails.get("arguments", ()), *asking)
    cut: TeamDefinition = copy_with(
        team,
        workers=(inner,),
        plan=[{"id": "trial", "worker": inner.name, "objective": "The recorded task"}],
        guardrails=guardrails,
        supervise=False,
        approve_plan=False,
        vote=False,
        cite=False,
        output=None,
        routers=(),
        fallback_models=(),
        providers=None,
        strategy="one_for_one",
        on_failure="report",
    )
    return cut


def _asking(names: Collection[str]) -> Callable[..., Any]:
    async def trial(arguments: Any, tool: str) -> Verdict | None:
        return Verdict.ask(_ASK) if tool in names else None

    return trial
