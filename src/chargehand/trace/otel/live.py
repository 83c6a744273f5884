"""Follows a live run's journal on a thread of its own, so that no collector can hold the run up."""

import asyncio
import logging
import shlex
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opentelemetry.trace import SpanContext, get_current_span

from chargehand.store import Journal, Store
from chargehand.trace.otel.sending import Sender
from chargehand.trace.tracing import Trace

SEND_SECONDS = 1.0
METRICS_SECONDS = 10.0
RETRY_SECONDS = 10.0
PATIENCE = 3.0
"""The longest that a run which is over waits for its last spans to get through."""


@asynccontextmanager
async def sent_on(store: Store, journal: Journal, *, content: bool) -> AsyncIterator[None]:
    """Sends what ends from now on. Earlier stretches of the run have sent their own."""
    follower = _Follower(store, journal, content, get_current_span().get_span_context())
    follower.start()
    try:
        yield
    finally:
        follower.over.set()
        deadline = time.monotonic() + PATIENCE
        while follower.is_alive() and not follower.failing and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        if follower.is_alive():
            follower.warn(f"sending took more than {PATIENCE:g} s")


class _Follower(threading.Thread):
    def __init__(self, store: Store, journal: Journal, content: bool, caller: SpanContext) -> None:
        super().__init__(name="chargehand-otel", daemon=True)
        self.over = threading.Event()
        self.failing = False
        """Whether a try of the round under way has failed, so that it is not worth waiting for."""
        self._location, self._journal, self._after = store.location, journal, journal.seq
        self._content, self._caller = content, caller
        self._warned = threading.Lock()

    def run(self) -> None:
        try:
            # A new run is not in the store until its first commit.
            while not self._journal.run and not self.over.wait(SEND_SECONDS / 10):
                pass
            if self._journal.run:
                with Store(self._location) as store:
                    self._follow(Trace(store.open(self._journal.id)))
        except Exception as error:  # Whatever it is, such as a mistyped OTEL_ setting, it is no reason to stop a run.
            self.warn(str(error).removesuffix("."))

    def _follow(self, trace: Trace) -> None:
        sender = Sender(trace, content=self._content, after=self._after, caller=self._caller, on_trouble=self.warn)
        last, through, due = False, True, time.monotonic() + METRICS_SECONDS
        try:
            while not last:
                self.failing = False
                last = self.over.wait(SEND_SECONDS if through else RETRY_SECONDS)
                trace.advance()
                through = sender.send_spans()
                if through and (last or time.monotonic() >= due):
                    sender.send_metrics()
                    due = time.monotonic() + METRICS_SECONDS
        finally:
            sender.close()

    def warn(self, cause: str) -> None:
        if self._warned.acquire(blocking=False):
            again = shlex.join(["chargehand", "export", self._journal.id, "--otel"])
            message = "OpenTelemetry may not get all of this run: %s. The run is not affected, and `%s` sends it again."
            logging.getLogger("chargehand").warning(message, cause, again)
        self.failing = True
