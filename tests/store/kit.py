"""Looks into either store behind the library's back."""

from pathlib import Path

from tests.supervision import kit


def sql(location, statement):
    if isinstance(location, Path):
        return kit.sql(location, statement)
    import psycopg

    with psycopg.connect(location, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def tables(location):
    """The columns of each, in order."""
    if isinstance(location, Path):
        query = """SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
            WHERE t.type = 'table' ORDER BY cid"""
        found = sql(location, query) if location.exists() else []
    else:
        query = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = current_schema()"
        found = sql(location, f"{query} ORDER BY table_name, ordinal_position")
    return {table: [column for each, column in found if each == table] for table, _ in found}


def stored(location):
    """All that it holds, as bytes."""
    if isinstance(location, Path):
        return b"".join(path.read_bytes() for path in location.rglob("*") if path.is_file())
    return repr([sql(location, f"SELECT * FROM {table}") for table in tables(location)]).encode()
