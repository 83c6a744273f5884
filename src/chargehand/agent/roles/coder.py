"""The roles of a worker that has a workspace."""

import ast
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.output import extract_json
from chargehand.agent.roles.base import InitialPrompt, PrefetchCall
from chargehand.agent.roles.worker import WorkerRole
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import prompt, section
from chargehand.contracts.commands import Job
from chargehand.contracts.messages import Message, Passage, Schema
from chargehand.contracts.plans import Outcome
from chargehand.contracts.tools import ERROR_PREFIX, ToolError
from chargehand.tools import Tool
from chargehand.tools.workspace import workspace_of
from chargehand.workspace.check import run_check
from chargehand.workspace.project import is_test
from chargehand.workspace.scope import ScopeMatcher
from chargehand.workspace.snapshots import History, Merge

MAX_FUNCTION_CHARS = 4000
_MAX_SUMMARY_CHARS = 200
_TELLING = re.compile(r"^E \S|^(> )?(self\.)?assert|^\w*(Error|Exception)\b")
_SHOWN = re.compile(r"\AFile: ([^\n]+)\n\n```python\n(.*?)\n```\n\n", re.DOTALL)
_FENCED = re.compile(r"^```[a-z]*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)
_REPLY = {
    "type": "object",
    "properties": {"code": {"type": "string"}},
    "required": ["code"],
    "additionalProperties": False,
}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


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
        merges = len(self.job.workspace.snapshots) > 1 and not self.job.workspace.fixes
        conflicts = (await self._start()).conflicts if merges else ()
        notes = (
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

    def _project_instructions(self) -> str:
        return section("The project's instructions", self._history.base.instructions[: 2 * self.style.page_chars])

    async def _start(self) -> Merge:
        assert self.job.workspace is not None
        try:
            return await (await self._history.open()).merge(self.job.workspace.snapshots)
        except ToolError as error:
            raise InvalidValue(str(error), "error") from None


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
        goal = prompt("rewrite_again_small", goal=self._goal) if self._is_fix else self.packet.objective
        reply = prompt("rewrite_reply_small")
        reply += "" if self._is_about_docstring else f" {prompt('rewrite_docstring_small')}"
        rules = section("Constraints", "; ".join(self.constraints())).strip()
        task = "\n\n".join(filter(None, [goal, rules, await self._check_failure(), self.feedback(), reply]))
        system = "\n\n".join(filter(None, [prompt("rewrite_small"), self._project_instructions().strip()]))
        return InitialPrompt(system, f"File: {function.path}\n\n```python\n{function.source}\n```\n\n{task}")

    def tools(self) -> dict[str, Tool]:
        return {} if self._rewrites or self._shown() else super().tools()

    def visible_messages(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        if (function := self._shown()) is None or self._is_about_docstring:
            return super().visible_messages(messages)
        system, task, *rest = messages
        shortened = task.content.replace(function.source, _with_short_docstring(function.source), 1)
        return (system, replace(task, content=shortened), *rest)

    def schema(self, seen: Sequence[Passage]) -> Schema | None:
        # Without a schema the model goes on to explain, which takes longer than the code.
        return _REPLY if self._rewrites or self._shown() else super().schema(seen)

    def conclusion(self) -> Outcome | None:
        function = self._shown() if self._edited() else None
        return function and self.run_ctx.outcome(self.job, f"Rewrote a function in {function.path}.")

    def read(self, reply: str, seen: Sequence[Passage]) -> Outcome | PrefetchCall:
        if (function := self._shown()) is None:
            return super().read(reply, seen)
        try:
            code = value.get("code") if isinstance(value := extract_json(reply), dict) else None
            new = _rewritten(function.source, str(code), keep_docstring=not self._is_about_docstring)
            if new == function.source or (self._fails and ast.dump(_parsed(new)) == ast.dump(_parsed(function.source))):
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
    def _is_fix(self) -> bool:
        return self.job.workspace is not None and self.job.workspace.fixes

    @property
    def _is_about_docstring(self) -> bool:
        return bool(re.search(r"docstring|doctest|document", self._goal, re.IGNORECASE))

    @property
    def _fails(self) -> bool:
        """Whether the model was told that the check fails."""
        return prompt("rewrite_failure_small", output="").strip().rpartition("\n")[2] in self.task.content

    async def _check_failure(self) -> str:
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
        lines = [" ".join(each.split()) for each in self.run_ctx.values.redact(check.output).splitlines()]
        telling = [each for each in lines if _TELLING.search(each)][:3] or [*filter(None, lines)][-3:]
        output = "\n".join(each[:120] for each in telling) or "It gives no output."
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
            found += [(owner, _Function(path, text)) for owner, text in _functions(source, names)]
        best = [function for owner, function in found if owner and owner in goal] or [each for _, each in found]
        return best[0] if len(best) == 1 and len(best[0].source) <= MAX_FUNCTION_CHARS else None


def _functions(source: bytes, names: set[str]) -> list[tuple[str, str]]:
    """The class and the text of each function or method that has one of these names."""
    try:
        module, lines = ast.parse(source), re.split(r"\r\n|\r|\n", source.decode("utf-8-sig"))
    except (SyntaxError, ValueError):
        return []
    owners = [("", module.body), *((each.name, each.body) for each in module.body if isinstance(each, ast.ClassDef))]
    return [
        (owner, "\n".join(lines[node.lineno - 1 : node.end_lineno]))
        for owner, body in owners
        for node in body
        if isinstance(node, _DEFINITIONS) and node.name in names
    ]


def _parsed(function: str) -> ast.FunctionDef | ast.AsyncFunctionDef:
    """A function's or a method's definition, with its first line as line 1."""
    indented = function[:1].isspace()
    module = ast.increment_lineno(ast.parse("if 1:\n" * indented + function), -indented)
    return next(each for each in ast.walk(module) if isinstance(each, _DEFINITIONS))


def _docstring_lines(function: str) -> slice:
    """The lines of the function's docstring or, if it has none, the place for them."""
    first = (node := _parsed(function)).body[0]
    own_lines = ast.get_docstring(node) is not None and first.lineno > node.lineno
    return slice(first.lineno - 1, first.end_lineno if own_lines else first.lineno - 1)


def _with_short_docstring(function: str) -> str:
    """Keeps the first paragraph. The model would copy all of it, and writes only a few tokens a second."""
    lines, place = function.split("\n"), _docstring_lines(function)
    if len(lines[place]) > 1:
        summary = " ".join((ast.get_docstring(_parsed(function)) or "").partition("\n\n")[0].split())
        lines[place] = [f'{_indent_of(lines[place.start])}"""{summary[:_MAX_SUMMARY_CHARS]}"""']
    return min("\n".join(lines), function, key=len)


def _indent_of(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _rewritten(old: str, reply: str, *, keep_docstring: bool) -> str:
    """The function in a reply, indented as the old one is. It gets the old docstring too if it has none."""
    name = _parsed(old).name
    for code in map(textwrap.dedent, _FENCED.findall(reply) or [reply]):
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(code)):
                if isinstance(node, _DEFINITIONS) and node.name == name:
                    new = textwrap.dedent("\n".join(code.split("\n")[node.lineno - 1 : node.end_lineno]))
                    lines = (new := textwrap.indent(new, _indent_of(old))).split("\n")
                    place, docstring = _docstring_lines(new), old.split("\n")[_docstring_lines(old)]
                    if docstring and place.start and (keep_docstring or not lines[place]):
                        lines[place] = [_indent_of(lines[place.start]) + docstring[0].lstrip(), *docstring[1:]]
                    _parsed(new := "\n".join(lines))
                    return new
    raise InvalidValue(f'Give the whole function {name} as "code", in valid Python.')
