"""Tries several workers or models on one recorded task, each in a run of its own."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from chargehand.contracts import events as e
from chargehand.contracts.commands import TaskStatus
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import Budget
from chargehand.contracts.messages import Passage, Usage
from chargehand.contracts.plans import Proposal, TaskSpec
from chargehand.contracts.policies import ROOT, local, within
from chargehand.contracts.results import Waiting
from chargehand.contracts.values import digest
from chargehand.core import State
from chargehand.core.ledger import spent
from chargehand.judging.entrants import Entrant, enter
from chargehand.judging.sittings import Sitting
from chargehand.judging.staging import Stage, state_before
from chargehand.judging.stand_ins import calls_a_model, stand_in
from chargehand.store import Journal, Store
from chargehand.team.casting import Casting, Named
from chargehand.team.changes import outline
from chargehand.team.layout import Layout
from chargehand.team.session import Location, Session
from chargehand.team.supervisor import Supervisor
from chargehand.trace.metrics import is_work, verdict_on
from chargehand.trace.results import recorded_result
from chargehand.trace.tracing import trace_of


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


async def try_out(
    team: Supervisor,
    run: str,
    task: str,
    workers: Sequence[str] = (),
    models: Sequence[Named] = (),
    *,
    id: str | None = None,
    budget: Budget | None = None,
    allow_effects: bool = False,
    store: Location = None,
    progress: Callable[[str], None] = lambda line: None,
) -> Trials:
    """Each worker on each model, one after another, so that none slows the others. All are checked before any runs."""
    with Store(store) as opened:
        source = opened.open(run)
        state, seq = state_before(source, task)
        given = state.tasks[task]
        home, layout = state.team_of(given).worker, Layout(team, state.origin.folder, None, resuming=True)
        entrants = [
            (name, _enter(layout, state, home, name, model, budget, allow_effects))
            for name in dict.fromkeys(workers or [local(given.worker)])
            for model in (dict.fromkeys(models) if models and calls_a_model(layout, within(home, name)) else [None])
        ]
        sitting = Sitting(store, "trial", digest(run, state.nonce, task, seq), id)
        progress(f"{'Going on with c' if sitting.statuses else 'C'}omparison {sitting.id}.")
        sitting.begin()
        trials = []
        for name, entrant in entrants:
            label = " on ".join([name, *[each.name for each in [entrant.main_model] if each]])
            new = sitting.run_id(label, digest(run, state.nonce, task, seq, entrant.fingerprint))
            if new not in sitting.statuses:
                target = opened.create(new, entrant.team.name, source.values.get(given.packet)["objective"])
                Stage(source, state, given, target).write(within(home, name), _first(entrant, state))
                target.release()
                sitting.statuses[new] = "waiting"
            progress(f"Trying {label}.")
            await Session(team=entrant.team, budget=budget, model=entrant.model, store=store, engine="local").resume(
                new
            )
            trials.append(_trial(opened.open(new), task))
        if not any(each.status == "waiting" for each in trials):
            sitting.finish()
        objective = source.values.get(given.packet)["objective"]
        return Trials(sitting.id, task, objective, _trial(source, task), tuple(trials))


def _enter(
    layout: Layout, state: State, home: str, name: str, model: Named, budget: Budget | None, effects: bool
) -> Entrant:
    """A reply from the cache would cost nothing and take no time, so the cache is off."""
    team = stand_in(layout, home, name, other_model=model is not None, effects=effects)
    cut = Layout(team, state.origin.folder, None, resuming=True, cache=False)
    [top] = team.workers
    casting = Casting(model or state.origin.model, state.origin.default_model)
    return enter(cut, casting, state.root.budget, budget, recorded=Proposal((TaskSpec(ROOT, top.name),)))


def _first(entrant: Entrant, source: State) -> e.RunStarted:
    """It names no team, so that nothing takes it up with the whole one, whose supervisor would plan more."""
    was = source.origin
    origin = e.Origin(
        entrant.team.name,
        directory=was.directory,
        default_model=was.default_model,
        folder=was.folder,
        outline=outline(entrant.crew),
        cache=False,
        user=was.user,
    )
    return e.RunStarted("", "", entrant.policy, entrant.budget, origin)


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
