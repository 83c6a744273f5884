"""Handles a `CallTool` of one of the tools that a worker's `skills` give it."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from chargehand.contracts.tools import ToolContext
from chargehand.handlers.tool import ToolRun
from chargehand.tools.skills.context import SkillContext, SkillOutput
from chargehand.workspace.edits import Placeholders


class SkillRun(ToolRun):
    """Tells the tool about its task, and records the skill that it loads and the files that it writes."""

    def tool_context(self, context: ToolContext) -> ToolContext:
        run_ctx, job = self.run_ctx, self.command.job
        # Looking at a file's secrets here shows them to no one, so it is no cause for a warning.
        quiet = copy(run_ctx.values.redact)
        quiet.met = {}
        folder = self.member.folder and (run_ctx.compiled.folder or self.member.folder)
        originals = {each.name: each.original for each in run_ctx.attached(job) if each.original}
        return SkillContext(
            **vars(replace(context, folder=str(folder) if folder else None)),
            placeholders=Placeholders(quiet.replace, run_ctx.values.key.derived("placeholders")),
            written=self.command.written,
            began=self.command.began,
            goal=run_ctx.packets(job)[0].objective,
            skills=job.skills,
            tools=run_ctx.allowed_tools(job),
            writes=run_ctx.exact.writes(job),
            attached={name: partial(run_ctx.values.file, each) for name, each in originals.items()},
        )

    def event_fields(self, value: Any) -> dict[str, Any]:
        return {"skill": value.loaded, "writes": value.writes} if isinstance(value, SkillOutput) else {}
