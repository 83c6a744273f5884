"""The world's own book of what tools and functions did, on whose word, and what was undone."""

from collections import Counter
from dataclasses import dataclass

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.core import State
from tests.simulation.scenario import Scenario
from tests.simulation.violation import require, under
from tests.simulation.world import Act


@dataclass
class Effect:
    task: str
    name: str
    arguments: object
    attempt: int
    known: str = "unknown"
    """What the journal says of it."""
    receipt: object = None


class Effects:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.undone: set[tuple[str, object]] = set()
        self._once: dict[int, Effect] = {}
        self._commands: dict[int, c.Call] = {}
        self._workers: dict[str, str] = {}
        self._requests: dict[str, e.Asked] = {}
        self._repeats_allowed: Counter[str] = Counter()
        self._cleared: set[str] = set()
        """Tasks for which a person has allowed a call in doubt to be made again."""
        self._approved: set[tuple[str, object]] = set()
        self._deeds: dict[tuple[str, object], int] = {}
        """By task and receipt, with the place of each in the order of doing."""
        self._returned: dict[str, object] = {}
        """What functions with a compensation have returned, which is a deed whatever the guardrails make of it."""
        self._last_undo: dict[str, int] = {}
        self._stopped: dict[str, str] = {}
        self._attempts: dict[str, int] = {}
        self._asked_in: dict[str, tuple[str, int]] = {}
        """For each helper, who first asked for it and in which attempt."""

    def started(self, started: e.CallStarted, command: c.Call) -> None:
        self._commands[command.call] = command
        if isinstance(command, c.Check | c.Route):
            return
        if not isinstance(command, c.Undo):
            self._workers[started.task], self._attempts[started.task] = command.job.worker, command.job.attempt
            return
        deed = (command.job.task, command.result)
        require(deed in self._deeds and deed not in self.undone, "undo", "nothing to undo in", command)
        place = self._deeds[deed]
        require(place <= self._last_undo.get(started.task, place), "undo", "out of order:", command)
        self._last_undo[started.task] = place

    def launched(self, command: c.Call, act: Act) -> None:
        job = command.job
        if isinstance(command, c.CallTool):
            # A fallback does the same thing as the tool that it stands in for.
            effect = Effect(job.task, command.tool.partition(">")[0], command.arguments, job.attempt)
            policy = self.scenario.tools[command.tool]
            require(not policy.approval or self.approved(command), "approval", command)
        elif isinstance(command, c.CallFunction):
            results = {id: value for id, value in job.results.items() if id != job.source}
            effect = Effect(job.task, job.worker, (job.packets[-1], job.item, results), job.attempt)
            policy = self.scenario.workers[job.worker]
        else:
            return
        if policy.effect == "once":
            self._check_once(effect, command)
            if act.has_effect:
                self._once[command.call] = effect

    def check_peers(self, event: e.AttemptStarted, state: State) -> None:
        """Work that a `once` function may have done goes to another worker only as a fallback or on a person's word."""
        task = state.tasks.get(event.task)
        if task is None or task.route is None or task.status != "running" or (task.id, None) in self._approved:
            return
        able = state.able(task)
        if task.id in self._cleared or (
            task.hops and any(task.worker in each.fallback for each in self.scenario.workers.values())
        ):
            return
        for effect in self._once.values():
            if effect.task.startswith(f"{task.id}/@"):
                continue  # A peer's part is not the task's whole work.
            doer = next((key for key in able if under(effect.name, (key,))), task.worker)
            again = under(effect.task, (task.id,)) or (task.late and f"worker:{effect.name}" in task.used_before)
            require(doer == task.worker or not again or self._knows(task), "once", task.worker, "follows", effect)

    def _knows(self, task) -> bool:
        """A worker that has itself done the work answers from its own record."""
        own = (each for each in self._once.values() if under(each.name, (task.worker,)))
        used = any(under(key, (f"worker:{task.worker}",)) for key in task.used_before)
        return used or any(under(each.task, (task.id,)) for each in own)

    def approved(self, command: c.CallTool) -> bool:
        return (command.job.task, command.arguments) in self._approved

    def recorded(self, event: e.Event, state: State) -> None:
        match event:
            case e.Asked():
                self._requests[event.request] = event
            case e.Answered(approved=True):
                request = self._requests[event.request]
                if request.kind == "unknown_outcome":
                    self._repeats_allowed[request.task] += 1
                    self._cleared.add(request.task)
                elif request.slot.startswith("approval:"):
                    edited = event.given.output if event.given else request.detail
                    self._approved.add((request.task, edited if request.tool else None))
            case e.Checked(outcome=rewritten) if rewritten and self._commands[event.call].point == "arguments":
                if (event.task, self._commands[event.call].subject.output) in self._approved:
                    self._approved.add((event.task, rewritten.output))
            case e.HelpAsked():
                self._asked_in.setdefault(event.helper, (event.task, self._attempts[event.task]))
            case e.ToolReturned():
                self._tool_returned(event)
            case e.FunctionReturned():
                self._function_returned(event)
            case e.CallFailed(unknown=False):
                self._learn(event.call, "raised", None)
            case e.TaskEnded():
                self._ended(event, state)
            case e.AttemptFailed():
                self._note_return(event.task)
                self._workers.pop(event.task, None)
            case e.Undone():
                self._undo(self._commands[event.call])
            case e.TeamStopped():
                self._stopped[event.task] = event.failure.kind
                self._last_undo.pop(event.task, None)
            case e.TasksReset():
                self._reset(event)

    def check_doubts(self, state: State) -> None:
        """An effect that the journal knows nothing of, as when a rollback cut it off, must be reported as such."""
        reported = {
            call.call for by_task in state.once.values() for calls in by_task.values() for call in calls.values()
        }
        for call, effect in self._once.items():
            settled = effect.task in self._cleared or effect.known != "unknown"
            require(settled or call in reported, "truth", "nothing tells of", effect)

    def _check_once(self, effect: Effect, command: c.Call) -> None:
        earlier = {call: each for call, each in self._once.items() if each.name == effect.name}
        same = [call for call, each in earlier.items() if each.arguments == effect.arguments]
        own = [call for call in same if earlier[call].task == effect.task]
        asked = self._repeats_allowed[effect.task]
        for call in own:
            require(earlier[call].known == "unknown" and asked, "once", command, "repeats", earlier[call])
            del self._once[call]
        if own:
            self._repeats_allowed[effect.task] -= 1
        elif same and "late" in effect.task and isinstance(command, c.CallTool):
            require(effect.task in self._cleared, "once", command, "repeats", earlier[same[-1]])
        elif any(each.task == effect.task and each.attempt < effect.attempt for each in earlier.values()):
            approved = (effect.task, effect.arguments if isinstance(command, c.CallTool) else None) in self._approved
            require(approved or effect.task in self._cleared, "once", command, "follows an earlier attempt's call")
        for each in earlier.values():
            mine, theirs = self._asked_in.get(effect.task), self._asked_in.get(each.task)
            if mine and theirs and mine[0] == theirs[0] and theirs[1] < mine[1]:
                approved = any(task == effect.task for task, _ in self._approved) or effect.task in self._cleared
                require(approved, "once", command, "follows what a peer did for an earlier attempt")

    def _learn(self, call: int, known: str, receipt: object) -> None:
        if effect := self._once.get(call):
            effect.known, effect.receipt = known, receipt

    def _reset(self, event: e.TasksReset) -> None:
        for team in event.reopened:
            self._stopped.pop(team, None)
        for call, effect in list(self._once.items()):
            if event.forgive and effect.known == "raised" and under(effect.task, event.fresh):
                del self._once[call]

    def _undo(self, command: c.Undo) -> None:
        self.undone.add(deed := (command.job.task, command.result))
        self._once = {call: each for call, each in self._once.items() if (each.task, each.receipt) != deed}

    def _tool_returned(self, event: e.ToolReturned) -> None:
        self._learn(event.call, event.ending, event.value)
        if event.ending == "returned" and self.scenario.tools[self._commands[event.call].tool].undo:
            self._deeds.setdefault((event.task, event.value), len(self._deeds))

    def _function_returned(self, event: e.FunctionReturned) -> None:
        self._learn(event.call, "returned", event.outcome.output)
        if self.scenario.workers[self._commands[event.call].job.worker].undo:
            self._returned[event.task] = event.outcome.output

    def _note_return(self, task: str) -> bool:
        output = self._returned.pop(task, None)
        if output is not None:
            self._deeds.setdefault((task, output), len(self._deeds))
        return output is not None

    def _ended(self, event: e.TaskEnded, state: State) -> None:
        worker = self._workers.pop(event.task, None)
        worker = None if self._note_return(event.task) else worker
        if event.status == "succeeded" and not event.reused and worker and self.scenario.workers[worker].undo:
            output = event.outcome.output
            if isinstance(output, str) and not output.startswith("message"):
                self._deeds.setdefault((event.task, output), len(self._deeds))
        cause, team = self._stopped.pop(event.task, None), state.tasks.get(event.task)
        if event.status == "succeeded" or team is None or team.kind != "team" or not team.ended:
            return
        gave_up = event.status == "failed" or not event.task
        if cause == "rolled_back" or (gave_up and state.rules(team).on_failure == "rollback" and self._owes(event)):
            left = {(deed.task, deed.result) for deed in state.deeds if deed.status == "left"}
            # What the task did before it was reassigned to this team is not the team's to undo.
            below = [deed for deed in self._deeds if under(deed[0], (team.id,)) and deed[0] != team.id]
            below = [deed for deed in below if not deed[0].startswith(f"{team.id}/@")]
            if not team.id and cause != "rolled_back":
                below = [deed for deed in below if not deed[0].startswith("@")]
            owed = [deed for deed in below if deed not in self.undone | left]
            require(not owed, "undo", repr(team.id), "ended without undoing", owed)

    def _owes(self, event: e.TaskEnded) -> bool:
        """A team that ran out of reviews with all its tasks done has an answer, and keeps what it did."""
        return event.failure.kind != "max_replans"
