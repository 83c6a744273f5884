"""An independent record of what guardrails and verifiers let through. Nothing else may be acted on."""

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.plans import Bundle
from chargehand.core import State
from chargehand.core.invariants import require
from tests.simulation.scenario import Scenario


class Guardrails:
    def __init__(self, scenario: Scenario) -> None:
        self.workers = scenario.workers
        self._calls: dict[int, tuple[str, c.Call]] = {}
        self._passed: set[tuple] = set()
        """By worker, point and content."""
        self._doubted: dict[tuple[str, str], tuple] = {}
        self._requests: dict[str, e.RequestOpened] = {}
        self._judged: set[object] = set()
        self._delivered: set[object] = set()
        self._refused: set[object] = set()

    def started(self, started: e.CallStarted, command: c.Call) -> None:
        self._calls[command.call], job = (started.name, command), command.job
        if isinstance(command, c.CallTool):
            self._require(job.worker, "arguments", (job.task, command.arguments))
            for exchange in command.toolsmith.exchanges if command.toolsmith else ():
                for result in exchange.results:
                    if result.message and result.message not in self._refused:
                        self._require(job.worker, "result", result.message)
        elif isinstance(command, c.CallModel):
            for entry in command.transcript:
                if entry.tool and entry.message and entry.message not in self._refused:
                    self._require(job.worker, "result", entry.message)

    def recorded(self, event: e.Event, state: State) -> None:
        task = state.tasks.get(getattr(event, "task", None))
        match event:
            case e.GuardrailsChecked(ruling="pass" | "ask"):
                self._ruled(event)
            case e.RequestOpened():
                self._requests[event.request] = event
            case e.RequestAnswered(approved=True):
                request = self._requests[event.request]
                self._passed.add(self._doubted.get((request.task, request.slot)))
                if request.tool and (event.given is None or event.given.output == request.detail):
                    self._passed.add(self._doubted.get((request.task, request.detail)))
            case e.ToolReturned(ending="refused"):
                self._refused.add(event.result)
            case e.PromptBuilt(outcome=outcome) | e.ModelReplied(outcome=outcome) if outcome:
                if self._calls[event.call][1].job.draft:
                    self._judged.add(outcome.output)
            case e.TasksAdded() if task and task.kind == "team":
                proposal = event.proposal or self.workers[task.worker].team.plan
                self._require(task.worker, "goal", task.id)
                if proposal.specs and proposal.specs[0].packet and not proposal.specs[0].fixes:
                    self._require(task.worker, "plan", proposal)
            case e.TaskEnded(outcome=outcome) if outcome and outcome.output not in (None, Bundle((), ())):
                if task and task.outcome == outcome and task.role == "work":
                    self._check_delivery(event, task)
                self._delivered.add(outcome.output)

    def _ruled(self, event: e.GuardrailsChecked) -> None:
        slot, command = self._calls[event.call]
        cleared, job = event.outcome or command.subject, command.job
        content = {"goal": job.task, "plan": cleared.proposal, "arguments": (job.task, cleared.output)}
        key = (job.worker, command.point, content.get(command.point, cleared.output))
        if event.ruling == "pass":
            self._passed.add(key)
        else:
            self._doubted[event.task, cleared.output if command.point == "arguments" else slot] = key

    def _check_delivery(self, event: e.TaskEnded, task) -> None:
        output, worker = event.outcome.output, self.workers[task.worker]
        if (event.reused and output in self._delivered) or (task.kind == "fan" and not event.reused):
            return
        self._require(task.worker, "answer" if worker.kind == "team" else "output", output)
        require(not worker.verifier or event.reused or output in self._judged, "guards", "nobody judged", event)

    def _require(self, worker: str, point: str, content: object) -> None:
        passed = point not in self.workers[worker].checks or (worker, point, content) in self._passed
        require(passed, "guards", f"no guardrail of {worker!r} passed the {point}", content)
