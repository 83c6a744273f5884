"""Connects workspaces to a run: records the user's files, opens a task's copy, and merges and checks the changes."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from chargehand.agent.context import CompiledTeam, CompiledWorker, RunContext
from chargehand.agent.templates import as_data, preview, prompt
from chargehand.contracts import events as e
from chargehand.contracts.changes import Changes, CheckRun, WorkspaceOrigin
from chargehand.contracts.commands import Job, RunCheck
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import Bundle, Outcome, Packet, Proposal, Ref, TaskSpec, digest
from chargehand.contracts.policies import ROOT
from chargehand.contracts.style import shared_style
from chargehand.contracts.tools import ToolError
from chargehand.store import BlobStore, Store
from chargehand.tools.environment import EnvironmentContext
from chargehand.tools.workspace import Workspace, workspace_of
from chargehand.workspace import sandbox
from chargehand.workspace.apply import Delivery
from chargehand.workspace.changed_tests import changed_tests, weakened_tests
from chargehand.workspace.check import run_check
from chargehand.workspace.editing import agent_instructions
from chargehand.workspace.paging import some_of
from chargehand.workspace.scope import printable
from chargehand.workspace.session import WorkspaceSession
from chargehand.workspace.snapshots import History, Merge, Snapshot, record_base, store_versions


async def record_workspace(compiled: CompiledTeam, store: Store, values: BlobStore, *, local: bool) -> WorkspaceOrigin:
    """Stores the files that a run's tasks start from. Raises ConfigError."""
    found = list(_workspaces(compiled).values())
    if len(roots := {(compiled.folder or each.root).resolve() for each in found}) > 1:
        raise ConfigError(f"A run has one workspace, but its workers name {some_of(sorted(map(str, roots)))}.")
    if not (root := roots.pop()).is_dir():
        raise ConfigError(f"There is no folder {root} to make a workspace of.")
    try:
        own = (store.folder if store.folder and store.folder.resolve() != root else store.cache).resolve()
        base = await record_base(root, store.cache, own, values.exact, agent_instructions(root), whole=not local)
    except (ToolError, OSError) as error:
        raise ConfigError(f"{root} can't be made a workspace: {error}") from None
    checks = list(dict.fromkeys(each.check for each in found if each.check))
    return WorkspaceOrigin(
        base,
        values.put(checks[0] if len(checks) == 1 else " && ".join(f"({each})" for each in checks)) if checks else None,
        max(each.timeout for each in found),
        min(each.max_fixes for each in found),
        await asyncio.to_thread(sandbox.unavailable),
    )


def history_of(run_ctx: RunContext, job: Job) -> History:
    if job.workspace is None:
        raise ToolError("This run began without a workspace. Start a new run.")
    assert run_ctx.cache is not None
    root = run_ctx.compiled.folder or next(iter(_workspaces(run_ctx.compiled).values())).root
    return History(root.resolve(), Path(run_ctx.cache), run_ctx.values.exact, job.workspace.origin.base)


async def open_session(
    run_ctx: RunContext, job: Job, context: EnvironmentContext, spare: WorkspaceSession | None = None
) -> WorkspaceSession:
    """The task's copy: as its last recorded call left it, or else with the changes of the tasks before it."""
    history = await history_of(run_ctx, job).open()
    assert job.workspace is not None
    start = await history.merge(parents := job.workspace.snapshots)
    if context.checkpoint is None:
        # A fixing task settles a conflict even by leaving the file as it is. Markers are looked for again anyway.
        conflicts = () if job.workspace.fixes else start.conflicts
        snapshot = Snapshot(job.task, job.worker, start.tree, await history.versions(start.tree), parents, conflicts)
    else:
        snapshot = msgspec.convert(context.checkpoint, Snapshot)
    tree = await history.restore(snapshot)
    checkout = await history.checkout(context.directory, tree, spare.checkout if spare else None)
    packets = run_ctx.packets(job)
    # A task can't change a file without reading it.
    reads = tuple((*each.scope, *(each.writes or ())) for each in packets if each.scope)
    writes = ((),) if job.workspace.read_only else run_ctx.writes(job)
    return WorkspaceSession(history, checkout, snapshot, reads, writes, _is_confined(job), start.conflicts)


async def merge_changes(run_ctx: RunContext, command: RunCheck) -> e.GuardrailsChecked:
    """Merges the tasks' changes and runs the check. After a conflict or a failure, the verdict has a fixing task."""
    job, values = command.job, run_ctx.values
    assert job.workspace is not None
    try:
        history = await history_of(run_ctx, job).open()
        merge = await history.merge(job.workspace.snapshots)
        check_tree = partial(_run_check, run_ctx, job, history)
        check = await check_tree(merge.tree) if job.workspace.origin.check and not merge.conflicts else None
        lineage = list(history.lineage(job.workspace.snapshots).values())
        changes, delivery = await _describe(history, merge, check, lineage), await _delivery(history, merge.tree)
        conflicts = await history.conflicting_lines(merge)
        weakened: list[str] = []
        if check and check.passed:
            weakened = await weakened_tests(changes, await _unfixed(history, lineage), history.repository, check_tree)
    except ToolError as error:
        reason = run_ctx.redact_error(f"The changes could not be merged and checked: {error}")
        return e.GuardrailsChecked(job.task, command.call, "block", reason)
    stored = Bundle((values.put(changes), delivery))
    if merge.conflicts:
        reason = f"The tasks' changes conflict in {some_of(changes.conflicts)}."
    elif check is not None and not check.passed:
        ending = "did not end in time" if check.exit_code is None else f"failed with exit code {check.exit_code}"
        reason = (
            f"The check `{check.command}` {ending if check.exit_code != 0 else 'changed the files that it checks'}."
        )
    elif weakened:
        reason = (
            f"The check passes only with the changes to {some_of(weakened)}, which weaken or replace what it tests. "
            "Read them, and if they are right, apply the patch with --force."
        )
        return e.GuardrailsChecked(job.task, command.call, "block", run_ctx.redact_error(reason), Outcome(stored))
    elif not changes.files and any(each.must_change for each in _workspaces(run_ctx.compiled).values()):
        return e.GuardrailsChecked(job.task, command.call, "block", "The tasks changed no file.", Outcome(stored))
    else:
        return e.GuardrailsChecked(job.task, command.call, outcome=Outcome(stored))
    outcome = Outcome(stored, proposal=Proposal((_fixing_task(run_ctx, job, changes, lineage, conflicts),)))
    return e.GuardrailsChecked(job.task, command.call, "send_back", run_ctx.redact_error(reason), outcome)


def _workspaces(compiled: CompiledTeam) -> dict[str, Workspace]:
    return {key: found for key, each in compiled.members.items() if (found := workspace_of(each.tools.values()))}


def _is_confined(job: Job) -> bool:
    """Commands go without a sandbox only in a run whose core has a person approve each one."""
    return job.workspace is None or not job.workspace.origin.no_sandbox or not sandbox.unavailable()


async def _run_check(run_ctx: RunContext, job: Job, history: History, tree: str) -> CheckRun:
    assert job.workspace is not None
    assert run_ctx.cache is not None
    origin = job.workspace.origin
    assert origin.check is not None
    return await run_check(
        run_ctx.values.get(origin.check),
        history,
        tree,
        cache=Path(run_ctx.cache),
        timeout=origin.timeout,
        toolchain=[path for each in _workspaces(run_ctx.compiled).values() for path in each.toolchain],
        confined=_is_confined(job),
    )


async def _unfixed(history: History, lineage: Sequence[Snapshot]) -> str | None:
    """The tree that the first task to fix the check began with."""
    for each in lineage:
        if re.fullmatch(r"fix\d+", each.task) and not (start := await history.merge(each.parents)).conflicts:
            return start.tree
    return None


async def _describe(history: History, merge: Merge, check: CheckRun | None, lineage: Sequence[Snapshot]) -> Changes:
    files = await history.repository.patch(history.base.tree, merge.tree)
    tests = (each.old_path or each.path for each in changed_tests(files, check.command if check else ""))
    return Changes(
        history.base.root,
        history.base.tree,
        merge.tree,
        tuple(files),
        tuple(map(printable, merge.conflicts)),
        check,
        tuple(tests),
        tuple(command for each in lineage for command in each.commands),
    )


async def _delivery(history: History, tree: str) -> Ref:
    repository, values = history.repository, history.values
    before = {path: old for path, (old, _) in (await repository.differences(history.base.tree, tree)).items()}
    return values.put(Delivery(await store_versions(repository, values, before), await history.versions(tree)))


def _fixing_task(
    run_ctx: RunContext,
    job: Job,
    changes: Changes,
    lineage: Sequence[Snapshot],
    conflicts: Mapping[str, list[tuple[int, str]]],
) -> TaskSpec:
    """The task goes to a worker that made changes, and in a person's plan keeps within the bounds that they set."""
    members, values = run_ctx.compiled.members, run_ctx.values
    writers = (each.worker for each in lineage if each.files and each.worker in members and not each.parents)
    worker = members[next(writers, None) or next(iter(_workspaces(run_ctx.compiled)))]
    done = [each for each in job.standings if each.status == "succeeded" and not each.recalled]
    taken = {each.id for each in job.standings}
    id = next(name for number in range(1, len(taken) + 2) if (name := f"fix{number}") not in taken)
    packets = [packet for each in done if _changes_files(members[ROOT], packet := values.typed(each.packet, Packet))]
    goal = run_ctx.packets(job)[0].objective
    style = shared_style(each.profile.style for each in run_ctx.compiled.models.values())
    if changes.check is None:
        work = "\n".join(f"- {each.id}: {preview(each.objective, 500)}" for each in packets)
        listed = as_data(_head_and_tail("\n\n".join(_conflict_listing(conflicts)), style.page_chars))
        objective = prompt("fix_conflicts", goal=goal, files=", ".join(changes.conflicts), work=work, conflicts=listed)
    else:
        output = as_data(_head_and_tail(changes.check.output.strip(), style.page_chars))
        changed = ", ".join(each.path for each in changes.files[:50]) or "none"
        objective = prompt("fix_check", goal=goal, command=changes.check.command, output=output, files=changed)
    scope = _union([each.scope or None for each in packets]) if job.written else None
    writes = [each.scope or None if each.writes is None else each.writes for each in packets]
    packet = Packet(
        id=id,
        worker=worker.name,
        objective=objective,
        scope=scope or (),
        writes=_union(writes) if job.written else None,
        constraints=tuple(dict.fromkeys(rule for each in packets for rule in each.constraints)) if job.written else (),
    )
    after = tuple(each.id for each in done)
    return TaskSpec(id, worker.key, values.put(packet), digest(id, objective), after, optional=True, fixes=True)


def _conflict_listing(conflicts: Mapping[str, list[tuple[int, str]]]) -> Iterator[str]:
    for path, passages in conflicts.items():
        yield from (f"{printable(path)}, from line {line}:\n{text}" for line, text in passages)
        if not passages:
            yield prompt("fix_unmarked", path=printable(path))


def _changes_files(team: CompiledWorker, packet: Packet) -> bool:
    takers = team.takers(packet) if packet.capability or packet.worker in team.members else []
    return any("edit_file" in each.tool_names() for each in takers)


def _union(groups: Sequence[Sequence[str] | None]) -> tuple[str, ...] | None:
    """All the patterns, or None if any group sets no bound."""
    if not groups or None in groups:
        return None
    return tuple(dict.fromkeys(pattern for group in groups for pattern in group or ()))


def _head_and_tail(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 4]}\n[...]\n{text[-most * 3 // 4 :]}"
