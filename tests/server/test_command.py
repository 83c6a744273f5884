"""`chargehand serve` as a process: its token, its flags, and how it stops."""

import asyncio
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from chargehand import ConfigError, Runs, Supervisor, Worker
from chargehand.cli.serve import DRAIN_SECONDS
from chargehand.cli.signals import ECHO_SECONDS
from chargehand.server.app import listen
from chargehand.server.auth import TOKEN_VARIABLE, read_token
from tests.server.kit import TOKEN, Caller, logged, until

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "serving.py"


async def test_sigterm_lets_a_call_end_and_the_next_start_takes_up_the_queue(commands, tmp_path):
    first = commands.serve("--concurrency", "1", "--deps", "jobs:DEPS")
    made = re.search(r"Token: (\S+)", first.said())[1]
    async with Caller(first.url, made) as api:
        busy, queued = await api.start(name="busy", gate="open", value=made), await api.start(name="queued", deps=1)
        await until(logged)
        first.terminate()
        commands.hear(first, "Stopping")
        commands.touch("open")
        assert [update["kind"] for _, update in await api.events(queued)] == ["run.started"]
    assert (first.wait(60), logged(), first.said().count(made)) == (0, ["busy"], 1)
    assert not any(made.encode() in each.read_bytes() for each in (tmp_path / "store").glob("journal*"))

    second = commands.serve("--deps", "jobs:DEPS", env={TOKEN_VARIABLE: TOKEN})
    async with Caller(second.url) as api:
        assert (await api.reach(queued, "succeeded"))["output"] == [{"greeting": "hello"}, None]
        assert (await api.show(busy))["output"] == "[redacted]"
    assert (second.said(), logged()) == (f'Serving team "desk" at {second.url}\n', ["busy", "queued"])
    assert second.url.startswith("http://127.0.0.1:")


async def test_a_second_signal_cuts_the_calls_off(commands):
    server = commands.serve(env={TOKEN_VARIABLE: TOKEN})
    async with Caller(server.url) as api:
        id = await api.start(gate="never")
        await until(logged)
        assert "error" in (await api.post("/a2a", json={"no": "method"})).json()
        call = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "nothing"}}
        assert "no run" in (await api.post("/a2a", json=call)).text
    server.send_signal(signal.SIGINT)
    commands.hear(server, "Stopping")
    await asyncio.sleep(ECHO_SECONDS + 0.1)
    server.send_signal(signal.SIGINT)
    assert (server.wait(DRAIN_SECONDS - 3), "warning" in server.said()) == (0, False), server.said()
    assert Runs().show(id).waiting[0].message == "The run was stopped before it ended."


@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
def test_no_run_is_lost_or_made_twice_when_the_server_is_killed():
    ended = subprocess.run([sys.executable, BENCHMARK, "--runs", "12", "--pace", "0.5"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "runs lost or with a wrong output: 0\n" in ended.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_token_file_is_utf8_with_or_without_a_byte_order_mark(encoding, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "the-file-comes-first")
    Path("token").write_bytes(f"\r\n {TOKEN}\r\n\r\n".encode(encoding))
    assert read_token("token") == TOKEN


@pytest.mark.parametrize("text", ["", "short", "two words in a long token", "1234567890" * 2])
def test_a_weak_token_is_refused(text, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, text)
    with pytest.raises(ConfigError, match=f"The token in {TOKEN_VARIABLE}"):
        read_token(None)


async def test_what_would_fail_every_run_stops_the_server_from_starting(serving):
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        await serving(Supervisor("desk", workers=[Worker("clerk", "Talks.")]), model="openai:any").__aenter__()
    with pytest.raises(ConfigError, match="Can't read the token in nowhere"):
        read_token("nowhere")
    with listen("127.0.0.1", 0) as taken, pytest.raises(ConfigError, match="already in use"):
        listen("127.0.0.1", taken.getsockname()[1])


def test_a_token_file_in_another_encoding_is_refused():
    Path("token").write_bytes(TOKEN.encode("utf-16"))
    with pytest.raises(ConfigError, match="token: it is not UTF-8 text"):
        read_token("token")
