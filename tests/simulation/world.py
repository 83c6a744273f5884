"""The models, tools and functions of one seed: what each call does, what it costs, and what it sends back when."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.changes import SHELL_TOOL
from chargehand.contracts.errors import Failure
from chargehand.contracts.made_tools import MAX_DEPTH, MAX_FAILURES, MadeTool
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import Outcome, Proposal, TaskSpec, digest
from chargehand.contracts.policies import ANY, ASK_TOOL, MAKE_TOOL, PEER_TOOL, ROOT, USE_TOOL, WorkerPolicy
from chargehand.contracts.tools import UnreadableFile
from chargehand.core.limits.budget import STUB_BYTES
from tests.simulation.changes import Changes
from tests.simulation.scenario import Scenario

MODEL_ERRORS = {
    **dict.fromkeys(("quota", "auth", "bad_request", "bad_reply", "silent", "adjusted", "context"), 1),
    **dict.fromkeys(("rate_limit", "unavailable"), 5),
}
BAD_REPLIES = {"invalid_output": 3, "evidence": 2, "truncated": 3, "refusal": 1, "check_error": 0.5}
FUNCTION_ERRORS = {"error": 5, "crashed": 3, "cannot": 1, "invalid_output": 1, "question": 1}
RULINGS = {"pass": 12, "send_back": 2, "block": 1, "ask": 2}
TOKENS_A_MESSAGE = 8


@dataclass
class Act:
    """What a call really does, whether or not the core ever hears of it."""

    reply: e.CallEvent
    charge: Usage | None = None
    has_effect: bool = False
    sends: list[tuple[float, e.CallEvent]] = field(default_factory=list)


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.dice = scenario, scenario.dice
        self.faults = self.dice.pick(0.0, 0.05, 0.15, 0.3)
        self.changes = Changes(scenario)
        self.outputs: set[object] = {None}
        self._tokens: dict[str | None, int] = {None: 0}
        self._odds: dict[str, float] = {}
        self._stubborn = self.dice.chance(0.05)
        self._density = self.dice.pick(1, 3)
        self._caching = self.dice.pick(0.0, 0.0, 0.4)
        self._batches: dict[int, tuple[float, str | None]] = {}
        """How long each takes, and what goes wrong with all of it."""
        self._wishes: dict[tuple[str, str], list[tuple[str, ...]]] = {}
        """What each function asks of its peers, in turn."""
        self._greedy = self.dice.chance(0.1)
        self._library_untrusted = scenario.toolsmith and self.dice.chance(0.3)

    def perform(self, command: c.Call) -> Act:
        dice, task = self.dice, command.job.task
        act = _PERFORM[type(command)](self, command)
        delay = dice.pick(0.0, 0.1, 1.0, 1.0, dice.random() * 3)
        hangs = dice.chance(self.faults / 4)
        if getattr(command, "batch", 0):
            delay = self._batch(command)[0]
        if isinstance(command, c.CallModel) and dice.chance(0.3):
            act.sends.append((delay / 2, e.Heartbeat(task, command.call)))
        if isinstance(command, c.CallTool | c.CallFunction | c.Compensate | c.RunCheck) and not (
            hangs and dice.chance(0.2)
        ):
            act.sends.append((0.0, e.Heartbeat(task, command.call)))
            if isinstance(command, c.CallFunction) and dice.chance(0.1):
                act.sends.append((delay / 2, e.CheckpointSaved(task, command.call, f"saved{command.call}")))
        if isinstance(command, c.CallFunction) and command.job.worker in self.scenario.spenders:
            act.sends += self._reports(command, delay + 50 * hangs)
        if hangs and dice.chance(0.5):
            return act
        act.sends.append((delay + (dice.pick(5, 50, 700) if hangs else 0), act.reply))
        if dice.chance(self.faults / 3):
            act.sends.append((act.sends[-1][0] + dice.pick(0.0, 2.0), act.reply))
        if dice.chance(self.faults / 3):
            act.sends.append((delay / 2, self._corrupt(command)))
        return act

    def outcome(self, output: str, size: int | None = None) -> Outcome:
        self.outputs.add(output)
        size = self.dice.pick(10, 10, 300, 2500) if size is None else size
        return Outcome(output, size, gist=self.dice.pick("aye", "aye", "nay"))

    def message(self, size: int) -> str:
        ref = f"message{len(self._tokens)}"
        self._tokens[ref] = size // self._density
        return ref

    def _fails(self, name: str) -> bool:
        """Some things are far worse than the rest, or no breaker would ever stay open."""
        if name not in self._odds:
            self._odds[name] = self.dice.pick(0.6, 0.9) if self.dice.chance(self.faults) else self.faults
        return self.dice.chance(self._odds[name])

    def _batch(self, command: c.CallFunction) -> tuple[float, str | None]:
        if command.batch not in self._batches:
            fault = self.dice.pick("error", "crashed") if self._fails(command.job.worker) else None
            self._batches[command.batch] = (self.dice.pick(0.0, 1.0, 1.0, 3.0), fault)
        return self._batches[command.batch]

    def _reports(self, command: c.CallFunction, seconds: float) -> list[tuple[float, e.CallEvent]]:
        dice, job, sends = self.dice, command.job, []
        for number in range(1, dice.pick(1, 2, 3)):
            usage = Usage(dice.pick(0, 100, 1500), 20, dice.pick(0.0, 0.01) if self.scenario.priced else None)
            report = e.UsageReported(job.task, command.call, job.worker, number, usage, dice.pick(0, 1))
            sends += [(seconds * number / 3, report)] * (1 + dice.chance(self.faults))
        return sends

    def _wanted(self, job: c.Job, texts: tuple[str, ...]) -> tuple[c.HelpRequest, ...]:
        """The requests with these texts that have no reply yet."""
        peers, replies = self.scenario.workers[job.worker].peers, job.replies or {}
        chosen = ((peers[sum(each.encode()) % len(peers)], each) for each in texts)
        requests = (c.HelpRequest(f"{job.worker}>{peer}:{each}", peer, f"packet:{each}", each) for peer, each in chosen)
        return tuple(each for each in requests if not replies.keys() & {each.key, c.ANY_REQUEST})

    def _wish(self, command: c.CallFunction) -> tuple[c.HelpRequest, ...]:
        dice, job = self.dice, command.job
        if self._greedy:
            return self._wanted(job, (f"more{command.call}",))
        drawn = dice.pick([], [("x",)], [("x",), ("y",)], [("x", "y")])
        wishes = self._wishes.setdefault((job.task, job.worker), drawn)
        return next(filter(None, (self._wanted(job, texts) for texts in wishes)), ())

    def _corrupt(self, command: c.Call) -> e.CallEvent:
        task, call, forged = command.job.task, command.call, Outcome("forged", 1)
        if isinstance(command, c.CallFunction):
            return self.dice.pick(e.FunctionReturned("nobody", call, forged), e.PromptBuilt(task, call, outcome=forged))
        return e.FunctionReturned(task, self.dice.pick(call, -call), forged)

    def _failed(self, command: c.Call, kind: str, **more) -> e.CallFailed:
        return e.CallFailed(command.job.task, command.call, Failure(kind, f"{kind} {self.dice.pick(1, 2)}"), **more)

    def _brief(self, command: c.BuildPrompt) -> Act:
        dice, job = self.dice, command.job
        if dice.chance(self.faults / 10):
            return Act(self._failed(command, "error", unknown=True))
        if job.role == "answer" and dice.chance(0.2):
            return Act(e.PromptBuilt(job.task, command.call, outcome=self.outcome(f"passed{command.call}")))
        if job.draft is not None and dice.chance(0.2):
            return Act(e.PromptBuilt(job.task, command.call, outcome=job.draft))
        size = dice.pick(100, 600)
        uses = (c.ToolUse("", "a", "x"),) if job.role == "work" and not job.draft and dice.chance(0.1) else ()
        prefix = job.worker if size > 100 else ""
        return Act(
            e.PromptBuilt(job.task, command.call, (c.TranscriptEntry(self.message(size)),), size, uses, prefix=prefix)
        )

    def _turn(self, command: c.CallModel) -> Act:
        dice, job, price = self.dice, command.job, self.scenario.models[command.model].price
        read = sum(
            (STUB_BYTES if each.aside else self._tokens[each.message]) + len(each.text) + TOKENS_A_MESSAGE
            for each in command.transcript
        )
        written = dice.pick(min(20, command.max_output_tokens), command.max_output_tokens)
        charge = Usage(read, written, price.of(read, written) if price else None)
        if job.parts and dice.chance(self.faults / 2):
            return Act(self._failed(command, "context"))
        if self._fails(command.model):
            kind = dice.weighted(MODEL_ERRORS)
            billed = kind == "silent" or (kind == "unavailable" and dice.chance(0.5))
            wait = dice.pick(None, None, 0.0, 2.0, 20.0, 1000.0) if kind in ("rate_limit", "unavailable") else None
            return Act(self._failed(command, kind, unknown=billed, retry_after=wait), charge if billed else None)
        said: dict = {"warning": "The prompt was cut."} if dice.chance(0.01) else {}
        if dice.chance(self.faults):
            said["failure"] = Failure(dice.weighted(BAD_REPLIES), "A bad reply.")
        elif job.draft is not None:
            said |= {"outcome": job.draft} if dice.chance(0.7) else {"failure": Failure("unsupported", "No.")}
        elif job.role == "work" and (self._stubborn or dice.chance(0.45)):
            said["uses"] = self._uses(self.scenario.workers[job.worker])
        else:
            said["outcome"] = self._conclusion(command)
        entries, usage = (c.TranscriptEntry(self.message(written)),), charge if dice.chance(0.9) else None
        if dice.chance(self._caching):
            return Act(e.ModelReplied(job.task, command.call, entries, written, Usage(), cached=True, **said))
        return Act(e.ModelReplied(job.task, command.call, entries, written, usage, **said), charge)

    def _uses(self, worker: WorkerPolicy, depth: int = 0) -> tuple[c.ToolUse, ...]:
        dice = self.dice
        if self._stubborn:
            return (c.ToolUse("0", "a", "x"),)
        odds = {"a": 10, "b": 6, ASK_TOOL: 1, "gone": 0.3, PEER_TOOL: 15 * bool(worker.peers)}
        odds |= {SHELL_TOOL: 30} if worker.has_workspace else {}
        if self.scenario.toolsmith and depth < MAX_DEPTH:
            odds |= {USE_TOOL: 2} if depth else {USE_TOOL: 20, MAKE_TOOL: 8}
        tools = dice.choices(list(odds), list(odds.values()), k=dice.pick(1, 1, 1, 1, 2, 2, 3, 3))
        if dice.chance(0.01):
            tools *= 9
        refusals = ["No." if dice.chance(0.03) else "" for _ in tools]
        return tuple(c.ToolUse(str(n), tool, dice.pick("x", "x", "y"), refusals[n]) for n, tool in enumerate(tools))

    def _conclusion(self, command: c.CallModel) -> Outcome:
        job = command.job
        if job.role == "review" and self.dice.chance(0.15):
            return Outcome(proposal=Proposal())
        if job.role == "plan" and job.has_history and job.worker == ROOT and self.dice.chance(0.3):
            return replace(self.outcome(f"replied{command.call}"), proposal=Proposal(), said=True)
        if job.role in ("plan", "review"):
            return Outcome(proposal=self.scenario.plan(job.worker, job.standings, review=self.dice.chance(0.2)))
        return self.outcome(f"said{command.call}", 200 if job.role == "merge" else None)

    def _tool(self, command: c.CallTool) -> Act:
        dice, job, effect = self.dice, command.job, self.scenario.tools[command.tool].effect
        if command.toolsmith is not None:
            return self._made_tool(command)
        if command.tool == PEER_TOOL:
            if wanted := self._wanted(job, (command.arguments,)):
                return Act(e.HelpNeeded(job.task, command.call, wanted))
            return Act(e.ToolReturned(job.task, command.call, self.message(60), 60))
        ending = dice.pick("raised", "raised", "refused", "crashed") if self._fails(command.tool) else "returned"
        if ending == "crashed":
            return Act(self._failed(command, "crashed", unknown=True), has_effect=True)
        # An idempotent tool that is given the same key again does nothing more, and gives the same receipt.
        receipt = f"{command.call}" if effect == "once" else f"{job.key}:{command.tool}:{command.arguments}"
        size = 60 if self._stubborn else dice.pick(60, 60, 60, 1500)
        result = f"same {command.tool}" if self._stubborn else self.message(size)
        self._tokens.setdefault(result, size)
        unreadable = (UnreadableFile("scan.pdf", "no text"),) if dice.chance(0.02) else ()
        reply = e.ToolReturned(job.task, command.call, result, size, ending, receipt, unreadable)
        if command.tool == SHELL_TOOL:
            reply = replace(reply, environment=self.changes.change(command))
        return Act(reply, has_effect=ending != "refused")

    def _made_tool(self, command: c.CallTool) -> Act:
        dice, job, known = self.dice, command.job, command.toolsmith
        stored = MadeTool("kept", "kept", "source", self._library_untrusted, 1, MAX_FAILURES - 1)
        usable = [each for each in (stored, *known.tools) if each.digest not in known.withdrawn]
        tool = None if command.tool == MAKE_TOOL else known.running or (dice.choice(usable) if usable else None)
        if len(known.exchanges) < 3 and dice.chance(0.6):
            uses = self._uses(self.scenario.workers[job.worker], known.depth + 1)
            return Act(e.ToolCallsRequested(job.task, command.call, uses, "request", tool=tool))
        read = any(result.untrusted for each in known.exchanges for result in each.results)
        ending = "raised" if self._fails(command.tool) else "returned"
        untrusted = read or bool(tool and tool.untrusted)
        reply = e.ToolReturned(job.task, command.call, self.message(60), 60, ending, untrusted=untrusted, used=tool)
        if command.tool == MAKE_TOOL and ending == "returned":
            reply = replace(reply, tested=MadeTool("new", f"new{command.call}", "source", known.after_untrusted))
        return Act(reply)

    def _function(self, command: c.CallFunction) -> Act:
        dice, job, worker = self.dice, command.job, self.scenario.workers[command.job.worker]
        if command.batch and (fault := self._batch(command)[1]):
            return Act(self._failed(command, fault, unknown=fault == "crashed"), has_effect=True)
        if worker.peers and (wanted := self._wish(command)):
            return Act(e.HelpNeeded(job.task, command.call, wanted))
        if self._fails(job.worker):
            kind = dice.weighted(FUNCTION_ERRORS)
            kind = "error" if kind == "question" and (worker.effect == "once" or worker.batch) else kind
            unknown = kind == "crashed" or (kind == "error" and dice.chance(0.1))
            return Act(self._failed(command, kind, unknown=unknown, alone=bool(worker.batch)), has_effect=True)
        results = {id: value for id, value in job.results.items() if id != job.source}
        steady = worker.undo or dice.chance(0.5)
        output = digest(job.key, job.worker, job.packets[-1], job.item, results) if steady else f"made{command.call}"
        files = self.changes.change(command) if job.workspace and dice.chance(0.3) else None
        return Act(e.FunctionReturned(job.task, command.call, self.outcome(output), files), has_effect=True)

    def _check(self, command: c.RunCheck) -> Act:
        dice, job = self.dice, command.job
        if dice.chance(self.faults / 4):
            return Act(self._failed(command, "error", unknown=True))
        if command.merge:
            return Act(self.changes.merge(command))
        if command.condition is not None:
            value = dice.weighted({"true": 5, "false": 5, None: 0.5})
            return Act(
                e.GuardrailsChecked(job.task, command.call, "pass" if value else "block", "", value and Outcome(value))
            )
        ruling = dice.weighted(RULINGS)
        rewritten = self._rewrite(command) if ruling in ("pass", "ask") and dice.chance(0.25) else None
        return Act(e.GuardrailsChecked(job.task, command.call, ruling, "A reason.", rewritten))

    def _rewrite(self, command: c.RunCheck) -> Outcome:
        if command.point == "plan":
            return Outcome(proposal=self.scenario.plan(command.job.worker, command.job.standings))
        if command.point == "arguments":
            return Outcome(self.dice.pick("x", "y", "z"))
        if command.point == "result":
            return Outcome(self.message(90), 90)
        return self.outcome(f"rewritten{command.call}")

    def _expand(self, command: c.Expand) -> Act:
        if self.dice.chance(self.faults / 4):
            return Act(self._failed(command, "for_each"))
        count = self.dice.pick(0, 3, 5, 6, 9) if self.scenario.lazy else self.dice.pick(0, 1, 2, 2, 3)
        return Act(e.ItemsListed(command.job.task, command.call, tuple(f"item{number}" for number in range(count))))

    def _route(self, command: c.Route) -> Act:
        """Routers need not say the same thing twice."""
        dice, task = self.dice, command.job.task
        if dice.chance(self.faults / 4):
            return Act(self._failed(command, "routing"))
        if command.goal and dice.chance(0.3):
            return Act(e.WorkersShortlisted(task, command.call, reason="Unsure."))
        workers = tuple(dice.sample(command.workers, dice.randint(1, len(command.workers))))
        plan = (
            Proposal((TaskSpec("goal", workers[0], "packet:goal", "goal", capability=ANY),)) if command.goal else None
        )
        return Act(e.WorkersShortlisted(task, command.call, workers, dice.randint(1, len(workers)), "A rule.", plan))

    def _undo(self, command: c.Compensate) -> Act:
        if self.dice.chance(self.faults):
            return Act(self._failed(command, "error"))
        return Act(e.CompensationReturned(command.job.task, command.call))


_PERFORM = {
    c.BuildPrompt: World._brief,
    c.CallModel: World._turn,
    c.CallTool: World._tool,
    c.CallFunction: World._function,
    c.RunCheck: World._check,
    c.Expand: World._expand,
    c.Route: World._route,
    c.Compensate: World._undo,
}
