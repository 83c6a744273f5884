"""Runs a workspace's check on a fresh copy, so that nothing but the files of one tree can make it pass."""

from collections.abc import Sequence
from pathlib import Path

from chargehand.contracts.changes import CheckRun
from chargehand.workspace import sandbox
from chargehand.workspace.paging import some_of
from chargehand.workspace.scope import printable
from chargehand.workspace.scratch import scratch_folder
from chargehand.workspace.snapshots import History


async def run_check(
    command: str, history: History, tree: str, *, cache: Path, timeout: float, toolchain: Sequence[Path], confined: bool
) -> CheckRun:
    """Raises ToolError if the copy or the sandbox can't be made."""
    async with scratch_folder(cache) as folder:
        checkout = await history.checkout(folder, tree)
        result = await sandbox.run_command(
            command, checkout.files, root=history.root, timeout=timeout, toolchain=toolchain, confined=confined
        )
        altered = [printable(each) for each in await checkout.changed_paths(new=False)]
    note = f"\nThe check changed {some_of(altered)}, so it did not test the files as delivered." if altered else ""
    return CheckRun(command, tree, result.exit_code == 0 and not altered, result.exit_code, result.output + note)
