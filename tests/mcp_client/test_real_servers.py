"""Servers on the official SDK, over stdio and HTTP, and the published git server."""

import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from chargehand import ConfigError, Runs
from chargehand.testing import call
from tests.tools.calling import stored, told

ORDER = call("order", items=[{"name": "tea", "count": 2}, {"name": "jam"}])


class Gate:
    """Stands before a server, as a proxy does."""

    def __init__(self, app):
        self.app, self.status, self.handshake_only, self.forget = app, None, False, False

    async def __call__(self, scope, receive, send):
        headers, status = dict(scope.get("headers", ())), self.status
        if self.handshake_only and headers.get(b"mcp-method") == b"server/discover":
            status = 400
        if self.forget and b"mcp-session-id" in headers and scope["method"] == "POST":
            status, self.forget = 404, False
        if status is None or scope["type"] != "http":
            return await self.app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        return await send({"type": "http.response.body"})


@contextmanager
def serving(kind):
    uvicorn = pytest.importorskip("uvicorn")
    from tests.mcp_client.sdk_server import shop

    gate = Gate(getattr(shop(), kind)())
    server = uvicorn.Server(uvicorn.Config(gate, log_config=None, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gate.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()

        def stop():
            server.should_exit = True
            thread.join()

        gate.stop = stop
        try:
            yield gate
        finally:
            stop()


@pytest.fixture
def gate(bench):
    with serving("streamable_http_app") as gate:
        bench.configure(shop={"type": "http", "url": f"{gate.origin}/mcp", "headers": {"X-Shop": "hidden-header"}})
        yield gate


def test_over_stdio(bench):
    bench.configure(shop={"command": sys.executable, "args": [str(Path(__file__).with_name("sdk_server.py"))]})
    said = bench.run(ORDER, call("order", items=[{"count": 2}]), call("photo"), effect="read")
    assert said[0].count('"total":3') == 1 and "\"items.0\": 'name' is a required property" in said[1]
    assert "image, image/png, 5 bytes" in said[2] and bench.offered["order"].description == "Places an order."


@pytest.mark.parametrize("handshake_only", [False, True])
def test_over_http_with_a_secret_header(bench, gate, handshake_only):
    def forgotten(request):
        gate.forget = True
        return ORDER

    gate.handshake_only = handshake_only
    said = bench.run(call("whoami"), forgotten, trusted=True)
    assert "You sent [redacted]" in said[0] and b"hidden-header" not in stored(bench.folder)
    assert '"total":3' in said[1] and gate.forget is not handshake_only


@pytest.mark.parametrize(("trust_hints", "waiting"), [(None, ["approval"]), (True, [])])
def test_a_remote_servers_hints_count_only_when_asked(bench, gate, trust_hints, waiting):
    team = bench.team([call("whoami"), call("photo"), "done"], trust_hints=trust_hints)
    assert [each.kind for each in team.run("Go", plan=list(bench.plan)).waiting] == waiting


def test_over_the_older_sse(bench):
    with serving("sse_app") as gate:
        bench.configure(shop={"url": f"{gate.origin}/sse"})
        assert '"total":3' in bench.run(ORDER)[0]


def test_only_a_call_that_may_have_arrived_has_an_unknown_outcome(bench, gate):
    def answered(status):
        def reply(request):
            gate.status = status
            return ORDER

        return reply

    def gone(request):
        gate.stop()
        return call("photo")

    team = bench.team([answered(429), answered(504), gone, "done"], trusted=True)
    assert [each.kind for each in team.run("Go", id="a", plan=list(bench.plan)).waiting] == ["unknown_outcome"]
    gate.status = None
    Runs().approve("a")
    assert team.resume("a").status == "succeeded"
    said = told(bench.model)
    assert "answered HTTP 429" in said[0] and '"total":3' in said[1] and "can't be reached" in said[2]


def test_why_a_remote_server_is_of_no_use(bench, gate):
    for status, message in ((401, "answered HTTP 401. Give it a valid token"), (404, "HTTP 404. Check its url")):
        gate.status = status
        with pytest.raises(ConfigError, match=message):
            bench.run()
    gate.stop()
    with pytest.raises(ConfigError, match="can't be reached"):
        bench.run()


def test_the_published_git_server(bench):
    if not Path(sys.executable).with_name("mcp-server-git").exists():
        pytest.skip("mcp-server-git is not installed")
    repo = bench.folder / "repo"

    def git(*args):
        return subprocess.run(["git", "-C", repo, *args], check=True, capture_output=True, text=True).stdout

    repo.mkdir()
    git("init")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    (repo / "a.txt").write_text("tea\n")
    git("add", "a.txt")
    git("commit", "-m", "Stock tea")
    bench.configure(git={"command": "mcp-server-git", "args": ["--repository", "${workspaceFolder}/repo"]})
    script = [
        call("git_log", repo_path="repo"),
        call("git_status", repo_path="/"),
        call("git_show", repo_path="repo", revision="nothing"),
        call("git_create_branch", repo_path="repo", branch_name="next"),
        {"evidence": [{"quote": "Stock tea"}], "answer": "Tea."},
    ]
    team = bench.team(script, scope={"repo_path": "path"}, worker={"evidence": "required"})
    result = team.run("Go", id="a", plan=list(bench.plan), files=bench.folder)
    assert [each.tool for each in result.waiting] == ["git_create_branch"] and "next" not in git("branch")
    Runs().approve("a")
    result, said = team.resume("a"), told(bench.model)
    assert [each.source for each in result.citations] == ["git_log"] and "next" in git("branch")
    assert "is outside the folder" in said[1] and "Error" in said[2]
