"""Runs blocking functions in pool processes, which it starts, reuses and kills."""

import asyncio
import pickle
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.tools import RequestHandler, ToolError
from chargehand.process import settings, setup
from chargehand.process.callables import Function, name_of
from chargehand.process.errors import IN_PROCESS_HINT, ProcessCrashed, UserCodeError
from chargehand.process.forkserver import ForkServer, LoadError, ProcessEnvironment, WorkerProcess
from chargehand.process.inline import in_thread
from chargehand.process.ipc import UNCACHED, Bytes, MessageKind
from chargehand.process.pickling import dump_on_loop, load_on_loop
from chargehand.process.signals import has_dependants
from chargehand.process.variables import References

# A caller that makes a new function for each call must not fill every worker with them.
_MAX_LATE_FUNCTIONS = 256


class _Pickled(NamedTuple):
    number: int
    data: Bytes
    function: Function
    """A reference that keeps the function alive, so that its id is not reused."""


PickledCall = tuple[_Pickled, Bytes]


class CallNotStarted(ProcessCrashed):
    """A process died before its call began, so the call can go to another."""


class ProcessPool:
    """Gives each call an idle worker process, or forks a new one. A cancelled call's process is killed."""

    def __init__(self, load_timeout: float) -> None:
        self._load_timeout = load_timeout
        self._process_env = ProcessEnvironment.current()
        self._pickled: dict[Hashable, _Pickled] = {}
        self._capacity = _MAX_LATE_FUNCTIONS
        self._preload: dict[int, _Pickled] = {}
        self._fork_server: ForkServer | None = None
        self._booting: asyncio.Task[ForkServer] | None = None
        self._idle: deque[tuple[WorkerProcess, float]] = deque()
        self._shrinking: asyncio.Task[None] | None = None
        self._retiring: asyncio.Task[None] | None = None
        self._settings: bytes | None = None
        self._updates = settings.Updates()
        self._closed = False

    async def start(self, functions: list[Function], deps: object = None) -> None:
        """Starts the pool with these functions loaded. Raises ConfigError if they, or their settings, can't be sent."""
        references = References(functions, deps)
        settings.check_files(references)
        self._capacity += len(functions) + 2
        for function in functions:
            pickled = await self._pickle(function)
            self._preload[pickled.number] = pickled
        fork_server = await self._running_fork_server()
        if not self._idle:
            self._release(_spawn(fork_server))
        await self._share_settings(references)

    async def _share_settings(self, references: References) -> None:
        """Raises ConfigError if the pool can't be given what the functions would see in this process."""
        variables, process_env = references.variables(), self._process_env
        theirs = await self._call_internal(settings.survey, variables, references.packages) if variables else {}
        gather = partial(
            settings.gather, references, variables, theirs, process_env.environment, process_env.folder, self._updates
        )
        found = await in_thread(gather) if variables else gather()
        self._settings = pickle.dumps(found)
        if found.changes:
            await self._call_internal(bool)  # So that a setting which can't be loaded there refuses the run now.

    async def _call_internal(self, function: Function, *args: Any) -> Any:
        try:
            async with asyncio.timeout(self._load_timeout):
                return await self.call(function, args, {}, lambda: None, None)
        except (TimeoutError, ProcessCrashed, UserCodeError) as error:
            why = str(error) or f"it took more than {self._load_timeout:g} s"
            raise ConfigError(
                f"The program's modules can't be loaded in a pool process ({why}). {IN_PROCESS_HINT}"
            ) from None

    async def call(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        began: Callable[[], None],
        serve: RequestHandler | None,
    ) -> Any:
        """Calls a function in any free process. If that process dies before the call begins, another is tried."""
        call = await self.pack(function, args, kwargs)
        retried = False
        while True:
            fork_server = await self._running_fork_server()
            reused = bool(self._idle)
            process = self._idle.pop()[0] if reused else _spawn(fork_server)
            try:
                return await self.call_in(process, call, began, serve)
            except CallNotStarted:
                if retried and not reused:
                    raise
                retried = retried or not reused
            finally:
                self._release(process)

    async def pack(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> PickledCall:
        return await self._pickle(function), await _pickle_arguments(function, args, kwargs)

    async def spawn(self) -> WorkerProcess:
        """A new process that belongs to the caller, and never takes other callers' calls."""
        return _spawn(await self._running_fork_server())

    async def call_in(
        self,
        process: WorkerProcess,
        call: PickledCall,
        began: Callable[[], None] = lambda: None,
        serve: RequestHandler | None = None,
    ) -> Any:
        """Makes a call in the given process. Afterwards the process is free again if its channel is still open."""
        await self._arm(process, *call)
        try:
            began()
            process.has_run = True
            process.channel.send(MessageKind.GO)
            while (message := await process.channel.receive()) and message[0] == MessageKind.REQUEST:
                process.channel.send(MessageKind.REPLY, body=await _answer(message[2], serve))
            if message is None:
                await process.gone.wait()
                raise ProcessCrashed(_describe_death(call[0].function, process))
        except BaseException:
            await process.kill()
            raise

        kind, _, body = message
        try:
            value = await load_on_loop(body)
        except Exception as error:
            raise UserCodeError.of(error, "The result can't be unpickled: ") from None
        if kind == MessageKind.FAILED:
            raise value
        return value

    async def close(self) -> None:
        self._closed = True
        try:
            if self._shrinking is not None:
                self._shrinking.cancel()
            if self._retiring is not None:
                await asyncio.wait([self._retiring])
            await asyncio.gather(*(self._idle.pop()[0].finish() for _ in range(len(self._idle))))
        finally:
            if self._fork_server is not None:
                await self._fork_server.close()
        if tasks := [task for task in (self._booting, self._shrinking) if task is not None]:
            await asyncio.wait(tasks)

    async def _arm(self, process: WorkerProcess, pickled: _Pickled, arguments: Bytes) -> None:
        """Has a process load the call, so that it only waits for `GO`."""
        if pickled.number not in process.functions:
            process.channel.send(MessageKind.DEFINE, pickled.number, pickled.data)
        if adopts := self._settings is not None and not process.has_settings:
            process.channel.send(MessageKind.SETTINGS, body=self._settings)
        # A function that is new to the process has its globals as they were when it was pickled.
        known = process.settings_version if pickled.number in process.functions else 0
        if self._settings is not None and (updates := self._updates.since(known)):
            process.channel.send(MessageKind.UPDATES, body=pickle.dumps(updates))
        version = self._updates.version
        process.channel.send(MessageKind.CALL, pickled.number, arguments)
        try:
            async with asyncio.timeout(self._load_timeout):
                if (message := await process.channel.receive()) is None:
                    await process.gone.wait()
        except BaseException as error:
            await process.kill()
            if isinstance(error, TimeoutError):
                raise _unloadable(pickled.function, f"it took more than {self._load_timeout:g} s") from None
            raise

        if message is None:
            raise CallNotStarted(_describe_death(pickled.function, process))
        # Not sooner, since macOS may collect a socket that is in transit and open nowhere.
        process.far_end.close()
        kind, _, body = message
        if kind == MessageKind.BAD_FUNCTION:
            raise _unloadable(pickled.function, pickle.loads(body))
        if kind == MessageKind.BAD_SETTINGS:
            await process.kill()
            raise ConfigError(pickle.loads(body))
        process.has_settings |= adopts
        process.settings_version = version
        if kind == MessageKind.BAD_ARGUMENTS:
            raise _unsendable(pickled.function, "its arguments", pickle.loads(body))
        if pickled.number != UNCACHED:
            process.functions.add(pickled.number)

    def _release(self, process: WorkerProcess) -> None:
        if process.fork_server.serving and not process.channel.closed:
            self._idle.append((process, time.monotonic()))
            if len(self._idle) > 1 and not self._closed and (self._shrinking is None or self._shrinking.done()):
                self._shrinking = asyncio.create_task(self._shrink())

    async def _shrink(self) -> None:
        """Ends all but one of the idle processes, but none in which a call has left something running."""
        while len(self._idle) > 1:
            process, since = self._idle[0]
            if (left := since + setup.IDLE_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)
                continue
            self._idle.popleft()
            self._retiring = asyncio.create_task(self._retire(process))
            await asyncio.shield(self._retiring)

    async def _retire(self, process: WorkerProcess) -> None:
        with suppress(ChargehandError, TimeoutError):
            async with asyncio.timeout(self._load_timeout):
                needed = await self.call_in(process, await self.pack(has_dependants, (), {}))
            if needed:
                self._release(process)
                return
        await process.finish()
        await process.kill()

    async def _pickle(self, function: Function) -> _Pickled:
        # Each look-up of a method makes a new object, which compares by its instance's identity.
        key = function if isinstance(function, MethodType | BuiltinMethodType) else id(function)
        if key not in self._pickled:
            try:
                data = await dump_on_loop(function)
            except Exception as error:
                culprit = await _first_unpicklable_variable(function)
                raise ConfigError(
                    f'"{name_of(function)}" can\'t be sent to a pool process{culprit} ({UserCodeError.of(error)}). '
                    f"{IN_PROCESS_HINT}"
                ) from error
            if len(self._pickled) >= self._capacity:
                return _Pickled(UNCACHED, data, function)
            self._pickled.setdefault(key, _Pickled(len(self._pickled), data, function))
        return self._pickled[key]

    async def _running_fork_server(self) -> ForkServer:
        while self._fork_server is None or not self._fork_server.serving:
            if self._booting is None or self._booting.done():
                self._booting = asyncio.create_task(self._boot())
                # Every caller may have been cancelled by the time it fails.
                self._booting.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._booting)
        return self._fork_server

    async def _boot(self) -> ForkServer:
        self._idle.clear()
        while True:
            if self._fork_server is not None:
                await self._fork_server.close()
            if self._closed:
                raise ProcessCrashed("The process pool has been closed.")
            try:
                fork_server = self._fork_server = ForkServer(self._process_env)
            except OSError as error:
                raise ProcessCrashed(f"The process pool did not start: {error}.") from error
            try:
                if await fork_server.load(
                    {n: pickled.data for n, pickled in self._preload.items()}, self._load_timeout
                ):
                    return fork_server
            except BaseException as error:
                await fork_server.close()
                if self._closed and isinstance(error, Exception):
                    continue
                if isinstance(error, LoadError):
                    raise _unloadable(self._preload[error.number].function, str(error)) from None
                raise
            # The imports opened connections or started threads, so each worker must do its own.
            self._preload.clear()


def _spawn(fork_server: ForkServer) -> WorkerProcess:
    try:
        return fork_server.spawn()
    except OSError as error:
        raise ProcessCrashed(f"A pool process could not be started: {error}.") from error


def _describe_death(function: Function, process: WorkerProcess) -> str:
    return f'The process running "{name_of(function)}" {process.exit_reason}.'


async def _answer(message: Bytes, serve: RequestHandler | None) -> Bytes:
    """The reply to a `send_to_parent`.

    An error is raised in the function, as it is for one that shares this process.
    """
    try:
        return await dump_on_loop((serve(*await load_on_loop(message)) if serve else None, None))
    except Exception as error:
        try:
            data = await dump_on_loop((None, error))
        except Exception:
            data = await dump_on_loop((None, UserCodeError.of(error)))
        return data


async def _pickle_arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bytes:
    try:
        return await dump_on_loop((args, kwargs))
    except Exception as error:
        culprit = await _first_unpicklable([*enumerate(args, 1), *kwargs.items()])
        raise _unsendable(function, culprit, str(UserCodeError.of(error))) from error


async def _first_unpicklable(arguments: Iterable[tuple[int | str, Any]]) -> str:
    for name, value in arguments:
        for label, part in (("the run's deps", getattr(value, "deps", None)), (f"argument {name}", value)):
            try:
                await dump_on_loop(part)
            except Exception:
                return label
    return "its arguments"


async def _first_unpicklable_variable(function: Function) -> str:
    # The last found is the innermost.
    for name, value in reversed(References([function]).copied):
        try:
            await dump_on_loop(value)
        except Exception:
            return f", since it uses `{name}`"
    return ""


def _unsendable(function: Function, what: str, why: str) -> ToolError:
    return ToolError(
        f'"{name_of(function)}" runs in a pool process, and {what} can\'t be sent there ({why}). {IN_PROCESS_HINT}'
    )


def _unloadable(function: Function, why: str) -> ConfigError:
    return ConfigError(
        f'"{name_of(function)}" or its module can\'t be loaded in a pool process ({why}). {IN_PROCESS_HINT}'
    )
