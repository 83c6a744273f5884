"""The part that skills have in a tool call: the limits of those that are loaded, and the context of their own tools."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from chargehand.agent.context import RunContext
from chargehand.contracts.commands import CallTool, Job
from chargehand.contracts.policies import requested_tool
from chargehand.contracts.tools import ToolContext
from chargehand.tools.skills.context import SkillContext
from chargehand.tools.skills.rules import check_call
from chargehand.workspace.edits import Placeholders


def check_skills(run_ctx: RunContext, job: Job, name: str, arguments: Mapping[str, Any]) -> None:
    """Raises ToolError unless the loaded skills allow the call. A fallback counts as the tool that it replaces."""
    member = run_ctx.member(job)
    if job.skills:
        check_call(job.skills, member.tool(requested_tool(name)), arguments, run_ctx.compiled.folder or member.folder)


def skill_context(run_ctx: RunContext, command: CallTool, context: ToolContext) -> ToolContext:
    """The context for a `SkillTool`."""
    job, member = command.job, run_ctx.member(command.job)
    # Looking at a file's secrets here shows them to no one, so it is no cause for a warning.
    quiet = copy(run_ctx.values.redact)
    quiet.met = {}
    folder = member.folder and (run_ctx.compiled.folder or member.folder)
    placeholders = Placeholders(quiet.replace, run_ctx.values.key.derived("placeholders"))
    return SkillContext(
        **vars(replace(context, folder=str(folder) if folder else None)),
        placeholders=placeholders,
        written=command.written,
        began=command.began,
        goal=run_ctx.packets(job)[0].objective,
        skills=job.skills,
        tools=run_ctx.allowed_tools(job),
        writes=run_ctx.exact.writes(job),
        attached={
            each.name: partial(run_ctx.values.file, each.original) for each in run_ctx.attached(job) if each.original
        },
    )
