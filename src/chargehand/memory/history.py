"""Builds the history that a run is given, and chooses the messages that have to be summarized."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256

from msgspec.structs import replace

from chargehand.agent.templates import as_text, preview
from chargehand.contracts.attachments import Goal
from chargehand.contracts.conversations import History, HistoryMessage, Turn
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.policies import Policy
from chargehand.core import State
from chargehand.core.merge import with_rejection
from chargehand.core.synthesis import DECLINED
from chargehand.store import BlobStore, Store
from chargehand.store.conversations import ConversationStore

MAX_HISTORY_BYTES = 60_000
MAX_MESSAGES, MAX_SUPPLIED_CHARS = 10_000, 5_000_000
"""The limits on a caller's history."""
_MESSAGE_BYTES = 32
_MAX_CAUSE_CHARS = 500
_ROLES = ("user", "assistant", "system", "developer")
_UNFINISHED = {
    "running": "This request was interrupted, and has not been answered.",
    "waiting": "This request is paused, and has not been carried out in full.",
    "partial": "This request was only partly done.",
    "failed": "This request failed.",
    "cancelled": "This request was cancelled.",
}


def history_of(state: State, values: BlobStore) -> History:
    """A run's own history, with the summaries that it has written."""
    ref = values.typed(state.root.packet, Goal).history
    return History() if ref is None else values.typed(ref, History)


def turn_of(state: State, values: BlobStore, *, number: int = 0, run: str = "", at: float = 0.0) -> Turn:
    """A run as a turn. It has no text that its guardrails have not passed."""
    root = state.root
    cleared = root.guard.goal_cleared or "goal" not in state.worker(root).checks
    output = values.get(root.outcome.output) if root.outcome and not root.end.rolled_back else None
    answer = "" if output in (None, {}) else with_rejection(state, as_text(output))
    if note := _UNFINISHED.get(state.status):
        cause = f" {preview(root.failure.message, _MAX_CAUSE_CHARS)}" if root.failure else ""
        answer = f"{answer}\n\n({note}{cause})".strip()
    goal = values.typed(root.packet, Goal).objective if cleared else ""
    return Turn(number, run, at, state.status, goal, answer, state.tainted and cleared)


def is_declined(turn: Turn) -> bool:
    """Reads the note that `turn_of` ends an answer with, since a turn outlasts its run."""
    return turn.status in _UNFINISHED and turn.answer.endswith(f"({_UNFINISHED[turn.status]} {DECLINED.message})")


def messages_of(turns: Iterable[Turn]) -> tuple[HistoryMessage, ...]:
    return tuple(
        message
        for turn in turns
        if turn.goal
        for message in (
            HistoryMessage("user", turn.goal, turn.number),
            HistoryMessage("assistant", turn.answer, turn.number),
        )
    )


def checked_history(given: object) -> tuple[HistoryMessage, ...]:
    """The `history` option as messages. Instructions in it have only the user's authority. Raises ConfigError."""
    example = '{"role": "user", "content": "Hello"}'
    if not isinstance(given, list | tuple):
        raise ConfigError(f"history must be a list of messages such as {example}, not {repr(given)[:80]}.")
    for index, each in enumerate(given[:MAX_MESSAGES]):
        if not (isinstance(each, Mapping) and each.get("role") in _ROLES and isinstance(each.get("content"), str)):
            raise ConfigError(
                f"history[{index}] must have a role ({', '.join(_ROLES)}) and text as its content, as in {example}."
            )
    if len(given) > MAX_MESSAGES or sum(len(each["content"]) for each in given) > MAX_SUPPLIED_CHARS:
        raise ConfigError(
            f"history can have {MAX_MESSAGES:,} messages and {MAX_SUPPLIED_CHARS:,} characters. "
            "Give fewer, or use `conversation`, which has no limit."
        )
    return tuple(
        HistoryMessage("assistant" if each["role"] == "assistant" else "user", _storable(each["content"]))
        for each in given
        if each["content"].strip()
    )


def supplied_history(
    store: Store, messages: Sequence[HistoryMessage], policy: Policy, *, team: str, user: str | None, run: str
) -> History:
    """A caller's history. Where an earlier run of the team and user has summarized its start, that summary is used."""
    history = History(tuple(messages), source="caller")
    if not _overflows(history, policy):
        return fitted(history, policy)
    table, hasher, keys = ConversationStore(store.database), sha256(repr((team, user)).encode()), []
    for each in messages:
        hasher.update(repr((each.role, each.text)).encode())
        keys.append(hasher.hexdigest()[:32])
    runs, start = table.summary_runs(keys), 0
    for index in (index for index in reversed(range(len(keys))) if keys[index] in runs):
        if summary := _finished_summary(store, runs[keys[index]], keys[index]):
            history, start = History(tuple(messages[index + 1 :]), summary, source="caller"), index + 1
            break
    history = fitted(history, policy)
    if count_summaries(history):
        history = replace(
            history, key=keys[max(start, len(keys) - sum(not each.batch for each in history.messages)) - 1]
        )
        table.note_summary(history.key, run)
    return history


def fitted(history: History, policy: Policy) -> History:
    """The history with its oldest messages put in batches for the summary, if it is too long for the run's models.

    Only a third of the room is left full, so that many turns pass before the next summary.
    """
    room = _room(policy)
    messages = tuple(replace(each, batch=0) for each in history.messages)
    history = replace(history, messages=messages, summary_bytes=room // 4, covered=(), key="")
    if not _overflows(history, policy):
        return history
    cut, size = len(messages), 0
    for index in reversed(range(len(messages))):
        if (size := size + _size(messages[index])) > room // 3:
            break
        cut = index if messages[index].role == "user" else cut
    if not policy.models:
        return replace(history, messages=messages[cut:], summary="Earlier messages are left out.")
    batches, batch, size = [], 1, 0
    for piece in (piece for each in messages[:cut] for piece in _pieces(each, room)):
        if size and size + _size(piece) > room:
            batch, size = batch + 1, 0
        batches.append(replace(piece, batch=batch))
        size += _size(piece)
    return replace(history, messages=(*batches, *messages[cut:]))


def count_summaries(history: History) -> int:
    return len({each.batch for each in history.messages if each.batch})


def _finished_summary(store: Store, run: str, key: str) -> str:
    try:
        journal = store.open(run)
    except ConfigError:
        return ""
    history = history_of(journal.load(), journal.values)
    return history.summary if history.key == key and not count_summaries(history) else ""


def _room(policy: Policy) -> int:
    """The bytes that a history may take. One for each token of the smallest context fills a quarter to a third."""
    return min([MAX_HISTORY_BYTES, *(profile.context_tokens for profile in policy.models.values())])


def _overflows(history: History, policy: Policy) -> bool:
    return len(history.summary.encode()) + sum(map(_size, history.messages)) > _room(policy)


def _size(message: HistoryMessage) -> int:
    return len(message.text.encode()) + _MESSAGE_BYTES


def _pieces(message: HistoryMessage, room: int) -> Iterator[HistoryMessage]:
    """A message that is too long for one call, in parts. They overlap, so that no word is only seen cut in two."""
    data, overlap = message.text.encode(), room // 20
    for start in range(0, max(1, len(data) - overlap), room - overlap):
        yield replace(message, text=data[start : start + room].decode(errors="ignore"))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
