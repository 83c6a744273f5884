"""The process that imports user code once, forks workers from itself, and reports their deaths."""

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
from contextlib import suppress

from chargehand.process import ipc, modules, open_files
from chargehand.process.callables import Function
from chargehand.process.errors import UserCodeError, describe_exit
from chargehand.process.ipc import HEADER, MessageKind
from chargehand.process.pickling import load_function
from chargehand.process.signals import WORKER_MARKER, fork, kill_session, kill_trees, marker_of, reap, send_signal
from chargehand.process.worker import WorkerLoop


class Zygote:
    """Serves the supervisor's requests on the socket whose file descriptor is `control`."""

    def __init__(self, control: int) -> None:
        self._control = socket.socket(fileno=control)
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
        """Loads the functions that the supervisor sends, and says whether workers can be forked afterwards."""
        sys.argv, modules.finder.locations, files, pickled = pickle.loads(ipc.receive(self._control)[2])
        sys.meta_path.insert(0, modules.finder)
        open_files.protect(files)
        before = _unshareable_files()
        for number, data in pickled.items():
            ipc.send(self._control, MessageKind.LOADING, number)
            try:
                self._functions[number] = load_function(data)
            except BaseException as error:
                ipc.send(self._control, MessageKind.BAD_FUNCTION, number, pickle.dumps(str(UserCodeError.of(error))))
                return False
        # Otherwise each worker would write what is buffered again.
        with suppress(OSError):
            open_files.flusher.flush()
        # A fork loses threads, and makes all workers talk over one connection.
        forkable = not pickled or (threading.active_count() == 1 and _unshareable_files() <= before)
        ipc.send(self._control, MessageKind.READY, forkable)
        # Collections in the workers would touch, and so copy, every page of what was imported.
        gc.freeze()
        return forkable

    def _serve(self) -> None:
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        try:
            self._watch()
        finally:
            # Workers go on dying after these sockets have closed.
            signal.set_wakeup_fd(-1)

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._wakeup_reader, select.POLLIN)
        to_kill: dict[int, int] = {}
        while True:
            # Kills that are asked for together share one search for descendants.
            ready = dict(poller.poll(0 if to_kill else None))
            if self._control.fileno() in ready:
                to_kill |= self._handle_request()
                continue
            self._kill(to_kill)
            to_kill = {}
            if self._wakeup_reader.fileno() in ready:
                self._wakeup_reader.recv(4096)
                self._report_deaths()

    def _handle_request(self) -> dict[int, int]:
        """Acts on one request. For a kill, stops the worker and returns its number and process id."""
        header, files, _, _ = socket.recv_fds(self._control, HEADER.size, 1)
        kind, number, _ = HEADER.unpack(header + ipc.read(self._control, HEADER.size - len(header)))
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
            for inherited in (self._control, self._wakeup_reader, self._wakeup_writer):
                inherited.close()
            os.set_inheritable(file, False)
            os.environ[WORKER_MARKER] = self._mark(number)
            WorkerLoop(socket.socket(fileno=file), self._functions).run()

        try:
            pid = self._pids[number] = fork(become_worker)
        except OSError as error:
            ipc.send(self._control, MessageKind.EXITED, number, pickle.dumps(f"could not be started ({error})"))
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
            ipc.send(self._control, MessageKind.EXITED, number, pickle.dumps(describe_exit(codes[pid])))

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
