"""Progress as plain lines, for a log or a pipe."""

from collections import Counter
from typing import Self

from chargehand.cli.live.board import Board, Node
from chargehand.cli.live.notices import notice
from chargehand.cli.streams import Streams
from chargehand.cli.text import one_line, spend
from chargehand.contracts.results import Update
from chargehand.core.state import ENDED
from chargehand.trace.figures import duration

CROWD = 30
"""With more children than this, a team or a fan-out is told as a count."""
MOST_TROUBLES = 5
MOST_REQUESTS = 20
QUIET_SECONDS = 15.0


class Lines:
    def __init__(self, streams: Streams, board: Board) -> None:
        self._streams, self._board = streams, board
        self._last = 0.0
        self._tenths: dict[str, int] = {}
        self._troubles: Counter[str] = Counter()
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
            self._streams.tell(line)

    def _line(self, update: Update) -> str | None:
        if (request := update.request) is not None:
            if not self._board.kept or request.id in self._requests or len(self._requests) >= MOST_REQUESTS:
                return None
            self._requests.add(request.id)
            return f"{request.task or 'the supervisor'} asks {request.id}: {one_line(request.message)}"
        node = self._board.nodes.get(update.task) if update.task else None
        if node is None:
            return notice(update)
        if update.kind == "model.progress":
            return f"{node.id}: {node.doing}" if update.at - self._last > QUIET_SECONDS else None
        subject, _, verb = update.kind.partition(".")
        if subject != "task" or verb not in ("started", "retrying", *ENDED):
            return None
        crowds = [each for each in node.ancestors() if each.brood and len(each.brood.all) > CROWD]
        return self._of_crowd(crowds[-1], node, verb, update) if crowds else _of_task(node, verb, update)

    def _of_crowd(self, crowd: Node, node: Node, verb: str, update: Update) -> str | None:
        assert crowd.brood is not None
        if verb in ("failed", "retrying") and self._troubles[crowd.id] < MOST_TROUBLES:
            self._troubles[crowd.id] += 1
            return _of_task(node, verb, update)
        tenth = 10 * crowd.brood.done // len(crowd.brood.all)
        if tenth == self._tenths.get(crowd.id) and update.at - self._last < QUIET_SECONDS:
            return None
        self._tenths[crowd.id] = tenth
        return f"{crowd.id or 'tasks'}: {crowd.brood.progress}"


def _of_task(node: Node, verb: str, update: Update) -> str:
    if verb == "started":
        return f"{node.id} started ({node.worker})"
    if verb == "retrying":
        return f"{node.id} had an attempt fail; next is {one_line(update.message)}"
    took = f" in {duration(update.at - node.started)}" if node.started else ""
    cost = f", {spent}" if (spent := spend(node.usage)) else ""
    return f"{node.id} {verb}{took}{cost}" + (f": {one_line(update.message)}" if update.message else "")
