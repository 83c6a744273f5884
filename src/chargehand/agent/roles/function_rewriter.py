"""The coder's role for a small model, which is shown one Python function and writes it again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.agent.python_functions import (
    function_in_reply,
    functions_named,
    is_same_code,
    with_comments,
    with_short_docstring,
)
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.coder import CoderRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import prompt, section
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.contracts.tools import ERROR_PREFIX, ToolError
from chargehand.tools import Tool
from chargehand.tools.workspace import workspace_of
from chargehand.workspace.check import run_check
from chargehand.workspace.project import is_test
from chargehand.workspace.scope import ScopeMatcher

_MAX_FUNCTION_CHARS = 4000
_FAILURE_LINE = re.compile(r"^E \S|^(> )?(self\.)?assert|^\w*(Error|Exception)\b")
_SHOWN = re.compile(r"\AFile: ([^\n]+)\n\n```python\n(.*?)\n```\n\n", re.DOTALL)


class _Function(NamedTuple):
    path: str
    source: str


class FunctionRewriterRole(CoderRole):
    """For a small model, which can't find its way with tools, or copy text exactly enough to edit it.

    If the task names one Python function, code shows the model that function and how the check fails, if it does. It
    then puts the model's new version in the file.
    """

    _rewrites = False

    async def initial_prompt(self) -> InitialPrompt | Outcome:
        if "edit_file" not in super().tools() or (function := await self._named_function()) is None:
            return await super().initial_prompt()
        self._rewrites = True
        # A fixing task's own objective has the check's whole output, which would take a minute to read.
        goal = self._goal if self._is_fix else self.packet.objective
        rules = section("Constraints", "; ".join(self.constraints())).strip()
        failure = await self._check_failure(function)
        reply = prompt(
            "rewrite_reply_small",
            new="corrected" if failure else "new",
            docstring="" if self._is_about_documentation else ", with no docstring or comments",
        )
        task = "\n\n".join(filter(None, [goal, rules, failure, self.feedback(), self._approach(), reply.strip()]))
        system = "\n\n".join(filter(None, [prompt("rewrite_small"), self._project_instructions().strip()]))
        return InitialPrompt(system, f"File: {function.path}\n\n```python\n{function.source}\n```\n\n{task}")

    def tools(self) -> dict[str, Tool]:
        return {} if self._rewrites or self._shown() else super().tools()

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        if (function := self._shown()) is None or self._is_about_documentation:
            return super().visible_messages(messages)
        system, task, *rest = messages
        shortened = task.content.replace(function.source, with_short_docstring(function.source), 1)
        return (system, replace(task, content=shortened), *rest)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        # Inside a JSON string, the model copies the function with its mistake.
        return None if self._rewrites or self._shown() else super().schema(seen)

    def stop(self) -> tuple[str, ...]:
        # After the code block the model goes on to explain, which takes longer than the code.
        return ("\n```\n",) if self._shown() else ()

    def conclusion(self) -> Outcome | None:
        function = self._shown() if self._edited() else None
        return function and self.run_ctx.outcome(self.job, f"Rewrote a function in {function.path}.")

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        if (function := self._shown()) is None:
            return super().read(reply, seen)
        try:
            new = function_in_reply(function.source, reply, keep_docstring=not self._is_about_documentation)
            new = new if self._is_about_documentation else with_comments(new, function.source)
            if new == function.source or (self._fails and is_same_code(new, function.source)):
                raise InvalidValue("That is the function as it was. Write it again, with the change.")
        except InvalidValue as error:
            # Asked again and again, the model says the same.
            if self._fails:  # The check won't let the run succeed like this.
                return self.run_ctx.outcome(self.job, f"Found no change to make in {function.path}.")
            if any(each.role == "assistant" for each in self.history):
                raise InvalidValue(f"The model wrote no new version of the function. {error}", "cannot") from None
            raise
        return PrefetchCall("edit_file", {"path": function.path, "old": function.source, "new": new})

    @property
    def _goal(self) -> str:
        return self.run_ctx.packets(self.job)[0].objective

    @property
    def _is_about_documentation(self) -> bool:
        return bool(re.search(r"\b(docstring|doctest|document|comment)", self._goal, re.IGNORECASE))

    @property
    def _fails(self) -> bool:
        """Whether the model was told that the check fails."""
        return prompt("rewrite_failure_small", output="").strip() in self.task.content

    def _approach(self) -> str:
        """What a fixing task is to do differently. The same prompt would get the same reply, so each has its own."""
        if not self._is_fix:
            return ""
        approaches = prompt("rewrite_again_small").splitlines()
        return approaches[(int(self.packet.id.removeprefix("fix")) - 1) % len(approaches)]

    async def _check_failure(self, function: _Function) -> str:
        """The few lines that say why the check fails on the task's files, or "" if it passes or can't be run."""
        assert self.job.workspace is not None
        assert self.run_ctx.cache is not None
        origin, workspace = self.job.workspace.origin, workspace_of(self.member.tools.values())
        # Without a sandbox a person would have to approve it, and with a scope its output could show other files.
        if not origin.check or origin.no_sandbox or workspace is None or self.run_ctx.scope(self.job):
            return ""
        try:
            check = await run_check(
                self.run_ctx.values.exact.get(origin.check),
                self._history,
                (await self._start()).tree,
                cache=Path(self.run_ctx.cache),
                timeout=origin.timeout,
                toolchain=workspace.toolchain,
                confined=True,
            )
        except ToolError:
            return ""
        output = _failure_lines(self.run_ctx.values.redact(check.output), function.source) or "(none)"
        return "" if check.passed else prompt("rewrite_failure_small", output=output).strip()

    def _shown(self) -> _Function | None:
        if len(self.transcript) < 2 or self.transcript[1].message is None:
            return None
        found = _SHOWN.match(self.run_ctx.values.typed(self.transcript[1].message, Message).content)
        return _Function(found[1], found[2]) if found else None

    def _edited(self) -> bool:
        results = (each.message for each in self.transcript if each.tool and each.message)
        return any(not self.run_ctx.values.typed(each, Message).content.startswith(ERROR_PREFIX) for each in results)

    async def _named_function(self) -> _Function | None:
        """The one function, outside the tests, that the goal names as code: `name`, name(), Class.name or a_name."""
        goal, start = self._goal, await self._start()
        names = set(re.findall(r"\w+(?=[`(])|(?<=\.)\w+|\w*_\w+|(?<=function )\w+|\w+(?= function)", goal))
        if not names or start.conflicts:
            return None
        repository, matcher = self._history.repository, ScopeMatcher(self._history.root, self.run_ctx.scope(self.job))
        pattern = f"def ({'|'.join(sorted(names))})\\("
        listed = await repository.git("grep", "-lzE", pattern, start.tree, "--", "*.py", ok_codes=(0, 1))
        paths = [each.partition(":")[2] for each in listed.decode(errors="replace").split("\0") if each]
        paths = [each for each in paths if not is_test(each) and matcher.admits(each)]
        found = []
        for path in [each for each in paths if each.rpartition("/")[2] in goal] or paths[:20]:
            source = await repository.git("cat-file", "blob", f"{start.tree}:{path}")
            found += [(owner, _Function(path, text)) for owner, text in functions_named(source, names)]
        best = [function for owner, function in found if owner and owner in goal] or [each for _, each in found]
        fits = len(best) == 1 and len(best[0].source) <= _MAX_FUNCTION_CHARS and "\n```" not in best[0].source
        return best[0] if fits else None


def _failure_lines(output: str, function: str) -> str:
    """The output's first assertions and errors, with the function's own lines in a traceback, or else its end."""
    lines, own = ([" ".join(each.split()) for each in text.splitlines() if each.strip()] for text in (output, function))
    # By default, pytest lists a function from its first line down to the one that raised, which it marks.
    marked = [each for each in lines if each.startswith("> ")]
    raised = {f"> {each}" for each in own} if marked else set(own)
    found = [each for each in dict.fromkeys(lines) if _FAILURE_LINE.search(each) or each in raised]
    return "\n".join(each[:120] for each in found[:4] or lines[-3:])
