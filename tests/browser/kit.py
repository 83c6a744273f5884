"""A loopback site that records what it is sent, and a scripted worker that finds elements by their labels."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import browser

PASSWORD = "c0rrect horse&battery"
SECRETS = {"password": PASSWORD}
COOKIE = "sid=7f3a9c1e5b2d4860"
LOGIN = """<title>Sign in</title><form method=post action=/login><label>Name <input name=name></label>
<label>Password <input type=password name=pw></label><button>Sign in</button></form>"""
ORDER = """<title>Order</title><form method=post action=/order><input type=hidden name=csrf value={token}>
<label>Item <select name=item><option>Lamp<option>Kettle</select></label><label>Quantity <input name=quantity></label>
<label><input type=checkbox name=gift> Gift</label><button>Buy</button></form>"""


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Site(ThreadingHTTPServer):
    """`pages` maps a path, or a method and a path, to HTML, to (status, headers, body), or to a function of `Seen`.

    A function that returns None has the connection closed with no answer.
    """

    daemon_threads = True

    def __init__(self, pages):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.seen, self.connections = pages, [], 0
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        pass

    def sent(self, path=None):
        return [each for each in self.seen if each.method != "GET" and path in (None, each.path)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(seen)
        pages, path = self.server.pages, self.path.partition("?")[0]
        page = pages.get(f"{self.command} {path}", pages.get(path, (404, {}, "Not found")))
        if (page := page(seen) if callable(page) else page) is None:
            self.close_connection = True
            return
        status, headers, text = (200, {}, page) if isinstance(page, str) else page
        self.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **headers}.items():
            self.send_header(name, value)
        body = text.encode() if isinstance(text, str) else text
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(pages):
    with Site(pages) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site
        site.shutdown()


def shop_pages():
    """A shop with a login, whose order form gets a new token each time, and takes only the latest."""
    tokens = []

    def login(seen):
        if seen.form.get("pw") != PASSWORD:
            return 403, {}, "Wrong password"
        return 303, {"Location": "/order", "Set-Cookie": f"{COOKIE}; HttpOnly"}, ""

    def form(seen):
        tokens.append(f"token{len(tokens)}")
        return ORDER.format(token=tokens[-1]) if seen.headers.get("cookie") == COOKIE else (303, {"Location": "/"}, "")

    def order(seen):
        valid = seen.headers.get("cookie") == COOKIE and seen.form["csrf"] == tokens[-1]
        return f"<p>Thank you for {seen.form['quantity']} x {seen.form['item']}.</p>" if valid else (403, {}, "No")

    return {"/": LOGIN, "POST /login": login, "/order": form, "POST /order": order}


def do(tool, label=None, **arguments):
    """A step of a script. `label` is text on the line of the element to act on, in the latest page that has it."""

    def step(request):
        if label is None:
            return call(f"browser_{tool}", **arguments)
        pages = [each.content for each in reversed(request.messages) if each.role == "tool"]
        found = next(filter(None, (re.search(rf"{re.escape(label)}.*?\[ref=(e\d+)\]", each) for each in pages)), None)
        assert found, f"No {label} in {pages[0]}"
        return call(f"browser_{tool}", ref=found[1], **arguments)

    return step


def shopping(url):
    return [
        do("open", url=url),
        do("type", '"Name"', text="ann"),
        do("type", '"Password"', secret="password"),
        do("click", 'button "Sign in"'),
        do("select", '"Item"', option="Kettle"),
        do("type", '"Quantity"', text="2"),
        do("click", '"Gift"'),
        do("click", '"Buy"'),
    ]


def last_result(request):
    return next((each for each in reversed(request.messages) if each.role == "tool"), request.messages[-1]).content


def scripted(steps, **profile):
    """It goes by the transcript, so another process can go on with it. Its answer is its last result."""

    def reply(request):
        done = sum(each.role == "assistant" for each in request.messages)
        return steps[done](request) if done < len(steps) else last_result(request)

    return ScriptedModel(reply, **profile)


def team_of(hosts, model, task=None, worker=None, **settings):
    keywords = {"evidence": "off", "max_turns": 40, "backoff": 0, **(worker or {})}
    clerk = Worker("clerk", model=model, tools=[browser(hosts, **settings)], **keywords)
    plan = [{"id": "job", "worker": "clerk", "objective": "Do the job", **(task or {})}]
    return Supervisor("errands", workers=[clerk], plan=plan, supervise=False)


def results(model):
    """What the tools returned, as of the model's last call."""
    return [each.content for each in model.requests[-1].messages if each.role == "tool"]


async def browse(site, *steps, **settings):
    """What each step returned, in a run that asks nobody."""
    model = scripted([do("open", url=site.url), *steps])
    result = await team_of(settings.pop("hosts", site.host), model, **settings).arun("Go")
    assert result.status == "succeeded", result
    return results(model)


def stored(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
