"""Draws the teams, plans and budgets of one seed. Plans are valid, since the core is never given any other."""

from collections.abc import Sequence
from random import Random
from typing import get_args

from msgspec.structs import replace

from chargehand.agent.plans.flow import awaited_loops, loops_of
from chargehand.contracts.changes import SHELL_TOOL, WORKSPACE, WorkspaceOrigin
from chargehand.contracts.commands import TaskSummary
from chargehand.contracts.conversations import TurnStart
from chargehand.contracts.limits import Breaker, Budget, ModelProfile, Price, Rate
from chargehand.contracts.plans import Condition, FanOutSpec, Packet, Proposal, TaskSpec
from chargehand.contracts.policies import (
    ANY,
    ASK_TOOL,
    MAKE_TOOL,
    PEER_TOOL,
    ROOT,
    USE_TOOL,
    Policy,
    ProviderLimits,
    TeamPolicy,
    ToolPolicy,
    Topic,
    WorkerPolicy,
    local_name,
    qualify,
)
from chargehand.spec.subscriptions import subscriptions

EFFECTS = ("read", "idempotent", "once", "once")


class Dice(Random):
    def chance(self, odds: float) -> bool:
        return self.random() < odds

    def pick(self, *choices):
        return choices[int(self.random() * len(choices))]

    def weighted(self, weights: dict):
        return self.choices(list(weights), list(weights.values()))[0]


class Scenario:
    """Most settings are off in most seeds, so that one seldom hides what another would show."""

    def __init__(
        self, dice: Dice, *, flows: bool = False, turn: bool = False, toolsmith: bool = False, workspace: bool = False
    ) -> None:
        """With `flows`, plans have branches and loops. With `turn`, the run is a turn of a conversation.

        With `toolsmith`, models make tools that call their other tools. With `workspace`, they change files.
        """
        self.dice, self.flows, self.toolsmith = dice, flows, toolsmith
        self.workspace = self._workspace() if workspace else None
        self.limits = dice.pick(0.0, 0.15, 0.4)
        self.undoing = dice.pick(0.0, 0.3, 0.8)
        self.fanning = dice.pick(0.0, 0.25, 0.6)
        self.guarding = dice.pick(0.0, 0.0, 0.25, 0.7)
        self.tainting = dice.pick(0.0, 0.5)
        self.routing = dice.pick(0.0, 0.4, 0.9)
        self.scheduling = dice.pick(0.0, 0.3, 0.7)
        self.reporting = dice.pick(0.0, 0.0, 0.6)
        self.subscribing = dice.pick(0.0, 0.0, 0.0, 0.7)
        self.helping = dice.pick(0.0, 0.0, 0.0, 0.7)
        self.spenders: set[str] = set()
        self.lazy = dice.chance(0.25)
        """Fans with more items than their queues hold."""
        self.fanning = 0.6 if self.lazy else self.fanning
        self.priced = dice.chance(0.7)
        self.racing = dice.chance(0.1)
        """Many model workers at once, against a cap that they can't all fit."""
        self.models = {f"m{number}": self._model() for number in range(dice.pick(1, 2, 3))}
        self.tools = self._tools()
        self.workers: dict[str, WorkerPolicy] = {}
        self.members: dict[str, list[str]] = {}
        self.capabilities: dict[str, dict[str, tuple[str, ...]]] = {}
        self._team(ROOT, depth=1)
        self.policy = Policy(
            workers=self.workers,
            models=self.models,
            max_tasks=dice.pick(6, 25, 40, 40, 40, 40),
            max_queued=dice.pick(1, 3) if self.lazy else 1000,
            providers={name: self._provider() for name in ("east", "west") if dice.chance(self.scheduling)},
            adaptive=dice.chance(0.8),
            warm_up=dice.chance(0.8),
            subscriptions=subscriptions(self.workers),
        )
        self.budget = Budget(tokens=dice.randint(1500, 5000)) if self.racing else self._budget(0.4) or Budget()
        summarizes = any(each.models for each in self.workers.values())
        self.turn = TurnStart("goal", dice.pick(0, 1, 1, 3) * summarizes, dice.chance(0.3)) if turn else None

    def plan(self, team: str, earlier: Sequence[TaskSummary] = (), *, review: bool = False) -> Proposal:
        """Tasks that a review adds have ids that start with `late`."""
        dice = self.dice
        fans = {each.id: each.fans_out for each in earlier}
        failed = [each for each in earlier if each.status != "succeeded" and not each.replaced_by and not each.reason]
        specs = []
        for _ in range(dice.pick(1, 2, 3) if earlier or team else dice.pick(1, 2, 3, 4, 5)):
            old = failed.pop(dice.randrange(len(failed))) if failed and dice.chance(0.7) else None
            # What the old task rested on can't rest on its replacement, so this makes no cycle.
            after = old.after if old else tuple(id for id in fans if dice.chance(0.35))
            spread = self._spread(after, fans) if (old.fans_out if old else dice.chance(self.fanning)) else None
            capability = "skill" if dice.chance(self.routing) else ""
            worker = self.capabilities[team][capability][0] if capability else dice.choice(self.members[team])
            fingerprint = (
                f"{capability or worker}:{spread}:{dice.pick(1, 2) if earlier or dice.chance(0.5) else len(fans) + 3}"
            )
            spec = TaskSpec(
                f"{'late' if earlier else 't'}{len(fans)}",
                worker,
                f"packet:{fingerprint}",
                fingerprint,
                after,
                spread,
                dice.pick(1.0, 0.1, 5.0),
                dice.chance(0.12),
                self._maybe(dice.pick(2.0, 20.0)),
                self._maybe(dice.pick(1, 2)),
                self._budget(self.limits / 2),
                old.id if old else None,
                capability,
                self._scheduled(dice.pick(-1, 1, 2)) or 0,
            )
            fans[spec.id] = spread is not None
            specs.append(spec)
        return Proposal(tuple(self._with_flow(specs, fans) if self.flows and not earlier else specs), review)

    def _with_flow(self, specs: list[TaskSpec], fans: dict[str, bool]) -> list[TaskSpec]:
        """Adds conditions, and loops from one task, each of which holds those before it."""
        dice, first = self.dice, self.dice.choice(specs).id
        packets = [Packet(id=each.id, objective="", after=each.after) for each in specs]
        inner: set[str] = set()
        for index, packet in enumerate(packets):
            looped = replace(packet, repeat={"from": first, "until": "ok", "max": dice.pick(1, 2, 3)})
            tasks = set(loops_of([*packets[:index], looped, *packets[index + 1 :]])[packet.id].tasks)
            if tasks > inner and dice.chance(0.5):
                packets[index], inner = looped, tasks
        loops = loops_of(packets)
        awaited = awaited_loops(packets, loops)
        flowing = []
        for spec in specs:
            follows = spec.spread.source if spec.spread and spec.spread.over == "items" else None
            sources = [id for id in spec.after if not fans[id] or id == follows]
            when = Condition(dice.choice(sources), ("go",)) if sources and dice.chance(0.4) else None
            flowing.append(replace(spec, when=when, loop=loops.get(spec.id), after_loops=awaited.get(spec.id, ())))
        return flowing

    def _workspace(self) -> WorkspaceOrigin:
        check, no_sandbox = self.dice.pick("check", "check", None), self.dice.pick("", "", "", "There is none.")
        return WorkspaceOrigin("base", check, 5.0, self.dice.pick(0, 1, 3, 3), no_sandbox)

    def _spread(self, after: tuple[str, ...], fans: dict[str, bool]) -> FanOutSpec:
        if not after:
            return FanOutSpec("files")
        source = self.dice.choice([id for id in after if fans[id]] or after)
        return (
            FanOutSpec("items", source)
            if fans[source] and self.dice.chance(0.8)
            else FanOutSpec("list", source, ("found",))
        )

    def _maybe(self, value):
        return value if self.dice.chance(self.limits) else None

    def _scheduled(self, value):
        return value if self.dice.chance(self.scheduling) else None

    def _provider(self) -> ProviderLimits:
        return ProviderLimits(concurrency=self.dice.pick(None, 1, 2), rate=self._rate())

    def _tiers(self) -> tuple[str, ...]:
        return self._scheduled(self._some_models()) or ()

    def _checks(self, *points: str) -> tuple:
        return tuple(point for point in points if self.dice.chance(self.guarding))

    def _rate(self) -> Rate | None:
        return self._maybe(Rate(self.dice.pick(1, 2), self.dice.pick(0.5, 5.0)))

    def _breaker(self) -> Breaker:
        return Breaker(self.dice.pick(1, 1, 2, 5), self.dice.pick(0.0, 2.0, 30.0), self.dice.chance(0.5))

    def _budget(self, odds: float) -> Budget | None:
        dice = self.dice
        if not dice.chance(odds):
            return None
        caps = {"tokens": dice.randint(300, 9000), "calls": dice.randint(1, 8), "seconds": dice.uniform(0.5, 20)}
        if self.priced:
            caps["usd"] = dice.uniform(0.001, 0.05)
        return Budget(**{name: caps[name] for name in dice.sample(list(caps), dice.pick(1, 1, 2))})

    def _model(self) -> ModelProfile:
        dice = self.dice
        return ModelProfile(
            provider=dice.pick("east", "west"),
            context_tokens=dice.pick(2000, 128_000),
            max_output_tokens=dice.pick(200, 1000),
            price=dice.pick(Price(3.0, 15.0), Price(1.0, 2.0), Price(0.0, 0.0)) if self.priced else None,
            concurrency=self._maybe(dice.pick(1, 2)),
            timeout=dice.pick(5.0, 600.0),
            rate=self._rate(),
            breaker=self._breaker(),
        )

    def _tools(self) -> dict[str, ToolPolicy]:
        tools = dict.fromkeys((ASK_TOOL, PEER_TOOL), ToolPolicy(effect="read"))
        if self.toolsmith:
            tools |= dict.fromkeys((MAKE_TOOL, USE_TOOL), ToolPolicy(effect="read", toolsmith=True))
        if self.workspace:
            tools[SHELL_TOOL] = ToolPolicy(effect="read", environment=WORKSPACE)
        for name in ("a", "b"):
            effect, fallback = self.dice.choice(EFFECTS), self._maybe(f"{name}>spare")
            repeatable = self.dice.chance(0.15)
            for key in (name, fallback) if fallback else (name,):
                tools[key] = ToolPolicy(
                    effect=effect,
                    approval=self.dice.chance(0.2),
                    timeout=self.dice.pick(None, 3.0),
                    undo=effect != "read" and self.dice.chance(self.undoing),
                    fallback=fallback if key == name else None,
                    breaker=self._breaker() if fallback else self._maybe(self._breaker()),
                    rate=self._rate(),
                    taints=self.dice.chance(self.tainting),
                    guarded=effect == "once" and self.dice.chance(0.8),
                    repeatable=effect == "once" and repeatable,
                    undeclared=effect == "once" and name == "b" and not repeatable,
                )
        return tools

    def _some_models(self) -> tuple[str, ...]:
        return tuple(self.dice.sample(list(self.models), self.dice.randint(1, len(self.models))))

    def _team(self, key: str, depth: int) -> None:
        dice = self.dice
        members = self.members[key] = [qualify(key, f"w{number}") for number in range(dice.pick(1, 2, 3))]
        for member in members:
            kind = dice.weighted({"model": 4, "function": 5, "person": 0.7, "team": (0, 1.5, 0.7, 0)[depth]})
            kind = "model" if self.racing and kind == "function" else kind
            kind = "model" if self.workspace and not self.workers and kind != "team" else kind
            if kind == "team":
                self._team(member, depth + 1)
            else:
                self._worker(member, kind, [other for other in members if other != member and dice.chance(0.25)])
        self._link(key, members)
        capabilities = self.capabilities[key] = {"skill": tuple(dice.sample(members, len(members))[: dice.pick(2, 3)])}
        written = self.plan(key) if dice.chance(0.6) else None
        supervised = written is None or dice.chance(0.3)
        if routes_goal := written is None and dice.chance(self.routing / 2):
            capabilities[ANY], supervised = tuple(members), dice.chance(0.7)
        if not supervised and dice.chance(0.1):
            written = Proposal((TaskSpec("only", members[0]),))
        vote = not supervised and dice.chance(0.1)
        if vote:
            written = Proposal(tuple(TaskSpec(f"v{n}", each, optional=True) for n, each in enumerate(members)))
        rules = TeamPolicy(
            vote=vote,
            keep_transcripts=any(self.workers[each].context == "full" for each in members),
            plan=written,
            concurrency=8 if self.racing else dice.pick(1, 1, 2) if self.lazy else dice.pick(1, 2, 3, 8),
            max_replans=dice.pick(0, 2, 2, 3),
            max_hops=dice.pick(1, 3),
            strategy=dice.pick("one_for_one", "one_for_one", "one_for_all", "rest_for_one"),
            intensity=self._maybe(Rate(dice.pick(1, 3), 30.0)),
            on_failure=dice.pick("report", "ask", "rollback"),
            approve_plan=dice.chance(0.1),
            capabilities=capabilities,
            routes_tasks=dice.chance(0.5),
            routes_goal=routes_goal,
            max_requests=dice.pick(1, 3, 10),
        )
        models, budget = self._some_models() if supervised else (), self._budget(self.limits / 2) if key else None
        checks = self._checks("goal", "plan", "answer")
        tiers = self._tiers() if supervised else ()
        self.workers[key] = WorkerPolicy(
            kind="team", models=models, budget=budget, team=rules, checks=checks, tiers=tiers
        )

    def _link(self, team: str, members: list[str]) -> None:
        """Adds workers that only subscribe, and gives any of the team subscriptions and peers."""
        dice = self.dice
        hidden = [qualify(team, f"s{number}") for number in range(2) if dice.chance(self.subscribing)]
        for key in hidden:
            fallback = [other for other in members if dice.chance(0.1)]
            self._worker(key, dice.weighted({"model": 4, "function": 5, "person": 0.5}), fallback)
        everyone = [*members, *hidden]
        for key in everyone:
            worker, others = self.workers[key], [other for other in everyone if other != key]
            if worker.kind != "team" and (key in hidden or dice.chance(self.subscribing / 4)):
                topics = dice.sample(("task.succeeded", "task.failed", *get_args(Topic)), dice.pick(1, 2))
                named = [
                    f":{local_name(dice.choice(everyone))}" * (dice.chance(0.4) and "run." not in t) for t in topics
                ]
                worker = replace(worker, on=tuple(map(str.__add__, topics, named)))
            may_ask = worker.kind in ("model", "function") and worker.effect != "once" and not worker.batch
            if may_ask and others and dice.chance(self.helping):
                worker = replace(worker, peers=tuple(dice.sample(others, dice.randint(1, len(others)))))
            if worker.kind == "function" and dice.chance(self.reporting):
                self.spenders.add(key)
            self.workers[key] = worker

    def _worker(self, key: str, kind, fallback: list[str]) -> None:
        dice = self.dice
        effect = dice.choice(EFFECTS) if kind == "function" else "idempotent"
        self.workers[key] = WorkerPolicy(
            kind=kind,
            models=self._some_models() if kind == "model" else (),
            attempts=dice.pick(1, 2, 3),
            timeout=dice.pick(4.0, 30.0, 600.0),
            heartbeat=self._maybe(2.0),
            backoff=dice.pick(0.0, 0.5),
            max_turns=dice.pick(2, 4, 8),
            effect=effect,
            undo=kind != "person" and dice.chance(self.undoing),
            tools=self.tools if kind == "model" else {},
            fallback=tuple(fallback),
            budget=self._budget(self.limits / 2),
            breaker=self._maybe(self._breaker()),
            rate=self._rate(),
            checks=self._checks("arguments", "result", "output") if kind == "model" else self._checks("output"),
            verifier=dice.choice(list(self.models)) if kind == "model" and dice.chance(self.guarding / 2) else None,
            context=dice.pick("packet", "packet", "packet", "full") if kind == "model" else "packet",
            guarded=kind == "function" and effect == "once",
            taints=kind == "function" and dice.chance(self.tainting / 2),
            tiers=self._tiers() if kind == "model" else (),
            concurrency=self._scheduled(dice.pick(1, 1, 2)),
            batch=self._scheduled(dice.pick(1, 2, 3, 4)) or 0 if kind == "function" and effect != "once" else 0,
            has_workspace=bool(self.workspace) and kind == "model" and (not self.workers or dice.chance(0.7)),
        )
