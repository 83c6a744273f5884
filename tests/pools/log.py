"""What happened, and in which process."""

import json
import os
import time


class Log:
    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self, what, detail=None):
        with self.path.open("a") as file:
            file.write(json.dumps([what, os.getpid(), detail]) + "\n")

    def pids(self, what):
        return [pid for pid, _ in self._entries(what)]

    def details(self, what):
        return [detail for _, detail in self._entries(what)]

    def wait(self, what, count=1):
        deadline = time.monotonic() + 60
        while len(self.pids(what)) < count:
            assert time.monotonic() < deadline, f"{what} never happened"
            time.sleep(0.01)

    def _entries(self, what):
        entries = map(json.loads, self.path.read_text().split("\n")[:-1])
        return [(pid, detail) for kind, pid, detail in entries if kind == what]
