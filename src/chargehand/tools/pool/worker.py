"""The life of a pool process: it runs one call after another until it is killed."""

import faulthandler
import os
import pickle
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from chargehand.tools.callables import Function
from chargehand.tools.pool import telling, wire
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
        self._in_call = False

    def run(self) -> None:
        faulthandler.enable(2)
        # Python reseeds `random` in a fork. NumPy doesn't, and every worker would draw the same numbers.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        telling.process_line = self._tell
        folder = os.getcwd()
        while True:
            wire.send(self._socket, *self._next_call())
            with suppress(OSError):
                os.chdir(folder)

    def _next_call(self) -> tuple[Kind, int, Bytes]:
        kind, number, body = wire.receive(self._socket)
        if kind == Kind.DEFINE:
            definition, body = body, wire.receive(self._socket)[2]
            try:
                self._functions[number] = load_function(definition)
            except BaseException as error:
                return Kind.BAD_FUNCTION, number, pickle.dumps(str(Raised.of(error)))
        try:
            args, kwargs = load_outward(body)
        except BaseException as error:
            return Kind.BAD_ARGUMENTS, number, pickle.dumps(str(Raised.of(error)))
        del body

        # Waiting for the word means that a call which the supervisor has not seen begin has done nothing.
        wire.send(self._socket, Kind.ARMED)
        wire.receive(self._socket)
        self._in_call = True
        value, failure = run_blocking(lambda: self._functions[number](*args, **kwargs))
        if os.getpid() != self._pid:
            os._exit(0 if failure is None else 1)  # The function forked, and this is the child.
        with self._talking:
            self._in_call = False

        try:
            if failure is None:
                return Kind.RETURNED, number, dump_homeward(value)
            return Kind.FAILED, number, dump_homeward(failure)
        except BaseException as error:
            raised = Raised.of(failure) if failure else Raised.of(error, "The result can't be pickled: ")
            return Kind.FAILED, number, dump_homeward(raised)

    def _tell(self, kind: str, payload: Any) -> Any:
        if os.getpid() != self._pid or not self._in_call:
            return None
        message = dump_homeward((kind, payload))
        with self._talking:
            if not self._in_call:
                return None
            wire.send(self._socket, Kind.TELL, body=message)
            body = wire.receive(self._socket)[2]
        reply, error = load_outward(body)
        if error is not None:
            raise error
        return reply
