"""The library of made tools: every version that a team's workers have written, kept apart for each user.

A version is `active`, `pending` until a person approves it, or `withdrawn`. Runs get the newest version that is not
pending, and none if that one is withdrawn. Changes are written by the commit that has their events.
"""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from chargehand.contracts import events as e
from chargehand.contracts.made_tools import MAX_FAILURES, MadeTool, ToolSource
from chargehand.store.blobs import BlobStore, encode
from chargehand.store.database import Connection, Database

ToolStatus = Literal["active", "pending", "withdrawn"]
MOST_VERSIONS = 20
"""Of one tool, how many pending versions are kept, and how many others. The oldest go first."""
_COLUMNS = (
    "team, owner, name, version, status, description, signature, code, tests, calls, untrusted, run, at, approved_by, "
    "uses, failures, failed_in, digest"
)
_LIBRARY = "team = ? AND owner = ?"
_TOOL = f"{_LIBRARY} AND name = ?"
_NEWEST = """NOT EXISTS (SELECT 1 FROM tools AS later
    WHERE (later.team, later.owner, later.name) = (tools.team, tools.owner, tools.name)
    AND later.version > tools.version AND later.status != 'pending')"""
_CURRENT = f"status = 'active' AND {_NEWEST}"
_PENDING = f"status = 'pending' AND {_NEWEST}"


class LibraryTool(Struct, frozen=True):
    """One version of a tool in a team's library."""

    team: str
    user: str | None
    name: str
    version: int
    status: ToolStatus
    description: str
    signature: str
    code: str
    tests: str
    calls: tuple[str, ...]
    """The other tools that its code names."""
    untrusted: bool
    """True if it was written after untrusted text was read. Approval does not change that."""
    run: str
    """The run that made it."""
    at: float
    approved_by: str | None
    uses: int
    failures: int
    """How many of its latest calls have failed in a row."""
    failed_in: str | None
    """The run in which it last failed."""
    digest: str

    @property
    def source(self) -> ToolSource:
        return ToolSource(self.name, self.description, self.code, self.tests, self.signature, self.calls)


class LibraryChange(NamedTuple):
    """A new tool with its `source`, or else one use of a tool."""

    team: str
    owner: str
    tool: MadeTool
    source: ToolSource | None = None
    failed: bool = False


class LibraryStore:
    """Reads and changes the tools of a store. `owner` is a user, or empty for the runs that have none."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def current(self, team: str, owner: str, name: str | None = None) -> Sequence[LibraryTool]:
        """The tools that a run gets: all, or the one with this name."""
        where, values = (_LIBRARY, [team, owner]) if name is None else (_TOOL, [team, owner, name])
        return self._read(f"{where} AND {_CURRENT} ORDER BY name", *values)

    def pending(self, most: int) -> Sequence[LibraryTool]:
        """The oldest versions that runs would get if a person approved them."""
        return self._read(f"{_PENDING} ORDER BY at, team, owner, name, version LIMIT ?", most)

    def count_pending(self) -> int:
        return int(self._database.rows(f"SELECT COUNT(*) FROM tools WHERE {_PENDING}")[0][0])

    def is_withdrawn(self, team: str, owner: str, digest: str) -> bool:
        query = f"SELECT 1 FROM tools WHERE {_LIBRARY} AND digest = ? AND status = 'withdrawn'"
        return bool(self._database.rows(query, team, owner, digest))

    def versions(self, team: str | None, owner: str | None, name: str | None) -> Sequence[LibraryTool]:
        """Every version that has the values given, by name, and the newest first."""
        given = {
            column: each for column, each in (("team", team), ("owner", owner), ("name", name)) if each is not None
        }
        where = " AND ".join(["TRUE", *(f"{column} = ?" for column in given)])
        return self._read(f"{where} ORDER BY team, owner, name, version DESC", *given.values())

    def approve(self, tool: LibraryTool, by: str) -> bool:
        """Makes a version active. Returns False if it is no longer there."""
        update = f"UPDATE tools SET status = 'active', failures = 0, approved_by = ? WHERE {_TOOL} AND version = ?"
        with self._database.transaction() as connection:
            return bool(connection.execute(f"{update} AND digest = ?", (by, *_key(tool), tool.digest)).rowcount)

    def delete(self, tools: Collection[LibraryTool]) -> None:
        with self._database.transaction() as connection:
            connection.executemany(f"DELETE FROM tools WHERE {_TOOL} AND version = ?", map(_key, tools))

    def delete_made_by(self, runs: Collection[int]) -> None:
        """Deletes the versions that the runs with these numbers made."""
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM tools WHERE run_number = ?", ((run,) for run in runs))

    def _read(self, where: str, *parameters: object) -> Sequence[LibraryTool]:
        return list(map(self._tool, self._database.rows(f"SELECT {_COLUMNS} FROM tools WHERE {where}", *parameters)))

    def _tool(self, row: Sequence[Any]) -> LibraryTool:
        fields = dict(zip(LibraryTool.__struct_fields__, row, strict=True))
        try:
            fields |= {"user": fields["user"] or None, "untrusted": bool(fields["untrusted"])}
            return msgspec.convert(fields | {"calls": msgspec.json.decode(fields["calls"])}, LibraryTool)
        except (msgspec.DecodeError, TypeError) as error:
            raise self._database.damaged(f'the tool "{fields["name"]}" of its library is unreadable') from error


def library_changes(events: Sequence[e.Event], origin: e.Origin, values: BlobStore) -> list[LibraryChange]:
    changes, library = [], (origin.name, origin.user or "")
    for event in events:
        if isinstance(event, e.ToolDefined):
            changes.append(LibraryChange(*library, event.tool, values.typed(event.tool.source, ToolSource)))
        elif isinstance(event, e.ToolReturned) and event.used is not None:
            changes.append(LibraryChange(*library, event.used, failed=event.ending != "returned"))
    return changes


def save_changes(
    database: Database, connection: Connection, run: int, changes: Sequence[LibraryChange], at: float
) -> None:
    database.take_turn(connection, "tools")
    [id] = connection.execute("SELECT id FROM runs WHERE run = ?", (run,)).fetchone()
    for team, owner, tool, source, failed in changes:
        key = (team, owner, tool.name)
        same = f"{_TOOL} AND digest = ?"
        if source is not None:
            _add_version(connection, key, tool, source, {"run": id, "run_number": run, "at": at})
        elif failed:
            counts = f"UPDATE tools SET uses = uses + 1, failures = failures + 1, failed_in = ? WHERE {same}"
            connection.execute(counts, (id, *key, tool.digest))
            # A pending version stays pending. Withdrawn, it would hide the version that runs are getting.
            withdraw = f"UPDATE tools SET status = 'withdrawn' WHERE {same} AND status = 'active' AND failures >= ?"
            connection.execute(withdraw, (*key, tool.digest, MAX_FAILURES))
        else:
            counts = f"UPDATE tools SET uses = uses + 1, failures = 0 WHERE {same} AND status != 'withdrawn'"
            connection.execute(counts, (*key, tool.digest))


def _add_version(
    connection: Connection, key: tuple[str, str, str], tool: MadeTool, source: ToolSource, origin: dict[str, Any]
) -> None:
    query = f"SELECT version, untrusted, digest, description, tests FROM tools WHERE {_TOOL} ORDER BY version DESC"
    version, untrusted, *text = connection.execute(f"{query} LIMIT 1", key).fetchone() or (0, False)
    if text == [tool.digest, source.description, source.tests] and untrusted <= tool.untrusted:
        return
    row = dict(zip(("team", "owner", "name"), key, strict=True)) | msgspec.structs.asdict(source) | origin
    row |= {"version": version + 1, "digest": tool.digest, "calls": encode(source.calls), "untrusted": tool.untrusted}
    row["status"] = "pending" if tool.untrusted else "active"
    connection.execute(f"INSERT INTO tools ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])
    alike = f"{_TOOL} AND status {'=' if tool.untrusted else '!='} 'pending'"
    too_old = f"version <= (SELECT version FROM tools WHERE {alike} ORDER BY version DESC LIMIT 1 OFFSET ?)"
    connection.execute(f"DELETE FROM tools WHERE {alike} AND {too_old}", (*key, *key, MOST_VERSIONS))


def _key(tool: LibraryTool) -> tuple[str, str, str, int]:
    return tool.team, tool.user or "", tool.name, tool.version
