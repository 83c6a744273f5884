"""A workspace's files as the journal has them, from which any machine can rebuild and merge their git trees.

The base is the user's last commit and the files that differ from it. A snapshot is the files that differ from the base.
"""

import asyncio
import base64
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct

from chargehand.contracts.changes import CommandRun
from chargehand.contracts.plans import Ref
from chargehand.contracts.tools import ToolError
from chargehand.workspace.checkout import Checkout
from chargehand.workspace.ignore_rules import ignore_rules
from chargehand.workspace.project import git_facts, project_files, repository_for
from chargehand.workspace.repository import Entry, Repository, is_utf8

T = TypeVar("T")

MAX_BASE_FILES, MAX_BASE_BYTES = 2000, 20 * 2**20
"""A local run's journal has the uncommitted files up to these limits. Beyond them, only the store's cache does."""
_CONFLICT = re.compile(rb"^<{7} [0-9a-f]{40}.*?^>{7} ([0-9a-f]{40,64})", re.MULTILINE | re.DOTALL)
_DIVIDER = re.compile(rb"^={7}(?=\r?$)", re.MULTILINE)
_MARKER = re.compile(rb"^(<{7}|={7}|>{7}) changes of ", re.MULTILINE)
"""The conflict markers of our own merges. All three name tasks, so a heading's underline is not taken for one."""


class Values(Protocol):
    """A run's stored values, read with their secrets."""

    def put(self, value: object) -> Ref: ...

    def get(self, value: Ref) -> Any: ...

    def typed(self, ref: Ref, kind: type[T]) -> T: ...


class Version(Struct, frozen=True, array_like=True):
    mode: str
    content: Ref


Versions = dict[str, Version | None]
"""By path, percent-encoded since a name need not be UTF-8. None is a file that is not there."""


class Base(Struct, frozen=True):
    """The user's files when the run began."""

    root: str
    object_format: str
    tree: str
    head_tree: str
    uncommitted: Versions | None
    build_products: tuple[str, ...]
    """Ignored files that each copy is given, where the machine has them."""
    instructions: str
    ignore_rules: dict[str, list[str]] = {}
    """For the folder and each submodule, those that git takes from outside it. All are percent-encoded."""


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """A task's files after one of its calls."""

    task: str
    worker: str
    tree: str
    files: Versions
    parents: tuple[Ref, ...] = ()
    conflicts: tuple[str, ...] = ()
    """Files that conflicted when the task began, and that it has not changed."""
    commands: tuple[CommandRun, ...] = ()


class Merge(NamedTuple):
    tree: str
    conflicts: tuple[str, ...] = ()


async def record_base(root: Path, cache: Path, store: Path, values: Values, instructions: str, *, whole: bool) -> Ref:
    """Stores the user's present files. With `whole`, all that is uncommitted goes into the journal, however large."""
    facts = await asyncio.to_thread(git_facts, root)
    repository = repository_for(root, cache, facts.object_format, facts.objects)
    await repository.require_version()
    paths, products = await project_files(repository, root, store)
    tree, head = await repository.tree_of(root, paths), facts.head_tree or await repository.hash("tree", b"")
    changed = {path: new for path, (_, new) in (await repository.differences(head, tree)).items()}
    sizes = (os.lstat(root / path).st_size for path, entry in changed.items() if entry)
    fits = whole or (len(changed) <= MAX_BASE_FILES and sum(sizes) <= MAX_BASE_BYTES)
    uncommitted = await store_versions(repository, values, changed) if fits else None
    products = [_encoded(each) for each in products]
    found = await asyncio.to_thread(ignore_rules, root, paths, in_repository=bool(facts.objects))
    rules = {_encoded(folder): list(map(_encoded, each)) for folder, each in found.items()}
    base = Base(str(root), facts.object_format, tree, head, uncommitted, tuple(products), instructions, rules)
    return values.put(base)


class History:
    """The base and the snapshots of one run, as trees in this machine's repository."""

    def __init__(self, root: Path, cache: Path, values: Values, base: Ref) -> None:
        self.root, self.values, self.base = root, values, values.typed(base, Base)
        self.repository: Repository
        self._cache, self._stored = cache, dict[str, Ref]()

    async def open(self) -> "History":
        """Raises ToolError if this machine can't rebuild the base."""
        base, facts = self.base, await asyncio.to_thread(git_facts, self.root)
        objects = facts.objects if facts.object_format == base.object_format else None
        repository = self.repository = repository_for(self.root, self._cache, base.object_format, objects)
        if await repository.has(base.tree):
            return self
        if base.uncommitted is not None and await repository.has(base.head_tree):
            tree = await repository.changed(
                base.head_tree, await load_versions(repository, self.values, base.uncommitted)
            )
        else:
            paths, _ = await project_files(repository, self.root, self._cache.parent)
            tree = await repository.tree_of(self.root, paths)
        if tree != base.tree:
            raise ToolError(f"{self.root} lacks the files that the run began with. Fetch or restore them, and retry.")
        return self

    async def checkout(self, folder: Path, tree: str, spare: Checkout | None = None) -> Checkout:
        """A copy of a tree. `spare` is a copy of this run's that is no longer used, whose files it may take."""
        rules = {_decoded(name): list(map(_decoded, each)) for name, each in self.base.ignore_rules.items()}
        checkout = Checkout(self.repository, folder, tree, rules)
        await checkout.fill(spare)
        for path in map(_decoded, self.base.build_products):
            target = checkout.files / path
            with suppress(OSError):
                if not os.path.lexists(target) and target.parent.resolve() == target.parent:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(self.root / path, target, follow_symlinks=False)
                    checkout.unwatched.add(path)
        return checkout

    async def versions(self, tree: str) -> Versions:
        """Stores the files in which a tree differs from the base."""
        changed = {path: new for path, (_, new) in (await self.repository.differences(self.base.tree, tree)).items()}
        return await store_versions(self.repository, self.values, changed, self._stored)

    async def restore(self, snapshot: Snapshot) -> str:
        if not await self.repository.has(snapshot.tree):
            entries = await load_versions(self.repository, self.values, snapshot.files)
            if await self.repository.changed(self.base.tree, entries) != snapshot.tree:
                raise ToolError(f'The files of task "{snapshot.task}" could not be rebuilt from the journal.')
        return snapshot.tree

    def changed_paths(self, refs: Iterable[Ref]) -> set[Path]:
        """The user's paths of the files that differ from the base in any of these snapshots."""
        return {self.root / _decoded(path) for ref in refs for path in self.values.typed(ref, Snapshot).files}

    def lineage(self, refs: Iterable[Ref]) -> dict[Ref, Snapshot]:
        """These snapshots and all that they started from, each after its parents."""
        found, pending = dict[Ref, Snapshot](), list(refs)[::-1]
        while pending:
            if (ref := pending.pop()) not in found:
                found[ref] = self.values.typed(ref, Snapshot)
                pending += found[ref].parents
        order = TopologicalSorter({ref: each.parents for ref, each in found.items()}).static_order()
        return {ref: found[ref] for ref in order}

    async def merge(self, refs: Sequence[Ref]) -> Merge:
        """Merges snapshots. A file in which lines conflict has git's markers."""
        if not refs:
            return Merge(self.base.tree)
        lineage, repository = self.lineage(refs), self.repository
        inner = {parent for each in lineage.values() for parent in each.parents}
        tips = [ref for ref in refs if ref not in inner]
        tree, conflicts = (
            await self.restore(lineage[tips[0]]),
            [path for ref in tips for path in lineage[ref].conflicts],
        )
        if len(tips) > 1:
            base, commits = await repository.commit(self.base.tree), dict[Ref, str]()
            for ref, snapshot in lineage.items():
                parents = [commits[each] for each in snapshot.parents] or [base]
                commits[ref] = await repository.commit(await self.restore(snapshot), parents)
            merged = commits[tips[0]]
            for at, ref in enumerate(tips[1:], 1):
                tree, found = await repository.merge(merged, commits[ref])
                sides = {merged: ", ".join(lineage[each].task for each in tips[:at]), commits[ref]: lineage[ref].task}
                tree = await self._with_named_markers(tree, found, sides)
                merged, conflicts = await repository.commit(tree, (merged, commits[ref])), conflicts + found
        return Merge(tree, tuple(dict.fromkeys([*conflicts, *await self._with_markers(tree)])))

    async def conflicting_lines(self, merge: Merge) -> dict[str, list[tuple[int, str]]]:
        """For each file that conflicts, the first line number and the text of each passage between markers."""
        found: dict[str, list[tuple[int, str]]] = {path: [] for path in merge.conflicts}
        for path, (_, data) in (await self._changed_contents(merge.tree, merge.conflicts)).items():
            lines, opened = data.splitlines(), list[int]()  # Where three tasks conflict, the markers are nested.
            for at, line in enumerate(lines):
                if (marker := _MARKER.match(line)) and line.startswith(b"<"):
                    opened.append(at)
                elif marker and opened and line.startswith(b">"):
                    start = opened.pop()
                    if not opened:
                        found[path].append((start + 1, b"\n".join(lines[start : at + 1]).decode(errors="replace")))
        return found

    async def _with_named_markers(self, tree: str, paths: Sequence[str], tasks: Mapping[str, str]) -> str:
        """Puts the names of the tasks where git has marked a conflict with the hashes of their commits."""
        entries: dict[str, Entry | None] = {}
        for path, (entry, data) in (await self._changed_contents(tree, paths)).items():
            named = _CONFLICT.sub(_with_named_divider, data)
            for commit, task in tasks.items():
                named = named.replace(commit.encode(), f"changes of {task}".encode())
            entries[path] = Entry(entry.mode, *await self.repository.write([named]))
        return await self.repository.changed(tree, entries) if entries else tree

    async def _changed_contents(self, tree: str, paths: Sequence[str]) -> dict[str, tuple[Entry, bytes]]:
        changed = await self.repository.differences(self.base.tree, tree) if paths else {}
        entries = {path: new for path, (_, new) in changed.items() if new and path in paths}
        contents = await self.repository.read(each.blob for each in entries.values())
        return {path: (each, contents[each.blob]) for path, each in entries.items()}

    async def _with_markers(self, tree: str) -> list[str]:
        changed = await self.repository.differences(self.base.tree, tree)
        contents = await self.repository.read(entry.blob for pair in changed.values() for entry in pair if entry)

        def markers(entry: Entry | None) -> int:
            return len(_MARKER.findall(contents[entry.blob])) if entry else 0

        return [path for path, (old, new) in changed.items() if markers(new) > markers(old)]


async def store_versions(
    repository: Repository, values: Values, entries: Mapping[str, Entry | None], stored: dict[str, Ref] | None = None
) -> Versions:
    """`stored` has the contents that are in the journal already, by their hashes, and gains the others."""
    stored = {} if stored is None else stored
    contents = await repository.read(each.blob for each in entries.values() if each and each.blob not in stored)
    try:
        stored.update((blob, values.put(_as_json(data))) for blob, data in contents.items())
    except ValueError as error:
        raise ToolError(f"A file is too large for the journal: {error}. List it in a .gitignore.") from None
    return {_encoded(path): Version(each.mode, stored[each.blob]) if each else None for path, each in entries.items()}


async def load_versions(repository: Repository, values: Values, versions: Versions) -> dict[str, Entry | None]:
    blobs = iter(await repository.write([_as_bytes(values.get(each.content)) for each in versions.values() if each]))
    return {_decoded(path): Entry(each.mode, next(blobs)) if each else None for path, each in versions.items()}


def _with_named_divider(conflict: re.Match[bytes]) -> bytes:
    """Adds the second side's commit to the line between the sides, unless the text has such a line of its own."""
    named, count = _DIVIDER.subn(b"======= " + conflict[1], conflict[0])
    return named if count == 1 else conflict[0]


def _as_json(data: bytes) -> tuple[str, str]:
    """Text stays text, whatever its encoding, so that the journal finds and seals a secret in it."""
    if b"\0" in data:
        return "base64", base64.b64encode(data).decode()
    encoding = "utf-8" if is_utf8(data) else "latin-1"
    return encoding, data.decode(encoding)


def _as_bytes(content: Sequence[str]) -> bytes:
    encoding, text = content
    return base64.b64decode(text) if encoding == "base64" else text.encode(encoding)


def _encoded(path: str) -> str:
    return quote(os.fsencode(path))


def _decoded(path: str) -> str:
    return os.fsdecode(unquote_to_bytes(path))
