"""A team that reads a lease, for the tests of memory and of follow-up goals."""

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import REVIEW, plan, task

GOAL = "What notice does the Harbour Street lease need?"
QUOTE = "Either party may end it with ninety days of notice."
FACT = "The notice is ninety days."
GUESS = "Most landlords are lenient."
ANSWER = "Give ninety days, and expect leniency."
NOTICE = task("notice", "reader", "Find the notice period of the Harbour Street lease")
OPINION = task("opinion", "pundit", "Say how landlords treat a late notice on a lease")


def folder(tmp_path, name="leases"):
    (tmp_path / name).mkdir(exist_ok=True)
    (tmp_path / name / "lease.txt").write_text(f"Harbour Street\n{QUOTE}\n")
    return tmp_path / name


def read_then_cite(request):
    if request.messages[-1].role != "tool":
        return call("read_file", path="lease.txt")
    return {"evidence": [{"quote": QUOTE}], "answer": FACT}


class Lettings:
    """Each role has a model of its own, so that a test can tell who was sent what."""

    def __init__(self, *tasks, name="lettings", answer=ANSWER, guess=GUESS, profile=None, more=(), **keywords):
        planned = [plan(*tasks)]

        def supervise(request):
            if REVIEW in "".join(each.content for each in request.messages):
                return plan()
            return planned.pop() if planned and request.output_schema else answer

        self.supervisor = ScriptedModel(supervise, name="supervisor", **(profile or {}))
        self.reader = ScriptedModel(read_then_cite, name="reader")
        self.pundit = ScriptedModel(lambda request: guess, name="pundit")
        workers = [
            Worker("reader", "Reads leases.", tools=[files(".")], evidence="required", model=self.reader, attempts=1),
            Worker("pundit", "Gives opinions.", model=self.pundit, attempts=1),
            *more,
        ]
        self.team = Supervisor(name, workers=workers, model=self.supervisor, **keywords)

    @property
    def planner_saw(self):
        return "\n".join(each.content for each in self.supervisor.requests[0].messages)
