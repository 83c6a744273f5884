"""Applies a stored run's patch to the user's files, and takes it out again."""

import os
from pathlib import Path

from chargehand.contracts.changes import Changes
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import digest
from chargehand.contracts.tools import ToolError
from chargehand.core import State
from chargehand.process.loop import block_on
from chargehand.store import Journal, Store
from chargehand.workspace.apply import Delivery, apply_changes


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
    record = folder / digest(bytes(root).hex(), state.merged.delivery)
    known = record.exists()
    # Written first, so that an apply that is killed half way can be rolled back.
    folder.mkdir(0o700, parents=True, exist_ok=True)
    record.write_bytes(f"{state.merged.delivery}\n".encode() + bytes(root))
    try:
        return _change(journal, root, state.merged.delivery, reverse=False)
    except ConfigError:
        if not known:
            record.unlink()
        raise


def is_applied(store: Store, journal: Journal, state: State) -> bool:
    return state.workspace is not None and any(_records(store, journal, state).glob("*"))


def revert_patch(store: Store, journal: Journal, state: State) -> list[str]:
    """Takes the patch out of each folder that it was applied to, the latest first.

    Raises ConfigError if a folder conflicts. That one is unchanged, and the others are done.
    """
    if not is_applied(store, journal, state):
        raise ConfigError(f'The patch of run "{journal.id}" has not been applied, so there is nothing to undo.')
    changed, refusals, done = list[str](), dict[str, str](), list[str]()
    for record in sorted(_records(store, journal, state).iterdir(), key=lambda each: -each.stat().st_mtime_ns):
        delivery, _, root = os.fsdecode(record.read_bytes()).partition("\n")
        if root in refusals:
            continue
        try:
            if os.path.isdir(root):  # A folder that has been deleted has no patch in it.
                changed += _change(journal, Path(root), delivery, reverse=True)
                done.append(root)
            record.unlink()
        except ConfigError as error:
            refusals[root] = f"In {root}: {error}"
    if refusals:
        others = [each for each in dict.fromkeys(done) if each not in refusals]
        raise ConfigError("\n".join([*refusals.values(), *(f"The patch was taken out of {each}." for each in others)]))
    return list(dict.fromkeys(changed))


def _records(store: Store, journal: Journal, state: State) -> Path:
    """The folder that has a file for each `apply`. That is a fact about this machine, and no event of the run."""
    return store.cache / "applied" / digest(journal.id, state.nonce)


def _change(journal: Journal, root: Path, ref: str, *, reverse: bool) -> list[str]:
    delivery = (values := journal.values.exact).typed(ref, Delivery)
    before, after = (delivery.after, delivery.before) if reverse else (delivery.before, delivery.after)
    try:
        return block_on(apply_changes(root, values, before, after))
    except ToolError as error:
        raise ConfigError(f"Nothing was changed: {error}") from None
