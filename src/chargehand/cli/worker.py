"""The subcommands for many machines: `work` and `pools`."""

import asyncio
import logging
import signal
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from chargehand.cli.output import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.engines.cluster.executor import process_name
from chargehand.runtime.cluster_worker import WorkerHandle, serve_cluster_worker
from chargehand.spec.imports import is_reference, look_up
from chargehand.store import Store
from chargehand.store.call_queue import Backlog, ProcessRegistry
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Supervisor
from chargehand.text.format import duration, pluralize
from chargehand.text.terminal import table

ECHO_SECONDS = 1.0
"""`timeout` and `uv run` deliver one signal twice."""


def work(args: Namespace, streams: Streams) -> int:
    team = load_team(args.team)
    if args.deps is not None and not is_reference(args.deps):
        raise ConfigError("--deps must be module:name, naming the object that tools and workers get as `deps`.")
    deps = None if args.deps is None else look_up(args.deps, Path.cwd())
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
            in_hand = pluralize(process.executor.busy, "call")
            streams.print_stderr(f"Draining, with {in_hand} in hand. Signal again to give up.")
        elif loop.time() - first[0] < ECHO_SECONDS:
            return
        process.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)


class _StderrLogHandler(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._print = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._print(f"warning: {record.getMessage()}")
