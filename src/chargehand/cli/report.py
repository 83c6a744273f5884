"""The report of a run: what is missing and why, what the run waits for, what it cost, and what to type next."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, get_args

from chargehand.contracts.changes import Changes
from chargehand.contracts.errors import for_people
from chargehand.contracts.events import RequestKind
from chargehand.contracts.ids import parent_id
from chargehand.contracts.messages import Passage
from chargehand.contracts.results import Result, TaskResult, Waiting, innermost
from chargehand.team.runs import StoredRun
from chargehand.text.format import dollars, pluralize, run_status
from chargehand.text.terminal import as_json, hanging_indent, one_line
from chargehand.trace.result import describe_earlier
from chargehand.trace.unmetered import not_metered
from chargehand.workspace.paging import some_of

T = TypeVar("T")

_MAX_ROWS = 20
_CAPS = {
    "tokens": ("--max-tokens", "N"),
    "usd": ("--max-usd", "X"),
    "calls": ("--max-calls", "N"),
    "seconds": ("--max-time", "TIME"),
}


def report(
    result: Result[Any], stored: StoredRun, most: int | None = None, diagnosis: Sequence[str] = ()
) -> Iterator[str]:
    """The lines of the report. `most` caps the length of each list."""

    def section(title: str, items: Sequence[T], lines: Callable[[T], str]) -> Iterator[str]:
        if items:
            yield f"{title}:"
            yield from (f"  {hanging_indent(lines(each))}" for each in items[:most])
            if most is not None and len(items) > most:
                yield f"  and {len(items) - most:,} more, which `{stored.command('show', result.id)}` lists"

    dead = innermost(result.dead)
    failure = partial(_failure, rounds={task.id: len(task.rounds) for task in result.tasks if len(task.rounds) > 1})
    skipped = [task for task in result.tasks if task.status == "skipped" and not task.replaced_by]
    told = result.output if result.declined and isinstance(result.output, str) else ""  # It says what is missing.
    untold = [task for task in dead if not (told and task.error and task.error.message in told)]
    yield from section("Not found" if result.declined else "Failed", untold, failure)
    yield from section("Skipped", [task for task in skipped if not task.reason], failure)
    yield from section("Not needed", [f"{task.id}: {task.reason}" for task in skipped if task.reason], str)
    yield from section("Unreadable", result.unreadable, lambda each: f"{each.path}: {each.reason}")
    yield from section("Refused calls", [f"{task.id}: {why}" for task in result.tasks for why in task.refusals], str)
    yield from section("Disagreements", result.conflicts, lambda each: f"{each.about}: {as_json(each.answers)}")
    yield from section("Citations", result.citations, _citation)
    yield from _changes(result.changes) if result.changes else _coverage(result, stored)
    yield from section("Warnings", result.warnings, str)
    yield from section("Diagnosis", diagnosis, str)
    yield from section("Waiting for", result.waiting, lambda each: _waiting(each, result.id, stored))
    if result.declined:
        yield from () if told else ["Declined: the sources that were read don't settle the question."]
    elif result.error and not any(task.error and task.error.message in result.error.message for task in dead):
        yield f"Cause: {hanging_indent(for_people(result.error))}"
    yield summary(result)
    if result.status == "waiting":
        yield f"Next{_after_allowance(result)}: {stored.command('resume', result.id, *_higher_cap(result))}"
    elif result.declined:
        yield "Next: add the documents that are missing, or ask in the words that the documents use."
    elif result.status == "succeeded" and result.patch and not stored.is_applied(result.id):
        yield f"Next: {stored.command('apply', result.id)}"
    elif result.status in ("partial", "failed") and dead:
        yield f"Details: {stored.command('show', result.id, '--task', dead[0].id)}"
        yield f"Next: {stored.command('retry', result.id)}"


def _citation(passage: Passage) -> str:
    """A quote on one line, unless it has a table, whose rows would then run together."""
    lines = [line for line in passage.text.splitlines() if line.strip()]
    if sum(line.lstrip().startswith("|") for line in lines) < 2:
        return f"[{passage.label}] {one_line(passage.text, 200)}"
    more = [f"and {pluralize(len(lines) - _MAX_ROWS, 'more line')}"] if len(lines) > _MAX_ROWS else []
    return "\n".join([f"[{passage.label}]", *(one_line(line, 200) for line in lines[:_MAX_ROWS]), *more])


def _changes(changes: Changes) -> Iterator[str]:
    paths = [one_line(each.path) for each in changes.files]
    yield f"Changed {pluralize(len(paths), 'file')}: {some_of(paths, 10)}." if paths else "No file was changed."
    if changes.changed_tests:
        yield f"Tests that were changed or deleted: {', '.join(map(one_line, changes.changed_tests))}."
    if (check := changes.check) is None:
        yield "No check was run."
    else:
        verdict = "passed" if check.passed else "failed"
        yield f"The check `{one_line(check.command)}` {verdict} on tree {check.tree[:12]}."
        yield from () if check.passed else (f"  {one_line(each, 200)}" for each in check.output.splitlines()[-15:])


def _after_allowance(result: Result[Any]) -> str:
    for each in result.waiting:
        if each.kind == "allowance" and each.until is None:
            return ", with a higher allowance"
        if each.kind == "allowance":
            return time.strftime(", from %Y-%m-%d %H:%M %Z", time.localtime(each.until))
    return ""


def summary(result: Result[Any]) -> str:
    """One line with the run's status, tasks and cost."""
    failed = [task for task in result.tasks if task.status == "failed"]
    outer = {task.id for task in failed}.difference(task.id for task in innermost(failed))
    counts = Counter("with failed subtasks" if task.id in outer else task.status for task in result.tasks)
    tasks = pluralize(len(result.tasks), "task")
    if counts.keys() - {"succeeded"}:
        tasks += f" ({', '.join(f'{number:,} {status}' for status, number in counts.items())})"
    usage = result.usage
    spent = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage.tokens else "no tokens"
    cost = f", {dollars(usage.usd)}" if usage.usd else ""
    if result.priced_usd:
        cost = f", at least {dollars(result.priced_usd)} (some calls have no price)"
    if cached := result.cached_replies:
        cost += f", {cached:,} {'reply' if cached == 1 else 'replies'} from the cache"
    if result.unmetered and not usage.tokens:
        spent = "no tokens counted"
    verb = {"waiting": "is ", "running": "is ", "partial": "is ", "cancelled": "was "}.get(result.status, "")
    status = run_status(result.status, declined=result.declined)
    line = f"Run {result.id} {verb}{status}: {tasks}, {spent}{cost}."
    return " ".join([line, *not_metered(result.unmetered)])


def is_request(waiting: Waiting) -> bool:
    """Whether a person can answer this wait, as opposed to a wait for budget or for a process."""
    return waiting.kind in get_args(RequestKind)


def describe_request(request: Waiting) -> str:
    """All that a person must see before they answer. Nothing is cut, since they vouch for every argument."""
    where = f" in task {request.task}" if request.task else ""
    head = f"{request.id} ({request.kind.replace('_', ' ')}{where}): {request.message}"
    lines = [head]
    if request.detail is not None:
        detail = as_json(request.detail)
        lines.append(detail if len(detail) <= 100 else as_json(request.detail, indent=2))
    return "\n".join([*lines, *describe_earlier(request)])


def _coverage(result: Result[Any], stored: StoredRun) -> Iterator[str]:
    coverage = result.coverage
    counts = {"read": coverage.read, "partly read": coverage.partly_read, "never opened": coverage.unopened}
    if tallies := [f"{len(paths):,} {what}" for what, paths in counts.items() if paths]:
        yield f"Files: {', '.join(tallies)}. `{stored.command('show', result.id, '--coverage')}` lists them."
    if coverage.unobserved:
        count = pluralize(len(coverage.unobserved), "file")
        yield f"{count} went to functions or scripts. What they open can't be seen."
    if hidden := coverage.left_out:
        yield f"Left out: {_first_few(hidden, 5)}"
    if unchecked := [task.id for task in result.tasks if task.unchecked]:
        yield f"Without evidence: {_first_few(unchecked, 10)}"
    if coverage.unused_workers and result.status != "failed":
        yield f"Added nothing to the answer: {', '.join(coverage.unused_workers)}"


def _first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _waiting(waiting: Waiting, run: str, stored: StoredRun) -> str:
    if not is_request(waiting):
        return f"{waiting.kind}: {waiting.message}"
    replies: list[tuple[str, ...]] = [(), ("--deny",)]
    if waiting.kind in ("question", "task"):
        replies[0] = ("--answer", "TEXT")
    elif waiting.kind == "plan":
        replies.append(("--from", "FILE"))
    elif waiting.kind in ("failure", "unknown_outcome") or (waiting.kind == "approval" and waiting.tool):
        replies.append(("--value", "JSON"))
    if waiting.allowable:
        replies.insert(1, ("--for-run",))
    return "\n".join(
        [describe_request(waiting), *(stored.command("approve", run, waiting.id, *reply) for reply in replies)]
    )


def _failure(task: TaskResult, rounds: Mapping[str, int]) -> str:
    """`rounds` has the tasks that a loop ran again. Their `attempts`, and those inside them, count every round."""
    notes, looped = [task.worker], task.id
    while looped and looped not in rounds:
        looped = parent_id(looped)
    if looped:
        notes.append(f"round {rounds[looped]}")
    elif task.attempts:
        notes.append(pluralize(task.attempts, "attempt"))
    if task.optional:
        notes.append("optional")
    return f"{task.id} ({', '.join(notes)}): {for_people(task.error) if task.error else task.status}"


def _higher_cap(result: Result[Any]) -> tuple[str, ...]:
    return next((_CAPS[each.cap] for each in result.waiting if each.cap), ())
