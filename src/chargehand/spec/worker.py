"""A worker: a model with tools, a plain function, an agent from elsewhere, or a person.

What each keyword of a worker may hold, and which of them go together.

What a worker's `tools` may hold, and the tools that those entries stand for.
"""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, get_args, overload

from chargehand.agent.context import CiteBy, EvidenceMode
from chargehand.agent.plans.parse import read_budget, unknown_key
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Budget, Rate, count, seconds
from chargehand.contracts.policies import ASK_TOOL, PEER_TOOL, ContextMode, OnUntrusted
from chargehand.contracts.tools import Effect
from chargehand.models import Model
from chargehand.process.callables import docstring_of, is_async, name_of
from chargehand.process.inline import in_thread
from chargehand.process.setup import IDLE_SECONDS, arguments_of
from chargehand.spec import fields as spec_fields
from chargehand.spec import sources
from chargehand.spec.fields import (
    KeywordChecked,
    SettingError,
    Validator,
    attribute_errors_to,
    check_tiers,
    code,
    flag,
    list_of,
    one_of,
    one_or_more,
    pause,
    text,
    validate_fields,
    zero_or_more,
)
from chargehand.tools import Tool, tool
from chargehand.tools.filesystem import Folder
from chargehand.tools.mcp.source import McpToolSource, assign_names
from chargehand.tools.mcp.toolset import Mcp

ToolEntry = Tool | Folder | Mcp | McpToolSource | Callable[..., Any]
Guardrails = Mapping[str, Callable[..., Any] | Sequence[Callable[..., Any]]]
_MODEL_ONLY = (
    *("instructions", "rules", "tools", "model", "fallback_models", "ask", "max_turns", "context"),
    *("evidence", "cite_by", "verifier", "search_first", "read_first", "tiers", "cache"),
)
_FUNCTION_ONLY = ("effect", "heartbeat", "trusted", "setup", "warm", "idle", "batch")
_OWN_CODE_ONLY = ("setup", "warm", "idle", "batch", "peers")
_ONLY_WITH = {"env": "command", "headers": "a2a"}
_HARMLESS = (("evidence", "off"), ("trusted", True))
_MOST_WARM = 256


def tools_of(entries: Sequence[ToolEntry | Sequence[Tool]]) -> list[Tool]:
    """The first time, this starts any MCP servers and waits for their lists. Their tools come last."""
    kept = [_kept(entry) for entry in _flat(entries)]
    tools, offers = (
        own_tools(kept),
        [offer for each in kept if isinstance(each, McpToolSource) for offer in each.offers],
    )
    if offers:
        from chargehand.agent.roles.worker import FOLDER_TOOLS
        from chargehand.agent.transcript import read_result

        # The steps know these by name, and would take a server's `read_file` for the folder's.
        tools += assign_names(
            offers, {*(each.name for each in tools), ASK_TOOL, PEER_TOOL, read_result.name, *FOLDER_TOOLS}
        )
        _check_names(tools)
    return tools


async def list_mcp_tools(entries: Iterable[object]) -> None:
    """Does the waiting that `tools_of` would, without holding up the loop."""
    if unasked := [each for each in entries if isinstance(each, McpToolSource) and not each.asked]:
        await in_thread(lambda: [each.offers for each in unasked])


def read_tools(key: str, value: object) -> tuple[Tool | Folder | McpToolSource, ...]:
    value = _flat(value) if isinstance(value, list | tuple) else value
    rule = spec_fields.kind(Folder | Mcp | McpToolSource | Callable, "a function, a tool, files(...) or mcp(...)")
    kept = tuple(map(_kept, list_of(rule)(key, value)))
    _check_names(own_tools(kept))
    return kept


def mcp_source(choice: Mcp, where: str) -> McpToolSource:
    """Reads the config file, and starts nothing."""
    from chargehand.spec.mcp_config import read_servers

    return McpToolSource(choice, read_servers(choice), where)


def own_tools(entries: Sequence[object]) -> list[Tool]:
    """Those that are known without asking a server."""
    own = (entry for entry in entries if isinstance(entry, Tool | Folder))
    return [each for entry in own for each in (entry.tools if isinstance(entry, Folder) else [entry])]


def _check_names(tools: Sequence[Tool]) -> None:
    names = [each.spec.name for each in tools]
    if ASK_TOOL in names:
        raise ConfigError(f'the name "{ASK_TOOL}" is kept for `ask`. Rename the tool.')
    if repeated := [each for each in names if names.count(each) > 1]:
        raise ConfigError(f'two tools are named "{repeated[0]}". Rename one, or use one folder that holds both.')


def _flat(entries: Sequence[Any]) -> list[Any]:
    """Some built-in tools come several at a time."""
    return [each for entry in entries for each in (entry if isinstance(entry, list | tuple) else [entry])]


def _kept(entry: ToolEntry) -> Tool | Folder | McpToolSource:
    if isinstance(entry, Mcp):
        return mcp_source(entry, str(entry.file))
    return entry if isinstance(entry, Tool | Folder | McpToolSource) else tool(entry)


@dataclass(frozen=True, eq=False, repr=False)
class Worker(KeywordChecked):
    """Does one bounded task at a time, and sees only that task's packet. `docs/teams.md` has every keyword."""

    name: str
    description: str = ""
    _: KW_ONLY
    instructions: str = ""
    rules: Sequence[str] = ()
    tools: Sequence[ToolEntry | Sequence[Tool]] = ()
    output: Any = None
    model: str | Model | None = None
    fallback_models: Sequence[str | Model] = ()
    evidence: EvidenceMode = "optional"
    cite_by: CiteBy | None = None
    verifier: str | Model | bool | None = None
    guardrails: Guardrails | None = None
    on_untrusted: OnUntrusted | None = None
    trusted: bool | None = None
    context: ContextMode = "packet"
    ask: bool = False
    search_first: bool = False
    read_first: bool = False
    max_turns: int = 20
    function: Callable[..., Any] | None = None
    effect: Effect = "idempotent"
    heartbeat: float | str | None = None
    thread: bool = False
    person: bool = False
    timeout: float | str | None = None
    attempts: int = 3
    backoff: float | str = 0.5
    fallback: Sequence[str] = ()
    undo: Callable[..., Any] | None = None
    budget: Budget | None = None
    breaker: Breaker | None = None
    rate: Rate | None = None
    capabilities: Sequence[str] = ()
    examples: Sequence[str] = ()
    concurrency: int | None = None
    tiers: Sequence[str | Model] = ()
    cache: bool | None = None
    setup: Callable[..., Any] | None = None
    warm: int = 1
    idle: float | str = IDLE_SECONDS
    batch: int | None = None
    pool: str | None = None
    on: Sequence[str] = ()
    peers: Sequence[str] = ()
    agent: Any = None
    command: str | Sequence[str] | sources.ValueInFolder | None = None
    env: Mapping[str, str] | None = None
    a2a: str | None = None
    headers: Mapping[str, str] | None = None
    agent_file: str | os.PathLike[str] | sources.ValueInFolder | None = None

    def __post_init__(self) -> None:
        source = source_keyword(self)
        if source == "agent_file":
            self._read_file()
        validate_fields(self, "worker", WORKER_VALIDATORS)
        if source in sources.KINDS:
            self._adapt(source)
        if self.trusted is None and source in sources.KINDS:
            vars(self).update(trusted=False)
        check_kind(self, source)
        check_pool(self)
        check_tiers(self, "worker")
        for key in ("search_first", "read_first"):
            if getattr(self, key) and self.folder is None:
                raise SettingError(f'worker "{self.name}": {key} needs the `files` tools.', key)
        if self.function is not None:
            vars(self).update(__wrapped__=self.function, __doc__=self.function.__doc__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A function worker is still its function, for tests and for other code."""
        if self.function is None:
            raise TypeError(f'Worker "{self.name}" has no function. Run it in a Supervisor.')
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"

    @property
    def taints(self) -> bool:
        """Whether its output is untrusted content whatever it was given. A model's depends on what it has read."""
        if self.trusted is None:
            return self.function is not None and self.effect != "once"
        return not self.trusted

    @property
    def folder(self) -> Folder | None:
        return next((each for each in self.tools if isinstance(each, Folder)), None)

    def _read_file(self) -> None:
        from chargehand.spec.agent_file import AgentFileWarning, read_agent_file, warnings_of

        overridden = self._given - {"description"} | ({"description"} if self.description else set())
        with attribute_errors_to(self, "worker", "agent_file"):
            kept, keywords = read_agent_file(self.agent_file, overridden)
        # A copy has been warned of, and a team file does it with its own line.
        new = kept is not self.agent_file and not isinstance(self.agent_file, sources.ValueInFolder)
        vars(self).update(keywords, agent_file=kept)
        for warning in warnings_of(self) if new else ():
            warnings.warn(warning, AgentFileWarning, stacklevel=4)

    def _adapt(self, source: str) -> None:
        if self.function is None or isinstance(self.function, sources.AdapterFunction):
            with attribute_errors_to(self, "worker", source):
                made = sources.adapt(source, self)
            vars(self).update(function=made, description=self.description or made.adapter.description)


def summary_of(function: Callable[..., Any]) -> str:
    """The first paragraph of its docstring."""
    return docstring_of(function).split("\n\n")[0].replace("\n", " ")


@overload
def worker(function: Callable[..., Any], /, **keywords: Any) -> Worker: ...


@overload
def worker(**keywords: Any) -> Callable[[Callable[..., Any]], Worker]: ...


def worker(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Makes a function a worker, named after it and described by its docstring. It takes `WorkerLoop`'s keywords."""
    for key in keywords:
        if key not in WORKER_VALIDATORS or key == "function":
            raise ConfigError(f"@worker: {unknown_key(key, WORKER_VALIDATORS.keys() - {'function'})}")

    def decorate(function: Callable[..., Any]) -> Worker:
        if not callable(function):
            raise ConfigError(
                f'@worker takes a function, not {function!r}. Settings are keywords: @worker(name="...").'
            )
        defaults: dict[str, Any] = {"name": name_of(function).strip("<>"), "description": summary_of(function)}
        return Worker(**defaults | keywords, function=function)

    return decorate if function is None else decorate(function)


def source_keyword(worker: "Worker") -> str:
    """The keyword that says who does its work, if that is not written here."""
    given = [key for key in (*sources.KINDS, "agent_file") if getattr(worker, key) is not None]
    # A copy of a worker is given the function that was made for it.
    if given and worker.function is not None and sources.find_adapter_function(worker.function) is None:
        given.insert(0, "function")
    if len(given) > 1:
        raise SettingError(f'worker "{worker.name}" has both {given[0]} and {given[1]}. Keep one.', given[1])
    for key, needed in _ONLY_WITH.items():
        if getattr(worker, key) is not None and needed not in given:
            raise SettingError(f'worker "{worker.name}" has no {needed}, so it takes no {key}.', key)
    return given[0] if given else ""


def check_pool(worker: "Worker") -> None:
    if worker.concurrency is not None and worker.warm > worker.concurrency:
        message = f"it can't keep {worker.warm} warm, as its concurrency is {worker.concurrency}."
        raise SettingError(f'worker "{worker.name}": {message}', "warm")
    if worker.warm > _MOST_WARM:
        raise SettingError(f'worker "{worker.name}": warm can be at most {_MOST_WARM}.', "warm")
    if worker.function is not None and (worker.thread or is_async(worker.function)):
        useless = {"warm": worker.warm > 1 or not (worker.warm or worker.setup), "idle": worker.idle != IDLE_SECONDS}
        for key in filter(useless.get, useless):
            cause = "an async or `thread` function has one instance for the whole run"
            raise SettingError(f'worker "{worker.name}": {cause}, so this {key} would do nothing.', key)
    if worker.batch is not None and worker.effect == "once":
        message = "a `once` worker takes no batch, since one failure would leave all of it in doubt."
        raise SettingError(f'worker "{worker.name}": {message}', "batch")


def check_kind(worker: "Worker", source: str) -> None:
    """A keyword that would have no effect on this kind of worker is a mistake."""
    idle: tuple[str, ...]
    if source in sources.KINDS:
        kind, idle = sources.KINDS[source], (*_MODEL_ONLY, *_OWN_CODE_ONLY, "person")
        if (made := sources.find_adapter_function(worker.function)) and made.adapter.counts_turns:
            idle = tuple(key for key in idle if key != "max_turns")
    elif worker.function is not None:
        kind, idle = "a function", (*_MODEL_ONLY, "person")
    elif worker.person:
        kind, idle = "a person", (*_MODEL_ONLY, *_FUNCTION_ONLY, "timeout", "concurrency", "agent_file")
    else:
        kind, idle = "a model", _FUNCTION_ONLY
    if kind != "a model" and (worker.person or worker.effect != "once"):
        idle += ("on_untrusted",)
    for field in fields(worker):
        value = getattr(worker, field.name)
        if field.name in idle and value != field.default and (field.name, value) not in _HARMLESS:
            raise SettingError(f'worker "{worker.name}" is {kind}, so it takes no {field.name}.', field.name)
    unseen = "whose tools are its own" if source else "which calls no tools"
    for point in worker.guardrails or ():
        if point != "output" and (worker.function is not None or worker.person):
            message = f'worker "{worker.name}" is {kind}, {unseen}, so it takes no guardrail on {point}.'
            raise SettingError(message, "guardrails", point)


def _function(key: str, value: object) -> object:
    function = code(key, value)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ConfigError(f"its {key} must take one argument, the task.") from None
    except ValueError:
        pass  # a builtin with no signature to check
    return function


def _setup(key: str, value: object) -> object:
    arguments_of(code(key, value), None)
    return value


WORKER_VALIDATORS: dict[str, Validator] = {
    "name": spec_fields.name,
    "description": text,
    "instructions": text,
    "tools": read_tools,
    "output": spec_fields.output,
    "model": spec_fields.model,
    "fallback_models": list_of(spec_fields.model),
    "evidence": one_of(*get_args(EvidenceMode)),
    "cite_by": one_of(*get_args(CiteBy)),
    "verifier": spec_fields.verifier,
    "guardrails": spec_fields.guardrails("arguments", "result", "output"),
    "on_untrusted": one_of(*get_args(OnUntrusted)),
    "trusted": flag,
    "context": one_of(*get_args(ContextMode)),
    "rules": one_or_more(text),
    "read_first": flag,
    "ask": flag,
    "search_first": flag,
    "max_turns": count,
    "function": _function,
    "effect": one_of(*get_args(Effect)),
    "heartbeat": seconds,
    "thread": flag,
    "person": flag,
    "timeout": seconds,
    "attempts": count,
    "backoff": pause,
    "fallback": list_of(spec_fields.name),
    "undo": code,
    "budget": read_budget,
    "breaker": spec_fields.kind(Breaker, "a Breaker"),
    "rate": spec_fields.kind(Rate, "a Rate"),
    "capabilities": one_or_more(spec_fields.name),
    "examples": one_or_more(text),
    "concurrency": count,
    "tiers": list_of(spec_fields.model),
    "cache": flag,
    "setup": _setup,
    "warm": zero_or_more,
    "idle": seconds,
    "batch": count,
    "pool": spec_fields.name,
    "on": one_or_more(text),
    "peers": one_or_more(spec_fields.name),
    "command": sources.read_command,
    "env": sources.read_variables,
    "a2a": spec_fields.kind(str, "a URL"),
    "headers": sources.read_variables,
}
