"""A log that every process can write to, and the three places where a function can run."""

import functools

import pytest

from chargehand import worker
from tests.pools.log import Log
from tests.process.conftest import bytecode  # noqa: F401


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


@pytest.fixture(params=["pool", "thread", "async"])
def placed(request):
    """Makes a worker named `work` of a plain function."""

    def placed(function, **settings):
        @functools.wraps(function)
        async def on_loop(task):
            return function(task)

        code = on_loop if request.param == "async" else function
        return worker(code, name="work", thread=request.param == "thread", **{"backoff": 0, **settings})

    placed.pooled = request.param == "pool"
    return placed
