"""An independent record of branches and loops: what each condition said, and what ran because of it."""

from collections import Counter

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.policies import qualify
from chargehand.core import State
from chargehand.core.invariants import require
from chargehand.core.state import TaskState
from tests.simulation.ids import under


class Flows:
    def __init__(self) -> None:
        self._slots: dict[int, str] = {}
        self._when: dict[str, bool] = {}
        """By task, what its `when` was last read as."""
        self._until: dict[str, bool] = {}
        """By a loop's last task, what `until` was read as in its latest output."""
        self._rounds: Counter[str] = Counter()

    def recorded(self, event: e.Event, state: State) -> None:
        match event:
            case e.CallStarted(kind="check") if event.name.startswith("condition:"):
                self._slots[event.call] = event.name
            case e.GuardrailsChecked(outcome=read) if read and (slot := self._slots.get(event.call)):
                source = slot.split(":", 3)[3]
                if under(source, (event.task,)) or not event.task:
                    self._until[source] = read.output == "true"
                else:
                    self._when[event.task] = read.output == "true"
            case e.ConditionMet():
                require(self._when.get(event.task), "branch", event.task, "was let through unread or false")
            case e.RoundEnded():
                require(self._until.get(event.task) is not event.again, "loop", event, "goes against its condition")
                self._rounds[event.task] += event.again
                if (task := state.tasks.get(event.task)) and task.spec.loop:
                    require(self._rounds[task.id] < task.spec.loop.max_rounds, "loop", task.id, "is past its `max`")
                    inner = (state.current_task(qualify(task.team, id)).id for id in task.spec.loop.tasks[:-1])
                    for id in inner if event.again else ():
                        del self._rounds[id]
            case e.TasksReset():
                for record in (self._when, self._until):
                    for id in [id for id in record if under(id, event.fresh)]:
                        del record[id]
                for id in list(self._rounds):
                    if event.forgive or (under(id, event.fresh) and id not in event.fresh):
                        del self._rounds[id]

    def started(self, command: c.Call, state: State) -> None:
        task = state.tasks.get(command.job.task)
        if isinstance(command, c.BuildPrompt | c.CallFunction) and task and task.status == "running":
            require(not _is_conditional(task) or self._when.get(task.id), "branch", task.id, "ran on no true `when`")

    def check_success(self, state: State, task: TaskState) -> None:
        """Each loop that a success rests on has met its condition, and each skip goes back to a false `when`."""
        if task.end.replaced_by is not None:
            return
        if task.unneeded and not task.spec.fixes:
            needed = (state.current_task(id) for id in task.after)
            skipped = self._when.get(task.id) is False or any(each.unneeded for each in needed)
            require(skipped, "branch", task.id, "was skipped for no reason")
        if task.status == "succeeded":
            repeats = task.spec.loop is not None and task.index is None
            require(not repeats or self._until.get(task.id), "loop", task.id, "succeeded on no true `until`")
            for child in state.work(task):
                self.check_success(state, child)


def _is_conditional(task: TaskState) -> bool:
    when, spread = task.spec.when, task.spec.spread
    return when is not None and (task.index is None or (bool(task.after) and spread.source == when.source))
