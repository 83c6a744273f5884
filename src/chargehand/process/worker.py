"""The main loop of a worker process, which runs one call after another until it is killed."""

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
from chargehand.process import helpers, ipc, logs, modules, open_files, settings, setup
from chargehand.process.callables import Function
from chargehand.process.errors import UserCodeError
from chargehand.process.inline import run_blocking
from chargehand.process.ipc import Bytes, MessageKind
from chargehand.process.pickling import dump_for_parent, load_from_parent, load_function
from chargehand.process.python_path import imports_from_copies, in_copy
from chargehand.process.signals import has_started_nothing


class WorkerLoop:
    def __init__(self, sock: socket.socket, functions: dict[int, Function]) -> None:
        # A user's module may have set a default timeout for sockets.
        sock.settimeout(None)
        self._socket = sock
        self._functions = functions
        self._pid = os.getpid()
        self._request_lock = threading.Lock()
        self._send_lock = threading.RLock()
        self._in_call = False
        self._in_user_code = False
        self._handlers = logs.OwnHandlers()
        self._folder = os.getcwd()

    def run(self) -> None:
        faulthandler.enable(2)
        # Python reseeds `random` in a fork. NumPy doesn't, and every worker would draw the same numbers.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        ipc.process_channel = self._send_to_parent
        logs.forward = self._log
        self._keep_exit_hooks()
        while True:
            self._send(*self._next_call())
            with suppress(OSError):
                os.chdir(self._folder)

    def _next_call(self) -> tuple[MessageKind, int, Bytes]:
        """Receives one call with the messages that precede it, runs it, and returns the reply."""
        before: dict[int, Bytes] = {}
        while (message := ipc.receive(self._socket))[0] != MessageKind.CALL:
            if message[0] == MessageKind.FINISH:
                problem = self._finish()
                return MessageKind.RETURNED, has_started_nothing(), pickle.dumps(problem)
            if message[0] == MessageKind.LOAD:
                return self._define(*message[1:]) or (MessageKind.RETURNED, 0, b"")
            before[message[0]] = message[2]
        _, number, body = message
        del message
        if MessageKind.DEFINE in before and (refusal := self._define(number, before.pop(MessageKind.DEFINE))):
            return refusal
        try:
            if MessageKind.SETTINGS in before:
                settings.adopt(pickle.loads(before.pop(MessageKind.SETTINGS)))
                self._folder = os.getcwd()
            if MessageKind.UPDATES in before:
                settings.update(pickle.loads(before.pop(MessageKind.UPDATES)))
        except BaseException as error:
            why = str(error if isinstance(error, ConfigError) else UserCodeError.of(error))
            return MessageKind.BAD_SETTINGS, number, pickle.dumps(why)
        try:
            args, kwargs = load_from_parent(body)
        except BaseException as error:
            return MessageKind.BAD_ARGUMENTS, number, pickle.dumps(str(UserCodeError.of(error)))
        del body

        # Waiting for GO means that a call which the supervisor has not seen begin has done nothing.
        self._send(MessageKind.ARMED)
        ipc.receive(self._socket)
        self._in_call = True
        work = partial(function := self._functions[number], *args, **kwargs)
        # A context variable that a call sets is its own, as in a thread. One that a set-up sets is for every call.
        is_setup = isinstance(function, setup.RunSetup) or function is setup.clean_up
        self._in_user_code = function is not settings.survey
        imports = imports_from_copies() if args and in_copy(args[0]) else nullcontext()
        with self._handlers.collect() if self._in_user_code else nullcontext(), imports:
            value, failure = run_blocking(work) if is_setup else copy_context().run(run_blocking, work)
        self._in_user_code = False
        if os.getpid() != self._pid:
            os._exit(0 if failure is None else 1)  # The function forked, and this is the child.
        with self._request_lock:
            self._in_call = False
        helpers.end_call()
        try:
            self._handlers.flush()
            open_files.flusher.flush()
        except Exception as error:
            failure = failure or UserCodeError.of(error, "What the function wrote did not reach its file: ")

        try:
            if failure is None:
                return MessageKind.RETURNED, number, dump_for_parent(value)
            return MessageKind.FAILED, number, dump_for_parent(failure)
        except BaseException as error:
            raised = UserCodeError.of(failure) if failure else UserCodeError.of(error, "The result can't be pickled: ")
            return MessageKind.FAILED, number, dump_for_parent(raised)

    def _define(self, number: int, data: Bytes) -> tuple[MessageKind, int, Bytes] | None:
        """Loads a function, or returns the reply that says why it can't."""
        try:
            self._functions[number] = load_function(data)
        except BaseException as error:
            return MessageKind.BAD_FUNCTION, number, pickle.dumps(str(UserCodeError.of(error)))
        return None

    def _keep_exit_hooks(self) -> None:
        """Keeps only the exit hooks that calls register.

        An import's hook is the supervisor's too, which runs it once.
        """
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
        return "; ".join(str(UserCodeError.of(error)) for error in errors)

    def _send(self, kind: MessageKind, number: int = 0, body: Bytes = b"") -> None:
        with self._send_lock:
            ipc.send(self._socket, kind, number, body)

    def _log(self, record: bytes) -> bool:
        """Sends a log record, unless this is a process that the function forked, which must not use the socket."""
        if ours := os.getpid() == self._pid:
            self._send(MessageKind.LOG, body=record)
        return ours

    def _send_to_parent(self, kind: str, payload: Any) -> Any:
        if os.getpid() != self._pid or not self._in_call:
            return None
        message = dump_for_parent((kind, payload))
        with self._request_lock:
            if not self._in_call:
                return None
            self._send(MessageKind.REQUEST, body=message)
            body = ipc.receive(self._socket)[2]
        reply, error = load_from_parent(body)
        if error is not None:
            raise error
        return reply
