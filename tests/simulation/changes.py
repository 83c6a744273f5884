"""A workspace whose files are sets of numbered changes, and an independent record of those that a patch must have."""

from msgspec.structs import replace

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.changes import WORKSPACE
from chargehand.contracts.plans import Bundle, Outcome, Proposal, TaskSpec
from chargehand.core import State
from chargehand.core.invariants import require
from chargehand.core.state import TaskState
from tests.simulation.ids import under
from tests.simulation.scenario import Scenario

VERDICTS = {"passed": 4, "conflict": 2, "failed": 3, "broken": 0.3}


class Changes:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.dice = scenario, scenario.dice
        self._files: dict[str, frozenset[int]] = {}
        """By snapshot. A change has the number of the call that made it."""
        self._merges: dict[str, tuple[frozenset[int], str]] = {}
        """The files and the verdict, by the stored description that the core is given."""
        self._made: dict[str, set[int]] = {}
        """By task, the changes of its present attempt."""
        self._owed: dict[str, set[int]] = {}
        """By task, the changes of the attempt that it succeeded with."""
        self._accepted: set[int] = set()
        self._fixes = 0

    def change(self, command: c.CallTool | c.CallFunction) -> c.EnvironmentState | None:
        """The task's files after a call that changes them, if it may."""
        if (given := command.job.workspace) is None or given.read_only:
            return None
        last = getattr(command, "environment", None)
        before = self._merged((last.checkpoint,) if last else given.snapshots)
        self._files[ref := f"files{command.call}"] = before | {command.call}
        return c.EnvironmentState(WORKSPACE, command.job.task, ref, command.call)

    def merge(self, command: c.RunCheck) -> e.GuardrailsChecked:
        """A check need not say the same thing twice."""
        job, verdict = command.job, self.dice.weighted(VERDICTS)
        reply = e.GuardrailsChecked(job.task, command.call, "block", "It could not be merged.")
        if verdict == "broken":
            return reply
        if verdict != "conflict" and not job.workspace.origin.check:
            verdict = "unchecked"
        self._merges[ref := f"changes{command.call}"] = (self._merged(job.workspace.snapshots), verdict)
        outcome = Outcome(Bundle((ref, f"delivery{command.call}")))
        if verdict in ("passed", "unchecked"):
            return replace(reply, ruling="pass", outcome=outcome)
        taken = {each.id for each in job.standings}
        id = next(name for number in range(1, len(taken) + 2) if (name := f"fix{number}") not in taken)
        after = tuple(each.id for each in job.standings if each.status == "succeeded")
        worker = self.dice.choice([key for key, each in self.scenario.workers.items() if each.has_workspace])
        fix = TaskSpec(id, worker, f"packet:{id}", id, after, optional=True, fixes=True)
        return replace(reply, ruling="send_back", reason=verdict, outcome=replace(outcome, proposal=Proposal((fix,))))

    def started(self, command: c.Call, state: State) -> None:
        job = command.job
        if isinstance(command, c.BuildPrompt | c.CallFunction) and job.role == "work" and job.draft is None:
            self._made.pop(job.task, None)
            task, given = state.tasks.get(job.task), self._merged(job.workspace.snapshots if job.workspace else ())
            for earlier in map(state.current_task, task.after) if task and task.status == "running" else ():
                missing = self._due(state, earlier) - given
                require(not missing, "changes", job.task, "is not shown those of", earlier.id, missing)

    def recorded(self, event: e.Event) -> None:
        match event:
            case e.ToolReturned() | e.FunctionReturned() if event.environment:
                self._made.setdefault(event.task, set()).add(event.call)
            case e.TaskEnded(status="succeeded", reused=False):
                self._owed[event.task] = self._made.pop(event.task, set())
                self._accepted |= self._owed[event.task]
            case e.TasksReset():
                self._owed = {id: each for id, each in self._owed.items() if not under(id, event.fresh)}
                self._fixes *= not event.forgive
            case e.TasksAdded(proposal=Proposal(specs=(TaskSpec(fixes=True),))):
                self._fixes += 1
                require(self._fixes <= self.scenario.workspace.max_fixes, "changes", "too many fixing tasks")

    def check_success(self, state: State) -> None:
        """The patch has the changes of the tasks that succeeded and no others, and the check passed on exactly it."""
        due = self._due(state, state.root)
        if state.merged is None:
            require(not due, "changes", "succeeded with no patch of", due)
            return
        files, verdict = self._merges[state.merged.changes]
        wanted = "passed" if self.scenario.workspace.check else "unchecked"
        require(verdict == wanted, "changes", "succeeded, and the merge's verdict was:", verdict)
        require(due <= files, "changes", "the checked tree lacks", due - files)
        require(files <= self._accepted, "changes", "the patch has those of failed attempts:", files - self._accepted)

    def _due(self, state: State, task: TaskState) -> set[int]:
        """The changes that a task's success stands for. Of voters, any one may be chosen."""
        if task.status != "succeeded" or (task.kind == "team" and state.rules(task).vote):
            return set()
        inside = (self._due(state, state.tasks[id]) for id in task.children)
        return self._owed.get(task.id, set()).union(*inside)

    def _merged(self, snapshots: tuple[str, ...]) -> frozenset[int]:
        return frozenset().union(*(self._files[each] for each in snapshots))
