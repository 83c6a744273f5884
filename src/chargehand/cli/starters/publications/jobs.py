"""Fetches works, and computes an author's figures from them."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import urljoin
from urllib.request import urlopen

from chargehand import Task

SAMPLES = Path(__file__).with_name("sources").as_uri() + "/"


def fetch(task: Task) -> Any:
    """Gets the list of works at `source`: a URL, or the name of a sample."""
    with urlopen(urljoin(SAMPLES, task.inputs["source"])) as reply:
        return json.load(reply)


def analyse(task: Task) -> dict[str, Any]:
    """Merges works with the same title, keeping the highest count of citations."""
    found = sorted((work for works in task.results.values() for work in works), key=lambda work: work["citations"])
    merged = {re.sub(r"\W+", "", work["title"].casefold()): work for work in found}
    works = sorted(merged.values(), key=lambda work: -work["citations"])
    others = Counter(name for work in works for name in work["authors"] if name != task.inputs["author"])
    return {
        "author": task.inputs["author"],
        "works": works,
        "h_index": sum(work["citations"] >= rank for rank, work in enumerate(works, 1)),
        "coauthors": dict(others.most_common(10)),
        "years": Counter(str(year) for year in sorted(work["year"] for work in works)),
    }


def titles(task: Task) -> list[str]:
    """Lists the most cited titles, which are all that the model needs."""
    return [work["title"] for work in task.results["figures"]["works"][:20]]
