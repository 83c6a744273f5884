"""The process that imports user code once, forks workers from it, and reports their deaths."""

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

from chargehand.tools.callables import Function
from chargehand.tools.pool import modules, open_files, wire
from chargehand.tools.pool.failures import Raised, describe_exit
from chargehand.tools.pool.keeper import fork
from chargehand.tools.pool.keeping import reap
from chargehand.tools.pool.killing import MARK, kill_session, kill_trees, mark_of, send_signal
from chargehand.tools.pool.pickling import load_function
from chargehand.tools.pool.wire import HEADER, Kind
from chargehand.tools.pool.worker import Worker


class Zygote:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._keeper = os.getppid()
        self._functions: dict[int, Function] = {}
        self._pids: dict[int, int] = {}

    def run(self) -> None:
        try:
            if self._load():
                self._serve()
        finally:
            if os.getppid() != self._keeper:
                kill_session(self._keeper)

    def _load(self) -> bool:
        sys.argv, modules.finder.locations, files, pickled = pickle.loads(wire.receive(self._control)[2])
        sys.meta_path.insert(0, modules.finder)
        open_files.protect(files)
        before = _unshareable_files()
        for number, data in pickled.items():
            wire.send(self._control, Kind.LOADING, number)
            try:
                self._functions[number] = load_function(data)
            except BaseException as error:
                wire.send(self._control, Kind.BAD_FUNCTION, number, pickle.dumps(str(Raised.of(error))))
                return False
        # Otherwise each worker would write what is buffered again.
        with suppress(OSError):
            open_files.flusher.flush()
        # A fork loses threads, and makes all workers talk over one connection.
        forkable = not pickled or (threading.active_count() == 1 and _unshareable_files() <= before)
        wire.send(self._control, Kind.READY, forkable)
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
        kind, number, _ = HEADER.unpack(header + wire.read(self._control, HEADER.size - len(header)))
        if kind == Kind.SPAWN:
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
            os.environ[MARK] = self._mark(number)
            Worker(socket.socket(fileno=file), self._functions).run()

        try:
            pid = self._pids[number] = fork(become_worker)
        except OSError as error:
            wire.send(self._control, Kind.EXITED, number, pickle.dumps(f"could not be started ({error})"))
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
            wire.send(self._control, Kind.EXITED, number, pickle.dumps(describe_exit(codes[pid])))

    def _kill(self, workers: dict[int, int]) -> None:
        if not workers:
            return
        pids = set(workers.values())
        marks = set(map(self._mark, workers))
        kill_trees(lambda p: p.pid in pids or p.group in pids or (p.parent == self._keeper and mark_of(p.pid) in marks))
        for pid in pids:
            send_signal(-pid, signal.SIGKILL)

    def _mark(self, number: int) -> str:
        return f"{self._keeper}.{number}"


def _unshareable_files() -> set[int]:
    """The open files that two processes can't both use: all but devices, and logs that are only appended to."""
    found = set()
    for file in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if not stat.S_ISCHR(os.fstat(file).st_mode) and not fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND:
                found.add(file)
    return found
