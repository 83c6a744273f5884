"""Points a provider at a stand-in on loopback, with a made-up key."""

import socket
import subprocess
from contextlib import ExitStack

import pytest

from chargehand.models.providers import PROVIDERS
from tests.models.calls import KEY
from tests.servers import ChatServer


@pytest.fixture
def loopback_only(monkeypatch):
    """Fails a test in which an SDK looks for any other host, before it gets there."""
    strays, look_up = [], socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise socket.gaierror("Tests stay on loopback.")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert strays == []


@pytest.fixture
def serve(monkeypatch, tmp_path, loopback_only):
    """`serve("anthropic", reply, ...)` answers with each reply in turn, and then with the last one again."""

    def start(provider, *replies, tls=None):
        waiting = list(replies)

        def respond(body):
            reply = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            return reply(body) if callable(reply) else reply

        server = servers.enter_context(ChatServer(respond, tls))
        versioned = PROVIDERS[provider].default_url.endswith("/v1")
        monkeypatch.setenv(PROVIDERS[provider].url_variable, server.url if versioned else server.origin)
        if provider == "bedrock":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEYID")
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
            monkeypatch.setenv("AWS_REGION", "us-east-1")
        else:
            monkeypatch.setenv(PROVIDERS[provider].key_variables[0], KEY)
        monkeypatch.setenv("HOME", str(tmp_path))
        return server

    with ExitStack() as servers:
        yield start


@pytest.fixture
def certificate(tmp_path):
    """A throwaway key and a certificate for loopback."""
    key, public = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", public], check=True, capture_output=True)
    return public, key
