"""Drives the core by hand, one reply at a time."""

from msgspec.structs import replace

from chargehand.contracts import commands as c
from chargehand.contracts import events as e
from chargehand.contracts.errors import Failure
from chargehand.contracts.limits import Budget, ModelProfile
from chargehand.contracts.messages import Usage
from chargehand.contracts.plans import FanOutSpec, Outcome, Proposal, TaskSpec
from chargehand.contracts.policies import ROOT, Policy, TeamPolicy, WorkerPolicy, topic_key
from chargehand.core import Core, invariants

FILES = FanOutSpec("files")


def function(**settings):
    return WorkerPolicy(kind="function", **{"backoff": 0.0, "attempts": 1} | settings)


def model(**settings):
    return WorkerPolicy(kind="model", **{"backoff": 0.0, "models": ("m",)} | settings)


def team(*specs, models=(), **rules):
    return WorkerPolicy(kind="team", models=models, team=TeamPolicy(plan=Proposal(specs), **rules))


def task(id, worker="w", **settings):
    return TaskSpec(id, worker, f"packet:{id}", id, **settings)


def follows(id, source, worker="w"):
    return task(id, worker, after=(source,), spread=FanOutSpec("items", source))


def pool(*specs, able=("w", "x"), **rules):
    """A team whose packets all name the capability that these workers have."""
    routed = (replace(spec, worker=able[0], capability="skill") for spec in specs)
    return team(*routed, capabilities={"skill": able}, **rules)


def subscribing(subscriber):
    """The settings under which `subscriber` gets a task for each success of `w`."""
    return {"subscriptions": {topic_key("task.succeeded", "w"): (subscriber,)}}


class Bench:
    CHECKS_INVARIANTS = True

    def __init__(self, root, budget=None, profiles=None, settings=None, **workers):
        self.core, self.now = Core(), 0.0
        self.state = self.core.state
        self.calls, self.live = [], {}
        profiles = profiles or {"m": ModelProfile(provider="p")}
        policy = Policy(workers={ROOT: root, **workers}, models=profiles, **settings or {})
        self.send(e.RunStarted("nonce", "goal", policy, budget or Budget(), e.Origin("team")))

    def send(self, *events, after=0.0):
        self.now += after
        step = self.core.handle(self.now, *events)
        if self.CHECKS_INVARIANTS:
            invariants.check(self.state)
        for command in step.commands:
            if isinstance(command, c.Call):
                self.calls.append(command)
                self.live[command.call] = command
        self.live = {call: command for call, command in self.live.items() if call in self.state.in_flight}

    def call(self, id):
        return next(command for command in self.live.values() if command.job.task == id)

    def made(self, kind):
        return [command for command in self.calls if isinstance(command, kind)]

    def succeed(self, id, output="done"):
        self.send(e.FunctionReturned(id, self.call(id).call, Outcome(output, 10)))

    def fail(self, id, kind="error", **more):
        self.send(e.CallFailed(id, self.call(id).call, Failure(kind, kind), **more))

    def want(self, id, peer):
        self.send(e.HelpNeeded(id, self.call(id).call, (c.HelpRequest("key", peer, "packet:help"),)))

    def expand(self, id, count):
        self.send(e.ItemsListed(id, self.call(id).call, tuple(map(str, range(count)))))

    def brief(self, id, prefix=""):
        self.send(e.PromptBuilt(id, self.call(id).call, (c.TranscriptEntry("brief"),), 100, prefix=prefix))

    def shortlist(self, id, *workers, tied=None):
        self.send(e.WorkersShortlisted(id, self.call(id).call, workers, tied or len(workers)))

    def reply(self, id, **said):
        if isinstance(self.call(id), c.BuildPrompt):
            self.brief(id)
        self.send(e.ModelReplied(id, self.call(id).call, (c.TranscriptEntry("reply"),), 10, Usage(100, 10), **said))

    def use(self, id, tool, arguments="x", ending="returned"):
        """The model asks for a tool, which ends like this if it is called."""
        self.reply(id, uses=(c.ToolUse("1", tool, arguments),))
        for call in [each for each in self.live.values() if each.job.task == id and isinstance(each, c.CallTool)]:
            self.send(e.ToolReturned(id, call.call, f"result{call.call}", 10, ending))

    def propose(self, id, *specs):
        self.reply(id, outcome=Outcome(proposal=Proposal(specs)))

    def undo(self, id):
        self.send(e.CompensationReturned(id, self.call(id).call))

    def answer(self, approved=True, given=None):
        self.send(e.RequestAnswered(next(iter(self.state.requests)), approved, given))

    @property
    def busy(self):
        return sorted(command.job.task for command in self.live.values())

    @property
    def assigned(self):
        return {command.job.task: command.job.worker for command in self.live.values()}

    @property
    def asking(self):
        return [request.kind for request in self.state.requests.values()]
