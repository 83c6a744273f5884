"""Works out a run's coverage: what it read, what it never opened, and whose work went into its answer."""

import os
from collections.abc import Iterator, Sequence

from chargehand.agent.evidence.labels import without_ordinal
from chargehand.agent.evidence.quotes import load_evidence
from chargehand.contracts.messages import Passage
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import local_name
from chargehand.contracts.results import NO_COVERAGE, Coverage
from chargehand.core import State, supervisor
from chargehand.core.jobs import item_of, sources_of
from chargehand.core.state import LEAF_KINDS, TaskState
from chargehand.handlers.tool import listed
from chargehand.store import BlobStore

Paths = tuple[str, ...]
_EMPTY = (None, "null", '""', "[]", "{}")


def coverage_of(state: State, values: BlobStore, work: Sequence[TaskState]) -> Coverage:
    read, partly, unopened, left_out = [], [], [], []
    known, scripted = set[str](), set[str]()
    top = os.path.commonpath(list(state.listings)) if state.listings else ""
    for folder, listings in state.listings.items():
        prefix = f"{os.path.relpath(folder, top)}/".removeprefix("./")
        pages: dict[tuple[str, int], set[int]] = {}
        for each in state.shown.get(folder, ()):
            pages.setdefault((each.path, each.pages), set()).add(each.page)
        whole = {path for (path, count), seen in pages.items() if count and len(seen - {0}) == count}
        opened = {path for path, _ in pages}
        recorded = [listed(values.get(ref)) for ref in listings]
        known.update(opened, *(paths for paths, _ in recorded))
        for ref in state.script_listings.get(folder, ()):
            scripted.update(prefix + path for path in listed(values.get(ref))[0])
        read += [prefix + path for path in whole]
        partly += [prefix + path for path in opened]
        unopened += [prefix + path for paths, _ in recorded for path in paths]
        left_out += [prefix + path for _, paths in recorded for path in paths]
    failed = (
        task.id
        for task in work
        if task.status != "succeeded" and task.leaf and task.ended and task.failure and not task.end.replaced_by
    )
    unstarted = (
        id
        for task in work
        if task.fan.later and task.ended and not task.end.replaced_by
        for id in task.pending_item_ids()
    )
    unobserved = scripted.union(_unobserved(state, values, work, known)).difference(read, partly)
    unopened = [path for path in unopened if path not in unobserved]
    # What is hidden from one task may be named in the scope of another.
    hidden = tuple(sorted(set(left_out).difference(read, partly, unopened, unobserved)))
    found = Coverage(
        *_disjoint(read, partly, unopened),
        (*failed, *unstarted),
        _unused_workers(state, values, work),
        left_out=hidden,
        unobserved=tuple(sorted(unobserved)),
    )
    return NO_COVERAGE if found == NO_COVERAGE else found


def _unobserved(state: State, values: BlobStore, work: Sequence[TaskState], known: set[str]) -> Iterator[str]:
    """The files of each `for_each: files` that went to a function, or to a model with none of the file tools."""
    for fan in work:
        if fan.kind == "fan" and fan.spec.spread and fan.spec.spread.over == "files":
            for item in state.work(fan):
                if item.attempts and item.kind != "person":
                    path = values.get(item_of(state, item)[1])
                    if isinstance(path, str) and (item.kind == "function" or path not in known):
                        yield path


def _disjoint(read: list[str], partly: list[str], unopened: list[str]) -> tuple[Paths, Paths, Paths]:
    """Lists each path under only one heading. One worker's folder may be inside another's."""
    whole, opened = set(read), {*read, *partly}
    return tuple(sorted(whole)), tuple(sorted(opened - whole)), tuple(sorted(set(unopened) - opened))


def _unused_workers(state: State, values: BlobStore, work: Sequence[TaskState]) -> tuple[str, ...]:
    """A worker counts as used if a result of its own went into the answer, or into a task whose result did."""
    if not state.root.ended:
        return ()
    cited = set(_quotes(values, state.root.outcome)) if state.root.outcome else set()
    outvoted = {
        voter.id
        for team in (state.root, *work)
        if team.kind == "team" and state.rules(team).vote
        for group in supervisor.group_votes(state.work(team))[1:]
        for voter in group
    }
    leaves = [task for task in work if task.kind in LEAF_KINDS and (task.assignment.route or not task.spec.capability)]
    leaves = [task for task in leaves if task.status != "skipped" or task.failure]  # Not a branch that was not taken.
    workers, direct = {task.worker for task in leaves}, set[str]()
    stack = []
    for task in leaves:
        if task.id not in outvoted and _contributes(state, values, task, cited):
            stack.append(task)
            direct.add(task.worker)
            if len(direct) == len(workers):
                return ()
    used = {task.id: task for task in stack}
    while stack and workers - {task.worker for task in used.values()}:
        sources = {each.id: each for task in stack for each in sources_of(state, task).values()}
        inside = (each for source in sources.values() for each in (source, *state.below(source)))
        stack = [each for each in inside if each.id not in used and each.status == "succeeded"]
        used |= {task.id: task for task in stack}
    idle = workers - {task.worker for task in used.values()}
    return tuple(sorted({local_name(worker) for worker in idle}))


def _contributes(state: State, values: BlobStore, task: TaskState, cited: set[Passage]) -> bool:
    """Whether the task's own result adds anything to the answer."""
    outcome = task.outcome
    if task.status != "succeeded" or outcome is None or outcome.output in _EMPTY:
        return False
    acts = any(tool.effect != "read" for tool in state.worker(task).tools.values())
    if not outcome.said or acts:
        return True
    if isinstance(output := values.get(outcome.output), dict) and all(
        each in ([], {}, "", None) for each in output.values()
    ):
        return False
    if not (outcome.unchecked or outcome.evidence):
        return True  # Its evidence is off, so citations say nothing about it.
    return not (cited and state.rules(state.root).cite) or not cited.isdisjoint(_quotes(values, outcome))


def _quotes(values: BlobStore, outcome: Outcome) -> Iterator[Passage]:
    return map(without_ordinal, load_evidence(values, outcome.evidence))
