"""How a Chat Completions call reaches its server: headers, proxies, certificates and sockets."""

import asyncio
import base64
import gzip
import json
import os
import socket
import ssl
import subprocess
import sys
import threading

import pytest

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import ModelError, ModelRequest
from chargehand.models import resolve
from chargehand.models.network import proxy_for, ssl_context
from tests.models.calls import KEY, QUESTION, ask, failure
from tests.models.test_pydantic_ai import responses
from tests.servers import Reply, sse

PARIS = sse({"choices": [{"delta": {"content": "Paris"}, "finish_reason": "stop"}]}, "[DONE]")
LOGIN = f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.fixture(autouse=True)
def unproxied(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def secure(serve, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    ssl_context.cache_clear()
    yield serve("vllm", "Paris", tls=tls)
    ssl_context.cache_clear()


@pytest.fixture
async def opened():
    """Calls one model, which opens at the first call and stays open."""
    model = resolve("vllm:m")

    async def call():
        if not held:
            held.append(await model.open())
        return await model.complete(ModelRequest(QUESTION, 9), lambda *_: None)

    held = []
    yield call
    await model.close()


@pytest.mark.parametrize("custom", ["X-Gate: a:b\nnot a header\nOpenAI-Project: other", "Authorization: Token mine"])
async def test_openai_s_variables_make_the_headers_that_its_sdk_would(serve, monkeypatch, custom):
    server = serve("openai", "Paris", responses())
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", custom)
    await ask("openai:m")
    await ask("openai-responses:m")
    names = ("authorization", "openai-organization", "openai-project", "x-gate")
    ours, theirs = ([headers.get(name) for name in names] for headers in server.headers)
    assert ours == theirs
    assert "org" in ours


async def test_a_header_that_cannot_be_sent_stops_the_opening(serve, monkeypatch):
    serve("openai", "Paris")
    monkeypatch.setenv("OPENAI_ORG_ID", "org\nX-Other: 1")
    with pytest.raises(ConfigError, match="OPENAI_ORG_ID"):
        await ask("openai:m")


async def test_an_address_keeps_its_login_and_query_and_shows_neither(serve, monkeypatch):
    server = serve("vllm", "Paris", Reply(headers={"content-length": "not a number"}))
    monkeypatch.setenv("VLLM_BASE_URL", f"{server.url.replace('//', '//me:p%40ss@')}/a%20b/?token=hunter2")
    await ask("vllm:m")
    assert (server.paths[0], server.headers[0]["authorization"]) == ("/v1/a%20b/chat/completions?token=hunter2", LOGIN)
    assert "hunter2" not in str(await failure("vllm:m"))


async def test_neither_cookies_nor_netrc_are_sent(serve, monkeypatch, tmp_path, opened):
    proxy = serve("vllm", Reply("Paris", headers={"set-cookie": "seen=1"}))
    # aiohttp keeps no cookie for a bare address, and through a proxy a name is not looked up.
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    monkeypatch.setenv("VLLM_BASE_URL", proxy.url.replace("127.0.0.1", "localhost"))
    monkeypatch.delenv("VLLM_API_KEY")
    (tmp_path / ".netrc").write_text("default login me password hunter2")
    await opened()
    await opened()
    assert not {"cookie", "authorization", "proxy-authorization"} & proxy.headers[1].keys()


async def test_a_reply_may_be_compressed(serve):
    server = serve("vllm", Reply(body=gzip.compress(PARIS.encode()), headers={"content-encoding": "gzip"}))
    assert (await ask("vllm:m")).message.content == "Paris"
    assert server.headers[0]["accept-encoding"] == "gzip"


async def test_one_connection_serves_call_after_call(serve, opened):
    late_end = Reply(body=[PARIS, 0.01, ": bye\n\n", 0.01])
    server = serve("vllm", "Paris", late_end, Reply(status=429), "Paris")
    await opened()
    await opened()
    with pytest.raises(ModelError):
        await opened()
    await opened()
    assert len(server._sockets) == 1


async def test_a_call_that_a_kept_connection_loses_is_not_sent_again(serve, opened):
    server = serve("vllm", "Paris", Reply(drop=True), "Paris")
    await opened()
    with pytest.raises(ModelError) as caught:
        await opened()
    assert (caught.value.kind, caught.value.billed, len(server.requests)) == ("unavailable", True, 2)


async def test_a_server_that_closes_each_socket_after_its_reply_loses_no_call(monkeypatch, opened):
    answered = []

    async def answer(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        answered.append(await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0])))
        body = b'{"choices": [{"message": {"content": "Paris"}}]}'
        writer.write(b"HTTP/1.1 200 OK\r\nKeep-Alive: timeout=5\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        await asyncio.sleep(0.005)
        writer.close()
        closed.release()

    closed = asyncio.Semaphore(0)
    monkeypatch.setattr("chargehand.models.openai_chat.client._CLOSE_SECONDS", 1.0)
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        monkeypatch.setenv("VLLM_BASE_URL", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        for _ in range(10):
            await opened()
        for _ in answered:
            await closed.acquire()
    assert len(answered) == 10


async def test_a_cancelled_call_hangs_up(serve, opened):
    server = serve("vllm", Reply(body=[sse({"choices": [{"delta": {"content": "Par"}}]}), 60]))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(opened(), 0.3)
    assert await asyncio.to_thread(server._sockets[0].recv, 1) == b""


async def test_a_proxy_is_used_unless_the_host_is_exempt(serve, monkeypatch):
    proxy, server = serve("vllm", "proxied"), serve("vllm", "direct")
    monkeypatch.setenv("ALL_PROXY", proxy.origin.replace("http://", "me:p%40ss@"))
    assert (await ask("vllm:m")).message.content == "proxied"
    assert (proxy.paths, proxy.headers[0]["proxy-authorization"]) == ([f"{server.url}/chat/completions"], LOGIN)
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.0/8")
    assert (await ask("vllm:m")).message.content == "direct"


async def test_a_proxy_that_refuses_a_tunnel_saw_no_key_and_costs_nothing(secure, monkeypatch):
    heard = []

    async def refuse(reader, writer):
        heard.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 407 Who are you\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        error = await failure("vllm:m")
    assert heard[0].startswith(f"CONNECT {secure.origin.removeprefix('https://')} ")
    assert (LOGIN in heard[0], KEY in heard[0]) == (True, False)
    assert (error.kind, error.billed, "407" in str(error), "p%40ss" in str(error)) == (
        "unavailable",
        False,
        True,
        False,
    )


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "http://127.0.0.1:port"])
async def test_a_proxy_that_cannot_be_used_stops_the_opening(serve, monkeypatch, proxy):
    serve("vllm", "Paris")
    monkeypatch.setenv("ALL_PROXY", proxy)
    with pytest.raises(ConfigError, match="NO_PROXY"):
        await resolve("vllm:m").open()


@pytest.mark.parametrize(
    ("entries", "exempt", "proxied"),
    [
        ("Shop.test", ["shop.test", "a.shop.test"], ["myshop.test"]),
        (".shop.test, *.mall.test", ["a.shop.test", "a.mall.test"], ["shop.test", "mall.test"]),
        ("shop.test:8443", ["shop.test:8443"], ["shop.test"]),
        ("https://shop.test,http://mall.test", ["shop.test"], ["a.shop.test", "mall.test"]),
        ("192.0.2.0/25,::1,[::2]:9", ["192.0.2.7", "[::1]:8", "[::2]:9"], ["192.0.2.200", "[::2]:8"]),
        ("[,:x,,other.test, *", ["shop.test"], []),
    ],
)
def test_what_no_proxy_covers(monkeypatch, entries, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test")
    monkeypatch.setenv("NO_PROXY", entries)
    assert [host for host in exempt + proxied if proxy_for(f"https://{host}/v1")] == proxied


async def test_a_certificate_is_checked_against_the_file_that_is_named(secure, monkeypatch, certificate):
    error = await failure("vllm:m")
    assert (error.billed, "CERTIFICATE_VERIFY_FAILED" in str(error), secure.requests) == (False, True, [])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    ssl_context.cache_clear()
    assert (await ask("vllm:m")).message.content == "Paris"


async def test_a_server_that_never_accepts_costs_nothing(serve, monkeypatch):
    monkeypatch.setattr("chargehand.models.openai_chat.client.CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        # The kernel takes the connection, and nobody answers the handshake.
        monkeypatch.setenv("VLLM_BASE_URL", f"https://127.0.0.1:{mute.getsockname()[1]}/v1")
        error = await failure("vllm:m")
    assert (error.kind, error.billed) == ("unavailable", False)


MANY = """
import asyncio, json, resource, sys
from chargehand.models import Message, ModelRequest, resolve

async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, int(sys.argv[1])))
    model, request = resolve("vllm:m"), ModelRequest((Message("user", "Hi"),), 9)
    await model.open()
    replies = await asyncio.gather(*(model.complete(request, lambda *_: None) for _ in range(100)))
    await model.close()
    print(json.dumps([len(replies), sorted({"openai", "httpx2"} & set(sys.modules))]))

asyncio.run(main())
"""


@pytest.mark.parametrize(("hard_limit", "at_once"), [(512, 100), (64, 1)])
def test_few_open_files_fail_no_call_and_no_sdk_is_loaded(serve, hard_limit, at_once):
    together = threading.Barrier(at_once, timeout=20)
    serve("vllm", lambda body: str(together.wait()))
    assert json.loads(subprocess.check_output([sys.executable, "-c", MANY, str(hard_limit)])) == [100, []]
