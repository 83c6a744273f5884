"""The store on a PostgreSQL server, which many machines share. Only this package imports the driver."""

from chargehand.store.postgres.database import Postgres

__all__ = ["Postgres"]
