"""Draws a board as a tree that fits the screen, looking at no more tasks than it has rows for."""

from collections.abc import Iterator
from itertools import chain, islice

from chargehand.cli.live.board import Board, Brood, Node
from chargehand.cli.text import fit, one_line, pad, spend, width
from chargehand.core.state import ENDED
from chargehand.trace.figures import duration

MOST_ITEMS = 8
"""Of one fan-out, however much room there is."""

_COLOURS = {"succeeded": "32", "running": "36", "waiting": "33", "partial": "33", "failed": "31"}

Row = tuple[int, Node | str]
"""A depth, and the task or the remark to draw there."""


def draw(board: Board, now: float, columns: int, rows: int, *, colour: bool = False) -> list[str]:
    if not board.run or rows < 1:
        return []
    most = rows
    while len(shown := list(islice(_rows(board.root, 1, most), rows))) >= rows and most:
        most = most * 2 // 3
    cells = [_cells(board, depth, each, now) for depth, each in shown[: rows - 1]]
    widths = [max(map(width, column)) for column in zip(*(row for row in cells if len(row) > 1), strict=True)]
    if widths:
        widths[0] = min(widths[0], max(columns // 3, 12))
    root = board.root
    progress = root.brood.progress if root.brood else ""
    facts = [board.title, root.status, _time(board, root, now), spend(root.usage), progress]
    head = fit(one_line(" | ".join(filter(None, facts))), columns)
    return [_paint(head, "1", colour), *(_line(row, widths, columns, colour) for row in cells)]


def _rows(parent: Node, depth: int, most: int) -> Iterator[Row]:
    if (brood := parent.brood) is None:
        return
    fan = brood.all[0].id.endswith("]")
    chosen = _chosen(parent, brood, min(most, MOST_ITEMS) if fan else most)
    for node in chosen:
        yield depth, node
        yield from _rows(node, depth + 1, most)
    if chosen and len(chosen) < len(brood.all):
        yield depth, f"and {len(brood.all) - len(chosen):,} more"


def _chosen(parent: Node, brood: Brood, most: int) -> list[Node]:
    if parent.parent is not None and parent.status in ENDED:
        return list(islice(brood.failed, min(most, 3)))
    if len(brood.all) <= most:
        return brood.all
    return list(islice(chain(brood.running, brood.waiting, brood.failed), most))


def _cells(board: Board, depth: int, node: Node | str, now: float) -> tuple[str, ...]:
    indent = "  " * depth
    if isinstance(node, str):
        return (indent + node,)
    name = node.id.rpartition("/")[2]
    # A run that has paused or been interrupted says nothing of the tasks that it stopped.
    halted = node.status == "running" and board.root.status != "running"
    remark = node.brood.progress if node.brood else ("" if halted else node.doing) or node.objective
    return (
        indent + one_line(name),
        "waiting" if halted else node.status,
        one_line(node.worker, 16),
        _time(board, node, now),
        spend(node.usage),
        one_line(remark),
    )


def _time(board: Board, node: Node, now: float) -> str:
    if node.started is None:
        return ""
    ended = node.ended or board.root.ended
    # Whole seconds while it runs, so that most frames are the same as the last and are not sent.
    return duration((ended or now) - node.started, tenths=ended is not None)


def _line(cells: tuple[str, ...], widths: list[int], columns: int, colour: bool) -> str:
    if len(cells) == 1:
        return _paint(fit(cells[0], columns), "2", colour)
    name, status, *rest = (pad(fit(cell, room), room) for cell, room in zip(cells, widths, strict=True) if room)
    room = columns - width(name) - 2
    tail = fit("  ".join(["", *rest]), room - len(status)).rstrip()
    if room <= 0:
        return fit(name, columns)
    return f"{name}  {_paint(fit(status, room), _COLOURS.get(cells[1], '2'), colour)}{tail}"


def _paint(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour else text
