"""How well a run's goal was split, and how its workers did. `docs/metrics.md` defines each figure."""

from msgspec import Struct

from chargehand.contracts.messages import Usage


class WorkerMetrics(Struct, frozen=True, kw_only=True):
    attempts: int
    successes: int
    success_rate: float | None
    retries: int
    errors: int
    failed_checks: int
    latency_p50_seconds: float | None
    latency_p95_seconds: float | None
    latency_p99_seconds: float | None
    queue_depth: int
    queue_seconds: float
    usage: Usage


class Metrics(Struct, frozen=True, kw_only=True):
    worker_calls_per_task: float
    duplicate_delegations: int
    planning_token_share: float
    retry_rate: float
    slowest_worker_wait_seconds: float
    correction_rate: float
    runs: int
    tasks: int
    seconds: float
    usage: Usage
    workers: dict[str, WorkerMetrics]
    """By name, after the names of the nested teams above it."""
    unmetered: tuple[str, ...] = ()
    """The workers whose spending `usage` leaves out."""
