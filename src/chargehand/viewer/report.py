"""Writes one run's pages and their data as a single HTML file of bounded size."""

import base64
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from html import escape
from typing import Any

from chargehand.store import Store
from chargehand.store.blobs import encode
from chargehand.store.database import StoreLocation
from chargehand.viewer import results
from chargehand.viewer.api import RUN_ENDPOINTS
from chargehand.viewer.assets import BASE_CSP, bundle_css, bundle_js
from chargehand.viewer.cache import CachedRun
from chargehand.viewer.images import image_data
from chargehand.viewer.runs import heading, rows
from chargehand.viewer.sources import Sources
from chargehand.viewer.transcript import display_text

SIZE_LIMITS = {"rows": 6 * 2**20, "details": 6 * 2**20, "sources": 3 * 2**20, "images": 8 * 2**20, "names": 2**18}
"""Bytes for the tasks' rows, their details, the sources of citations, images, and each list of the coverage."""
DATA_TAG = '<script id="report" type="application/json">'
MOST_MISSES = 20
"""The search for items that still fit ends after this many that are too large."""


def report_of(location: StoreLocation, id: str) -> tuple[str, list[str]]:
    """The page, and a sentence for each kind of thing that it leaves out."""
    with Store(location) as store:
        run = CachedRun(store.open(id))
        data: dict[str, Any] = {name: make(run) for name, make in RUN_ENDPOINTS.items()}
        # The command would name the store, and a report is for passing on.
        head: dict[str, Any] = heading(store, run, lambda *words: "") | {"next": None}
        for request in head["requests"]:
            request["detail"] = request["detail"] and display_text(request["detail"])
            request["packet"] = [(name, display_text(each)) for name, each in request["packet"]]
        ids = _by_importance(run, set(data["diagnosis"]["critical"]))
        listed = _fitting("rows", _rows(run, ids))
        details = _fitting("details", ((id, results.task(run, id)) for id in listed))
        outputs = (each["output"] for each in (data["answer"], *details.values()) if each["output"])
        cited, sources = dict.fromkeys(each["id"] for output in outputs for each in output["citations"]), Sources(run)
        quoted = _fitting("sources", ((id, sources.of(id)) for id in cited if id in sources))
        steps = (step for task in details.values() for each in task["attempts"] for step in _nested(each["steps"]))
        owners = (*data["answer"]["attached"], *quoted.values(), *steps)
        refs = dict.fromkeys(image["ref"] for each in owners for image in each.get("images", ()))
        images = _fitting("images", ((ref, image_data(run.journal.values, ref)) for ref in refs))
    table = _table(run, ids, listed)
    data["diagnosis"]["critical"] = [id for id in data["diagnosis"]["critical"] if id in listed]
    names = data["coverage"]["items"]
    names |= {kind: list(_fitting("names", enumerate(each)).values()) for kind, each in names.items()}
    data["run"] = {"cursor": "", "whole": True, "rows": table, "head": head}
    data |= {f"task {id}": each for id, each in details.items()}
    data |= {f"source {id}": each for id, each in quoted.items()}
    data |= {f"image {ref}": each for ref, each in images.items()}
    missing = {
        "tasks": len(ids) - len(listed),
        "transcripts": len(ids) - len(details),
        "sources of citations": len(cited) - len(quoted),
        "images": len(refs) - len(images),
        "names in the coverage": sum(data["coverage"]["counts"].values()) - sum(map(len, names.values())),
    }
    counts = ", ".join(f"{count:,} {what}" for what, count in missing.items() if count)
    left_out = [f"To bound its size, the report leaves out {counts}. `chargehand view` shows them."] if counts else []
    return _page(id, {"run": id, "written": time.time(), "left_out": left_out, "data": data}), left_out


def _nested(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for step in steps:
        yield step
        yield from _nested(step.get("inner", []))


def _by_importance(run: CachedRun, critical: set[str]) -> list[str]:
    """Task ids, each after its parent: the plan's structure, then failures, the critical path and the rest."""
    tasks = [task for task in run.state.tasks.values() if task.role != "recalled"]
    order = sorted(
        tasks,
        key=lambda task: (
            task.role not in ("plan", "review", "answer") and (task.leaf or task.index is not None),
            task.status != "failed",
            task.attempts < 2,
            task.id not in critical,
        ),
    )
    return list(dict.fromkeys(each.id for task in order for each in reversed(list(run.state.self_and_ancestors(task)))))


def _rows(run: CachedRun, ids: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for start in range(0, len(ids), 1000):
        yield from ((row["id"], row) for row in rows(run, ids[start : start + 1000]))


def _table(run: CachedRun, ids: list[str], listed: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows to include. A fan-out or a team still counts the tasks that have no row."""
    for task in (run.state.tasks[id] for id in ids if id not in listed):
        if task.role == "work" and (parent := listed.get(task.parent or "")):
            parent["absent"] = Counter(parent.get("absent")) + Counter([task.status])
    return [listed[id] for id in run.state.tasks if id in listed]


def _fitting(kind: str, items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """The items that fit in the size limit of their kind."""
    kept, room, misses = {}, SIZE_LIMITS[kind], 0
    for key, value in items:
        if (size := len(_script_safe_json([key, value]).encode())) <= room:
            kept[key], room = value, room - size
        elif (misses := misses + 1) == MOST_MISSES:
            break
    return kept


def _script_safe_json(data: object) -> str:
    """JSON with nothing in it that could end its element."""
    return encode(data).replace("<", "\\u003c")


def _page(id: str, data: object) -> str:
    script, sheet = bundle_js(), bundle_css()
    policy = f"{BASE_CSP}; script-src {_hash(script)}; style-src {_hash(sheet)}; img-src data:"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(id)}</title>
<style>{sheet}</style>
</head>
<body><div id="app"></div><noscript>The report needs JavaScript.</noscript>
{DATA_TAG}{_script_safe_json(data)}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"
