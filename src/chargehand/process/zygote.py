"""The process that imports user code once, forks workers from it, and reports their deaths.

The life of a pool process: it runs one call after another until it is killed.
"""

import atexit
import faulthandler
import fcntl
import gc
import os
import pickle
import select
import signal
import socket
import stat
import sys
import threading
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.process import instance, logs, modules, open_files, protocol, settings
from chargehand.process.callables import Function
from chargehand.process.errors import UserCodeError, describe_exit
from chargehand.process.inline import run_blocking
from chargehand.process.pickling import dump_for_parent, load_from_parent, load_function
from chargehand.process.protocol import HEADER, Bytes, MessageKind
from chargehand.process.signals import WORKER_MARKER, fork, kill_session, kill_trees, marker_of, reap, send_signal


class Zygote:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._reaper = os.getppid()
        self._functions: dict[int, Function] = {}
        self._pids: dict[int, int] = {}

    def run(self) -> None:
        try:
            if self._load():
                self._serve()
        finally:
            if os.getppid() != self._reaper:
                kill_session(self._reaper)

    def _load(self) -> bool:
        sys.argv, modules.finder.locations, files, pickled = pickle.loads(protocol.receive(self._control)[2])
        sys.meta_path.insert(0, modules.finder)
        open_files.protect(files)
        before = _unshareable_files()
        for number, data in pickled.items():
            protocol.send(self._control, MessageKind.LOADING, number)
            try:
                self._functions[number] = load_function(data)
            except BaseException as error:
                protocol.send(
                    self._control, MessageKind.BAD_FUNCTION, number, pickle.dumps(str(UserCodeError.of(error)))
                )
                return False
        # Otherwise each worker would write what is buffered again.
        with suppress(OSError):
            open_files.flusher.flush()
        # A fork loses threads, and makes all workers talk over one connection.
        forkable = not pickled or (threading.active_count() == 1 and _unshareable_files() <= before)
        protocol.send(self._control, MessageKind.READY, forkable)
        # Collections in the workers would touch, and so copy, every page of what was imported.
        gc.freeze()
        return forkable

    def _serve(self) -> None:
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        try:
            self._watch()
        finally:
            # Workers go on dying after these sockets have closed.
            signal.set_wakeup_fd(-1)

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._alarm, select.POLLIN)
        doomed: dict[int, int] = {}
        while True:
            # Kills that are asked for together share one search for descendants.
            ready = dict(poller.poll(0 if doomed else None))
            if self._control.fileno() in ready:
                doomed |= self._obey()
                continue
            self._kill(doomed)
            doomed = {}
            if self._alarm.fileno() in ready:
                self._alarm.recv(4096)
                self._report_deaths()

    def _obey(self) -> dict[int, int]:
        """Acts on one request, and returns the worker that it condemns, if any."""
        header, files, _, _ = socket.recv_fds(self._control, HEADER.size, 1)
        kind, number, _ = HEADER.unpack(header + protocol.read(self._control, HEADER.size - len(header)))
        if kind == MessageKind.SPAWN:
            self._spawn(number, files[0])
        elif pid := self._pids.get(number):
            send_signal(-pid, signal.SIGSTOP)
            return {number: pid}
        return {}

    def _spawn(self, number: int, file: int) -> None:
        def become_worker() -> None:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._control, self._alarm, self._bell):
                inherited.close()
            os.set_inheritable(file, False)
            os.environ[WORKER_MARKER] = self._mark(number)
            WorkerLoop(socket.socket(fileno=file), self._functions).run()

        try:
            pid = self._pids[number] = fork(become_worker)
        except OSError as error:
            protocol.send(self._control, MessageKind.EXITED, number, pickle.dumps(f"could not be started ({error})"))
        else:
            # Both sides do this, so that the group exists whichever runs first.
            with suppress(OSError):
                os.setpgid(pid, pid)
        finally:
            os.close(file)

    def _report_deaths(self) -> None:
        codes = reap()
        dead = {number: pid for number, pid in self._pids.items() if pid in codes}
        self._kill(dead)
        for number, pid in dead.items():
            del self._pids[number]
            protocol.send(self._control, MessageKind.EXITED, number, pickle.dumps(describe_exit(codes[pid])))

    def _kill(self, workers: dict[int, int]) -> None:
        if not workers:
            return
        pids = set(workers.values())
        marks = set(map(self._mark, workers))
        kill_trees(
            lambda p: p.pid in pids or p.group in pids or (p.parent == self._reaper and marker_of(p.pid) in marks)
        )
        for pid in pids:
            send_signal(-pid, signal.SIGKILL)

    def _mark(self, number: int) -> str:
        return f"{self._reaper}.{number}"


def _unshareable_files() -> set[int]:
    """The open files that two processes can't both use: all but devices, and logs that are only appended to."""
    found = set()
    for file in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if not stat.S_ISCHR(os.fstat(file).st_mode) and not fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND:
                found.add(file)
    return found


class WorkerLoop:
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
        protocol.process_channel = self._send_to_parent
        logs.forward = self._log
        self._keep_exit_hooks()
        while True:
            self._send(*self._next_call())
            with suppress(OSError):
                os.chdir(self._folder)

    def _next_call(self) -> tuple[MessageKind, int, Bytes]:
        before: dict[int, Bytes] = {}
        while (message := protocol.receive(self._socket))[0] != MessageKind.CALL:
            if message[0] == MessageKind.FINISH:
                return MessageKind.RETURNED, 0, pickle.dumps(self._finish())
            before[message[0]] = message[2]
        _, number, body = message
        del message
        try:
            if MessageKind.DEFINE in before:
                self._functions[number] = load_function(before.pop(MessageKind.DEFINE))
        except BaseException as error:
            return MessageKind.BAD_FUNCTION, number, pickle.dumps(str(UserCodeError.of(error)))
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

        # Waiting for the word means that a call which the supervisor has not seen begin has done nothing.
        self._send(MessageKind.ARMED)
        protocol.receive(self._socket)
        self._in_call = True
        work = partial(function := self._functions[number], *args, **kwargs)
        # A context variable that a call sets is its own, as in a thread. One that a set-up sets is for every call.
        lasting = isinstance(function, instance.RunSetup) or function is instance.clean_up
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
            failure = failure or UserCodeError.of(error, "What the function wrote did not reach its file: ")

        try:
            if failure is None:
                return MessageKind.RETURNED, number, dump_for_parent(value)
            return MessageKind.FAILED, number, dump_for_parent(failure)
        except BaseException as error:
            raised = UserCodeError.of(failure) if failure else UserCodeError.of(error, "The result can't be pickled: ")
            return MessageKind.FAILED, number, dump_for_parent(raised)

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
        return "; ".join(str(UserCodeError.of(error)) for error in errors)

    def _send(self, kind: MessageKind, number: int = 0, body: Bytes = b"") -> None:
        with self._sending:
            protocol.send(self._socket, kind, number, body)

    def _log(self, record: bytes) -> bool:
        """A process that the function forked must not use this one's socket."""
        if ours := os.getpid() == self._pid:
            self._send(MessageKind.LOG, body=record)
        return ours

    def _send_to_parent(self, kind: str, payload: Any) -> Any:
        if os.getpid() != self._pid or not self._in_call:
            return None
        message = dump_for_parent((kind, payload))
        with self._talking:
            if not self._in_call:
                return None
            self._send(MessageKind.TELL, body=message)
            body = protocol.receive(self._socket)[2]
        reply, error = load_from_parent(body)
        if error is not None:
            raise error
        return reply
