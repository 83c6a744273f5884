"""A served team, whose runs are recorded when they are submitted and carried out when there is room."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from chargehand.contracts import events as e
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget
from chargehand.contracts.results import Result, Update
from chargehand.core import State, fold
from chargehand.engines.address import Address, engine_of
from chargehand.engines.remote.threads import in_thread
from chargehand.models import Model
from chargehand.models.hosted import HostedModel
from chargehand.models.local import LocalModel
from chargehand.steps.crew import Crew
from chargehand.store import Journal, Store
from chargehand.store.submissions import Submissions
from chargehand.team import posting
from chargehand.team.builtin.extract import extract
from chargehand.team.builtin.review.starting import ReviewTeam
from chargehand.team.caps import run_budget
from chargehand.team.casting import Casting
from chargehand.team.definition import PlanLike, list_tools
from chargehand.team.inboxes import Inboxes
from chargehand.team.layout import Layout
from chargehand.team.row_schema import read_row_schema
from chargehand.team.session import First, Session
from chargehand.team.supervisor import Options, Supervisor
from chargehand.tools.pool import Runner
from chargehand.trace.otel import setting_of

if TYPE_CHECKING:
    from chargehand.engines.temporal.link import Link


class ServedTeam:
    def __init__(self, team: Supervisor, plan: PlanLike | None, options: Options, stack: AsyncExitStack) -> None:
        """`options` are those of every run, and `stack` closes the models that the runs share."""
        self.team, self._plan, self._options, self._stack = team, plan, options, stack
        self._extracts = type(team) is type(extract())
        self._models: dict[object, Model] = {}
        self._opening = asyncio.Lock()
        self._inboxes = Inboxes()

    async def check(self) -> None:
        """Raises the ConfigError that would otherwise come only after a run had been accepted."""
        given = self._options
        setting_of(given.get("otel"))
        if (address := engine_of(given.get("engine"))) is not None:
            posting.check_options(given.get("deps"), given.get("model"))
            await posting.connect(address, self.team.name)
        await list_tools(self.team)
        layout = Layout(self.team, given.get("files"), self._plan)
        crew, policy = layout.cast(Casting(given.get("model")), None, here=address is None)
        run_budget(policy, self.team.budget, given.get("budget"))
        runner = Runner()
        try:
            await runner.start(crew.blocking_code() if address is None else ())
        finally:
            await runner.close()

    def book(
        self,
        id: str,
        goal: str,
        inputs: dict[str, Any],
        caps: Budget,
        digest: str,
        context: str,
        user: str | None = None,
    ) -> None:
        """Blocks until the run is on the disk, and starts nothing."""
        if self._extracts:
            # As text, a schema would be the name of a file or a module on this machine.
            if not isinstance(inputs.get("schema"), dict):
                raise ConfigError('inputs.schema must be an object with the fields of a row: {"title": "string"}.')
            inputs = inputs | {"schema": read_row_schema(inputs["schema"])}
        if isinstance(self.team, ReviewTeam) and "store" in inputs:
            raise ConfigError("inputs.store would name a folder of the server. Leave it out.")
        team = self._with(partial(_Booking, caps=caps, digest=digest, context=context))
        start = partial(Supervisor.arun, team) if self._extracts else team.arun
        options = self._options | Options(inputs=inputs, user=user, otel=False)
        asyncio.run(start(goal, id=id, plan=self._plan, **options))

    async def carry_on(self, id: str, watch: Callable[[Update], None], began: Callable[[State], None]) -> None:
        """One stretch of a booked run. `began` gets its live state, if its calls are made in this process."""
        team = self._with(partial(_Stretch, share=self._shared, inboxes=self._inboxes, began=began))
        resume = partial(Supervisor.aresume, team) if self._extracts else team.aresume
        await resume(id, **self._options | Options(budget=None, watch=watch))

    def _with(self, session: Callable[..., Session]) -> Supervisor:
        """A copy that uses this kind of session. The extract team makes its own, so its methods are passed over."""
        team = copy(self.team)
        vars(team).update(_session=lambda options: session(team=team, **options))
        return team

    async def _shared(self, model: Model) -> Model:
        """Each run makes its own model from a name, which would load an embedded one once for each."""
        identity = (model.name, model.profile) if isinstance(model, HostedModel | LocalModel) else id(model)
        async with self._opening:
            if identity not in self._models:
                await model.open()
                self._stack.push_async_callback(model.close)
                self._models[identity] = model
        return self._models[identity]


@dataclass(frozen=True, kw_only=True)
class _Booking(Session):
    caps: Budget
    digest: str
    context: str

    async def _connect(self, address: Address | None) -> None:
        """Nothing is sent before the run's turn."""

    async def _carry_out(
        self, link: "Link | None", store: Store, journal: Journal, state: State, crew: Crew, first: First
    ) -> Result[Any]:
        assert isinstance(first, e.RunStarted)
        for name, most in asdict(first.budget).items():
            if most is not None and (getattr(self.caps, name) or 0) > most:
                raise ConfigError(f"budget.{name} can't be above this server's cap of {most:,}.")
        first = replace(first, budget=run_budget(first.policy, first.budget, self.caps))
        fold(state, first, time.time())
        table, context = Submissions(store.database, self.team.name), journal.values.redact(self.context)
        note = partial(table.add, digest=self.digest, context=context)
        journal.commit(journal.prepare([first], state)._replace(also=note))
        journal.flush()
        return self._result(journal, state)


@dataclass(frozen=True, kw_only=True)
class _Stretch(Session):
    share: Callable[[Model], Awaitable[Model]]
    inboxes: Inboxes
    began: Callable[[State], None]

    async def _carry_out(
        self, link: "Link | None", store: Store, journal: Journal, state: State, crew: Crew, first: First
    ) -> Result[Any]:
        table = Submissions(store.database, self.team.name)
        if await in_thread(_claim, table, journal, state):
            if link is None:
                crew = dataclasses.replace(crew, models={key: await self.share(m) for key, m in crew.models.items()})
                self.inboxes.join(journal, store.database)
                self.began(state)
            await super()._carry_out(link, store, journal, state, crew, first)
        await in_thread(table.put_down, journal.run, journal.seq)
        return self._result(journal, state)


def _claim(table: Submissions, journal: Journal, state: State) -> bool:
    """Whether the run is still due, now that its lease is held. Another process may have had it since the last look."""
    row = table.find(journal.id)
    if row is None or row.posted or not row.due:
        return False
    if state.status == "waiting" and not row.has_word:
        events = (record.event for record in journal.records(row.stretch))
        by_another = any(isinstance(event, e.RunResumed) and event.policy is not None for event in events)
        if by_another or not any(reason.kind == "interrupted" for reason in state.reasons):
            return False
    table.take(journal.run, journal.seq + 1)
    return True
