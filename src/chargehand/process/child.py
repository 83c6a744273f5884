"""A helper process that gets one job on stdin, reports in JSON lines, and never outlives its parent."""

import asyncio
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any

POLL_SECONDS = 0.02
_GRACE_SECONDS = 2.0


class ChildProcess:
    """The parent's handle on a helper process.

    It is bound to no event loop, since runs on several loops may share it.
    """

    def __init__(self, module: str, job: Mapping[str, Any], environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            # -P keeps a user's own numpy.py or gguf.py in the working folder from being imported.
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **environment},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        self._reports: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._log: deque[str] = deque(maxlen=8)
        self._readers = [
            threading.Thread(target=_drain, args=pair, daemon=True)
            for pair in ((self._process.stdout, self._reports.put), (self._process.stderr, self._log.append))
        ]
        for reader in self._readers:
            reader.start()
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            json.dump({**job, "parent": os.getpid()}, stdin)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def stderr_tail(self) -> str:
        """How the process ended, and the end of its log."""
        code = self._process.poll() or 0
        if code == -signal.SIGKILL:
            ending = "It was killed, perhaps for want of memory."
        else:
            ending = f"It ended on signal {-code}." if code < 0 else f"It ended with status {code}."
        return "\n  ".join([ending, *(line.strip()[:300] for line in self._log.copy())])

    async def receive(self) -> dict[str, Any] | None:
        """The next report, or None once the process has ended."""
        while self._reports.empty() and (self.alive or any(reader.is_alive() for reader in self._readers)):
            await asyncio.sleep(POLL_SECONDS)
        return None if self._reports.empty() else dict(json.loads(self._reports.get()))

    def stop(self) -> None:
        """Blocks, briefly, so that a second cancellation can't leave the process running."""
        self._process.terminate()
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class ParentConnection:
    """The helper's connection to its parent.

    Creating it starts a thread that ends the helper when the parent is gone.
    """

    def __init__(self) -> None:
        self.job: dict[str, Any] = json.load(sys.stdin)
        self._reports = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # what libraries print must not be taken for a report
        threading.Thread(target=self._watch, daemon=True).start()

    def report(self, **fields: object) -> None:
        self._reports.write(json.dumps(fields) + "\n")

    def _watch(self) -> None:
        # A pipe would not show the parent's death, since any process that the parent forks holds the pipe open.
        while os.getppid() == self.job["parent"]:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)


def _drain(stream: IO[str], keep: Callable[[str], None]) -> None:
    with stream:
        for line in stream:
            if line.endswith("\n") and line.strip():
                keep(line)
