"""Applies a stored run's patch to the user's files, and takes it out again."""

import os
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from msgspec import msgpack

from chargehand.contracts.changes import Changes
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import digest
from chargehand.contracts.tools import ToolError
from chargehand.core import State
from chargehand.process.loop import block_on
from chargehand.store import Journal, Store
from chargehand.workspace.apply import Delivery, Step, apply_step, delivery_step
from chargehand.workspace.repository import Repository
from chargehand.workspace.scratch import remove_tree

T = TypeVar("T")


def apply_patch(store: Store, journal: Journal, state: State, repo: Path | None, *, force: bool) -> list[str]:
    """The paths that were changed. Raises ConfigError, with none changed."""
    if state.merged is None:
        raise ConfigError(f'Run "{journal.id}" has no patch: it has no workspace, or its changes are yet to be merged.')
    changes = journal.values.exact.typed(state.merged.changes, Changes)
    if changes.conflicts:
        raise ConfigError(f'The changes of run "{journal.id}" conflict with each other, so there is nothing to apply.')
    if state.status != "succeeded" and not force:
        cause = f" {state.root.failure.message}" if state.root.failure else ""
        raise ConfigError(f'Run "{journal.id}" did not succeed.{cause} Add --force to apply its patch all the same.')
    root, folder = (repo or Path(changes.root)).resolve(), _records(store, journal, state)
    delivery = (values := journal.values.exact).typed(state.merged.delivery, Delivery)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    repository, record = Repository(folder / "git"), folder / f"{time.time_ns()}.undo"

    def keep_undo(step: Step) -> None:
        (part := record.with_suffix(".part")).write_bytes(msgpack.encode(step))
        part.replace(record)

    try:
        return _run(apply_step(repository, _run(delivery_step(repository, values, delivery, root)), keep_undo))
    except ConfigError:
        record.unlink(missing_ok=True)
        raise


def is_applied(store: Store, journal: Journal, state: State) -> bool:
    return state.workspace is not None and any(_records(store, journal, state).glob("*.undo"))


def revert_patch(store: Store, journal: Journal, state: State) -> list[str]:
    """Takes the patch out of each folder that it was applied to, the latest first.

    Raises ConfigError if a folder conflicts. That one is unchanged, and the others are done.
    """
    if not is_applied(store, journal, state):
        raise ConfigError(f'The patch of run "{journal.id}" has not been applied, so there is nothing to undo.')
    changed, refusals, done = list[str](), dict[str, str](), list[str]()
    repository = Repository((folder := _records(store, journal, state)) / "git")
    for record in sorted(folder.glob("*.undo"), reverse=True):
        step = msgpack.decode(record.read_bytes(), type=Step)
        if (root := os.fsdecode(step.root)) in refusals:
            continue
        try:
            if os.path.isdir(root):  # A folder that has been deleted has no patch in it.
                changed += _run(apply_step(repository, step))
                done.append(root)
            record.unlink()
        except ConfigError as error:
            refusals[root] = f"In {root}: {error}"
    if refusals:
        others = [each for each in dict.fromkeys(done) if each not in refusals]
        raise ConfigError("\n".join([*refusals.values(), *(f"The patch was taken out of {each}." for each in others)]))
    return list(dict.fromkeys(changed))


def remove_records(store: Store, id: str) -> None:
    """Deletes what `apply` has kept of the user's files for a run."""
    remove_tree(store.cache / "applied" / digest(id))


def _records(store: Store, journal: Journal, state: State) -> Path:
    """The folder that has the undo of each `apply`. That is a fact about this machine, and no event of the run."""
    return store.cache.absolute() / "applied" / digest(journal.id) / digest(state.nonce)


def _run(work: Coroutine[Any, Any, T]) -> T:
    try:
        return block_on(work)
    except ToolError as error:
        raise ConfigError(f"Nothing was changed: {error}") from None
