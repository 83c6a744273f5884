"""Keeps what each ended run taught, for as long as the run is kept."""

import msgspec

from chargehand.contracts.experience import Experience, Tally
from chargehand.store.database import Connection, Database
from chargehand.store.values import encode

RECENT_RUNS = 200
MOST_BYTES = 2 * 2**20
"""Older runs are passed over beyond this, so that a start stays quick."""


def record(connection: Connection, run: int, experience: Experience) -> None:
    connection.execute("DELETE FROM experience WHERE run = ?", (run,))
    query = "INSERT INTO experience SELECT run, team, ? FROM runs WHERE run = ?"
    connection.execute(query, (encode(experience), run))


def recall(database: Database, team: str) -> Experience:
    """That of the team's recent runs as one. The newest examples come first, and the newest duration holds."""
    query = """SELECT body FROM (
        SELECT run, body, sum(length(body)) OVER (ORDER BY run DESC) - length(body) AS newer
        FROM (SELECT run, body FROM experience WHERE team = ? ORDER BY run DESC LIMIT ?) AS recent
    ) AS sized WHERE newer < ? ORDER BY run DESC"""
    total = Experience()
    for (body,) in database.rows(query, team, RECENT_RUNS, MOST_BYTES):
        try:
            each = msgspec.json.decode(body, type=Experience)
        except (msgspec.DecodeError, TypeError):
            continue  # A run goes as well without it, if more slowly.
        for worker, tally in each.tallies.items():
            total.tallies.setdefault(worker, Tally()).add(tally)
        for fingerprint, seconds in each.seconds.items():
            total.seconds.setdefault(fingerprint, seconds)
        total.examples += each.examples
    return total
