"""Runs blocking functions in pool processes, which it starts, reuses and kills."""

import asyncio
import pickle
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.tooling import Serve, ToolError
from chargehand.tools.callables import Function, name_of
from chargehand.tools.pool.failures import STAY_HERE, Crashed, Raised
from chargehand.tools.pool.family import Family, LoadError, Member, Surroundings
from chargehand.tools.pool.pickling import dump_on_loop, load_on_loop
from chargehand.tools.pool.wire import UNCACHED, Bytes, Kind

_KILL_SECONDS = 1.0
# A caller that makes a new function for each call must not fill every worker with them.
_MAX_LATE_FUNCTIONS = 256


class _Pickled(NamedTuple):
    number: int
    data: Bytes
    function: Function
    """Held so that its id stays its own."""


class Processes:
    def __init__(self, load_timeout: float) -> None:
        self._load_timeout = load_timeout
        self._surroundings = Surroundings.current()
        self._pickled: dict[Hashable, _Pickled] = {}
        self._room = _MAX_LATE_FUNCTIONS
        self._preload: dict[int, _Pickled] = {}
        self._family: Family | None = None
        self._booting: asyncio.Task[Family] | None = None
        self._idle: list[Member] = []
        self._closed = False

    async def start(self, functions: list[Function]) -> None:
        self._room += len(functions)
        for function in functions:
            pickled = await self._pickle(function)
            self._preload[pickled.number] = pickled
        family = await self._serving_family()
        if not self._idle:
            self._idle.append(_spawn(family))

    async def call(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        began: Callable[[], None],
        serve: Serve | None,
    ) -> Any:
        pickled = await self._pickle(function)
        arguments = await _pickle_arguments(function, args, kwargs)
        family, member = await self._arm(pickled, arguments)
        try:
            began()
            member.link.send(Kind.GO)
            while (message := await member.link.receive()) and message[0] == Kind.TELL:
                member.link.send(Kind.REPLY, body=await _answer(message[2], serve))
            if message is None:
                raise await _crash(function, member)
        except BaseException:
            await _kill(family, member)
            raise
        self._release(family, member)

        kind, _, body = message
        try:
            value = await load_on_loop(body)
        except Exception as error:
            raise Raised.of(error, "The result can't be unpickled: ") from None
        if kind == Kind.FAILED:
            raise value
        return value

    async def close(self) -> None:
        self._closed = True
        self._idle.clear()
        if self._family is not None:
            await self._family.close()
        if self._booting is not None:
            await asyncio.wait([self._booting])

    async def _arm(self, pickled: _Pickled, arguments: Bytes) -> tuple[Family, Member]:
        """Finds a process and has it load the call. No user function has run yet, so a death here is tried again."""
        retried = False
        while True:
            family = await self._serving_family()
            reused = bool(self._idle)
            member = self._idle.pop() if reused else _spawn(family)
            if pickled.number not in member.functions:
                member.link.send(Kind.DEFINE, pickled.number, pickled.data)
            member.link.send(Kind.CALL, pickled.number, arguments)
            try:
                async with asyncio.timeout(self._load_timeout):
                    if (message := await member.link.receive()) is None:
                        await member.gone.wait()
            except BaseException as error:
                await _kill(family, member)
                if isinstance(error, TimeoutError):
                    raise _unloadable(pickled.function, f"it took more than {self._load_timeout:g} s") from None
                raise

            if message is None:
                if retried and not reused:
                    raise await _crash(pickled.function, member)
                retried = retried or not reused
                continue
            # Not sooner, since macOS may collect a socket that is in transit and open nowhere.
            member.far_end.close()
            kind, _, body = message
            if kind == Kind.ARMED:
                if pickled.number != UNCACHED:
                    member.functions.add(pickled.number)
                return family, member
            self._release(family, member)
            if kind == Kind.BAD_FUNCTION:
                raise _unloadable(pickled.function, pickle.loads(body))
            raise _unsendable(pickled.function, "its arguments", pickle.loads(body))

    def _release(self, family: Family, member: Member) -> None:
        if family.serving:
            self._idle.append(member)

    async def _pickle(self, function: Function) -> _Pickled:
        # Each look-up of a method makes a new object, which compares by its instance's identity.
        key = function if isinstance(function, MethodType | BuiltinMethodType) else id(function)
        if key not in self._pickled:
            try:
                data = await dump_on_loop(function)
            except Exception as error:
                raise ConfigError(
                    f'"{name_of(function)}" can\'t be sent to a pool process ({Raised.of(error)}). {STAY_HERE}'
                ) from error
            if len(self._pickled) >= self._room:
                return _Pickled(UNCACHED, data, function)
            self._pickled.setdefault(key, _Pickled(len(self._pickled), data, function))
        return self._pickled[key]

    async def _serving_family(self) -> Family:
        while self._family is None or not self._family.serving:
            if self._booting is None or self._booting.done():
                self._booting = asyncio.create_task(self._boot())
                # Every caller may have been cancelled by the time it fails.
                self._booting.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._booting)
        return self._family

    async def _boot(self) -> Family:
        self._idle.clear()
        while True:
            if self._family is not None:
                await self._family.close()
            if self._closed:
                raise Crashed("The process pool has been closed.")
            try:
                family = self._family = Family(self._surroundings)
            except OSError as error:
                raise Crashed(f"The process pool did not start: {error}.") from error
            try:
                if await family.load({n: pickled.data for n, pickled in self._preload.items()}, self._load_timeout):
                    return family
            except BaseException as error:
                await family.close()
                if self._closed and isinstance(error, Exception):
                    continue
                if isinstance(error, LoadError):
                    raise _unloadable(self._preload[error.number].function, str(error)) from None
                raise
            # The imports opened connections or started threads, so each worker must do its own.
            self._preload.clear()


def _spawn(family: Family) -> Member:
    try:
        return family.spawn()
    except OSError as error:
        raise Crashed(f"A pool process could not be started: {error}.") from error


async def _kill(family: Family, member: Member) -> None:
    """Waits for the death, so that a next attempt never overlaps this one."""
    family.kill(member)
    with suppress(TimeoutError):
        async with asyncio.timeout(_KILL_SECONDS):
            await member.gone.wait()


async def _crash(function: Function, member: Member) -> Crashed:
    await member.gone.wait()
    return Crashed(f'The process running "{name_of(function)}" {member.fate}.')


async def _answer(message: Bytes, serve: Serve | None) -> Bytes:
    """An error on this side is raised by `tell`, as it is for a function that shares the process."""
    try:
        return await dump_on_loop((serve(*await load_on_loop(message)) if serve else None, None))
    except Exception as error:
        try:
            data = await dump_on_loop((None, error))
        except Exception:
            data = await dump_on_loop((None, Raised.of(error)))
        return data


async def _pickle_arguments(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bytes:
    try:
        return await dump_on_loop((args, kwargs))
    except Exception as error:
        culprit = await _first_unpicklable([*enumerate(args, 1), *kwargs.items()])
        raise _unsendable(function, culprit, str(Raised.of(error))) from error


async def _first_unpicklable(arguments: Iterable[tuple[int | str, Any]]) -> str:
    for name, value in arguments:
        for label, part in (("the run's deps", getattr(value, "deps", None)), (f"argument {name}", value)):
            try:
                await dump_on_loop(part)
            except Exception:
                return label
    return "its arguments"


def _unsendable(function: Function, what: str, why: str) -> ToolError:
    return ToolError(
        f'"{name_of(function)}" runs in a pool process, and {what} can\'t be sent there ({why}). {STAY_HERE}'
    )


def _unloadable(function: Function, why: str) -> ConfigError:
    return ConfigError(f'"{name_of(function)}" or its module can\'t be loaded in a pool process ({why}). {STAY_HERE}')
