"""The subcommands for running on many machines: `work` and `pools`."""

import asyncio
import logging
import signal
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import msgspec

from chargehand.cli.driver import deps_of
from chargehand.cli.output import Streams
from chargehand.cli.signals import ECHO_SECONDS
from chargehand.engines.cluster.liveness import process_name
from chargehand.runtime.cluster_worker import WorkerHandle, serve_cluster_worker
from chargehand.store import Store
from chargehand.store.call_queue import Backlog, ProcessRegistry
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Supervisor
from chargehand.text.format import duration, pluralize
from chargehand.text.terminal import table


def work(args: Namespace, streams: Streams) -> int:
    team = load_team(args.team)
    deps = deps_of(args)
    log = logging.getLogger("chargehand")
    log.addHandler(_StderrLogHandler(streams.print_stderr))
    log.propagate = False
    asyncio.run(_serve(team, deps, args, streams))
    return 0


def pools(args: Namespace, streams: Streams) -> int:
    with Store(args.store) as store:
        found = ProcessRegistry(store.database).backlogs() if store.exists else []
    if args.json:
        streams.print_json(msgspec.to_builtins(found))
    elif not found:
        streams.print_stderr("No pool has a process or a call.")
    else:
        heads = ("TEAM", "POOL", "BACKLOG", "OLDEST WAIT", "RUNNING", "PROCESSES", "SLOTS")
        streams.print(*table([heads, *map(_row, found)]))
    return 0


def _row(pool: Backlog) -> tuple[str, ...]:
    wait = duration(pool.oldest_wait_seconds) if pool.backlog else ""
    return pool.team, pool.pool, str(pool.backlog), wait, *map(str, (pool.running, pool.processes, pool.slots))


async def _serve(team: Supervisor, deps: Any, args: Namespace, streams: Streams) -> None:
    options = {"engine": args.engine, "store": args.store, "pools": args.pools, "slots": args.slots, "deps": deps}
    async with serve_cluster_worker(team, **options) as process:
        _stop_on_signals(process, streams)
        served = ", ".join(args.pools or ["default"])
        streams.print_stderr(f'{process_name()} serves team "{team.name}": pool {served}, {args.slots} slots.')
        await asyncio.wait([process.served])


def _stop_on_signals(process: WorkerHandle, streams: Streams) -> None:
    loop, first = asyncio.get_running_loop(), list[float]()

    def stop() -> None:
        if not first:
            first.append(loop.time())
            calls = pluralize(process.executor.busy, "call")
            streams.print_stderr(f"Draining, with {calls} in hand. Signal again to give up.")
        elif loop.time() - first[0] < ECHO_SECONDS:
            return
        process.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)


class _StderrLogHandler(logging.Handler):
    def __init__(self, print_line: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._print = print_line

    def emit(self, record: logging.LogRecord) -> None:
        self._print(f"warning: {record.getMessage()}")
