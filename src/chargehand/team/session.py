"""One stretch of a run: checking the call, recording its start or resumption, and handing it to an engine."""

import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.json_data import json_data
from chargehand.contracts.limits import Budget
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ROOT
from chargehand.contracts.results import Result, Update
from chargehand.core import State
from chargehand.engines.address import Address, engine_of
from chargehand.steps.crew import Crew
from chargehand.steps.shapes import Invalid, Shape
from chargehand.store import Journal, Store
from chargehand.store.memories import Memories
from chargehand.store.secrets import Redactor
from chargehand.store.values import encode
from chargehand.team import posting, recalling
from chargehand.team.caps import run_budget
from chargehand.team.casting import Casting, Named
from chargehand.team.changes import changes, outline
from chargehand.team.definition import PlanLike, TeamDefinition, every_worker, list_tools
from chargehand.team.driving import drive_here
from chargehand.team.following import PREFIX, Earlier
from chargehand.team.freshness import Checker
from chargehand.team.hindsight import Finding, handed_over
from chargehand.team.layout import Layout
from chargehand.team.memory import checked_user
from chargehand.team.watching import Watcher
from chargehand.tools.pool import is_async
from chargehand.trace.otel import Setting, setting_of
from chargehand.trace.results import result_of

if TYPE_CHECKING:
    from chargehand.engines.temporal.link import Link

Location = str | os.PathLike[str] | None
First = e.RunStarted | e.RunResumed


@dataclass(frozen=True, kw_only=True)
class Session:
    team: TeamDefinition
    budget: Budget | None = None
    model: Named = None
    files: Location = None
    inputs: Mapping[str, Any] | None = None
    user: str | None = None
    continues: str | None = None
    cache: bool | None = None
    deps: Any = None
    store: Location = field(default=None, repr=False)
    engine: str | None = None
    otel: Setting | None = None
    wait: bool = False
    watch: Callable[[Update], None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.budget, Budget | None):
            raise ConfigError(f"budget must be a Budget, such as Budget(tokens=100_000), not {self.budget!r}.")
        if not isinstance(self.cache, bool | None):
            raise ConfigError(f"cache must be True or False, not {self.cache!r}.")
        if self.watch is not None and (not callable(self.watch) or is_async(self.watch)):
            raise ConfigError(f"watch must be a plain function, not {self.watch!r}. Async code can use `stream`.")
        checked_user(self.user)
        setting_of(self.otel)

    async def start(self, goal: str, id: str | None, plan: PlanLike | None, scratch: Location = None) -> Result[Any]:
        """With `scratch`, the run is kept there, and the store is only read."""
        if not isinstance(goal, str) or not goal.strip():
            raise ConfigError(f"The goal must be some text, not {goal!r}.")
        packet = Packet(id=ROOT, worker=self.team.name, objective=goal, inputs=_checked(self.inputs))
        address = self._address() if scratch is None else None
        link = await self._connect(address)
        await list_tools(self.team)
        with Store(self.store) as past, nullcontext(past) if scratch is None else Store(scratch) as store:
            redact = Redactor(self.deps)
            earlier = None if self.continues is None else Earlier(past, self.continues, self.user, redact)
            folder = earlier.folder if earlier and self.files is None else self.files
            layout = Layout(self.team, folder, plan, cache=self.cache, experience=past.experience(self.team.name))
            casting = Casting(self.model)
            id = f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}" if id is None else id
            journal = store.create(id, self.team.name, redact(goal))
            values = journal.values
            values.redact = redact
            crew, policy = layout.cast(casting, values, here=address is None)
            del layout  # It holds every packet of a written plan, which the run no longer needs.
            origin, budget = self._origin(crew, casting, address), run_budget(policy, self.team.budget, self.budget)
            # Only a model can use what is in memory.
            memories = past.memories if crew.models and past.exists else None
            if memories is not None:
                packet = replace(packet, constraints=recalling.standing_rules(memories, self.team.name, self.user))
            checker = Checker(crew, store.cache, redact)
            carried = await earlier.findings(origin, packet, policy, checker) if earlier else []
            recalled = await self._recall(memories, origin, packet, crew, carried, checker) if memories else []
            try:
                found = (*handed_over(carried, PREFIX, values), *handed_over(recalled, "memory", values))
                first = e.RunStarted(secrets.token_hex(16), values.put(packet), policy, budget, origin, found)
            except ValueError as error:
                raise ConfigError(f"What the run starts with can't be stored: {error}.") from None
            async with self._traced(store, journal):
                return await self._carry_out(link, store, journal, State(), crew, first)

    async def resume(self, id: str) -> Result[Any]:
        if self.continues is not None:
            raise ConfigError("`continues` starts a new run with a new goal. Resume without it, or pass it to `run`.")
        if self.inputs is not None:
            raise ConfigError("A run keeps the `inputs` that it began with. Resume without them, or start a new run.")
        with Store(self.store) as store:
            journal = store.open(id)
            journal.values.redact = Redactor(self.deps)
            if self.user is not None:
                require_user(id, journal.load().origin, self.user)
            if not posting.take_lease(store, journal, self.engine, changes=self._changes):
                state = journal.load()
                async with self._traced(store, journal):
                    await posting.attach(store, journal, state, Watcher(self.watch, journal), wait=self.wait)
                return self._result(journal, state)
            state = journal.load()
            if state.ended and not journal.inbox():
                return self._result(journal, state)
            origin, plan = state.origin, state.rules(state.root).plan
            address = self._address(origin.engine)
            cache, experience = origin.cache if self.cache is None else self.cache, store.experience(origin.name)
            folder = self.files or origin.folder
            await list_tools(self.team)
            layout = Layout(self.team, folder, None, resuming=True, cache=cache, experience=experience)
            casting = Casting(self.model or origin.model, origin.default_model)
            crew, policy = layout.cast(casting, journal.values, plan, here=address is None)
            now = self._origin(crew, casting, address)
            now = replace(now, team=now.team or origin.team, directory=origin.directory, cache=cache, user=origin.user)
            budget = run_budget(policy, state.root.budget, self.budget)
            first = e.RunResumed(policy, budget, now, changes(state, policy, now.outline))
            async with self._traced(store, journal):
                return await self._carry_out(await self._connect(address), store, journal, state, crew, first)

    def _traced(self, store: Store, journal: Journal) -> AbstractAsyncContextManager[None]:
        if not (setting := setting_of(self.otel)):
            return nullcontext()
        from chargehand.trace.otel.live import sent_on

        return sent_on(store, journal, content=setting == "content")

    def _changes(self, origin: e.Origin) -> bool:
        moved = self.files is not None and os.path.abspath(self.files) != os.path.normpath(origin.folder or "")
        return moved or self.budget not in (None, Budget()) or self.model not in (None, origin.model)

    async def _connect(self, address: Address | None) -> "Link | None":
        return None if address is None else await posting.connect(address, self.team.name)

    def _address(self, recorded: str | None = None) -> Address | None:
        if (address := engine_of(self.engine, recorded)) is not None:
            posting.check_options(self.deps, self.model)
        return address

    async def _recall(
        self, memories: Memories, origin: e.Origin, packet: Packet, crew: Crew, known: list[Finding], checker: Checker
    ) -> list[Finding]:
        small = any(model.profile.small for model in crew.models.values())
        found = recalling.added_facts(memories, origin.name, origin.user, packet.objective, small=small)
        if self.team.memory:
            found += await recalling.remembered(memories, origin, packet, [*known, *found], checker, small=small)
        return found

    def _origin(self, crew: Crew, casting: Casting, address: Address | None) -> e.Origin:
        model = casting.override if isinstance(casting.override, str | None) else casting.override.name
        folder = str(crew.folder) if crew.folder else None
        name, source, engine = self.team.name, self.team._source, str(address) if address else None
        origin = e.Origin(name, source, os.getcwd(), model, casting.default, folder, outline(crew), self.cache, engine)
        return replace(origin, user=self.user)

    async def _carry_out(
        self, link: "Link | None", store: Store, journal: Journal, state: State, crew: Crew, first: First
    ) -> Result[Any]:
        if link is None:
            return self._result(journal, state, await drive_here(self, store, journal, state, crew, first))
        watcher = Watcher(self.watch, journal)
        await posting.hand_over(link, store, journal, state, first, watcher, wait=self.wait)
        uncached = state.origin.cache is not False and any(member.cache for member in crew.members.values())
        return self._result(journal, state, [posting.NO_CACHE] if uncached else [])

    def _result(self, journal: Journal, state: State, unrecorded: Sequence[str] = ()) -> Result[Any]:
        result = result_of(journal.id, state, journal.values, exact=True)
        warnings = [*result.warnings, *_lost_in_agent_files(self.team), *unrecorded]
        if self.team.output is not None and state.root.outcome is not None:
            try:
                result = replace(result, output=Shape(self.team.output).build(result.output))
            except Invalid as error:
                warnings.append(f"The output does not fit the team's type: {error}")
        return replace(result, warnings=tuple(warnings))


def require_user(id: str, origin: e.Origin, user: str | None) -> None:
    """Raises ConfigError if a user is named who is not the run's."""
    if user not in (None, origin.user):
        raise ConfigError(f'Run "{id}" was not started for the user "{user}", and keeps its own. Start a new run.')


def _lost_in_agent_files(team: TeamDefinition) -> Iterator[str]:
    for worker in every_worker(team):
        if worker.agent_file is not None:
            from chargehand.team.agent_file import warnings_of

            yield from warnings_of(worker)


def _checked(inputs: object) -> dict[str, Any]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not all(isinstance(key, str) for key in inputs):
        raise ConfigError(f"inputs must be a mapping from names to JSON data, not {repr(inputs)[:80]}.")
    try:
        plain: dict[str, Any] = json.loads(encode(json_data(dict(inputs), "inputs")))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"inputs must be JSON data: {error}.") from None
    return plain
