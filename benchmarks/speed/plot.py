"""Draws the saved figures: `python -m benchmarks.speed.plot FIGURES.json PICTURE.svg`. It needs matplotlib."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.speed import table
from benchmarks.speed.cases import CONCURRENCY
from benchmarks.speed.table import NAMES, Saved, middle, taken

# There is no background, so each colour is a middle tone that shows on white and on near black.
INK, OURS, PEER, TARGET = "#747d88", "#2f81f7", "#8b949e", "#d1701a"
STYLE = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "ytick.left": False,
    "svg.hashsalt": "speed",
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def frame(axes: Axes, title: str, unit: str, labels: list[str], target: float | None) -> None:
    axes.set_title(title, loc="left")
    axes.set_xlabel(unit)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    if target is not None:
        axes.axvline(target, color=TARGET, linestyle="--", linewidth=1.2)


def bars(
    axes: Axes, title: str, unit: str, ours: dict[str, float], peers: dict[str, float], goal: float | None
) -> None:
    values = ours | {NAMES[route]: value for route, value in sorted(peers.items(), key=lambda pair: pair[1])}
    axes.barh(range(len(values)), list(values.values()), 0.62, color=[OURS] * len(ours) + [PEER] * len(peers))
    end = max([*values.values(), goal or 0]) * 1.2
    for place, value in enumerate(values.values()):
        crossed = goal is not None and value < goal < value + 0.2 * end
        axes.text((goal if crossed else value) + 0.015 * end, place, f"{value:.3g}", va="center")
    axes.set_xlim(0, end)
    frame(axes, title, unit, list(values), goal)


def race(axes: Axes, title: str, unit: str, case: str, ours: dict[str, float], peers: dict[str, float]) -> None:
    bars(axes, title, unit, ours, peers, table.SHARE[case] * min(peers.values()) if peers else None)


def split(figures: dict[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    ours = {route: value for route, value in figures.items() if route == "chargehand"}
    return ours, {route: value for route, value in figures.items() if route not in ours}


def cpu(axes: Axes, saved: Saved) -> None:
    race(axes, "CPU for a one-call task", "milliseconds", "cpu", *split(table.cpu_ms(saved)))


def flight(axes: Axes, saved: Saved) -> None:
    title = f"{saved['sizes']['calls']:,} calls of {saved['sizes']['flight_delay']:g} s at once"
    race(axes, title, "seconds", "flight", *split(table.flight_seconds(saved)))


def noop(axes: Axes, saved: Saved) -> None:
    forms = {route: each[str(CONCURRENCY)] for route, each in taken(saved, "noop").items()}
    ours = {f"chargehand, {form}": middle(runs) for form, runs in forms.pop("chargehand", {}).items()}
    peers = {route: middle(each["Send"]) for route, each in forms.items()}
    race(axes, f"{saved['sizes']['noops']:,} no-op tasks, {CONCURRENCY} in flight", "seconds", "noop", ours, peers)


def imports(axes: Axes, saved: Saved) -> None:
    lines = taken(saved, "import").get("chargehand", {})
    ours = {line.replace(" import ", " import\n"): middle(runs) for line, runs in lines.items()}
    race(axes, "Start-up", "seconds", "import", ours, table.peer_import_seconds(saved))


def makespan(axes: Axes, saved: Saved) -> None:
    groups = taken(saved, "makespan")["chargehand"]
    for place, runs in enumerate(groups.values()):
        heights = [place + 0.6 * ((number + 0.5) / len(runs) - 0.5) for number in range(len(runs))]
        axes.scatter([run["ratio"] for run in runs], heights, s=16, color=OURS, alpha=0.8, linewidths=0)
    axes.axvline(1, color=INK, linewidth=0.6)
    axes.locator_params(axis="x", nbins=5)
    labels = [f"{slots} slots" for slots in groups]
    frame(axes, "Makespan, a dot for each graph", "time over the ideal time", labels, table.MAKESPAN)


def scale(axes: Axes, saved: Saved) -> None:
    ours = {}
    for form, each in taken(saved, "scale")["chargehand"].items():
        ours[f"{form}, slowest\nafter a kill"] = max(run["seconds"] for run in each["killed"])
        ours[f"{form}, ended"] = each["ended"]["seconds"]
    bars(axes, f"Resume of {10 * saved['sizes']['noops']:,} tasks", "seconds", ours, {}, table.RESUME_SECONDS)


PANELS: dict[str, Callable[[Axes, Saved], None]] = {
    "cpu": cpu,
    "flight": flight,
    "noop": noop,
    "import": imports,
    "makespan": makespan,
    "scale": scale,
}


def draw(saved: Saved, path: Path) -> None:
    panels = [routing_ctx for case, routing_ctx in PANELS.items() if taken(saved, case)]
    rows = (len(panels) + 1) // 2
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, 2.7 * rows + 0.4), layout="constrained")
        figure.get_layout_engine().set(hspace=0.09, wspace=0.05)
        for place, routing_ctx in enumerate(panels, 1):
            routing_ctx(figure.add_subplot(rows, 2, place), saved)
        figure.supxlabel("Less is better. A dashed line is chargehand's target.", color=TARGET, fontsize=10)
        figure.savefig(path, transparent=True, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")), Path(sys.argv[2]))
