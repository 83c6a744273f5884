"""An engine that is wrong or away is refused with its cause, and a right one is reached through TLS with a key."""

import socket

import pytest

from chargehand import ConfigError, Runs, Supervisor, worker
from chargehand.runtime.cluster_worker import serve_cluster_worker
from tests.backends import free_port
from tests.engines.gateway import certify, gateway
from tests.engines.kit import events
from tests.servers import ChatServer

KEY, WRONG_KEY, PASSWORD = "tastiest0ties12cocoa", "stoic0toast21oases", "hunter2-hunter2"
CA, CERT, CERT_KEY = (f"TEMPORAL_TLS_{each}_PATH" for each in ("SERVER_CA_CERT", "CLIENT_CERT", "CLIENT_KEY"))


async def ask(task):
    return task.ask("Well?")


TEAM = Supervisor("refused", workers=[worker(ask)])


@pytest.fixture
def refused(tmp_path, monkeypatch, capfd):
    """What `run`, `resume` and `work` all say of an engine. None of them may write anything."""

    async def work(**options):
        async with serve_cluster_worker(TEAM, **options):
            pass

    async def refused(engine, **environment):
        await TEAM.arun("Go", id="old")
        before, said = events("old"), set()
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        new = {"engine": engine, "store": tmp_path / "new"}
        for call in (lambda: TEAM.arun("Go", **new), lambda: TEAM.aresume("old", engine=engine), lambda: work(**new)):
            with pytest.raises(ConfigError) as caught:
                await call()
            said.add(str(caught.value))
        assert events("old") == before and not (tmp_path / "new").exists()
        assert capfd.readouterr() == ("", "")
        for message in said:
            assert not any(each in message for each in (KEY, WRONG_KEY, PASSWORD, "PRIVATE", "{", "\n")), message
        return sorted(said)

    return refused


def all_say(messages, text):
    return all(text in each for each in messages)


@pytest.mark.parametrize(
    ("engine", "said"),
    [
        ("temporal", "must be local, or temporal://"),
        ("127.0.0.1:1", "must be local, or temporal://"),
        (f"postgresql://me:{PASSWORD}@127.0.0.1/runs", "goes in --store"),
        (f"temporal://me:{PASSWORD}@127.0.0.1:1/default", "no credentials"),
        (f"temporal://127.0.0.1:1/default?api_key={KEY}", "no credentials"),
        (f"temporal://127.0.0.1:{PASSWORD}/default", "can't be read"),
        ("temporal://127.0.0.1:99999", "can't be read"),
        ("temporal://127.0.0.1:0", "can't be read"),
        ("temporal:///default", "one host and one namespace"),
        ("temporal://127.0.0.1:1/a/b", "one host and one namespace"),
        ("temporal://127.0.0.1:1/a%1b", "one host and one namespace"),
        (7233, "not int"),
    ],
)
async def test_an_address_that_is_wrong(refused, engine, said):
    assert all_say(await refused(engine), said)


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("closed", "Connection refused"),
        ("silent", "no answer"),
        ("http", "Is it Temporal's gRPC port"),
        ("postgres", "Is it Temporal's gRPC port"),
        ("namespace", 'no namespace "nowhere"'),
    ],
)
async def test_a_server_that_is_wrong_or_away(refused, temporal, postgres, monkeypatch, kind, said):
    monkeypatch.setattr("chargehand.engines.cluster.temporal.CONNECT_SECONDS", 0.3 if kind == "silent" else 8)
    with socket.create_server(("127.0.0.1", 0)) as silent, ChatServer(str) as http:
        ports = {"closed": free_port(), "silent": silent.getsockname()[1], "http": http.origin.rpartition(":")[2]}
        port = (ports | {"postgres": postgres.port, "namespace": temporal.port})[kind]
        messages = await refused(f"temporal://127.0.0.1:{port}/nowhere")
    assert all_say(messages, said) and all_say(messages, f"127.0.0.1:{port}"), messages


@pytest.fixture
def secured(tmp_path, temporal):
    """The address of a gateway that wants the key and a client's certificate, and the settings that satisfy it."""
    server, client = certify(tmp_path, "server"), certify(tmp_path, "client")
    certify(tmp_path, "stranger")
    with gateway(temporal.port, server, key=KEY, client=client[0], echoed=WRONG_KEY) as port:
        settings = {"TEMPORAL_API_KEY": KEY, CA: server[0], CERT: client[0], CERT_KEY: client[1]}
        yield f"temporal://127.0.0.1:{port}/default", {name: str(value) for name, value in settings.items()}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"TEMPORAL_API_KEY": WRONG_KEY}, "No such key: [redacted]. Check TEMPORAL_API_KEY."),
        ({"TEMPORAL_API_KEY": ""}, "Check TEMPORAL_API_KEY."),
        ({"TEMPORAL_API_KEY": f"{KEY} é"}, "can't be sent in a header"),
        ({"TEMPORAL_TLS": "0"}, "TEMPORAL_TLS"),
        ({"TEMPORAL_TLS": "perhaps"}, "TEMPORAL_TLS"),
        ({"TEMPORAL_TLS_SERVER_NAME": "another"}, "TEMPORAL_TLS_SERVER_NAME"),
        ({CA: "stranger.pem"}, CA),
        ({CA: "missing.pem"}, "No such file"),
        ({CA: "server.key"}, CA),
        ({CERT: "", CERT_KEY: ""}, CERT),
        ({CERT: "stranger.pem", CERT_KEY: "stranger.key"}, CERT),
        ({CERT_KEY: ""}, CERT_KEY),
        ({CERT_KEY: "stranger.key"}, CERT_KEY),
        ({CERT_KEY: "client.pem"}, CERT_KEY),
    ],
    ids=str,
)
async def test_a_wrong_key_or_tls_setting(refused, secured, tmp_path, monkeypatch, change, said):
    monkeypatch.chdir(tmp_path)
    url, settings = secured
    messages = await refused(url, **settings | change)
    assert all_say(messages, said), messages


async def test_a_key_is_not_sent_to_a_server_without_tls(refused, temporal):
    assert all_say(messages := await refused(temporal.url, TEMPORAL_API_KEY=KEY), "TEMPORAL_TLS=0"), messages


def test_a_run_goes_through_tls_with_a_key(site, secured):
    url, settings = secured
    settings |= {"CHARGEHAND_ENGINE": url, "TEMPORAL_TLS_SERVER_NAME": "server"}
    site.work(env=settings)
    said = {"id": "said", "worker": "echo", "inputs": {"value": f"It is {KEY}"}}
    assert site.json(*site.plan(said), env=settings)["output"] == {"said": f"It is {KEY}"}


def test_each_command_exits_2(site, postgres):
    site(*site.plan(colour="ask"), "--engine", "local", code=3)
    away, store = (
        f"temporal://127.0.0.1:{free_port()}",
        f"postgresql://me:{PASSWORD}@127.0.0.1:{postgres.port}/postgres",
    )
    for command in (("run", "team.yaml", "Go", "--plan", "tasks.json"), ("resume", "a"), ("work", "team.yaml")):
        assert "Connection refused" in site(*command, "--engine", away, code=2).stderr
    said = site("work", "team.yaml", "--store", store, code=2).stderr
    assert "password" in said and PASSWORD not in said
    assert [each.id for each in Runs().list()] == ["a"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--engine", "local"), "needs --engine temporal://"),
        (("--pool", "fra"), 'Did you mean "far"?'),
        (("--slots", "0"), "--slots"),
        (("--deps", "jobs:NOTHING"), "NOTHING"),
    ],
)
def test_work_refuses_a_bad_flag(site, flags, said):
    assert said in site("work", "team.yaml", *flags, code=2).stderr


def test_a_missing_extra_is_named(site):
    (site.folder / "hidden").mkdir()
    (site.folder / "hidden" / "sitecustomize.py").write_text("import sys\nsys.modules['temporalio'] = None\n")
    for command in (site.plan(one="echo"), ("work", "team.yaml")):
        assert 'pip install ".[temporal]"' in site(*command, code=2, env={"PYTHONPATH": "hidden"}).stderr
    assert not Runs().list()
