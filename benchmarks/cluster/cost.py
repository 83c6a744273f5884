"""Measures what a task costs each part of the cluster, and how long a lone call takes."""

import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

from benchmarks.cluster import loads
from benchmarks.cluster.fleet import Fleet, in_background, servers, show, until
from benchmarks.cluster.histories import histories
from chargehand.contracts import events as e
from tests.servers import ChatServer

OPTIONS = {"tasks": 300}
PROCESSES = 2
LONE_CALLS = 30
IDLE_SECONDS = 10
WAITING_RUNS = 10
PROMPT_BYTES, REPLY_BYTES = 2000, 1000

_STORE = """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, (pg_current_wal_lsn() - '0/0')::bigint,
    pg_total_relation_size('events') + pg_total_relation_size('blobs') + pg_total_relation_size('snapshots')"""


def measure(tasks: int) -> list[str]:
    kinds = {
        "model": loads.fan_out("reader", tasks, objective=loads.noise(PROMPT_BYTES)),
        "function": loads.fan_out("wait", tasks, inputs={"seconds": loads.UNBATCHED_SECONDS}),
        "quick-function": loads.fan_out("double", 10 * tasks),
    }
    with (
        servers() as shared,
        ChatServer(lambda body: os.urandom(REPLY_BYTES // 2).hex()) as model,
        Fleet("benchmarks.cluster.loads:team", *shared, model.url) as fleet,
    ):
        fleet.start(PROCESSES, slots=16)
        _run(fleet, "warm-up", loads.fan_out("reader", 16))
        _at_rest(fleet, "with no run")
        for id, plan in kinds.items():
            _per_task(fleet, id, plan)
        for worker in ("double", "reader"):
            _alone(fleet, worker)
        _waiting(fleet)
    return []


def _run(fleet: Fleet, id: str, plan: list[dict]) -> None:
    if (result := fleet.run(id, plan=plan)).status != "succeeded":
        raise SystemExit(f"FAILED: run {id} ended as {result.status}: {result.error}")


def _at_rest(fleet: Fleet, what: str) -> None:
    time.sleep(3)
    before = _meters(fleet)
    time.sleep(IDLE_SECONDS)
    used = _meters(fleet) - before
    print(f"\n{PROCESSES} processes {what}, for each second")
    show({name: f"{amount / IDLE_SECONDS:,.1f}" for name, amount in used.items()})


def _waiting(fleet: Fleet) -> None:
    """Each run has a supervisor, a call in flight and a client that follows it."""
    plan = [loads.packet("wait", "wait", inputs={"seconds": 2 * IDLE_SECONDS})]
    runs = [in_background(_run, fleet, f"waiting-{number}", plan) for number in range(WAITING_RUNS)]
    until("the calls", lambda: len(fleet.sql("SELECT 1 FROM calls WHERE holder IS NOT NULL")) == WAITING_RUNS)
    _at_rest(fleet, f"with {WAITING_RUNS} runs that each wait on a slow call")
    for each in runs:
        each.result()


def _per_task(fleet: Fleet, id: str, plan: list[dict]) -> None:
    count, before, began = plan[0]["inputs"]["count"], _meters(fleet), time.monotonic()
    _run(fleet, id, plan)
    seconds = time.monotonic() - began
    time.sleep(1)  # Temporal is still closing the last workflows.
    used, seen = _meters(fleet) - before, histories(fleet.temporal, id)
    used["workflows"], used["activity attempts"] = len(seen), sum(each.attempts for each in seen)
    used["bytes of history"] = sum(each.size for each in seen)
    print(f"\n{count:,} {id} tasks in {seconds:.1f} s, for each")
    show({name: f"{amount / count:,.2f}" for name, amount in used.items()})


def _alone(fleet: Fleet, worker: str) -> None:
    """A chain of tasks that take no time of their own, timed by the journal."""
    chain = [loads.packet(f"t{n}", worker, after=[f"t{n - 1}"] if n else []) for n in range(LONE_CALLS)]
    _run(fleet, f"lone-{worker}", chain)
    ends = [at for _, at, event in fleet.records(f"lone-{worker}") if isinstance(event, e.TaskEnded) and event.task]
    times = [1000 * (later - earlier) for earlier, later in pairwise(ends)]
    kind = "model task, which is two calls" if worker == "reader" else "function call"
    print(f"\na lone {kind}: median {median(times):.0f} ms, 90th percentile {quantiles(times, n=10)[-1]:.0f} ms")


def _meters(fleet: Fleet) -> Counter[str]:
    [(commits, logged, stored)] = fleet.sql(_STORE)
    return Counter(
        {
            "CPU ms in worker processes": _cpu([each.pid for each in fleet.alive]),
            "CPU ms in Temporal": _cpu([fleet.temporal.process.pid]),
            "CPU ms in PostgreSQL": _cpu([fleet.postgres.process.pid]),
            "commits": commits,
            "bytes of write-ahead log": logged,
            "bytes stored": stored,
        }
    )


def _cpu(pids: list[int]) -> float:
    """Milliseconds, of these processes and all that they have started, living or not."""
    ticks, children = {}, defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks[pid] = sum(map(int, fields[11:15]))
            children[int(fields[1])].append(pid)
    for pid in pids:
        pids += children[pid]
    return 1000 * sum(ticks[pid] for pid in pids) / os.sysconf("SC_CLK_TCK")
