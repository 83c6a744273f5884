"""An independent record of untrusted content. It follows the content itself, where the core follows tasks."""

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.plans import Bundle
from chargehand.contracts.policies import PEER_TOOL
from chargehand.core.invariants import require
from tests.simulation.effects import Effects
from tests.simulation.ids import under
from tests.simulation.scenario import Scenario


class Taint:
    def __init__(self, scenario: Scenario, effects: Effects) -> None:
        self.scenario, self.effects = scenario, effects
        self._untrusted: set[object] = set()
        self._calls: dict[int, c.Call] = {}
        self._exposed: dict[str, bool] = {}
        """Whether the task's current transcript has any in it."""
        self._model_exposed: dict[str, bool] = {}
        """The same at the time of its last model call."""
        self._swayed: dict[str, bool] = {}
        """The same for each team's latest plan."""
        self._written: dict[str, bool] = {}
        """Whether such a plan added the task, or such a request."""
        self._asking: dict[tuple[str, str], bool] = {}
        self._requests: dict[str, e.RequestOpened] = {}
        self._allowed: set[str] = set()
        self._by_function: dict[str, bool] = {}
        self._coded: set[str] = set()
        """The requests for help that a function made, and not a model."""

    def started(self, command: c.Call) -> None:
        self._calls[command.call], job = command, command.job
        if job.draft is not None:
            return
        if isinstance(command, c.BuildPrompt | c.CallFunction):
            given = [job.item, *job.results.values(), *(part.output for part in job.parts)]
            given += [each.output for each in job.standings]
            given += _replies(job) if isinstance(command, c.CallFunction) else []
            given += [entry.message for each in job.standings if job.role == "work" for entry in each.transcript]
            written = any(swayed and under(job.task, (id,)) for id, swayed in self._written.items())
            self._exposed[job.task] = written or self._any(given)
            if isinstance(command, c.CallFunction) and self.scenario.workers[job.worker].guarded:
                swayed = (id for id, swayed in self._written.items() if swayed and id not in self._coded)
                free = not under(job.task, tuple(swayed)) or job.worker in self._allowed
                require(free or self.effects.approved(command), "taint", "nobody approved", command)
        elif isinstance(command, c.CallModel):
            self._exposed[job.task] |= self._any(entry.message for entry in command.transcript)
            self._model_exposed[job.task] = self._exposed[job.task]
        elif isinstance(command, c.CallTool) and command.toolsmith is not None:
            results = (result.message for each in command.toolsmith.exchanges for result in each.results)
            self._exposed[job.task] |= self._any(results)
        elif isinstance(command, c.CallTool) and self.scenario.tools[command.tool].guarded:
            allowed = not self._exposed[job.task] or command.tool in self._allowed or self.effects.approved(command)
            require(allowed, "taint", "nobody approved", command)

    def recorded(self, event: e.Event) -> None:
        command = self._calls.get(getattr(event, "call", 0))
        self._note_made_tool(event)
        match event:
            case e.ToolReturned(ending="returned" | "raised") if self.scenario.tools[command.tool].taints:
                self._untrusted.add(event.result)
            case e.ToolReturned() if command.tool == PEER_TOOL and self._any(_replies(command.job)):
                self._untrusted.add(event.result)
            case e.RequestOpened():
                self._requests[event.request] = event
            case e.RequestAnswered(approved=True, for_run=True):
                request = self._requests[event.request]
                self._allowed.add(request.tool or request.message.partition('"')[2].partition('"')[0])
            case e.RunForked():
                self._allowed.clear()
            case e.HelpNeeded():
                self._by_function[event.task] = isinstance(command, c.CallFunction)
                exposed = self._exposed[event.task] or self.scenario.workers[command.job.worker].taints
                self._asking.update({(event.task, request.key): exposed for request in event.requests})
            case e.HelperAdded():
                if self._by_function[event.task]:
                    self._coded.add(event.helper)
                else:
                    self._coded.discard(event.helper)
                self._written[event.helper] = self._asking[event.task, event.request.key]
            case e.GuardrailsChecked(outcome=rewritten) if rewritten and self._any([command.subject.output]):
                self._untrusted.add(rewritten.output)
            case e.PromptBuilt(outcome=made) | e.ModelReplied(outcome=made) | e.FunctionReturned(outcome=made) if made:
                exposed = self._exposed[event.task] or self.scenario.workers[command.job.worker].taints
                if made.proposal is not None:
                    self._swayed[event.task.rpartition("/")[0]] = exposed
                elif exposed:
                    self._untrusted.add(made.output)
            case e.TasksAdded() if event.proposal:
                swayed, prefix = self._swayed.pop(event.task, False), f"{event.task}/" if event.task else ""
                self._written.update({prefix + spec.id: swayed for spec in event.proposal.specs})
            case e.TasksReset():
                gone = [id for id in self._written if under(id, event.fresh) and id not in event.fresh]
                self._written.update(dict.fromkeys(gone, False))
                self._swayed.update({id: False for id in self._swayed if under(id, event.fresh)})

    def _note_made_tool(self, event: e.Event) -> None:
        match event:
            case e.ToolReturned(untrusted=True):
                self._untrusted.add(event.result)
            case e.ToolCallsRequested(tool=tool) if tool and tool.untrusted:
                self._exposed[event.task] = True
            case e.ToolDefined(tool=tool):
                require(tool.untrusted or not self._model_exposed[event.task], "taint", "trusted:", event)

    def _any(self, values) -> bool:
        return any(self._any(each.values) if isinstance(each, Bundle) else each in self._untrusted for each in values)


def _replies(job: c.Job) -> list:
    return [reply.outcome.output for reply in (job.replies or {}).values() if reply.outcome]
