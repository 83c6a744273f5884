"""Runs the tests of behaviour on Temporal too, as they are written, with each team served in the test's process.

Those in `selection.py` always run on both engines. With `--engine temporal`, every test that is named runs on Temporal.
"""

import secrets

import pytest

from tests.engines.selection import LOCAL_ONLY, ON_BOTH

SLOTS = 64


def pytest_addoption(parser):
    parser.addoption("--engine", choices=["temporal"], help="run the tests' teams on Temporal and PostgreSQL")


def name_of(node):
    return f"{node.path.parent.name}/{node.path.name}::{node.originalname}"


def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("engine", None):
        metafunc.parametrize("engine", ["temporal"], indirect=True)
    elif name_of(metafunc.definition) in ON_BOTH:
        metafunc.parametrize("engine", ["local", "temporal"], indirect=True)


@pytest.fixture(autouse=True)
def engine(request, isolated, monkeypatch):
    if getattr(request, "param", "local") == "local":
        yield
        return
    if why := LOCAL_ONLY.get(name_of(request.node)):
        pytest.skip(why)
    monkeypatch.setenv("CHARGEHAND_STORE", request.getfixturevalue("postgres_url"))
    served = _serve_each_launch(monkeypatch, request.getfixturevalue("temporal").url)
    yield
    request.node.user_properties.append(("launches on Temporal", len(served)))
    assert served or name_of(request.node) not in ON_BOTH, "no run of this test went through Temporal"


def _serve_each_launch(monkeypatch, url):
    """Served on the caller's loop, and only while it waits, a team behaves in a test as it does on the local engine."""
    from chargehand.engines.base import engine_of
    from chargehand.engines.cluster.temporal import TemporalClient
    from chargehand.runtime.cluster_worker import serve_cluster_worker
    from chargehand.runtime.launch import Launcher

    served, execute, queue, prefix = [], Launcher.execute, TemporalClient.queue, secrets.token_hex(4)

    async def serve(launcher, run):
        if run.client is None:
            return await execute(launcher, run)
        given = {name: launcher.options.get(name) for name in ("store", "deps", "model")}
        async with serve_cluster_worker(launcher.team, engine=url, slots=SLOTS, **given):
            served.append(launcher.team.name)
            return await execute(launcher, run)

    monkeypatch.setattr(Launcher, "execute", serve)
    monkeypatch.setattr(Launcher, "_address", lambda launcher, recorded=None: engine_of(url))
    # Most tests call their team "team", and one must not be handed what another left in a queue.
    monkeypatch.setattr(TemporalClient, "queue", lambda link, pool=None: f"{prefix}/{queue(link, pool)}")
    return served
