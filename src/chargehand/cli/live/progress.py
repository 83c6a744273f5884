"""How a run stands, folded from its updates at a cost that does not grow with the number of tasks.

Draws a board as a tree that fits the screen, looking at no more tasks than it has rows for.

Progress as plain lines, for a log or a pipe.

The updates that concern the whole run, and get a line of their own in either view.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Self

from chargehand.cli.output import Streams, format_usage
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import Update, Waiting
from chargehand.core.state import ENDED
from chargehand.text.format import duration
from chargehand.text.terminal import fit, one_line, pad, width

_STATUSES = {"started": "running", "retrying": "pending", "reset": "pending", "waiting": "waiting"}
MOST_ITEMS = 8
"""Of one fan-out, however much room there is."""
_COLOURS = {"succeeded": "32", "running": "36", "waiting": "33", "partial": "33", "failed": "31"}
CROWD = 30
"""With more children than this, a team or a fan-out is told as a count."""
MOST_TROUBLES = 5
MOST_REQUESTS = 20
QUIET_SECONDS = 15.0
_LEADS = {"run.warning": "warning", "run.steered": "note", "provider.held": "holding", "breaker.moved": "breaker"}


_STATUSES |= {status: status for status in ENDED}


@dataclass(slots=True, eq=False)
class ChildNodes:
    """The children of a team or a fan-out, with those worth a line kept apart so that they need no search."""

    all: list["TaskNode"] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    running: dict["TaskNode", None] = field(default_factory=dict)
    waiting: dict["TaskNode", None] = field(default_factory=dict)
    failed: dict["TaskNode", None] = field(default_factory=dict)

    @property
    def done(self) -> int:
        return sum(self.counts[status] for status in ENDED)

    @property
    def progress(self) -> str:
        troubles = (f", {self.counts[each]:,} {each}" for each in ("failed", "skipped", "waiting") if self.counts[each])
        return f"{self.done:,} of {len(self.all):,} done{''.join(troubles)}"

    def move(self, node: "TaskNode", status: str) -> None:
        self.counts[node.status] -= 1
        self.counts[status] += 1
        for name, group in (("running", self.running), ("waiting", self.waiting), ("failed", self.failed)):
            if name == status:
                group[node] = None
            elif name == node.status:
                del group[node]


@dataclass(slots=True, eq=False)
class TaskNode:
    id: str
    parent: "TaskNode | None" = None
    worker: str = ""
    objective: str = ""
    status: str = "pending"
    doing: str = ""
    started: float | None = None
    ended: float | None = None
    usage: Usage | None = None
    children: ChildNodes | None = None

    def ancestors(self) -> Iterator["TaskNode"]:
        node: TaskNode | None = self.parent
        while node is not None:
            yield node
            node = node.parent


class RunProgress:
    def __init__(self, *, kept: bool = True) -> None:
        """A run that is not `kept`, such as a draft, has no id or requests that a person could use."""
        self.kept = kept
        self.run = ""
        self.team = ""
        self.root = TaskNode("")
        self.nodes = {"": self.root}
        self.requests: dict[str, Waiting] = {}
        self._asked: dict[str, set[str]] = {}

    @property
    def title(self) -> str:
        return f"{self.team}, run {self.run}" if self.kept else self.team

    def apply(self, update: Update) -> None:
        subject, _, verb = update.kind.partition(".")
        if subject == "run":
            self._of_run(verb, update)
        elif update.request is not None:
            self.requests[update.request.id] = update.request
            about = self._node(update.request.task or "")
            for each in (about, *about.ancestors()):
                self._asked.setdefault(each.id, set()).add(update.request.id)
        elif update.kind == "request.answered":
            self.requests.pop(update.message, None)
        elif update.task is None:
            return
        elif subject == "task":
            self._of_task(verb, self._node(update.task), update)
        elif node := self.nodes.get(update.task):
            node.doing = _doing(update)

    def _of_run(self, verb: str, update: Update) -> None:
        root = self.root
        if verb in ("started", "resumed"):
            self.run, self.team = update.run, update.message
            root.status, root.started, root.ended = "running", root.started or update.at, None
        elif verb in ("waiting", "ended"):
            root.status, root.ended = update.message or verb, update.at
        elif verb == "spent":
            root.usage = update.usage
        if verb == "ended":
            self.requests.clear()

    def _of_task(self, verb: str, node: TaskNode, update: Update) -> None:
        node.worker = update.worker or node.worker
        if verb == "added":
            node.objective = update.message
        elif verb in ("spent", "restored"):
            node.usage = update.usage
        if verb == "restored":
            self._move(node, update.message)
        elif status := _STATUSES.get(verb):
            self._move(node, status)
            node.doing = update.message
            node.ended = update.at if status in ENDED else None
            if verb == "started":
                node.started = node.started or update.at
            elif verb != "waiting":
                self._close_requests(node)
        if verb == "reset":
            self._clear(node)

    def _node(self, id: str) -> TaskNode:
        if (node := self.nodes.get(id)) is None:
            parent = self._node(id.rpartition("[" if id.endswith("]") else "/")[0])
            node = self.nodes[id] = TaskNode(id, parent)
            children = parent.children = parent.children or ChildNodes()
            children.all.append(node)
            children.counts[node.status] += 1
        return node

    def _move(self, node: TaskNode, status: str) -> None:
        assert node.parent is not None and node.parent.children is not None
        node.parent.children.move(node, status)
        node.status = status

    def _clear(self, node: TaskNode) -> None:
        for child in node.children.all if node.children else ():
            self._clear(child)
            del self.nodes[child.id]
        node.children = node.started = None

    def _close_requests(self, node: TaskNode) -> None:
        """The core closes a task's requests when its attempt ends, and a team's when it does, with no event."""
        # A fan-out ends only after its items, and a request about a failed one is its team's.
        if node.children is None or not node.children.all[0].id.endswith("]"):
            for request in self._asked.pop(node.id, ()):
                self.requests.pop(request, None)


def _doing(update: Update) -> str:
    if update.kind == "model.progress" and (usage := update.usage):
        read = f"read {usage.input_tokens:,} tokens"
        return f"{read}, wrote {usage.output_tokens:,}" if usage.output_tokens else read
    return f"calling {update.message}" if update.kind.endswith(".called") else ""


Row = tuple[int, TaskNode | str]
"""A depth, and the task or the remark to draw there."""


def draw(board: RunProgress, now: float, columns: int, rows: int, *, colour: bool = False) -> list[str]:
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
    progress = root.children.progress if root.children else ""
    facts = [board.title, root.status, _time(board, root, now), format_usage(root.usage), progress]
    head = fit(one_line(" | ".join(filter(None, facts))), columns)
    return [_paint(head, "1", colour), *(_line(row, widths, columns, colour) for row in cells)]


def _rows(parent: TaskNode, depth: int, most: int) -> Iterator[Row]:
    if (children := parent.children) is None:
        return
    fan = children.all[0].id.endswith("]")
    chosen = _chosen(parent, children, min(most, MOST_ITEMS) if fan else most)
    for node in chosen:
        yield depth, node
        yield from _rows(node, depth + 1, most)
    if chosen and len(chosen) < len(children.all):
        yield depth, f"and {len(children.all) - len(chosen):,} more"


def _chosen(parent: TaskNode, children: ChildNodes, most: int) -> list[TaskNode]:
    if parent.parent is not None and parent.status in ENDED:
        return list(islice(children.failed, min(most, 3)))
    if len(children.all) <= most:
        return children.all
    return list(islice(chain(children.running, children.waiting, children.failed), most))


def _cells(board: RunProgress, depth: int, node: TaskNode | str, now: float) -> tuple[str, ...]:
    indent = "  " * depth
    if isinstance(node, str):
        return (indent + node,)
    name = node.id.rpartition("/")[2]
    # A run that has paused or been interrupted says nothing of the tasks that it stopped.
    halted = node.status == "running" and board.root.status != "running"
    remark = node.children.progress if node.children else ("" if halted else node.doing) or node.objective
    return (
        indent + one_line(name),
        "waiting" if halted else node.status,
        one_line(node.worker, 16),
        _time(board, node, now),
        format_usage(node.usage),
        one_line(remark),
    )


def _time(board: RunProgress, node: TaskNode, now: float) -> str:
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


class LineView:
    def __init__(self, streams: Streams, board: RunProgress) -> None:
        self._streams, self._board = streams, board
        self._last = 0.0
        self._tenths: dict[str, int] = {}
        self._problems: Counter[str] = Counter()
        self._requests: set[str] = set()
        self._open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False

    def watch(self, update: Update) -> None:
        begun = bool(self._board.run)
        self._board.apply(update)
        line = self._line(update) if begun else f"{self._board.title}: {update.kind.removeprefix('run.')}"
        if line and self._open:
            self._last = update.at
            self._streams.print_stderr(line)

    def _line(self, update: Update) -> str | None:
        if (request := update.request) is not None:
            if not self._board.kept or request.id in self._requests or len(self._requests) >= MOST_REQUESTS:
                return None
            self._requests.add(request.id)
            return f"{request.task or 'the supervisor'} asks {request.id}: {one_line(request.message)}"
        node = self._board.nodes.get(update.task) if update.task else None
        if node is None:
            return format_notice(update)
        if update.kind == "model.progress":
            return f"{node.id}: {node.doing}" if update.at - self._last > QUIET_SECONDS else None
        subject, _, verb = update.kind.partition(".")
        if subject != "task" or verb not in ("started", "retrying", *ENDED):
            return None
        crowds = [each for each in node.ancestors() if each.children and len(each.children.all) > CROWD]
        return self._of_crowd(crowds[-1], node, verb, update) if crowds else _of_task(node, verb, update)

    def _of_crowd(self, crowd: TaskNode, node: TaskNode, verb: str, update: Update) -> str | None:
        assert crowd.children is not None
        if verb in ("failed", "retrying") and self._problems[crowd.id] < MOST_TROUBLES:
            self._problems[crowd.id] += 1
            return _of_task(node, verb, update)
        tenth = 10 * crowd.children.done // len(crowd.children.all)
        if tenth == self._tenths.get(crowd.id) and update.at - self._last < QUIET_SECONDS:
            return None
        self._tenths[crowd.id] = tenth
        return f"{crowd.id or 'tasks'}: {crowd.children.progress}"


def _of_task(node: TaskNode, verb: str, update: Update) -> str:
    if verb == "started":
        return f"{node.id} started ({node.worker})"
    if verb == "retrying":
        return f"{node.id} had an attempt fail; next is {one_line(update.message)}"
    took = f" in {duration(update.at - node.started)}" if node.started else ""
    cost = f", {spent}" if (spent := format_usage(node.usage)) else ""
    return f"{node.id} {verb}{took}{cost}" + (f": {one_line(update.message)}" if update.message else "")


def format_notice(update: Update) -> str | None:
    lead = _LEADS.get(update.kind)
    return lead and f"{lead}: {one_line(update.message, 500)}"
