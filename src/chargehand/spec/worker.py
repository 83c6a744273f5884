"""`Worker` and `@worker`: a worker's keywords, and which of them go together."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, overload

from chargehand.agent.context import CiteBy, EvidenceMode
from chargehand.agent.plans.parse import unknown_key
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Rate
from chargehand.contracts.policies import ContextMode
from chargehand.contracts.tools import Effect
from chargehand.process.callables import docstring_of, is_async, name_of
from chargehand.process.setup import IDLE_SECONDS, arguments_of
from chargehand.spec import sources
from chargehand.spec.definition import (
    ANY_CODE,
    FUNCTION_ONLY,
    MODEL_ONLY,
    NOT_PERSON,
    Definition,
    Guardrails,
    guardrails_keyword,
)
from chargehand.spec.entries import SettingError, ValueInFolder
from chargehand.spec.fields import (
    BREAKER,
    COUNT,
    DELAY,
    DURATION,
    FLAG,
    FUNCTION,
    NAME,
    NAMES,
    RATE,
    TEXT,
    TEXTS,
    URL,
    ZERO_OR_MORE,
    choice,
    list_of,
)
from chargehand.spec.keywords import (
    Keyword,
    ValueType,
    any_of,
    declared_keywords,
    default_of,
    keyword_error,
    validate_keywords,
)
from chargehand.spec.tool_entries import TOOLS
from chargehand.spec.tools import ToolEntry
from chargehand.tools import Tool
from chargehand.tools.filesystem import Folder
from chargehand.tools.skills.skill import Skill

_MOST_WARM = 256
_KIND_NAMES = {"model": "a model", "function": "a function", "person": "a person", **sources.KINDS}


def _check_function(key: str, value: object) -> object:
    function = FUNCTION.check(key, value)
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ConfigError(f"its {key} must take one argument, the task.") from None
    except ValueError:
        pass  # Some built-in functions have no signature to check.
    return function


def _check_setup(key: str, value: object) -> object:
    arguments_of(FUNCTION.check(key, value), None)
    return value


def _check_skills(key: str, value: object) -> object:
    if value == ():
        return value
    from chargehand.spec.skills import read_skills

    return read_skills(key, value)


_SKILLS = ValueType(TEXTS.schema, _check_skills, lambda entry: [each.path() for each in entry.listed()])
_TASK_FUNCTION = replace(FUNCTION, check=_check_function)
_SETUP = replace(FUNCTION, check=_check_setup)
_AGENT_FILE = ValueType(TEXT.schema, read=lambda entry: ValueInFolder(entry.path(), entry.folder))
# Tools that follow YAML 1.1 write `off` back as false.
_EVIDENCE = ValueType(
    any_of(choice(EvidenceMode).schema, {"const": False}),
    choice(EvidenceMode).check,
    lambda entry: "off" if entry.value is False else entry.value,
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Worker(Definition):
    """A model with tools, a function, an outside agent or a person. It does one bounded task at a time.

    A worker sees only its task's packet. `docs/reference/api.md` has every keyword.
    """

    tools: Annotated[
        Sequence[ToolEntry | Sequence[Tool]], Keyword(TOOLS, "What its model may call.", kinds=MODEL_ONLY)
    ] = ()
    skills: Annotated[
        str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Skill],
        Keyword(_SKILLS, "Folders of skills, each with a SKILL.md.", kinds=MODEL_ONLY, fingerprint=True),
    ] = ()
    evidence: Annotated[
        EvidenceMode,
        Keyword(
            _EVIDENCE,
            "Whether it must quote what its tools returned.",
            kinds=MODEL_ONLY,
            always_allowed=("off",),
            fingerprint=True,
        ),
    ] = "optional"
    cite_by: Annotated[
        CiteBy | None, Keyword(choice(CiteBy), "Whether it copies its quotes or names sentences.", kinds=MODEL_ONLY)
    ] = None
    context: Annotated[ContextMode, Keyword(choice(ContextMode), "How much of the run it sees.", kinds=MODEL_ONLY)] = (
        "packet"
    )
    ask: Annotated[bool, Keyword(FLAG, "It may put a question to a person.", kinds=MODEL_ONLY)] = False
    search_first: Annotated[
        bool, Keyword(FLAG, "Code searches its files for the objective before its first turn.", kinds=MODEL_ONLY)
    ] = False
    read_first: Annotated[
        bool, Keyword(FLAG, "Fills its output from the one file that is its item.", kinds=MODEL_ONLY)
    ] = False
    max_tools: Annotated[
        int, Keyword(COUNT, "With more tools, its model is shown a few and searches for the rest.", kinds=MODEL_ONLY)
    ] = 40
    max_turns: Annotated[int, Keyword(COUNT, "Model calls in one attempt.", kinds=("model", "agent"))] = 20

    function: Annotated[
        Callable[..., Any] | None,
        Keyword(_TASK_FUNCTION, "module:name, found beside this file.", form="module:name", fingerprint=True),
    ] = None
    effect: Annotated[
        Effect, Keyword(choice(Effect), "A `once` function is not retried without a person's approval.", kinds=ANY_CODE)
    ] = "idempotent"
    trusted: Annotated[
        bool | None, Keyword(FLAG, "Its result is free of strangers' text.", kinds=ANY_CODE, always_allowed=(True,))
    ] = None
    heartbeat: Annotated[
        float | str | None,
        Keyword(DURATION, "The attempt is stopped after this long with no sign of life.", kinds=ANY_CODE),
    ] = None
    setup: Annotated[
        Callable[..., Any] | None,
        Keyword(_SETUP, "Runs once for each instance.", kinds=FUNCTION_ONLY, fingerprint=True),
    ] = None
    warm: Annotated[int, Keyword(ZERO_OR_MORE, "Instances to keep ready.", kinds=FUNCTION_ONLY)] = 1
    idle: Annotated[float | str, Keyword(DURATION, "Until a spare instance is stopped.", kinds=FUNCTION_ONLY)] = (
        IDLE_SECONDS
    )
    batch: Annotated[
        int | None, Keyword(COUNT, "Its function takes a list of up to this many tasks.", kinds=FUNCTION_ONLY)
    ] = None

    person: Annotated[bool, Keyword(FLAG, "Its tasks wait for a person's answer.", kinds=("person",))] = False
    agent: Annotated[
        Any,
        Keyword(
            sources.AGENT,
            "module:name of a Pydantic AI agent, an OpenAI Agents SDK agent or a LangGraph graph.",
            form="module:name",
        ),
    ] = None
    command: Annotated[
        str | Sequence[str] | ValueInFolder | None,
        Keyword(
            sources.COMMAND,
            "A program that reads the task and prints the output.",
            form="a line for the shell, or a list of words",
        ),
    ] = None
    env: Annotated[
        Mapping[str, str] | None,
        Keyword(sources.ENV, "Variables for its command. ${NAME} is read from the environment.", requires="command"),
    ] = None
    a2a: Annotated[str | None, Keyword(URL, "The URL of a remote A2A agent.", form="a URL")] = None
    headers: Annotated[
        Mapping[str, str] | None,
        Keyword(sources.HEADERS, "Sent to its remote agent. ${NAME} is read from the environment.", requires="a2a"),
    ] = None
    agent_file: Annotated[
        str | os.PathLike[str] | ValueInFolder | None,
        Keyword(_AGENT_FILE, "A Claude sub-agent's Markdown file.", kinds=MODEL_ONLY, form="a path"),
    ] = None

    guardrails: Annotated[Guardrails | None, guardrails_keyword("arguments", "result", "output")] = None
    concurrency: Annotated[int | None, Keyword(COUNT, "Tasks in flight.", kinds=NOT_PERSON)] = None
    thread: Annotated[bool, Keyword(FLAG, "Runs its code in a thread, which can't be killed.")] = False
    backoff: Annotated[float | str, Keyword(DELAY, "The longest wait before the first retry.")] = 0.5
    fallback: Annotated[Sequence[str], Keyword(list_of(NAME), "Teammates that take over a failed task, in order.")] = ()
    undo: Annotated[Callable[..., Any] | None, Keyword(FUNCTION, "Reverses a task on rollback.", fingerprint=True)] = (
        None
    )
    breaker: Annotated[Breaker | None, Keyword(BREAKER, "Stops giving it tasks after repeated failures.")] = None
    rate: Annotated[Rate | None, Keyword(RATE, "Limits how often its attempts start.")] = None
    on: Annotated[Sequence[str], Keyword(TEXTS, "Events that give it a task, such as task.succeeded.")] = ()
    peers: Annotated[
        Sequence[str], Keyword(NAMES, "Teammates that it may ask for help.", kinds=("model", "function", "person"))
    ] = ()

    def __post_init__(self) -> None:
        source = _source_keyword(self)
        if source == "agent_file":
            self._read_agent_file()
        validate_keywords(self, "worker")
        if source in sources.KINDS:
            self._adapt(source)
        _check_kind(self, source)
        _check_pool(self)
        self._check_tiers("worker")
        for key in ("search_first", "read_first"):
            if getattr(self, key) and self.folder is None:
                raise SettingError(f'worker "{self.name}": {key} needs the `files` tools.', key)
        if self.function is not None:
            vars(self).update(__wrapped__=self.function, __doc__=self.function.__doc__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls a function worker's function, so that tests and other code can still use it."""
        if self.function is None:
            raise TypeError(f'Worker "{self.name}" has no function. Run it in a Supervisor.')
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"

    @property
    def taints(self) -> bool:
        """Whether the worker's output is always untrusted content. A model's output depends on what it has read."""
        if self.trusted is None:
            return self.function is not None and self.effect != "once"
        return not self.trusted

    @property
    def folder(self) -> Folder | None:
        """The worker's `files` tools, if it has them."""
        return next((each for each in self.tools if isinstance(each, Folder)), None)

    def _read_agent_file(self) -> None:
        from chargehand.spec.agent_file import AgentFileWarning, read_agent_file, warnings_of

        overridden = self._given - {"description"} | ({"description"} if self.description else set())
        try:
            file, keywords = read_agent_file(self.agent_file, overridden)
        except ConfigError as error:
            raise keyword_error(self, "worker", "agent_file", error) from None
        # The original of a copy has given the warnings already, and a team file gives them with its own line.
        warn = file is not self.agent_file and not isinstance(self.agent_file, ValueInFolder)
        vars(self).update(keywords, agent_file=file)
        for warning in warnings_of(self) if warn else ():
            warnings.warn(warning, AgentFileWarning, stacklevel=4)

    def _adapt(self, source: str) -> None:
        """Makes the worker's function from its `agent`, `command` or `a2a`."""
        if self.function is None or isinstance(self.function, sources.AdapterFunction):
            try:
                adapter = sources.make_adapter(source, getattr(self, source), self.env, self.headers)
                function = sources.AdapterFunction(source, adapter, self.output, self.max_turns)
            except ConfigError as error:
                raise keyword_error(self, "worker", source, error) from None
            vars(self).update(function=function, description=self.description or adapter.description)
        if self.trusted is None:
            vars(self).update(trusted=False)


@overload
def worker(function: Callable[..., Any], /, **keywords: Any) -> Worker: ...


@overload
def worker(**keywords: Any) -> Callable[[Callable[..., Any]], Worker]: ...


def worker(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Makes a function a worker, named after it and described by its docstring. It takes `Worker`'s keywords."""
    known = declared_keywords(Worker).keys() - {"function"}
    for key in keywords:
        if key not in known:
            raise ConfigError(f"@worker: {unknown_key(key, known)}")

    def decorate(function: Callable[..., Any]) -> Worker:
        if not callable(function):
            raise ConfigError(
                f'@worker takes a function, not {function!r}. Settings are keywords: @worker(name="...").'
            )
        defaults: dict[str, Any] = {"name": name_of(function).strip("<>"), "description": summary_of(function)}
        return Worker(**defaults | keywords, function=function)

    return decorate if function is None else decorate(function)


def summary_of(function: Callable[..., Any]) -> str:
    """The first paragraph of a function's docstring."""
    return docstring_of(function).split("\n\n")[0].replace("\n", " ")


def _source_keyword(worker: Worker) -> str:
    """Which of `agent`, `command`, `a2a` and `agent_file` the worker has, or "" for none."""
    given = [key for key in (*sources.KINDS, "agent_file") if getattr(worker, key) is not None]
    # A copy of a worker is given the function that was made for the original, which is no conflict.
    if given and worker.function is not None and sources.find_adapter_function(worker.function) is None:
        given.insert(0, "function")
    if len(given) > 1:
        raise SettingError(f'worker "{worker.name}" has both {given[0]} and {given[1]}. Keep one.', given[1])
    for key, keyword in declared_keywords(Worker).items():
        if keyword.requires and _is_set(worker, key) and not _is_set(worker, keyword.requires):
            raise SettingError(f'worker "{worker.name}" has no {keyword.requires}, so it takes no {key}.', key)
    return given[0] if given else ""


def _check_kind(worker: Worker, source: str) -> None:
    """Refuses a keyword that would have no effect on this kind of worker."""
    if source in sources.KINDS:
        kind = source
    else:
        kind = "function" if worker.function is not None else "person" if worker.person else "model"
    subject = f'worker "{worker.name}" is {_KIND_NAMES[kind]}'
    refused = set()
    if kind != "model" and worker.effect != "once":
        refused.add("on_untrusted")
    if kind == "agent" and not ((made := sources.find_adapter_function(worker.function)) and made.adapter.counts_turns):
        refused.add("max_turns")
    for key, keyword in declared_keywords(Worker).items():
        useless = key in refused or (keyword.kinds is not None and kind not in keyword.kinds)
        if useless and _is_set(worker, key) and getattr(worker, key) not in keyword.always_allowed:
            raise SettingError(f"{subject}, so it takes no {key}.", key)
    for point in worker.guardrails or ():
        if point != "output" and kind != "model":
            reason = "whose tools are its own" if source else "which calls no tools"
            raise SettingError(f"{subject}, {reason}, so it takes no guardrail on {point}.", "guardrails", point)


def _is_set(worker: Worker, key: str) -> bool:
    return bool(getattr(worker, key) != default_of(Worker, key))


def _check_pool(worker: Worker) -> None:
    """Refuses a `warm`, `idle` or `batch` that the worker's other keywords rule out."""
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
