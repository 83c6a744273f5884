"""The data of the pages of conversations: their list, and the turns of one."""

from functools import lru_cache
from typing import Any

from msgspec.structs import asdict

from chargehand.contracts.errors import ConfigError
from chargehand.memory.conversation import refresh
from chargehand.memory.history import is_declined
from chargehand.store import Store
from chargehand.store.conversations import ConversationStore
from chargehand.viewer.output import rendered
from chargehand.viewer.transcript import display_text

MOST_CONVERSATIONS = 10_000
MOST_TURNS = 50
"""How many turns a page shows at a time."""
_rendered_answer = lru_cache(2 * MOST_TURNS)(rendered)
"""A page asks for the same turns every second."""


def conversations(store: Store) -> dict[str, Any]:
    found = ConversationStore(store.database).list(None) if store.exists else []
    return {"conversations": found[:MOST_CONVERSATIONS], "more": len(found) > MOST_CONVERSATIONS}


def conversation(store: Store, id: str, user: str | None, last: int | None) -> dict[str, Any]:
    """The turns up to the one numbered `last`, or the latest. A turn whose run was pruned names no run."""
    table = ConversationStore(store.database) if store.exists else None
    if table is None or (number := table.find(id, user)) is None:
        whose = "without a user" if user is None else f'of the user "{user}"'
        raise ConfigError(f'There is no conversation "{id}" {whose}. It may have been deleted.')
    refresh(store, number)
    turns = table.turns(number)
    earlier = [turn for turn in turns if last is None or turn.number <= last]
    shown = []
    for turn in earlier[-MOST_TURNS:]:
        kept = table.turn_of(turn.run) == (number, turn.number, turn.run)
        # A turn is stored as later turns are to see it, so one that is still running reads as interrupted.
        live = turn.status == "running" and store.live(turn.run)
        shown.append(
            asdict(turn)
            | {
                "run": turn.run if kept else None,
                "status": "waiting" if turn.status == "running" and not live else turn.status,
                "declined": is_declined(turn),
                "goal": display_text(turn.goal),
                "answer": _rendered_answer(turn.answer) if turn.answer and not live else None,
            }
        )
    return {"turns": shown, "earlier": len(earlier) - len(shown), "later": len(turns) - len(earlier)}
