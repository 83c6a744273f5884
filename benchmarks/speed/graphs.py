"""Task graphs, and how long each would take with no overhead."""

import heapq
import json
from graphlib import TopologicalSorter
from pathlib import Path
from typing import TypedDict


class Node(TypedDict):
    id: str
    seconds: float
    after: list[str]


def read(path: Path) -> dict[str, list[Node]]:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    return {
        row["name"]: [Node(id=t["id"], seconds=t["seconds"], after=t["after"]) for t in row["tasks"]] for row in rows
    }


def order(graph: list[Node]) -> TopologicalSorter[str]:
    return TopologicalSorter({node["id"]: node["after"] for node in graph})


def remaining_paths(graph: list[Node]) -> dict[str, float]:
    """For each task, the longest chain from its start to the end of the graph."""
    nodes = {node["id"]: node for node in graph}
    paths = dict.fromkeys(nodes, 0.0)
    for id in reversed(list(order(graph).static_order())):
        paths[id] += nodes[id]["seconds"]
        for earlier in nodes[id]["after"]:
            paths[earlier] = max(paths[earlier], paths[id])
    return paths


def critical_path(graph: list[Node]) -> float:
    return max(remaining_paths(graph).values())


def list_schedule(graph: list[Node], slots: int) -> float:
    """The makespan when a free slot takes the ready task with the longest remaining path, or the first of equals."""
    paths, sorter = remaining_paths(graph), order(graph)
    places = {node["id"]: place for place, node in enumerate(graph)}
    ready: list[tuple[float, int]] = []
    running: list[tuple[float, str]] = []
    now = 0.0
    sorter.prepare()
    while sorter.is_active():
        for id in sorter.get_ready():
            heapq.heappush(ready, (-paths[id], places[id]))
        while ready and len(running) < slots:
            node = graph[heapq.heappop(ready)[1]]
            heapq.heappush(running, (now + node["seconds"], node["id"]))
        now = running[0][0]
        while running and running[0][0] == now:
            sorter.done(heapq.heappop(running)[1])
    return now


def ideal(graph: list[Node], slots: int | None) -> float:
    """With no overhead, on that many slots or on enough."""
    return critical_path(graph) if slots is None else list_schedule(graph, slots)


def scaled(graph: list[Node], slots: int | None, seconds: float) -> list[Node]:
    """The graph with an ideal time of `seconds`, or close to it where rounding breaks a tie another way."""
    factor = seconds / ideal(graph, slots)
    return [Node(id=node["id"], seconds=node["seconds"] * factor, after=node["after"]) for node in graph]
