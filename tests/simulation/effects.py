"""An independent record of what tools and functions did, with whose approval, and what was undone."""

from collections import Counter
from dataclasses import dataclass

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.policies import qualify
from chargehand.core import State
from chargehand.core.invariants import require
from chargehand.core.recovery import rollback
from tests.simulation.ids import under
from tests.simulation.scenario import Scenario
from tests.simulation.world import Act


@dataclass
class Effect:
    task: str
    name: str
    arguments: object
    attempt: int
    planned: bool = False
    """A model planned its task."""
    key: str = ""
    tool: bool = False
    resolved: bool = False
    moved: bool = False
    """Another task has taken its work over."""
    past: bool = False
    """Its task's loop has since begun another round."""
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
        self._requests: dict[str, e.RequestOpened] = {}
        self._repeats_allowed: Counter[str] = Counter()
        """By task, the approvals of a call that the person was told would repeat another."""
        self._doubts_cleared: set[int] = set()
        self._turn: dict[str, int] = {}
        self._shown: dict[str, dict[int, tuple[int, int]]] = {}
        """By task, the `once` calls that its current transcript has made or been answered with, and where."""
        self._settled: set[int] = set()
        """Calls in doubt that a person has confirmed, or that have been made again."""
        self._holders: dict[int, str] = {}
        """The task that has taken over each call of a task that was replaced or removed."""
        self._standing: set[str] = set()
        """The tasks that have succeeded, and have not been started afresh."""
        self._undone_whole: set[str] = set()
        self._deciding: set[str] = set()
        self._planned: set[str] = set()
        self._cleared: set[str] = set()
        """Tasks for which a person has allowed a call in doubt to be made again."""
        self._approved: set[tuple[str, object]] = set()
        self._compensations: dict[tuple[str, object], int] = {}
        """By task and receipt, with the place of each in the order of doing."""
        self._returned: dict[str, object] = {}
        """What functions with a compensation have returned, which is an effect whatever the guardrails make of it."""
        self._last_undo: dict[str, int] = {}
        self._repeating = False
        self._stopped: dict[str, str] = {}
        self._attempts: dict[str, int] = {}
        self._asked_in: dict[str, tuple[str, int]] = {}
        """For each helper, who first asked for it and in which attempt."""

    def started(self, started: e.CallStarted, command: c.Call) -> None:
        self._commands[command.call] = command
        if isinstance(command, c.RunCheck | c.Route):
            return
        if isinstance(command, c.BuildPrompt) and command.job.draft is None:
            self._shown[started.task] = {}
        if isinstance(command, c.BuildPrompt | c.CallModel):
            self._turn[started.task] = command.call
        elif isinstance(command, c.CallTool):
            self._shown[started.task][command.call] = (self._turn[started.task], started.use)
        if command.job.role == "summary":  # It borrows a worker's model, and does none of that worker's work.
            return
        if not isinstance(command, c.Compensate):
            self._workers[started.task], self._attempts[started.task] = command.job.worker, command.job.attempt
            return
        compensation = (command.job.task, command.result)
        require(
            compensation in self._compensations and compensation not in self.undone,
            "undo",
            "nothing to undo in",
            command,
        )
        place = self._compensations[compensation]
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
            effect.planned, effect.key = under(job.task, tuple(self._planned)), job.key
            effect.tool = isinstance(command, c.CallTool)
            self._check_once(effect, command, repeatable=effect.tool and policy.repeatable)
            if act.has_effect:
                self._once[command.call] = effect

    def check_peers(self, event: e.AttemptStarted, state: State) -> None:
        """Work that a `once` function may have done goes to another worker only as a fallback or with approval."""
        task = state.tasks.get(event.task)
        if (
            task is None
            or task.assignment.route is None
            or task.status != "running"
            or (task.id, None) in self._approved
        ):
            return
        able = state.capable_workers(task)
        if task.id in self._cleared or (
            task.assignment.hops and any(task.worker in each.fallback for each in self.scenario.workers.values())
        ):
            return
        for effect in self._once.values():
            if effect.task.startswith(f"{task.id}/@"):
                continue  # A peer's part is not the task's whole work.
            doer = next((key for key in able if under(effect.name, (key,))), task.worker)
            again = under(effect.task, (task.id,)) or (
                task.origin.late and f"worker:{effect.name}" in task.origin.used_before
            )
            require(doer == task.worker or not again or self._knows(task), "once", task.worker, "follows", effect)

    def _knows(self, task) -> bool:
        """A worker that has itself done the work answers from its own record."""
        own = (each for each in self._once.values() if under(each.name, (task.worker,)))
        used = any(under(key, (f"worker:{task.worker}",)) for key in task.origin.used_before)
        return used or any(under(each.task, (task.id,)) for each in own)

    def approved(self, command: c.CallTool | c.CallFunction) -> bool:
        return (command.job.task, command.arguments if isinstance(command, c.CallTool) else None) in self._approved

    def _approve(self, request: e.RequestOpened, answer: e.RequestAnswered) -> None:
        if request.kind == "unknown_outcome":
            self._doubt_answered(request, answer)
        elif request.kind == "failure" and answer.given:
            self._mend(each for each in self._once.values() if under(each.task, (request.about,)))
        elif request.slot.startswith("approval:"):
            self._repeats_allowed[request.task] += "exactly this call" in request.message
            edited = answer.given.output if answer.given else request.detail
            self._approved.add((request.task, edited if request.tool else None))

    def _note_planner(self, event: e.Event) -> None:
        match event:
            case e.HelperAdded():
                self._asked_in.setdefault(event.helper, (event.task, self._attempts[event.task]))
                if self.scenario.workers[self._workers[event.task]].kind == "model":
                    self._planned.add(event.helper)
            case e.SupervisorCalled(role="plan" | "review"):
                self._deciding.add(event.task)
            case e.TasksAdded() if event.task in self._deciding:
                self._planned.update(qualify(event.task, spec.id) for spec in event.proposal.specs)

    def recorded(self, event: e.Event, state: State) -> None:
        self._note_planner(event)
        match event:
            case e.RequestOpened():
                self._requests[event.request] = event
            case e.RequestAnswered(approved=True):
                self._approve(self._requests[event.request], event)
            case e.GuardrailsChecked(outcome=rewritten) if (
                rewritten and self._commands[event.call].point == "arguments"
            ):
                if (event.task, self._commands[event.call].subject.output) in self._approved:
                    self._approved.add((event.task, rewritten.output))
            case e.Replayed():
                self._check_replay(event, state)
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
            case e.CompensationReturned():
                self.undo(self._commands[event.call])
            case e.TeamStopped():
                self._stopped[event.task] = event.failure.kind
                self._last_undo.pop(event.task, None)
            case e.RoundEnded(again=True):
                self._repeating = True
            case e.TasksReset():
                self._reset(event)

    def check_doubts(self, state: State) -> None:
        """An effect that the journal knows nothing of, as when a rollback cut it off, must be reported as such."""
        for call, effect in self._once.items():
            settled = call in self._doubts_cleared or effect.known != "unknown"
            require(settled or call in state.once_calls, "truth", "nothing tells of", effect)

    def check_verdict(self, state: State) -> None:
        """What an ended run says of itself, against what was done."""
        if (failure := rollback.failure_now(state)) and failure.kind == "rolled_back":
            whole = tuple(task for task, _ in self.undone if task in self._undone_whole)
            left = [each for call, each in self._once.items() if call not in self._doubts_cleared and not each.resolved]
            left = [each for each in left if not under(each.task, whole)]
            left += (compensation for compensation in self._compensations if compensation not in self.undone)
            require(not left, "undo", "said to be rolled back, with", left)
        for effect in self._once.values() if state.status == "succeeded" else ():
            if effect.tool and effect.known == "raised" and not effect.resolved:
                require(effect.moved, "raised", "succeeded in spite of", effect)

    def _doubt_answered(self, request: e.RequestOpened, answer: e.RequestAnswered) -> None:
        call = int(request.slot.rpartition(":")[2])
        self._cleared.add(request.task)
        if answer.given is None:
            self._doubts_cleared.add(call)
        elif (effect := self._once.get(call)) is not None and effect.known == "unknown":
            self._learn(call, "returned", answer.given.output)
        if answer.given is not None and self._has_undo(self._commands[call]) and call not in self._settled:
            self._compensations.setdefault(
                (self._commands[call].job.task, answer.given.output), len(self._compensations)
            )
            self._settled.add(call)

    def _has_undo(self, command: c.Call) -> bool:
        scenario = self.scenario
        return (
            scenario.tools[command.tool] if isinstance(command, c.CallTool) else scenario.workers[command.job.worker]
        ).undo

    def _check_replay(self, event: e.Replayed, state: State) -> None:
        """The record answers a transcript once, and only for its own task's work."""
        made = self._commands[event.call]
        if isinstance(made, c.CallTool):
            place = (self._turn[event.task], event.use)
            first = self._shown[event.task].setdefault(event.call, place)
            require(first == place, "stale", event, "answers a call that was made anew")
        if event.task not in (made.job.task, self._holders.get(event.call)):
            self._holders[event.call] = event.task
            replaced = tuple(id for id, task in state.tasks.items() if task.end.replaced_by or task.helping)
            require(
                made.job.task not in self._standing or under(made.job.task, replaced),
                "stale",
                event,
                "takes from",
                made,
            )
            if effect := self._once.get(event.call):
                effect.moved = True

    def _check_once(self, effect: Effect, command: c.Call, *, repeatable: bool) -> None:
        earlier = {call: each for call, each in self._once.items() if each.name == effect.name}
        same = {call: each for call, each in earlier.items() if each.arguments == effect.arguments}
        own = [each for each in same.values() if each.task == effect.task]
        done = (each.key for each in own if each.known == "returned")
        again = [call for call in same if call in self._doubts_cleared]
        require(again or not effect.tool or effect.key not in done, "keys", command, "has an earlier effect's key")
        if again:
            del self._once[again[0]]
            self._settled.add(again[0])
        elif repeatable:
            unseen = (call for call, each in same.items() if each in own and call not in self._shown[effect.task])
            require(
                all(same[call].known != "unknown" for call in unseen) or effect.task in self._cleared, "once", command
            )
            return
        elif own or any(each.planned or effect.planned for each in same.values()):
            allowed = self._repeats_allowed[effect.task] or effect.task in self._cleared
            require(allowed, "once", command, "repeats", list(same.values())[-1])
            self._repeats_allowed[effect.task] -= bool(self._repeats_allowed[effect.task] and effect.tool)
        elif any(
            each.task == effect.task and each.attempt < effect.attempt and not each.past for each in earlier.values()
        ):
            approved = (effect.task, effect.arguments if effect.tool else None) in self._approved
            require(approved or effect.task in self._cleared, "once", command, "follows an earlier attempt's call")
        for each in earlier.values():
            mine, theirs = self._asked_in.get(effect.task), self._asked_in.get(each.task)
            if mine and theirs and mine[0] == theirs[0] and theirs[1] < mine[1]:
                approved = any(task == effect.task for task, _ in self._approved) or effect.task in self._cleared
                require(approved, "once", command, "follows what a peer did for an earlier attempt")

    def _learn(self, call: int, known: str, receipt: object) -> None:
        if effect := self._once.get(call):
            effect.known, effect.receipt = known, receipt
            if known == "returned":
                self._mend(each for each in self._once.values() if each.name == effect.name)

    def _mend(self, effects) -> None:
        for effect in effects:
            effect.resolved |= effect.known == "raised"

    def _reset(self, event: e.TasksReset) -> None:
        self._standing = {id for id in self._standing if not under(id, event.fresh) and id not in event.reopened}
        self._deciding = {id for id in self._deciding if not under(id, event.fresh)}
        self._planned = {id for id in self._planned if not under(id, event.fresh) or id in event.fresh}
        for team in event.reopened:
            self._stopped.pop(team, None)
        repeating, self._repeating = self._repeating, False
        for call, effect in list(self._once.items()):
            effect.past |= repeating and under(effect.task, event.fresh)
            if event.forgive and effect.known == "raised" and (effect.moved or under(effect.task, event.fresh)):
                del self._once[call]

    def undo(self, command: c.Compensate) -> None:
        """By this run or, for an effect that they share, by another."""
        self._undone_whole.update([command.job.task] if command.tool is None else [])
        self.undone.add(compensation := (command.job.task, command.result))
        self._once = {call: each for call, each in self._once.items() if (each.task, each.receipt) != compensation}

    def _tool_returned(self, event: e.ToolReturned) -> None:
        self._learn(event.call, event.ending, event.value)
        if event.ending == "returned" and self.scenario.tools[self._commands[event.call].tool].undo:
            self._compensations.setdefault((event.task, event.value), len(self._compensations))

    def _function_returned(self, event: e.FunctionReturned) -> None:
        self._learn(event.call, "returned", event.outcome.output)
        if self.scenario.workers[self._commands[event.call].job.worker].undo:
            self._returned[event.task] = event.outcome.output

    def _note_return(self, task: str) -> bool:
        output = self._returned.pop(task, None)
        if output is not None:
            self._compensations.setdefault((task, output), len(self._compensations))
        return output is not None

    def _ended(self, event: e.TaskEnded, state: State) -> None:
        self._standing.update([event.task] if event.status == "succeeded" else [])
        worker = self._workers.pop(event.task, None)
        worker = None if self._note_return(event.task) else worker
        if event.status == "succeeded" and not event.reused and worker and self.scenario.workers[worker].undo:
            output = event.outcome.output
            if isinstance(output, str) and not output.startswith("message"):
                self._compensations.setdefault((event.task, output), len(self._compensations))
        cause, team = self._stopped.pop(event.task, None), state.tasks.get(event.task)
        if event.status == "succeeded" or team is None or team.kind != "team" or not team.ended:
            return
        gave_up = event.status == "failed" or not event.task
        if cause == "rolled_back" or (gave_up and state.rules(team).on_failure == "rollback" and self._owes(event)):
            left = {
                (compensation.task, compensation.result)
                for compensation in state.compensations
                if compensation.status == "left"
            }
            # What the task did before it was reassigned to this team is not the team's to undo.
            below = [
                compensation
                for compensation in self._compensations
                if under(compensation[0], (team.id,)) and compensation[0] != team.id
            ]
            below = [compensation for compensation in below if not compensation[0].startswith(f"{team.id}/@")]
            if not team.id and cause != "rolled_back":
                below = [compensation for compensation in below if not compensation[0].startswith("@")]
            owed = [compensation for compensation in below if compensation not in self.undone | left]
            require(not owed, "undo", repr(team.id), "ended without undoing", owed)

    def _owes(self, event: e.TaskEnded) -> bool:
        """A team that ran out of reviews with all its tasks done has an answer, and keeps what it did."""
        return event.failure.kind != "max_replans"
