"""The journal of events, large values by hash, snapshots, inboxes and memory, in SQLite or PostgreSQL."""

from chargehand.store.journal import Journal, Record
from chargehand.store.runs import RunInfo, Store
from chargehand.store.values import Values

__all__ = ["Journal", "Record", "RunInfo", "Store", "Values"]
