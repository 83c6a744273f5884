"""What function workers say that they have spent. It can't be reserved, so a cap holds back only their next tasks."""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.policies import ROOT
from chargehand.core import ladder, ledger, subscriptions
from chargehand.core.state import TaskState
from chargehand.core.step import Step


def hear(step: Step, report: e.Spent) -> None:
    """The money is gone even if the call has since been stopped, or its task removed."""
    state = step.state
    flight = state.flights.get(report.call)
    if flight is not None and report.number <= flight.reports:
        return
    step.record(report if report.task in state.tasks else replace(report, task=ROOT))
    above = state.lineage(state.tasks.get(report.task, state.root))
    if report.usage.usd is None and any(each.budget and each.budget.usd is not None for each in above):
        step.warn(
            f'Worker "{report.worker}" reported a cost with no known price, which the cap in dollars leaves out. '
            "Give `task.spend` the `usd`, or cap tokens."
        )


def affordable(step: Step, task: TaskState) -> bool:
    """Whether a task of a worker that has reported may start. If not, it has been parked or has failed."""
    shortfall = ledger.used_up(step.state, task)
    if shortfall is None:
        return True
    if shortfall.owner.id == ROOT and not task.background:
        step.agenda.park(task, "spent", blocker=shortfall.failure)
    elif shortfall.owner.id == ROOT and not step.state.root.ended:
        subscriptions.wait_for_answer(step, task)
    else:
        ladder.fail(step, task, shortfall.failure)
    return False
