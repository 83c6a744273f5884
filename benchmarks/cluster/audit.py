"""Holds the journals of `chaos` against the ledger of what was really done, and against the blows that were dealt."""

import json
from collections import Counter
from dataclasses import dataclass

from benchmarks.cluster import shop
from chargehand import Result
from chargehand.contracts import events as e
from chargehand.store.journal import Record

LONGEST_TAKEOVER = 15.0
_OUTCOMES = (e.ModelReplied, e.ToolReturned, e.FunctionReturned)


@dataclass(frozen=True)
class Blow:
    kind: str
    process: str
    at: float


def outputs(result: Result) -> str:
    found = [result.status, result.output, {task.id: task.output for task in result.tasks}]
    return shop.anonymous(json.dumps(found, sort_keys=True), result.id)


def supervisor(records: list[Record]) -> str | None:
    """The process that was last seen to take up a run that is under way."""
    for _, _, event in reversed(records):
        if isinstance(event, e.CoordinatorAttached | e.RunPaused | e.RunEnded):
            return event.by if isinstance(event, e.CoordinatorAttached) else None
    return None


class Audit:
    def __init__(self, made: dict[str, list[float]], blows: list[Blow], expected: str) -> None:
        self.problems: list[str] = []
        self.tally: Counter[str] = Counter()
        self.takeovers: dict[str, list[float]] = {"kill": [], "freeze": []}
        self._made, self._blows, self._expected = made, blows, expected

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            self.problems.append(problem)

    def check(self, result: Result, records: list[Record]) -> None:
        run = result.id
        self.require(outputs(result) == self._expected, f"{run} gave {outputs(result)}, and not {self._expected}")
        for number in range(shop.ORDERS):
            for call in (f"{run} tool pay[{number}] 1", f"{run} function ship[{number}] 0"):
                times = len(self._made[call])
                self.require(times == 1, f"the once effect {call!r} happened {times} times")
        self._check_calls(run, records)
        for blow in self._blows:
            self._check_takeover(run, records, blow)

    def _check_calls(self, run: str, records: list[Record]) -> None:
        started: dict[int, e.CallStarted] = {}
        holders: dict[int, str] = {}
        outcomes, losses = Counter(), Counter()
        for _, at, event in records:
            if isinstance(event, e.CallStarted):
                started[event.call] = event
            elif isinstance(event, e.CallClaimed):
                holders[event.call] = event.by
            elif isinstance(event, (e.CallFailed, *_OUTCOMES)):
                series = f"{run} {started[event.call].kind} {event.task}"
                call, holder = f"{series} {outcomes[series]}", holders.get(event.call, "no process")
                if isinstance(event, e.CallFailed):
                    losses[call] += 1
                    self._check_loss(call, event, holder, at)
                else:
                    outcomes[series] += 1
                    self._check_outcome(call, event, holder, at, losses[call])

    def _check_loss(self, call: str, event: e.CallFailed, holder: str, at: float) -> None:
        blows = [blow for blow in self._blows if blow.process == holder and blow.at < at]
        self.require(event.lost and blows, f"{call!r} failed on {holder}, which was well: {event.failure.message}")
        self.tally.update(f"calls lost to a {blow.kind}" for blow in blows[-1:])

    def _check_outcome(self, call: str, event: e.CallEvent, holder: str, at: float, losses: int) -> None:
        began = self._made[call]
        self.require(began, f"{call!r} is in the journal and was never made")
        self.require(max(began, default=0) < at, f"{call!r} was made again after it was recorded")
        self.require(len(began) <= 1 + losses, f"{call!r} was made {len(began)} times, and lost {losses} times")
        self.tally.update({"calls recorded": 1, "lost calls that were made twice": len(began) > 1})
        if event.task.startswith("weigh"):
            maker = json.loads(event.outcome.output).rpartition(" ")[2]
            self.require(holder.endswith(f":{maker}"), f"{call!r} was for {holder}, and has the result of {maker}")

    def _check_takeover(self, run: str, records: list[Record], blow: Blow) -> None:
        if supervisor([each for each in records if each.at <= blow.at]) != blow.process:
            return
        after = [each for each in records if each.at > blow.at]
        self.require(
            after and isinstance(after[0].event, e.CoordinatorAttached), f"{run} went on with no new supervisor"
        )
        seconds = after[0].at - blow.at if after else float("inf")
        self.require(seconds < LONGEST_TAKEOVER, f"{run} was taken over {seconds:.1f} s after a {blow.kind}")
        self.takeovers[blow.kind].append(seconds)
