"""A client of the viewer, and runs to look at."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from msgspec.structs import replace
from playwright.sync_api import expect

from chargehand import Cannot, Runs, Supervisor, Worker, tool, worker
from chargehand.core import State, apply_event
from chargehand.store import Store
from chargehand.store.call_queue import RunManifest, publish_run
from chargehand.team.runs import StoredRun
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from chargehand.viewer.server import serve_viewer

PATIENCE = 60
QUOTE = "It is led by Marta Okafor"
NOTES = f"# Projects\n\nHeron replaces billing.\n{QUOTE} and is due in March.\nLantern is about barcodes.\n"


class Viewer:
    def __init__(self, link):
        self.link = link
        self.port, self.token = urlsplit(link).port, link.partition("token=")[2]
        self.origin = f"http://127.0.0.1:{self.port}"

    def send(self, path, body=None, **headers):
        """The status, the headers and the body. A header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            given = {name: value for name, value in headers.items() if value is not None}
            connection.request("GET" if body is None else "POST", path, body, given)
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read().decode()
        finally:
            connection.close()

    def get(self, name, status=200, **query):
        return self._data(status, f"/api/{name}?{urlencode(query)}")

    def act(self, status=200, **action):
        return self._data(status, "/api/act", json.dumps(action))

    def _data(self, expected, *request):
        status, _, body = self.send(*request)
        assert status == expected, body
        return json.loads(body)


@contextmanager
def viewing(store=None, port=0):
    stored = StoredRun(store)
    with serve_viewer(stored.location, port=port, command=stored.command) as link:
        yield Viewer(link)


def visit(page, viewer, place):
    page.goto(f"{viewer.origin}/#/{place}{'&' if '?' in place else '?'}token={viewer.token}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(within, name):
    """Presses a button by key. A page ignores that while it still waits for the reply to its last action."""
    expect(button(within, name)).to_be_enabled()
    button(within, name).press("Enter")


def node(page, name):
    return page.locator(".node").filter(has=page.locator("b").get_by_text(name, exact=True))


def packet(id, worker, *after, **more):
    return {"id": id, "worker": worker, "objective": f"Do {id}", "after": list(after), **more}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextmanager
def driven(team, id, **options):
    """Runs the team beside the test, and gives a list that gets its result."""
    results = []
    thread = threading.Thread(target=lambda: results.append(team.run("Go", id=id, wait=True, **options)))
    thread.start()
    try:
        until(lambda: any(each.id == id for each in Runs().list()))
        yield results
    except BaseException:
        if not results:
            Runs().cancel(id)
        raise
    finally:
        thread.join(PATIENCE)


def gated(gates):
    """A worker whose task ends once its id is in `gates`."""

    @worker
    async def held(task):
        while task.id not in gates:
            await asyncio.sleep(0.01)
        return task.id

    return held


def support(refunds):
    """A team that waits for one refund to be approved."""

    @tool(approval=True)
    async def refund(order: str, cents: int) -> str:
        """Refunds an order."""
        refunds.append((order, cents))
        return "Refunded."

    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else call("refund", order="A7", cents=900)

    clerk = Worker("clerk", model=ScriptedModel(reply), tools=[refund])
    return Supervisor("support", workers=[clerk], plan=[packet("fix", "clerk")])


def research(folder, id, *, notes=NOTES, quote=QUOTE, line=4, said="Marta Okafor leads it", answer=None, **team):
    """A run that plans, reads one of two files and cites it."""
    folder.mkdir(exist_ok=True)
    (folder / "notes.md").write_text(notes)
    (folder / "other.md").write_text("Nothing of use.")
    script = {"Do lead": [call("read_file", path="notes.md"), {"evidence": [{"quote": quote}], "answer": said}]}
    reader = Worker("reader", "Reads.", tools=[files(folder)], evidence="required", model=ScriptedModel(script))

    @worker
    async def clock(task):
        """Tells the time."""
        return "noon"

    plan = {"tasks": [packet("lead", "reader"), packet("time", "clock")]}
    model = ScriptedModel([plan, answer or f"{said} [notes.md:{line}]."])
    result = Supervisor("desk", workers=[reader, clock], model=model, **team).run("Who leads Heron?", id=id)
    assert result.status == "succeeded", result.error
    return result


def wide(id, count, failing=()):
    """A run with a fan-out of so many items."""

    @worker
    async def numbers(task):
        return {"all": list(range(count))}

    @worker(attempts=1)
    async def square(task):
        if task.item in failing:
            raise ValueError(f"{task.item} is unlucky")
        return task.item**2

    plan = [packet("list", "numbers"), packet("each", "square", for_each="list.all")]
    return Supervisor("sums", workers=[numbers, square]).run("Square them", id=id, plan=plan)


def sociable(id):
    """A sale that asks two peers, of which one fails, and two subscribers that hear of it."""

    @worker
    async def stock(task):
        return 4

    @worker(attempts=1)
    async def price(task):
        raise Cannot("The list is lost.")

    @worker(peers=["stock", "price"])
    async def sell(task):
        count = task.ask_peer("stock", "Count the kettles")
        with suppress(Cannot):
            task.ask_peer("price", "Price a kettle")
        return count

    @worker
    async def wrap(task):
        return "Wrapped."

    @worker(on="task.succeeded")
    async def log(task):
        return task.event["task"]

    @worker(on="task.succeeded:sell")
    async def thank(task):
        return "Thank you."

    team = Supervisor("shop", workers=[sell, stock, price, wrap, log, thank])
    assert team.run("Sell", id=id, plan=[packet("sale", "sell"), packet("gift", "wrap", "sale")]).status == "succeeded"


def unserved(id):
    """A run that was handed to worker processes, of which there are none."""
    team = Supervisor("far", workers=[Worker("chief", person=True)])
    team.run("Go", id=f"{id}-pattern")
    with Store() as store:
        _, at, first = next(store.open(f"{id}-pattern").records())
        first = replace(first, origin=replace(first.origin, engine="temporal://127.0.0.1:1/default"))
        journal, state = store.create(id, "far", "Go"), State()
        apply_event(state, first, at)
        journal.commit(journal.prepare([first], state))
        journal.flush()
        with store.database.transaction() as connection:
            publish_run(connection, journal.run, RunManifest(first.nonce, first.origin, first.policy))
    Runs().prune([f"{id}-pattern"])
