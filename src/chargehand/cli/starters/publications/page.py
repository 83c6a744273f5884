"""Writes the dashboard, escaping all text that came from a source or a model."""

from html import escape
from pathlib import Path

from chargehand import Task


def write(task: Task) -> dict[str, object]:
    """Writes dashboard.html beside this file."""
    figures, path = task.results["figures"], Path(__file__).with_name("dashboard.html")
    cited = {work["title"]: work["citations"] for work in figures["works"][:10]}
    path.write_text(
        f"""<!doctype html><meta charset="utf-8"><title>Publications</title>
<body style="font: 15px system-ui; max-width: 46em; margin: 2em auto">
<h1>{escape(figures["author"])}</h1>
<p><b>{len(figures["works"])} works, h-index {figures["h_index"]}.</b> {escape(task.results["themes"])}</p>
{bars("Citations", cited)}{bars("Works a year", figures["years"])}{bars("Co-authors", figures["coauthors"])}""",
        encoding="utf-8",
    )
    return {"page": str(path), "works": len(figures["works"]), "h_index": figures["h_index"]}


def bars(heading: str, counts: dict[str, int]) -> str:
    scale = 300 / max([1, *counts.values()])
    rows = "".join(
        f'<g transform="translate(320 {24 * row})"><text x="-8" y="14" text-anchor="end">{escape(name[:42])}</text>'
        f'<rect width="{count * scale:.0f}" height="18" fill="#3b6ea5"/>'
        f'<text x="{count * scale + 6:.0f}" y="14">{count}</text></g>'
        for row, (name, count) in enumerate(counts.items())
    )
    return f'<h2>{heading}</h2><svg viewBox="0 0 690 {24 * len(counts)}" role="img" aria-label="{heading}">{rows}</svg>'
