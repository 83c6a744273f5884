"""The role of a worker that has a workspace."""

from chargehand.agent.context import RunContext
from chargehand.agent.roles.base import InitialPrompt
from chargehand.agent.roles.worker import WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import StyledText, prompt, section
from chargehand.contracts.commands import Job
from chargehand.contracts.plans import Outcome
from chargehand.contracts.tools import ToolError
from chargehand.workspace.snapshots import History, Merge


class CoderRole(WorkerRole):
    """A worker that is also told the project's own instructions, what it may change, and any conflicts in its files."""

    def __init__(self, run_ctx: RunContext, job: Job, model: str, history: History) -> None:
        super().__init__(run_ctx, job, model)
        self._history = history

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        if isinstance(initial := await super().initial_prompt(), Outcome):
            return initial
        assert self.job.workspace is not None
        origin, writes = self.job.workspace.origin, () if self.job.workspace.read_only else self.packet.writes
        merges = len(self.job.workspace.snapshots) > 1 and not self._is_fix
        conflicts = (await self._start()).conflicts if merges else ()
        notes = (
            self._whole_goal(),
            section("Files that you may change", "" if writes is None else ", ".join(writes) or "none"),
            prompt("task_conflicts", files=", ".join(conflicts)) if conflicts else "",
        )
        about = (
            prompt("workspace_check", command=self.run_ctx.values.get(origin.check)) if origin.check else "",
            self._project_instructions(),
        )
        return initial._replace(
            system="\n\n".join(each.strip() for each in (initial.system, *about) if each),
            user="\n\n".join(each.strip() for each in (*notes, initial.user) if each),
        )

    @property
    def _is_fix(self) -> bool:
        return self.job.workspace is not None and self.job.workspace.fixes

    def _whole_goal(self) -> str:
        """For a task of the `code` team that has one part of the change. Other teams choose a `context` themselves."""
        goal = self.run_ctx.packets(self.job)[0].objective
        if self._is_fix or self.packet.objective.endswith(goal) or not isinstance(self.member.instructions, StyledText):
            return ""
        return prompt("workspace_goal", goal=goal)

    def _project_instructions(self) -> str:
        return section("The project's instructions", self._history.base.instructions[: 2 * self.style.page_chars])

    async def _start(self) -> Merge:
        assert self.job.workspace is not None
        try:
            return await (await self._history.open()).merge(self.job.workspace.snapshots)
        except ToolError as error:
            raise InvalidValue(str(error), "error") from None
