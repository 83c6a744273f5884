"""The people around a run. They answer every request in the end, raise its budget, and intervene a few times."""

from chargehand.contracts import events as e
from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import Outcome
from chargehand.core import State
from chargehand.core.jobs import task_summaries
from tests.simulation.world import World

MOST_RERUNS = 6
"""A person who always asked for another go at a hopeless task would keep any run alive."""


class People:
    def __init__(self, world: World) -> None:
        self.world, self.dice = world, world.dice
        self.interventions_left = self.dice.pick(0, 0, 1, 2, 4)
        self._reruns = 0

    def answer(self, state: State, id: str) -> e.Event:
        dice, request = self.dice, state.requests.get(id)
        if request is None:
            return e.RequestAnswered(id, True)
        if dice.chance(0.05):
            return e.AnswerRefused(id, "Not valid.")
        self._reruns += request.kind in ("failure", "unknown_outcome", "undo_failed")
        if dice.chance(0.2) or (self._reruns > MOST_RERUNS and dice.chance(0.8)):
            return e.RequestAnswered(id, False, note=dice.pick("", "No."))
        if request.allowable and dice.chance(0.3):
            return e.RequestAnswered(id, True, for_run=True)
        supplies = dice.chance(0.9 if request.kind in ("question", "task") else 0.3)
        return e.RequestAnswered(id, True, self._given(state, request) if supplies else None)

    def intervene(self, state: State) -> e.Event:
        dice = self.dice
        self.interventions_left -= 1
        work = [task.id for task in state.tasks.values() if task.id and task.role == "work"]
        kind = dice.weighted({"retry": 4, "fork": 2, "rollback": 2, "cancel": 1, "steer": 1, "interrupt": 1})
        if kind == "fork" and work:
            return e.RunForked("earlier", dice.choice(work))
        if kind == "retry" and work and dice.chance(0.5):
            return e.RetryRequested((dice.choice(work),))
        events = {"rollback": e.RollbackRequested(), "cancel": e.CancelRequested(), "interrupt": e.RunInterrupted()}
        return e.RunSteered("Hurry.") if kind == "steer" else events.get(kind, e.RetryRequested())

    def resume(self, state: State) -> e.RunResumed:
        budget = state.root.budget
        if any(reason.kind == "budget" for reason in state.reasons) and self.dice.chance(0.9):
            caps = {name: cap * 3 for name in budget.__struct_fields__ if (cap := getattr(budget, name))}
            return e.RunResumed(budget=Budget(**caps))
        return e.RunResumed(state.policy, changes=("nothing much",)) if self.dice.chance(0.1) else e.RunResumed()

    def _given(self, state: State, request: e.RequestOpened) -> Outcome | None:
        task = state.tasks[request.task]
        if request.kind == "plan":
            return Outcome(proposal=self.world.scenario.plan(task.worker, task_summaries(state, task)))
        if request.kind == "approval" and request.tool:
            return Outcome(self.dice.pick("x", "y", "z"))
        if request.kind in ("approval", "undo_failed"):
            return None
        return self.world.outcome(self.world.message(30), 30)
