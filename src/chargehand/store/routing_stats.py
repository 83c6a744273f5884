"""Keeps each ended run's routing statistics for as long as the run is kept, and adds up those of a team."""

import msgspec

from chargehand.contracts.policies import RoutingStats, WorkerStats
from chargehand.store.blobs import encode
from chargehand.store.database import Connection, Database

RECENT_RUNS = 200
MOST_BYTES = 2 * 2**20
"""Older runs are passed over beyond this, so that a start stays quick."""


def save_routing_stats(connection: Connection, run: int, experience: RoutingStats) -> None:
    connection.execute("DELETE FROM experience WHERE run = ?", (run,))
    query = "INSERT INTO experience SELECT run, team, ? FROM runs WHERE run = ?"
    connection.execute(query, (encode(experience), run))


def load_routing_stats(database: Database, team: str) -> RoutingStats:
    """The sum over the team's recent runs. The newest examples come first, and the newest duration wins."""
    query = """SELECT body FROM (
        SELECT run, body, sum(length(body)) OVER (ORDER BY run DESC) - length(body) AS newer
        FROM (SELECT run, body FROM experience WHERE team = ? ORDER BY run DESC LIMIT ?) AS recent
    ) AS sized WHERE newer < ? ORDER BY run DESC"""
    total = RoutingStats()
    for (body,) in database.rows(query, team, RECENT_RUNS, MOST_BYTES):
        try:
            each = msgspec.json.decode(body, type=RoutingStats)
        except (msgspec.DecodeError, TypeError):
            continue  # A run goes as well without it, if more slowly.
        for worker, stats in each.tallies.items():
            total.tallies.setdefault(worker, WorkerStats()).add(stats)
        for fingerprint, seconds in each.seconds.items():
            total.seconds.setdefault(fingerprint, seconds)
        total.examples += each.examples
    return total
