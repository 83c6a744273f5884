"""An independent record of what functions said they had spent."""

from collections import Counter

from chargehand.contracts import events as e
from chargehand.core import State
from chargehand.core.invariants import require


class Reports:
    def __init__(self) -> None:
        self._heard: set[tuple[int, int]] = set()
        self._live: set[int] = set()
        self._spenders: set[str] = set()
        self._total: Counter[str] = Counter()

    def recorded(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.UsageReported):
            key = (event.call, event.number)
            require(key not in self._heard or event.call not in self._live, "reports", "counted twice:", event)
            self._heard.add(key)
            self._spenders.add(event.worker)
            self._total.update(tokens=event.usage.tokens, usd=event.usage.usd or 0.0, calls=event.calls)
        elif isinstance(event, e.CallStarted):
            self._live.add(event.call)
        elif isinstance(event, e.CallFailed | e.FunctionReturned | e.HelpNeeded):
            self._live.discard(event.call)
        elif isinstance(event, e.AttemptStarted) and (task := state.tasks.get(event.task)):
            spends = task.status == "running" and task.kind == "function" and task.worker in self._spenders
            for name, total in self._total.items() if spends else ():
                cap = getattr(state.root.budget, name)
                require(cap is None or total < cap, "reports", task.id, "started after", total, name, "of", cap)

    def check(self, arrived: list[e.Event], state: State) -> None:
        """For a step that has been committed."""
        lost = [
            each
            for each in arrived
            if isinstance(each, e.UsageReported) and (each.call, each.number) not in self._heard
        ]
        require(not lost, "reports", "not recorded:", lost)
        if tokens := self._total["tokens"]:
            account = state.root.account
            require(account and account.input_tokens + account.output_tokens >= tokens, "reports", "not counted")
