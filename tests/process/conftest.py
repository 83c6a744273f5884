"""An executor, scripts to run, and helpers that wait on processes."""

import asyncio
import subprocess
import sys
import textwrap
import time

import pytest

from chargehand.process.executor import FunctionExecutor

PATIENCE = 30


class Watch:
    @staticmethod
    def alive(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
        return bool(state) and not state.startswith("Z")

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            await asyncio.sleep(0.01)

    async def gone(self, *pids):
        await self.until(lambda: not any(map(self.alive, pids)))


@pytest.fixture(autouse=True)
def bytecode(monkeypatch, tmp_path_factory):
    """Most tests start an interpreter, which is several times slower where caching is switched off."""
    if sys.dont_write_bytecode:
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.fixture
def watch():
    return Watch()


@pytest.fixture
async def executor():
    made = FunctionExecutor()
    yield made
    await made.close()


@pytest.fixture
def call(executor):
    def run(function, *args, thread=False, serve=None, began=lambda: None, **kwargs):
        return executor.call(function, args, kwargs, thread=thread, began=began, serve=serve)

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        (tmp_path / name).write_text(textwrap.dedent(source))
        return tmp_path / name

    return write


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *arguments]
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()
