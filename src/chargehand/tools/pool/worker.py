"""The life of a pool process: it runs one call after another until it is killed."""

import atexit
import faulthandler
import os
import pickle
import socket
import sys
import threading
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.tools.callables import Function
from chargehand.tools.pool import holding, logs, modules, open_files, settings, telling, wire
from chargehand.tools.pool.failures import Raised
from chargehand.tools.pool.inline import run_blocking
from chargehand.tools.pool.pickling import dump_homeward, load_function, load_outward
from chargehand.tools.pool.wire import Bytes, Kind


class Worker:
    def __init__(self, sock: socket.socket, functions: dict[int, Function]) -> None:
        # A user's module may have set a default timeout for sockets.
        sock.settimeout(None)
        self._socket = sock
        self._functions = functions
        self._pid = os.getpid()
        self._talking = threading.Lock()
        self._sending = threading.RLock()
        self._in_call = False
        self._in_user_code = False
        self._handlers = logs.OwnHandlers()
        self._folder = os.getcwd()

    def run(self) -> None:
        faulthandler.enable(2)
        # Python reseeds `random` in a fork. NumPy doesn't, and every worker would draw the same numbers.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        telling.process_line = self._tell
        logs.forward = self._log
        self._keep_exit_hooks()
        while True:
            self._send(*self._next_call())
            with suppress(OSError):
                os.chdir(self._folder)

    def _next_call(self) -> tuple[Kind, int, Bytes]:
        before: dict[int, Bytes] = {}
        while (message := wire.receive(self._socket))[0] != Kind.CALL:
            if message[0] == Kind.FINISH:
                return Kind.RETURNED, 0, pickle.dumps(self._finish())
            before[message[0]] = message[2]
        _, number, body = message
        del message
        try:
            if Kind.DEFINE in before:
                self._functions[number] = load_function(before.pop(Kind.DEFINE))
        except BaseException as error:
            return Kind.BAD_FUNCTION, number, pickle.dumps(str(Raised.of(error)))
        try:
            if Kind.SETTINGS in before:
                settings.adopt(pickle.loads(before.pop(Kind.SETTINGS)))
                self._folder = os.getcwd()
            if Kind.UPDATES in before:
                settings.update(pickle.loads(before.pop(Kind.UPDATES)))
        except BaseException as error:
            why = str(error if isinstance(error, ConfigError) else Raised.of(error))
            return Kind.BAD_SETTINGS, number, pickle.dumps(why)
        try:
            args, kwargs = load_outward(body)
        except BaseException as error:
            return Kind.BAD_ARGUMENTS, number, pickle.dumps(str(Raised.of(error)))
        del body

        # Waiting for the word means that a call which the supervisor has not seen begin has done nothing.
        self._send(Kind.ARMED)
        wire.receive(self._socket)
        self._in_call = True
        work = partial(function := self._functions[number], *args, **kwargs)
        # A context variable that a call sets is its own, as in a thread. One that a set-up sets is for every call.
        lasting = isinstance(function, holding.Prepare) or function is holding.clean_up
        self._in_user_code = function is not settings.survey
        with self._handlers.collect() if self._in_user_code else nullcontext():
            value, failure = run_blocking(work) if lasting else copy_context().run(run_blocking, work)
        self._in_user_code = False
        if os.getpid() != self._pid:
            os._exit(0 if failure is None else 1)  # The function forked, and this is the child.
        with self._talking:
            self._in_call = False
        try:
            self._handlers.flush()
            open_files.flusher.flush()
        except Exception as error:
            failure = failure or Raised.of(error, "What the function wrote did not reach its file: ")

        try:
            if failure is None:
                return Kind.RETURNED, number, dump_homeward(value)
            return Kind.FAILED, number, dump_homeward(failure)
        except BaseException as error:
            raised = Raised.of(failure) if failure else Raised.of(error, "The result can't be pickled: ")
            return Kind.FAILED, number, dump_homeward(raised)

    def _keep_exit_hooks(self) -> None:
        """Keeps only those that calls register. An import's hook is the supervisor's too, which runs it once."""
        usual = atexit.register

        def register(hook: Any, /, *args: Any, **kwargs: Any) -> Any:
            own = self._in_user_code or threading.current_thread() is not threading.main_thread()
            return usual(hook, *args, **kwargs) if own and not modules.loading else hook

        atexit._clear()
        atexit.register = register

    def _finish(self) -> str:
        """Does for the calls what a program's exit would, and says what went wrong."""
        atexit._run_exitfuncs()
        errors = []
        try:
            self._handlers.close()
        except Exception as error:
            errors.append(error)
        errors += open_files.flusher.finish()
        return "; ".join(str(Raised.of(error)) for error in errors)

    def _send(self, kind: Kind, number: int = 0, body: Bytes = b"") -> None:
        with self._sending:
            wire.send(self._socket, kind, number, body)

    def _log(self, record: bytes) -> bool:
        """A process that the function forked must not use this one's socket."""
        if ours := os.getpid() == self._pid:
            self._send(Kind.LOG, body=record)
        return ours

    def _tell(self, kind: str, payload: Any) -> Any:
        if os.getpid() != self._pid or not self._in_call:
            return None
        message = dump_homeward((kind, payload))
        with self._talking:
            if not self._in_call:
                return None
            self._send(Kind.TELL, body=message)
            body = wire.receive(self._socket)[2]
        reply, error = load_outward(body)
        if error is not None:
            raise error
        return reply
