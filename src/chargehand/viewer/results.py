"""The data of a run's answer, its coverage and one task's details."""

from collections.abc import Iterator
from typing import Any

from chargehand.agent.evidence.quotes import load_evidence
from chargehand.contracts.attachments import Goal
from chargehand.contracts.errors import ConfigError, for_people
from chargehand.contracts.plans import Bundle, Outcome
from chargehand.contracts.results import Result
from chargehand.core.jobs import item_of
from chargehand.core.state import TaskState
from chargehand.trace.result import result_of
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.images import image_list
from chargehand.viewer.output import rendered
from chargehand.viewer.transcript import attempts_in, display_text, format_failure, inline, one_line

LONGEST_ANSWER = 200_000
MOST_PARTS = 50
MOST_NOTES = 20
"""The most warnings, disagreements, and sides of one disagreement that are shown."""


def result(run: CachedRun) -> Result[Any]:
    return result_of(run.journal.id, run.state, run.journal.values)


def answer(run: CachedRun) -> dict[str, Any]:
    found = run.once(result)
    warnings = [display_text(each, 2000) for each in found.warnings[:MOST_NOTES]]
    if (more := len(found.warnings) - MOST_NOTES) > 0:
        warnings.append(f"And {more:,} more, which `chargehand show` prints.")
    output = None if found.output in (None, {}) else rendered(found.output, found.citations, run, LONGEST_ANSWER)
    return {
        "output": output and output | {"parts": _parts(run, found)},
        "declined": found.declined,
        "attached": _attached(run),
        "failure": found.error and display_text(for_people(found.error), 2000),
        "warnings": warnings,
        "conflicts": [
            {
                "about": one_line(each.about, 400),
                "answers": [(id, display_text(said, 1000)) for id, said in list(each.answers.items())[:MOST_NOTES]],
            }
            for each in found.conflicts[:MOST_NOTES]
        ],
    }


def coverage(run: CachedRun) -> dict[str, Any]:
    """The coverage by kind. Each item is a name and a note."""
    found = run.once(result)
    covered, errors = found.coverage, {task.id: for_people(task.error) for task in found.tasks if task.error}
    items = {
        "failed": [(id, one_line(errors.get(id, ""))) for id in covered.failed],
        "no evidence": [(task.id, "A model said it with no quote.") for task in found.tasks if task.unchecked],
        "unused worker": [(name, "It added nothing to the answer.") for name in covered.unused_workers],
        "unreadable": [(each.path, one_line(each.reason)) for each in found.unreadable],
    }
    unreadable = {each.path for each in found.unreadable}
    hidden = "It is hidden, ignored by git or a credential file. A scope can name it."
    items["left out"] = [(path, hidden) for path in covered.left_out if path not in unreadable]
    for kind, paths in ("never opened", covered.unopened), ("partly read", covered.partly_read), ("read", covered.read):
        items[kind] = [(path, "") for path in paths if path not in unreadable]
    items["unobserved"] = [(path, "It was given to a function or a script.") for path in covered.unobserved]
    functions = {each.shown_worker for each in run.state.tasks.values() if each.kind == "function" and each.attempts}
    return {"items": items, "counts": {kind: len(each) for kind, each in items.items()}, "functions": sorted(functions)}


def task(run: CachedRun, id: str) -> dict[str, Any]:
    if (found := run.state.tasks.get(id)) is None:
        raise ConfigError(f'Run "{run.journal.id}" has no task "{id}".')
    values, outcome = run.journal.values, found.outcome
    packet = {name: each for name, each in values.get(found.packet).items() if name != "id" and each not in ([], "")}
    has_item, item = item_of(run.state, found)
    packet |= {"item": values.get(item)} if has_item else {}
    output = None
    if outcome is not None and outcome.proposal is not None:
        output = rendered([values.get(spec.packet or found.packet) for spec in outcome.proposal.specs])
    elif outcome is not None:
        output = _outcome(run, outcome)
    attempts = attempts_in(run.records.get(id, ()), values, run.state.once_calls, whole=found.leaf)
    for each in attempts:
        if "end" in each:
            each["seconds"] = run.trace.running(each["start"], each["end"])
    if (flow := found.flow) and flow.loops and all(each["reruns"] <= len(flow.earlier) for each in attempts):
        attempts = [each | {"round": each["reruns"] + 1} for each in attempts]
    return {
        "packet": {name: display_text(inline(each)) for name, each in packet.items()},
        "output": output,
        "failure": format_failure(found.failure) if found.ended and found.failure else None,
        "marks": list(_marks(found)),
        "attempts": attempts,
        "rounds": _rounds(run, found),
    }


def _parts(run: CachedRun, found: Result[Any]) -> list[tuple[str, dict[str, Any]]] | None:
    """With no model to write one answer, the output has each task's own. Text in it reads badly as JSON."""
    outputs, outcome = found.output, run.state.root.outcome
    if (
        not isinstance(outputs, dict)
        or len(outputs) > MOST_PARTS
        or (outcome and not isinstance(outcome.output, Bundle))
    ):
        return None
    if not any(isinstance(each, str) for each in outputs.values()) or not outputs.keys() <= run.state.tasks.keys():
        return None
    cited = {task.id: task.evidence for task in found.tasks if task.id in outputs}
    room = LONGEST_ANSWER // len(outputs)
    return [(id, rendered(each, cited.get(id, ()), run, room)) for id, each in outputs.items()]


def _attached(run: CachedRun) -> list[dict[str, Any]]:
    files = run.journal.values.typed(run.state.root.packet, Goal).files
    return [{"name": each.name, "images": image_list(each.images), "gap": each.gap} for each in files]


def _rounds(run: CachedRun, task: TaskState) -> list[dict[str, Any]]:
    """How the task ended in the earlier rounds of its loop."""
    earlier = list(enumerate(task.flow.earlier, 1))[-MOST_NOTES:] if task.flow else []
    return [
        {"round": number, "status": status, "output": outcome and _outcome(run, outcome)}
        for number, (status, outcome) in earlier
    ]


def _outcome(run: CachedRun, outcome: Outcome) -> dict[str, Any]:
    values = run.journal.values
    return rendered(values.get(outcome.output), load_evidence(values, outcome.evidence), run)


def _marks(task: TaskState) -> Iterator[str]:
    if task.outcome is not None and task.outcome.unchecked:
        yield "A model said some or all of this with no evidence."
    if task.outcome is not None and task.outcome.stale:
        yield "The output is an earlier one, served while a breaker was open."
    if task.end.rolled_back:
        yield "What it did has been rolled back."
