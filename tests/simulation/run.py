"""Plays the engine for one seed on a virtual clock: decide, record, then act, with a crash possible in between."""

import gc
import heapq
import itertools
import signal
from collections import Counter
from collections.abc import Callable

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.policies import ROOT
from chargehand.core import Core, State, invariants
from chargehand.core.invariants import InvariantError, require
from chargehand.core.step import Step
from tests.simulation import audit
from tests.simulation.cluster import Cluster
from tests.simulation.disk import Disk
from tests.simulation.effects import Effects
from tests.simulation.flows import Flows
from tests.simulation.forks import Source
from tests.simulation.guardrails import Guardrails
from tests.simulation.ids import under
from tests.simulation.limits import Limits
from tests.simulation.people import People
from tests.simulation.repeats import Repeats
from tests.simulation.reports import Reports
from tests.simulation.scenario import Dice, Scenario
from tests.simulation.schedule import Schedule
from tests.simulation.spawned import Spawned
from tests.simulation.taint import Taint
from tests.simulation.world import World

MOST_STEPS = 20_000
MOST_CRASHES = 5
LONGEST_LAG = 1.0
STEP_CPU_SECONDS = 2.0


def simulate(
    seed: int,
    *,
    remote: bool = False,
    flows: bool = False,
    turn: bool = False,
    toolsmith: bool = False,
    workspace: bool = False,
    thorough: bool = False,
    trace: Callable[[str], None] | None = None,
) -> Counter[str]:
    """Raises InvariantError, or counts what the run reached. `thorough` replays the journal after every step."""

    def spinning(*_: object) -> None:
        raise InvariantError("ends", "one step does not return")

    before = signal.signal(signal.SIGVTALRM, spinning)
    gc.disable()  # In a large process, one collection can take as long as a step is allowed.
    try:
        kinds = {"flows": flows, "turn": turn, "toolsmith": toolsmith, "workspace": workspace}
        return (_RemoteRun if remote else _Run)(seed, kinds, thorough, trace).play()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
        gc.enable()


class _Run:
    SENT_BY_COMMIT = False

    def __init__(self, seed: int, kinds: dict[str, bool], thorough: bool, trace: Callable[[str], None] | None) -> None:
        self.dice = dice = Dice(seed)
        self.thorough, self.trace = thorough, trace
        self.scenario, self.flows = Scenario(dice, **kinds), Flows()
        self.world = World(self.scenario)
        self.people = People(self.world)
        self.limits, self.effects, self.repeats = Limits(self.scenario), Effects(self.scenario), Repeats()
        self.guardrails, self.taint = Guardrails(self.scenario), Taint(self.scenario, self.effects)
        self.spawned, self.reports = Spawned(self.scenario), Reports()
        self.source = Source(self.effects)
        self.schedule, self.holding = Schedule(self.scenario), dice.pick(0.0, 0.0, 0.0, 0.2)
        self.core, self.disk, self.now = self._core(State()), Disk(), 1000.0
        self.crashing, self.lagging = dice.pick(0.0, 0.02, 0.1), dice.pick(0.0, 0.1, 0.5)
        self.reached: Counter[str] = Counter()
        self.seen: dict[str, tuple] = {}
        self._coming: list[tuple[float, int, e.CallEvent | str]] = []
        """Replies, and the ids of requests that a person will answer."""
        self._order = itertools.count()

    def play(self) -> Counter[str]:
        batch = self._opening()
        for number in range(MOST_STEPS):
            signal.setitimer(signal.ITIMER_VIRTUAL, STEP_CPU_SECONDS)
            if not self._step(batch, may_crash=number > 0 and self.reached["crash"] < MOST_CRASHES):
                batch = self._after_crash()
            elif self.core.state.ended and not self.people.interventions_left:
                self.disk.recover(self.core.state)
                return self.reached
            else:
                batch = self._next_batch()
        raise InvariantError("ends", f"still going after {MOST_STEPS} steps")

    def _core(self, state: State) -> Core:
        return Core(state)

    def _opening(self, engine: str | None = None) -> list[e.Event]:
        scenario = self.scenario
        origin = e.Origin("team", engine=engine)
        more = {"turn": scenario.turn, "workspace": scenario.workspace}
        return [e.RunStarted("nonce", "goal", scenario.policy, scenario.budget, origin, **more)]

    def _after_crash(self) -> list[e.Event]:
        self.limits.live.clear()
        return [e.RunResumed()]

    def _may_idle(self) -> bool:
        """Whether a run that is under way can do without a timer."""
        return self.core.held

    def _step(self, batch: list[e.Event], *, may_crash: bool) -> bool:
        """Says whether the process survived."""
        if self.trace:
            self.trace("\n".join([f"at {self.now:.3f}", *(f"  < {event}" for event in batch)]))
        self.core.held = self.dice.chance(self.holding)
        step, state = self.core.handle(self.now, *batch), self.core.state
        if self.trace and step.events:
            self.trace("\n".join(f"    {event}" for event in step.events))
        crashes = may_crash and self.dice.chance(self.crashing)
        if crashes and self.dice.chance(0.5):
            return self._crash("before its commit")
        calls = {command.call: command for command in step.commands if isinstance(command, c.Call)}
        if step.events:
            self._commit(step, calls)
        self.reports.check(batch, state)
        self.spawned.check(state)
        if self.SENT_BY_COMMIT or not crashes:
            stopped = {command.call for command in step.commands if isinstance(command, c.StopCall)}
            for command in calls.values():
                if command.call not in stopped:
                    self._launch(command, step)
        if crashes:
            return self._crash("after its commit")
        require(self.limits.live.keys() == state.in_flight.keys(), "table", "calls in flight:", list(state.in_flight))
        self.limits.check(self.now, LONGEST_LAG)
        self.schedule.check(state, self.now, held=self.core.held)
        if state.status == "waiting":
            require(state.requests or state.reasons, "ends", "paused with nothing to wait for")
        return True

    def _commit(self, step: Step, calls: dict[int, c.Call]) -> None:
        state = self.core.state
        self.disk.commit(step.events, self.now)
        for event in step.events:
            self._count(event)
            self.limits.recorded(event, self.now, state)
            self.repeats.recorded(event)
            self.effects.recorded(event, state)
            self.source.recorded(event)
            self.flows.recorded(event, state)
            self.guardrails.recorded(event, state)
            self.taint.recorded(event)
            self.world.changes.recorded(event)
            self.spawned.recorded(event, state)
            self.reports.recorded(event, state)
            self.schedule.recorded(event, state, held=self.core.held)
            if isinstance(event, e.CallStarted):
                command = calls[event.call]
                self.repeats.started(event, command)
                self.effects.started(event, command)
                self.guardrails.started(event, command)
                self.source.started(command)
                self.flows.started(command, state)
                self.taint.started(command)
                self.world.changes.started(command, state)
                self.spawned.started(command)
                self.schedule.started(command)
                if isinstance(command, c.BuildPrompt | c.CallFunction | c.Expand):
                    self.seen[event.task] = (command.job.item, command.job.results)
            elif isinstance(event, e.AttemptStarted):
                self.effects.check_peers(event, state)
            elif isinstance(event, e.RequestOpened | e.AnswerRefused):
                self._expect(self.dice.pick(0.0, 1.0, 10.0, 5000.0), event.request)
            elif getattr(event, "reused", False) or getattr(event, "rung", "") == "reassign":
                self.seen.pop(event.task, None)
            elif isinstance(event, e.TasksReset):
                self.seen = {id: seen for id, seen in self.seen.items() if not under(id, event.fresh)}
            elif isinstance(event, e.SupervisorCalled) and event.task == ROOT and event.role == "plan":
                require(not state.root.supervisor.summaries, "table", "planned before the history was summarized")
        invariants.check(state)
        if state.status == "succeeded":
            audit.check_success(state, state.root, self.world.outputs, self.effects.undone, self.seen)
            self.flows.check_success(state, state.root)
            self.world.changes.check_success(state)
        if state.ended:
            self.effects.check_doubts(state)
            self.effects.check_verdict(state)
        if self.thorough:
            self.disk.recover(state)
        if self.dice.chance(0.1):
            self.disk.snapshot(state)

    def _launch(self, command: c.Call, step: Step) -> None:
        act = self.world.perform(command)
        self.limits.launched(command, act, self.now, self.core.state)
        self.effects.launched(command, act)
        for delay, event in act.sends:
            self._expect(delay, event)

    def _crash(self, when: str) -> bool:
        if self.trace:
            self.trace(f"  CRASH {when}")
        self.reached.update(("crash", f"crash {when}"))
        self.core = self._core(self.disk.recover(self.core.state if when.startswith("after") else None))
        self.now += self.dice.pick(0.0, 1.0, 1000.0)
        for request in self.core.state.requests:
            self._expect(self.dice.pick(0.0, 10.0), request)
        return False

    def _expect(self, delay: float, what: e.CallEvent | str) -> None:
        heapq.heappush(self._coming, (self.now + delay, next(self._order), what))

    def _next_batch(self) -> list[e.Event]:
        dice, state = self.dice, self.core.state
        if state.status != "running" and dice.chance(0.3):
            self.core = self._core(state)  # another process takes the run up
        if state.ended:
            return [*dice.pick((), (e.RunResumed(),)), *self._intervene(state)]
        if state.status == "waiting" and state.reasons and dice.chance(0.8):
            self.now += dice.pick(0.0, 100.0)
            return [self.people.resume(state)]
        times = [at for at in (self.core.wake_at, self._coming[0][0] if self._coming else None) if at is not None]
        if self.core.held and state.status == "running":
            times.append(self.now + 0.5)  # The engine looks again.
        require(
            state.status == "waiting" or self._may_idle() or self.core.wake_at is not None,
            "ends",
            "running, with no deadline",
        )
        self.now = max(self.now, min(times, default=self.now))
        self.now += dice.random() * LONGEST_LAG if dice.chance(self.lagging) else 0.0
        batch = self._arrived()
        if self.people.interventions_left and dice.chance(0.05):
            batch += self._intervene(state)
        elif self.source.exists and dice.chance(0.5 if state.root.supervisor.undoing else 0.05):
            batch += self.source.roll_back(self.now, state)
        return batch

    def _intervene(self, state: State) -> list[e.Event]:
        """A fork goes on as this run, and leaves its source behind."""
        if self.source.exists and self.dice.chance(0.5):
            return self.source.roll_back(self.now, state)
        if isinstance(event := self.people.intervene(state), e.RunForked):
            self.source.keep(state)
        return [event]

    def _arrived(self) -> list[e.Event]:
        batch: list[e.Event] = []
        while self._coming and self._coming[0][0] <= self.now:
            what = heapq.heappop(self._coming)[2]
            batch.append(self.people.answer(self.core.state, what) if isinstance(what, str) else what)
        return batch

    def _count(self, event: e.Event) -> None:
        tag = event.__struct_config__.tag
        self.reached[tag] += 1
        if failure := getattr(event, "failure", None):
            self.reached[f"failure {failure.kind}"] += 1
        for flag in ("cached", "riding", "alone", "later", "lost", "deferred", "again"):
            self.reached.update([f"{tag} {flag}"] if getattr(event, flag, None) else [])
        if name := _VARIETIES.get(tag):
            self.reached[f"{tag} {getattr(event, name)}"] += 1


class _RemoteRun(_Run):
    """On many machines. A supervisor's crash leaves its calls in flight, and what it did not commit is read again."""

    SENT_BY_COMMIT = True

    def __init__(self, seed: int, kinds: dict[str, bool], thorough: bool, trace: Callable[[str], None] | None) -> None:
        super().__init__(seed, kinds, thorough, trace)
        self.cluster, self.holding = Cluster(self.scenario), 0.0
        self._unread: list[e.Event] = []

    def _core(self, state: State) -> Core:
        return Core(state, timed=False)

    def _opening(self, engine: str | None = "elsewhere") -> list[e.Event]:
        return [*super()._opening(engine), e.CoordinatorAttached("first")]

    def _after_crash(self) -> list[e.Event]:
        takeover = [e.CoordinatorAttached("another")] if self.core.state.status == "running" else []
        self.reached.update(["takeover with calls in flight"] if self.core.state.in_flight else [])
        unread = [*self._unread, *self._arrived()]
        reports = [each for each in unread if isinstance(each, e.CallEvent)]
        answers = [each for each in unread if isinstance(each, e.RequestAnswered | e.AnswerRefused)]
        orders = [
            each for each in unread if each not in (*reports, *answers) and not isinstance(each, e.CoordinatorAttached)
        ]
        return [*takeover, *reports, *answers, *orders]

    def _may_idle(self) -> bool:
        return bool(self.core.state.in_flight)

    def _step(self, batch: list[e.Event], *, may_crash: bool) -> bool:
        self._unread = batch
        return super()._step(batch, may_crash=may_crash)

    def _commit(self, step: Step, calls: dict[int, c.Call]) -> None:
        self._unread = []
        self.cluster.committed(step.events)
        super()._commit(step, calls)

    def _launch(self, command: c.Call, step: Step) -> None:
        act = self.world.perform(command)
        self.limits.launched(command, act, self.now, self.core.state)
        self.limits.queued(command.call, self.cluster.wait(command))
        self.effects.launched(command, act)
        for delay, event in self.cluster.reports(command, act, step.scheduler.limits[command.call], self.now):
            self._expect(delay, event)


_VARIETIES = {
    "run.ended": "status",
    "task.ended": "status",
    "call.started": "kind",
    "request.opened": "kind",
    "task.attempt_failed": "rung",
    "supervisor.called": "role",
    "breaker.moved": "state",
    "tool.returned": "ending",
    "guardrails.ruled": "ruling",
    "subscriber.notified": "topic",
}
