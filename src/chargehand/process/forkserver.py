"""The supervisor's handles on the pool's processes: one reaper, its zygote, and the workers forked from that."""

import asyncio
import itertools
import logging
import os
import pickle
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from chargehand.process import modules, open_files
from chargehand.process.errors import ProcessCrashed
from chargehand.process.inline import in_thread
from chargehand.process.ipc import Bytes, Channel, MessageKind
from chargehand.process.signals import kill_session


@dataclass(frozen=True)
class ProcessEnvironment:
    """What the pool takes over from the supervisor's process, fixed so that a restarted pool is the same."""

    path: list[str]
    folder: str
    environment: dict[str, str]
    argv: list[str]
    locations: modules.Locations
    files: frozenset[open_files.FileId]

    @classmethod
    def current(cls) -> Self:
        environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
        if sys.platform == "darwin":
            environment.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")
        path = [entry for entry in sys.path if isinstance(entry, str)]
        # An entry of None blocks an import, and there is nothing to locate.
        loaded = [name for name, module in sys.modules.copy().items() if module is not None]
        files = frozenset(open_files.writable().values())
        return cls(path, os.getcwd(), environment, list(sys.argv), modules.locate(loaded), files)


class LoadError(Exception):
    """A function could not be loaded in the pool."""

    def __init__(self, number: int, why: str) -> None:
        super().__init__(why)
        self.number = number


# The zygote's modules are imported after the fork, so that the reaper stays small.
_BOOTSTRAP = """
import sys
sys.path[:] = sys.argv[4:]
from chargehand.process.reaper import run_pool
def run_zygote(control):
    from chargehand.process.zygote import Zygote
    Zygote(control).run()
run_pool(*map(int, sys.argv[1:4]), run_zygote)
"""
_EXIT_SECONDS = 3.0
_KILL_SECONDS = 1.0
_FINISH_SECONDS = 30.0


class WorkerProcess:
    """The supervisor's handle on one worker process. `functions` has the numbers of those that it has loaded."""

    def __init__(self, fork_server: "ForkServer", number: int, functions: set[int]) -> None:
        near, self.far_end = socket.socketpair()
        self.fork_server = fork_server
        self.number = number
        self.channel = Channel(near)
        self.functions = functions
        self.has_settings = False
        self.has_run = False
        self.settings_version = 0
        self.exit_reason = ""
        self.gone = asyncio.Event()

    async def finish(self) -> None:
        """Has an idle process run its calls' exit hooks and close what they left open. It takes no call after that."""
        if not self.has_run:
            return
        self.channel.send(MessageKind.FINISH)
        try:
            async with asyncio.timeout(_FINISH_SECONDS):
                message = await self.channel.receive()
            problem = pickle.loads(message[2]) if message else ""
        except TimeoutError:
            problem = f"it took more than {_FINISH_SECONDS:g} s"
        if problem:
            logging.getLogger("chargehand").warning("Closing what a pool process had left open failed: %s", problem)

    async def kill(self) -> None:
        """Kills the process and waits for its death, so that a next attempt never overlaps this one."""
        self.fork_server.kill(self)
        with suppress(TimeoutError):
            async with asyncio.timeout(_KILL_SECONDS):
                await self.gone.wait()

    def mark_exited(self, exit_reason: str) -> None:
        self.exit_reason = exit_reason
        self.channel.drain()
        self.far_end.close()
        self.gone.set()


class ForkServer:
    """Starts a reaper and a zygote, and asks the zygote to fork and kill workers."""

    def __init__(self, process_env: ProcessEnvironment) -> None:
        self._process_env = process_env
        self._workers: dict[int, WorkerProcess] = {}
        self._numbers = itertools.count()
        self._functions: set[int] = set()
        self._listener: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._lifeline, far_lifeline = socket.socketpair()
        control, far_control = socket.socketpair()
        with far_lifeline, far_control:
            files = (far_lifeline.fileno(), far_control.fileno())
            try:
                self._reaper = subprocess.Popen(
                    [sys.executable, "-u", "-c", _BOOTSTRAP, *map(str, (os.getpid(), *files)), *process_env.path],
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    cwd=process_env.folder,
                    env=process_env.environment,
                    pass_fds=files,
                    start_new_session=True,
                )
            except OSError:
                self._lifeline.close()
                control.close()
                raise
        self._control = Channel(control)

    @property
    def serving(self) -> bool:
        return self._listener is not None and not self._control.closed

    async def load(self, functions: dict[int, Bytes], timeout: float) -> bool:
        """Has the zygote load these pickled functions, and says whether workers can be forked from it."""
        setup = (self._process_env.argv, self._process_env.locations, self._process_env.files, functions)
        self._control.send(MessageKind.SETUP, body=pickle.dumps(setup))
        loading = None
        why = "the process died"
        try:
            while message := await asyncio.wait_for(self._control.receive(), timeout):
                kind, number, body = message
                if kind == MessageKind.READY:
                    if number:
                        self._functions = set(functions)
                        self._listener = asyncio.create_task(self._listen())
                    return bool(number)
                if kind == MessageKind.BAD_FUNCTION:
                    raise LoadError(number, pickle.loads(body))
                loading = number
        except TimeoutError:
            why = f"it took more than {timeout:g} s"
        if loading is None:
            raise ProcessCrashed(f"The process pool did not start: {why}.")
        raise LoadError(loading, why)

    def spawn(self) -> WorkerProcess:
        """Asks for a new worker and returns at once. Messages to it wait in its socket until the process exists."""
        process = WorkerProcess(self, next(self._numbers), set(self._functions))
        self._workers[process.number] = process
        self._control.send(MessageKind.SPAWN, process.number, attach=process.far_end)
        return process

    def kill(self, process: WorkerProcess) -> None:
        process.channel.close()
        self._control.send(MessageKind.KILL, process.number)

    async def close(self) -> None:
        await asyncio.shield(self._end("was stopped with its pool"))

    async def _listen(self) -> None:
        while message := await self._control.receive():
            _, number, body = message
            if process := self._workers.pop(number, None):
                process.mark_exited(pickle.loads(body))
        self._end("was lost when the pool's parent process died")

    def _end(self, exit_reason: str) -> asyncio.Task[None]:
        if self._ending is None:
            # Unlike closing, this is felt even if a fork of this process holds a copy.
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_RDWR)
            self._lifeline.close()
            self._control.close()
            self._ending = asyncio.create_task(self._await_reaper(exit_reason))
        return self._ending

    async def _await_reaper(self, exit_reason: str) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    while self._reaper.poll() is None:
                        await asyncio.sleep(0.002)
            if self._reaper.returncode != 0:
                await in_thread(self._replace_reaper)
        finally:
            while self._workers:
                self._workers.popitem()[1].mark_exited(exit_reason)

    def _replace_reaper(self) -> None:
        """Does the last job of a reaper that was killed or is stuck."""
        kill_session(self._reaper.pid)
        self._reaper.wait()
