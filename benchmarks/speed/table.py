"""Holds the saved figures against the targets, as Markdown."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from benchmarks.speed.cases import CONCURRENCY

NAMES = {
    "chargehand": "chargehand",
    "langgraph": "LangGraph",
    "pydantic-ai": "Pydantic AI",
    "openai-agents": "OpenAI Agents SDK",
}
PACKAGES = {"pydantic-ai": "pydantic-ai-slim"}
SHARE = {"cpu": 1 / 2, "noop": 1 / 10, "flight": 1 / 2, "import": 1 / 3}
"""The most that chargehand may take, as a share of what the best peer does."""
MAKESPAN, GROWTH, MEGABYTES, RESUME_SECONDS = 1.02, 11, 500, 2
TIMES = "\N{MULTIPLICATION SIGN}"

Saved = dict[str, Any]
Row = tuple[str, ...]


def middle(runs: list[dict[str, float]], key: str = "seconds") -> float:
    return median(run[key] for run in runs)


def taken(saved: Saved, case: str) -> dict[str, Any]:
    """The case's figures, by route."""
    entries = saved["cases"].get(case, {})
    return {route: entries[route]["figures"] for route in NAMES if route in entries}


def cpu_ms(saved: Saved) -> dict[str, float]:
    tasks = saved["sizes"]["calls"]
    return {route: 1000 * middle(each["runs"], "cpu_seconds") / tasks for route, each in taken(saved, "cpu").items()}


def flight_seconds(saved: Saved) -> dict[str, float]:
    return {route: middle(each["runs"]) for route, each in taken(saved, "flight").items()}


def peer_import_seconds(saved: Saved) -> dict[str, float]:
    peers = {route: each for route, each in taken(saved, "import").items() if route != "chargehand"}
    return {route: middle(runs) for route, each in peers.items() for runs in each.values()}


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def against_peers(measure: str, case: str, figures: dict[str, float], unit: str) -> Iterator[Row]:
    if "chargehand" not in figures:
        return
    ours, peers = figures["chargehand"], {route: value for route, value in figures.items() if route != "chargehand"}
    target = f"at most {SHARE[case]:.2f}{TIMES}"
    if not peers:
        yield measure, f"{ours:.3g} {unit}", "no peer measured", "", target, ""
        return
    best = min(peers, key=peers.__getitem__)
    ratio, theirs = ours / peers[best], f"{peers[best]:.3g} {unit}, {NAMES[best]}"
    yield measure, f"{ours:.3g} {unit}", theirs, f"{ratio:.3f}{TIMES}", target, verdict(ratio <= SHARE[case])


def peer_rows(saved: Saved) -> Iterator[Row]:
    sizes, noops = saved["sizes"], taken(saved, "noop")
    yield from against_peers(f"CPU for each of {sizes['calls']:,} one-call tasks", "cpu", cpu_ms(saved), "ms")
    for slots, forms in noops.get("chargehand", {}).items():
        peer = {"langgraph": middle(noops["langgraph"][slots]["Send"])} if "langgraph" in noops else {}
        for form, runs in forms.items():
            measure = f"{sizes['noops']:,} no-op tasks, `{form}`, {slots} in flight"
            yield from against_peers(measure, "noop", peer | {"chargehand": middle(runs)}, "s")
    measure = f"{sizes['calls']:,} calls of {sizes['flight_delay']:g} s at once"
    yield from against_peers(measure, "flight", flight_seconds(saved), "s")
    for line, runs in taken(saved, "import").get("chargehand", {}).items():
        yield from against_peers(f"`{line}`", "import", peer_import_seconds(saved) | {"chargehand": middle(runs)}, "s")


def makespan_rows(saved: Saved) -> Iterator[Row]:
    for slots, runs in taken(saved, "makespan").get("chargehand", {}).items():
        ideal = f"{saved['sizes']['graph_seconds']:g} s, {'critical path' if slots == 'enough' else 'simulated'}"
        within = sum(run["ratio"] <= MAKESPAN for run in runs)
        worst = max(runs, key=lambda run: run["ratio"])
        for which, some, note in (
            (f"median of {len(runs)} graphs", runs, ""),
            (f"worst (`{worst['name']}`)", [worst], f": {within} of {len(runs)} within"),
        ):
            ratio = middle(some, "ratio")
            figures = f"{middle(some):.2f} s", ideal, f"{ratio:.4f}{TIMES}", f"at most {MAKESPAN}{TIMES}"
            yield f"Makespan, {slots} slots, {which}", *figures, verdict(ratio <= MAKESPAN) + note


def under(measure: str, value: float, limit: float, unit: str) -> Row:
    shown = f"{value:.0f}" if unit == "MB" else f"{value:.2f}"
    return measure, f"{shown} {unit}", "", "", f"under {limit} {unit}", verdict(value < limit)


def scale_rows(saved: Saved) -> Iterator[Row]:
    few = saved["sizes"]["noops"]
    for form, each in taken(saved, "scale").get("chargehand", {}).items():
        name, small, large = f"{10 * few:,} tasks, `{form}`", middle(each["small"]), middle(each["large"])
        figures = f"{large:.3g} s", f"{small:.3g} s for {few:,}", f"{large / small:.2f}{TIMES}"
        yield f"{name}, {CONCURRENCY} in flight", *figures, f"at most {GROWTH}{TIMES}", verdict(large <= GROWTH * small)
        for what, runs in (("peak RSS", each["large"]), ("peak RSS of a resume", [*each["killed"], each["ended"]])):
            yield under(f"{name}: {what}", max(run["peak_mb"] for run in runs), MEGABYTES, "MB")
        for run in each["killed"]:
            yield under(f"{name}: first task after a kill at {run['at']:.0%}", run["seconds"], RESUME_SECONDS, "s")
        yield under(f"{name}: resume of the ended run", each["ended"]["seconds"], RESUME_SECONDS, "s")


def route_rows(saved: Saved) -> Iterator[Row]:
    for route, name in NAMES.items():
        if route not in saved["versions"]:
            continue
        cells = [f"{name} {saved['versions'][route][PACKAGES.get(route, route)]}"]
        for case, figures, unit in (("cpu", cpu_ms(saved), "ms"), ("flight", flight_seconds(saved), "s")):
            runs = taken(saved, case).get(route, {}).get("runs")
            cells += [f"{figures[route]:.3g} {unit}", f"{middle(runs, 'peak'):,.0f}"] if runs else ["", ""]
        lines = taken(saved, "import").get(route, {})
        yield *cells, "; ".join(f"{middle(runs):.3g} s `{line}`" for line, runs in lines.items())


def grid(head: Row, rows: list[Row]) -> str:
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *(f"| {' | '.join(row)} |" for row in rows)])


def markdown(saved: Saved) -> str:
    targets = [*peer_rows(saved), *makespan_rows(saved), *scale_rows(saved)]
    head = "route", "CPU a task", "peak in flight", "all calls at once", "peak in flight", "import"
    parts = (
        grid(("measure", "chargehand", "against", "ratio", "target", "outcome"), targets),
        grid(head, list(route_rows(saved))),
        saved["machine"],
    )
    return "\n\n".join(parts) + "\n"
