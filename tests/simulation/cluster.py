"""Worker processes, for a run on many machines: they claim calls late, hold them to their limits, and get lost."""

from collections import defaultdict
from copy import copy

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.core.invariants import require
from chargehand.core.limits.deadlines import CallTimeout
from chargehand.core.machine import INTERRUPTED
from chargehand.store.call_queue import lost_call_event
from tests.simulation.limits import ROUNDING
from tests.simulation.scenario import Scenario
from tests.simulation.world import Act

Sends = list[tuple[float, e.CallEvent]]


class Cluster:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.dice = scenario, scenario.dice
        self._backlog, self._losing = self.dice.pick(0.0, 0.1, 0.5), self.dice.pick(0.0, 0.03, 0.2)
        self._deadly = self.dice.choice(list(scenario.workers)) if self.dice.chance(0.15) else None
        """A worker whose code kills every process that runs it."""
        self._waits: dict[object, float] = {}
        self._claims: dict[int, tuple[c.Call, float]] = {}
        self._starts: dict[str, list[float]] = defaultdict(list)

    def wait(self, command: c.Call) -> float:
        """In the queue, where a batch stays together."""
        drawn = self.dice.pick(0.1, 2.0, 700.0) if self.dice.chance(self._backlog) else 0.0
        return self._waits.setdefault(getattr(command, "batch", 0) or command.call, drawn)

    def reports(self, command: c.Call, act: Act, limit: CallTimeout, now: float) -> Sends:
        """What reaches the supervisor, and how long from now."""
        wait, task, call = self.wait(command), command.job.task, command.call
        self._claims[call] = (command, now + wait)
        sends, late = self._within(copy(limit), command, act)
        deadly = command.job.worker == self._deadly and isinstance(command, c.CallFunction | c.CallTool | c.RunCheck)
        if deadly or self.dice.chance(self._losing):
            # What follows the loss is from a process that was only frozen.
            at = self.dice.random() * sends[-1][0]
            before, after = [each for each in sends if each[0] < at], [each for each in sends if each[0] >= at]
            sends = [*before, (at, lost_call_event(task, call, "process")), *after]
        return [(wait + delay, event) for delay, event in [(0.0, e.CallClaimed(task, call, "process")), *sends, *late]]

    def committed(self, events: list[e.Event]) -> None:
        if not any(isinstance(each, e.RunResumed | e.RunPaused) for each in events):
            dropped = [each for each in events if isinstance(each, e.CallFailed) and each.failure == INTERRUPTED]
            require(not dropped, "takeover", "it gave up on", dropped)
        for event in events:
            if isinstance(event, e.CallClaimed):
                self._check_rates(*self._claims[event.call])

    def _within(self, limit: CallTimeout, command: c.Call, act: Act) -> tuple[Sends, Sends]:
        """What the call says up to and with its ending, and what it would have said later."""
        due, sends, coming = limit.due(0.0), [], sorted(act.sends, key=lambda each: each[0])
        while coming and coming[0][0] <= due:
            delay, event = coming.pop(0)
            if isinstance(event, e.Heartbeat | e.CheckpointSaved | e.UsageReported):
                due = limit.heartbeat(delay) or due
            if not isinstance(event, e.Heartbeat) or isinstance(command, c.CallModel):
                sends.append((delay, event))
            if event is act.reply:
                return sends, coming
        return [*sends, (due, e.CallFailed(command.job.task, command.call, limit.overrun(due), unknown=True))], coming

    def _check_rates(self, command: c.Call, at: float) -> None:
        """By when calls are really made, which is not when they were decided on."""
        scenario, rates = self.scenario, {}
        if isinstance(command, c.CallModel):
            profile = scenario.models[command.model]
            limits = scenario.policy.providers.get(profile.provider)
            rates = {command.model: profile.rate, profile.provider: limits and limits.rate}
        elif isinstance(command, c.CallTool):
            rates = {command.tool: scenario.tools[command.tool].rate}
        elif isinstance(command, c.CallFunction) and not (command.job.answers or command.job.replies):
            rates = {command.job.worker: scenario.workers[command.job.worker].rate}
        for name, rate in rates.items():
            if rate is not None:
                self._starts[name].append(at)
                recent = sum(at - rate.per + ROUNDING < each <= at for each in self._starts[name])
                require(recent <= rate.calls, "rates", name, "was claimed", recent, "times in", rate.per, "s")
