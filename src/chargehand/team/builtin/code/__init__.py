"""The `code` team: it plans a change by module, codes the parts in parallel, and has code merge and check them."""

from dataclasses import replace
from typing import Any, Unpack

from chargehand.agent.templates import styled_prompt
from chargehand.contracts.results import Result
from chargehand.spec.model_resolver import profile_of
from chargehand.spec.team import PlanLike
from chargehand.spec.worker import Worker
from chargehand.team.builtin.printing import Printout
from chargehand.team.supervisor import Options, Supervisor
from chargehand.text.terminal import hanging_indent
from chargehand.tools import workspace

__all__ = ["code", "printout"]


class CodeTeam(Supervisor):
    """Takes its check from the run's `inputs`. The run records that, so a resume needs only the team's name."""

    async def arun(
        self,
        goal: str,
        *,
        id: str | None = None,
        plan: PlanLike | None = None,
        reviewed: bool = False,
        **options: Unpack[Options],
    ) -> Result[Any]:
        """With `reviewed`, the run records that the command follows it with a review."""
        inputs = options.get("inputs")
        team = self
        if isinstance(inputs, dict) and "check" in inputs:
            options["inputs"] = {name: each for name, each in inputs.items() if name != "check"}
            vars(team := code(inputs["check"])).update(_source=self._source)
        if plan is None and isinstance(goal, str) and not profile_of(options.get("model")).style.plans_code:
            plan = [{"id": "change", "worker": "coder", "objective": goal}]
        return await team._launcher(options).start(goal, id, plan, reviewed=reviewed)


def code(check: str | None = None, *, max_fixes: int = 3) -> CodeTeam:
    coder = Worker(
        "coder",
        "Changes code and its tests, in its own copy of the repository.",
        instructions=styled_prompt(__name__, "coder"),
        tools=[replace(workspace(".", check=check, max_fixes=max_fixes), must_change=True)],
        evidence="off",
        max_turns=60,
        timeout=3600,
    )
    return CodeTeam(
        "code",
        "Changes a repository, and delivers one patch that code has merged and checked.",
        workers=[coder],
        planning=styled_prompt(__name__, "planning"),
        instructions=styled_prompt(__name__, "answer"),
        max_replans=1,
    )


def printout(result: Result[Any]) -> Printout:
    """Only the patch goes to stdout, so that it can be piped to `git apply`.

    What the coder says is shown only if the run succeeded, since it may say that tests pass which don't.
    """
    said = result.output.strip() if result.status == "succeeded" and isinstance(result.output, str) else ""
    account = ["In the coder's own words, unchecked:", f"  {hanging_indent(said, '  ')}"] if said else []
    return Printout(result.patch or "", {"patch": result.patch or ""}, before_report=account)
