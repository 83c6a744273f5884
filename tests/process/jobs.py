"""User code for the pool's tests, apart from them so that a pool need not import pytest."""

import ctypes
import os
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from chargehand.process.ipc import send_to_parent
from chargehand.tools import tool

LOCK = threading.Lock()
CALLS = []


@tool
def counted():
    with LOCK:
        CALLS.append(None)
    return len(CALLS)


class Counter:
    @tool
    def counted(self):
        return counted()


def echo(value):
    return value


def throw(error):
    raise error


def ask(payload):
    return send_to_parent("ask", payload)


def ask_from_threads(count):
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(ask, range(count)))


def lineage():
    """The worker, the zygote and the reaper."""
    return os.getpid(), os.getppid(), os.getsid(0)


def spin():
    send_to_parent("pids", [os.getpid()])
    while True:
        pass


def hold_the_gil():
    send_to_parent("pids", [os.getpid()])
    ctypes.PyDLL(None).sleep(100)


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def start_children():
    plain = subprocess.Popen(["sleep", "100"])
    own_session = subprocess.Popen(["sleep", "100"], start_new_session=True)
    pids = [plain.pid, own_session.pid]
    if sys.platform == "linux":
        daemon = subprocess.check_output(["sh", "-c", "sleep 100 >/dev/null & echo $!"], start_new_session=True)
        pids.append(int(daemon))
    return pids


def hang_with_children():
    send_to_parent("pids", [os.getpid(), *start_children()])
    time.sleep(100)


def die_leaving_a_fork():
    if not (child := os.fork()):
        time.sleep(100)
    send_to_parent("pids", [child, *(start_children() if sys.platform == "linux" else [])])
    os._exit(3)


def meet(count):
    while send_to_parent("arrived", os.getpid()) < count:
        time.sleep(0.01)
    return os.getpid()
