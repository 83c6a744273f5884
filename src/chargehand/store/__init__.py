"""The journal of events, large values by hash, snapshots, inboxes and memory, in SQLite or PostgreSQL."""

from chargehand.store.blobs import BlobStore
from chargehand.store.journal import Journal, Record
from chargehand.store.runs import RunInfo, Store

__all__ = ["BlobStore", "Journal", "Record", "RunInfo", "Store"]
