"""A worker: a model with tools, a plain function, an agent from elsewhere, or a person."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, overload

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Breaker, Budget, Rate
from chargehand.contracts.policies import Context, OnUntrusted
from chargehand.contracts.tooling import Effect
from chargehand.models import Model
from chargehand.steps.crew import CiteBy, Evidence
from chargehand.steps.packets import unknown_key
from chargehand.team import adapting, settings
from chargehand.team.toolbelt import ToolEntry
from chargehand.team.worker_rules import RULES, check_kind, check_pool, source_of
from chargehand.tools import Tool
from chargehand.tools.callables import docstring_of, name_of
from chargehand.tools.folder import Folder
from chargehand.tools.pool.terms import IDLE_SECONDS

Guardrails = Mapping[str, Callable[..., Any] | Sequence[Callable[..., Any]]]


@dataclass(frozen=True, eq=False, repr=False)
class Worker(settings.Keywords):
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
    evidence: Evidence = "optional"
    cite_by: CiteBy | None = None
    verifier: str | Model | bool | None = None
    guardrails: Guardrails | None = None
    on_untrusted: OnUntrusted | None = None
    trusted: bool | None = None
    context: Context = "packet"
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
    command: str | Sequence[str] | adapting.Placed | None = None
    env: Mapping[str, str] | None = None
    a2a: str | None = None
    headers: Mapping[str, str] | None = None
    agent_file: str | os.PathLike[str] | adapting.Placed | None = None

    def __post_init__(self) -> None:
        source = source_of(self)
        if source == "agent_file":
            self._read_file()
        settings.settle(self, "worker", RULES)
        if source in adapting.KINDS:
            self._adapt(source)
        if self.trusted is None and source in adapting.KINDS:
            vars(self).update(trusted=False)
        check_kind(self, source)
        check_pool(self)
        settings.check_tiers(self, "worker")
        for key in ("search_first", "read_first"):
            if getattr(self, key) and self.folder is None:
                raise settings.SettingError(f'worker "{self.name}": {key} needs the `files` tools.', key)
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
        from chargehand.team.agent_file import AgentFileWarning, read_agent_file, warnings_of

        overridden = self._given - {"description"} | ({"description"} if self.description else set())
        with settings.blamed(self, "worker", "agent_file"):
            kept, keywords = read_agent_file(self.agent_file, overridden)
        # A copy has been warned of, and a team file does it with its own line.
        new = kept is not self.agent_file and not isinstance(self.agent_file, adapting.Placed)
        vars(self).update(keywords, agent_file=kept)
        for warning in warnings_of(self) if new else ():
            warnings.warn(warning, AgentFileWarning, stacklevel=4)

    def _adapt(self, source: str) -> None:
        if self.function is None or isinstance(self.function, adapting.Adapted):
            with settings.blamed(self, "worker", source):
                made = adapting.adapt(source, self)
            vars(self).update(function=made, description=self.description or made.adapter.description)


def summary_of(function: Callable[..., Any]) -> str:
    """The first paragraph of its docstring."""
    return docstring_of(function).split("\n\n")[0].replace("\n", " ")


@overload
def worker(function: Callable[..., Any], /, **keywords: Any) -> Worker: ...


@overload
def worker(**keywords: Any) -> Callable[[Callable[..., Any]], Worker]: ...


def worker(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Makes a function a worker, named after it and described by its docstring. It takes `Worker`'s keywords."""
    for key in keywords:
        if key not in RULES or key == "function":
            raise ConfigError(f"@worker: {unknown_key(key, RULES.keys() - {'function'})}")

    def decorate(function: Callable[..., Any]) -> Worker:
        if not callable(function):
            raise ConfigError(
                f'@worker takes a function, not {function!r}. Settings are keywords: @worker(name="...").'
            )
        defaults: dict[str, Any] = {"name": name_of(function).strip("<>"), "description": summary_of(function)}
        return Worker(**defaults | keywords, function=function)

    return decorate if function is None else decorate(function)
