"""An independent record of finished calls, none of which may be made again until its task is run afresh."""

from collections import defaultdict

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.core.invariants import require
from tests.simulation.ids import under

WHOLE = "the whole task"
TURNED_DOWN = ("sent_back", "unsupported")
"""Only these may make a task do finished work again. A verifier that fails may not."""


class Repeats:
    def __init__(self) -> None:
        self._finished: dict[str, set[object]] = defaultdict(set)
        self._names: dict[int, object] = {}
        self._turn: dict[str, int] = {}

    def started(self, started: e.CallStarted, command: c.Call) -> None:
        if isinstance(command, c.Compensate):
            return
        name = self._names[command.call] = self._name(started, command)
        finished = self._finished[started.task]
        judges = isinstance(command, c.RunCheck) or command.job.draft is not None
        require(name not in finished and (judges or WHOLE not in finished), "repeat", command)

    def recorded(self, event: e.Event) -> None:
        if isinstance(event, e.TasksReset):
            for id in [id for id in self._finished if under(id, event.fresh)]:
                del self._finished[id]
        elif isinstance(event, e.GuardrailsChecked):
            self._finished[event.task].add(self._names[event.call])
        elif (
            isinstance(event, e.OutcomeJudged | e.AttemptFailed) and event.failure and event.failure.kind in TURNED_DOWN
        ):
            self._finished[event.task].discard(WHOLE)
        elif isinstance(
            event,
            e.PromptBuilt | e.ModelReplied | e.ToolReturned | e.FunctionReturned | e.ItemsListed | e.WorkersShortlisted,
        ):
            if isinstance(event, e.ModelReplied) and event.failure and event.failure.kind == "truncated":
                return  # Not finished: it may be asked again with more room.
            self._finished[event.task].add(WHOLE if getattr(event, "outcome", None) else self._names[event.call])
            if getattr(event, "uses", None):
                self._turn[event.task] = event.call

    def _name(self, started: e.CallStarted, command: c.Call) -> object:
        if isinstance(command, c.CallModel):
            return command.transcript
        if isinstance(command, c.CallTool):
            return self._turn[started.task], started.use
        if isinstance(command, c.RunCheck):
            return started.name
        if isinstance(command, c.Route):
            return started.kind, command.goal
        return started.kind, (command.job.attempt, command.job.draft) if isinstance(command, c.BuildPrompt) else 0
