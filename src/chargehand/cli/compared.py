"""Two runs, or the trials of one task, in words and tables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from chargehand.cli.measured import of_the_split
from chargehand.cli.report import describe, is_request
from chargehand.cli.stored import Stored
from chargehand.cli.text import hanging, one_line, table
from chargehand.contracts.messages import Usage
from chargehand.steps.wording import as_text, preview
from chargehand.trace.comparing import Comparison, RunSide, TaskPair, TaskSide
from chargehand.trace.differences import Difference
from chargehand.trace.figures import counted, dollars, duration
from chargehand.trace.unmetered import not_metered

if TYPE_CHECKING:
    from chargehand.judging.trials import Trial, Trials

MOST_LISTED = 20
LONGEST_OUTPUT = 1000


def tokens(usage: Usage, unmetered: Sequence[str]) -> str:
    """A plus marks a figure that leaves out unmetered workers."""
    return f"{usage.tokens:,}{'+' * bool(unmetered)}"


def cost(usage: Usage, unmetered: Sequence[str] = ()) -> str:
    if usage.usd is not None:
        return dollars(usage.usd) + "+" * bool(unmetered)
    return "unknown" if usage.tokens or unmetered else "-"


def runs(comparison: Comparison) -> Iterator[str]:
    a, b = comparison.a, comparison.b
    one, other = _figures(a), _figures(b)
    yield from table([("", f"A: {a.id}", f"B: {b.id}"), *((name, one[name], other[name]) for name in one)])
    yield from not_metered(sorted({*a.metrics.unmetered, *b.metrics.unmetered}))
    for title, differences in (("Goal", comparison.goal), ("Team", comparison.team)):
        if differences:
            yield f"\n{title}:"
            yield from _differences(differences, "  ")
    differing = [each for each in comparison.tasks if each.differences or each.matched_by is None]
    yield f"\nTasks: {len(comparison.tasks) - len(differing):,} the same, {len(differing):,} not."
    parting = comparison.parting
    for place, pair in enumerate(differing):
        ids = tuple(each and each.id for each in (pair.a, pair.b))
        if place < MOST_LISTED or (parting and ids == (parting.a, parting.b)):
            yield f"  {_heading(pair)}"
            yield from _differences(pair.differences, "    ")
    if len(differing) > MOST_LISTED:
        yield "  --json lists the rest."
    yield ""
    for name, run in (("A", a), ("B", b)) if comparison.output else (("both", a),):
        yield f"Output of {name}: {_output(run.output)}"
    for name, run in (("A", a), ("B", b)):
        if run.error:
            yield f"Error of {name}: {one_line(run.error.message)}"
    yield f"\n{one_line(parting.message, 600) if parting else 'They came to the same results.'}"


def _figures(run: RunSide) -> dict[str, str]:
    return {
        "status": run.status,
        "tokens": tokens(run.usage, run.metrics.unmetered),
        "cost": cost(run.usage, run.metrics.unmetered),
        "time": duration(run.seconds),
        "worker tasks": f"{run.metrics.tasks:,}",
    } | of_the_split(run.metrics)


def _heading(pair: TaskPair) -> str:
    if pair.a is None or pair.b is None:
        task = pair.a or pair.b
        assert task is not None
        return one_line(f"{task.id}, only in {'A' if pair.a else 'B'} ({task.worker}, {task.status}): {task.objective}")
    name = pair.a.id if pair.a.id == pair.b.id else f"{pair.a.id} and {pair.b.id}"
    by = f", matched by {pair.matched_by}" * (pair.matched_by != "id")
    return one_line(f"{name}{by} (A: {_took(pair.a)}; B: {_took(pair.b)})", 500)


def _took(task: TaskSide) -> str:
    return f"{task.usage.tokens:,} tokens, " * bool(task.usage.tokens) + duration(task.seconds)


def _differences(differences: Sequence[Difference], indent: str) -> Iterator[str]:
    for each in differences:
        what = one_line(each.what)
        a, b = ("(none)" if side is None else one_line(side) for side in (each.a, each.b))
        if len(what + a + b) < 80:
            yield f"{indent}{what}: {a} -> {b}"
        else:
            yield from (f"{indent}{what}:", f"{indent}  A: {a}", f"{indent}  B: {b}")


def _output(output: object) -> str:
    return "(none)" if output is None else hanging(preview(as_text(output), LONGEST_OUTPUT))


def trials(tried: "Trials", stored: Stored) -> Iterator[str]:
    named = [("recorded", tried.recorded), *((str(number), each) for number, each in enumerate(tried.trials, 1))]
    yield one_line(f"Task {tried.task}: {tried.objective}") + "\n"
    heading = ("", "WORKER", "MODEL", "STATUS", "ATTEMPTS", "CHECKS", "TOOL CALLS", "TOKENS", "COST", "TIME")
    yield from table([heading, *((name, *_row(each)) for name, each in named)])
    yield from not_metered(sorted({worker for _, each in named for worker in each.unmetered}))
    for name, each in named:
        yield f"\n{name}: {stored.command('show', each.run, '--task', tried.task)}"
        if each.status == "succeeded":
            same = each is not tried.recorded and each.output == tried.recorded.output
            yield f"    {'The same output as recorded.' if same else _output(each.output)}"
        elif each.error:
            yield f"    {hanging(each.error.message)}"
        for waiting in each.waiting if each is not tried.recorded else ():
            what = describe(waiting) if is_request(waiting) else f"{waiting.kind}: {waiting.message}"
            yield f"    Waits for {hanging(what)}"
            if is_request(waiting):
                yield f"    {stored.command('approve', each.run, waiting.id)} [--deny]"
    if any(each.status == "waiting" for each in tried.trials):
        yield "\nThe same `compare` goes on with what waits, and pays for nothing twice."


def _row(trial: "Trial") -> tuple[str, ...]:
    checks = [f"{trial.failed_checks:,} failed"] * bool(trial.failed_checks)
    checks += [counted(len(trial.evidence), "quote")] * bool(trial.evidence) + ["no evidence"] * trial.unchecked
    return (
        *(trial.worker, ", ".join(trial.models) or "-", trial.status, str(trial.attempts)),
        ", ".join(checks) or ("passed" if trial.status == "succeeded" else "-"),
        f"{trial.tool_calls:,}",
        *(tokens(trial.usage, trial.unmetered), cost(trial.usage, trial.unmetered), duration(trial.seconds)),
    )
