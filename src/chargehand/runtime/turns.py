"""Gives a run its history: from its conversation, from the caller, or from the run that it continues."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from chargehand.contracts.attachments import Goal
from chargehand.contracts.conversations import History, TurnStart
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import RunStarted
from chargehand.contracts.plans import Ref
from chargehand.contracts.policies import Policy
from chargehand.core import State
from chargehand.memory.continuation import PreviousRun
from chargehand.memory.conversation import checked_conversation, earlier_turns
from chargehand.memory.history import checked_history, count_summaries, fitted, supplied_history
from chargehand.runtime.attachments import store_attachments, stored_contents
from chargehand.store import BlobStore, Journal, Store
from chargehand.store.conversations import ConversationStore, TurnRow


def check_turn_options(options: Mapping[str, Any]) -> None:
    given = [f"`{name}`" for name in ("conversation", "history", "continues") if options.get(name) is not None]
    if len(given) > 1:
        raise ConfigError(f"{' and '.join(given)} each say what came before the run. Give only one of them.")
    if options.get("conversation") is not None:
        checked_conversation(options["conversation"])
    if options.get("history") is not None:
        checked_history(options["history"])


async def start_turn(
    store: Store, journal: Journal, first: RunStarted, previous: PreviousRun | None, supplied: object, *, queued: bool
) -> TurnStart | None:
    """The history of a new run, if it has one. A `queued` turn of a conversation only takes its place."""
    origin, policy, values = first.origin, first.policy, journal.values
    if previous is not None:
        history, untrusted = previous.history(goal := values.exact.typed(first.goal, Goal))
        return _turn_start(goal, fitted(history, policy), values, untrusted=untrusted)
    if supplied is not None:
        messages = [replace(each, text=values.redact(each.text)) for each in checked_history(supplied)]
        history = supplied_history(store, messages, policy, team=origin.name, user=origin.user, run=journal.id)
        # Nothing says what the earlier answers were made from, so they are taken to have used all that the team has.
        untrusted = _reads_untrusted(policy) and any(each.role == "assistant" for each in messages)
        return _turn_start(values.exact.typed(first.goal, Goal), history, values, untrusted=untrusted)
    if origin.conversation is None:
        return None
    row = ConversationStore(store.database).add_turn(origin.conversation, origin.user, origin.name, journal.id)
    return None if queued else await _stored_turn(store, row, first.goal, policy, values)


async def queued_turn(store: Store, journal: Journal, state: State) -> TurnStart | None:
    """The history of a turn that was queued and has not been driven yet. None for any other run."""
    if state.origin.conversation is None or state.has_history or state.root.children:
        return None
    row = ConversationStore(store.database).turn_of(journal.id)
    return None if row is None else await _stored_turn(store, row, state.root.packet, state.policy, journal.values)


async def _stored_turn(store: Store, row: TurnRow, packet: Ref, policy: Policy, values: BlobStore) -> TurnStart:
    history, untrusted = await earlier_turns(store, row)
    goal, (files, held) = values.exact.typed(packet, Goal), ConversationStore(store.database).files(row.conversation)
    if files:
        held.redact = values.redact
        own = stored_contents(goal.files, values.exact)
        goal = replace(goal, files=store_attachments(own, stored_contents(files, held.exact), values, policy))
    return _turn_start(goal, fitted(history, policy), values, untrusted=untrusted)


def _turn_start(goal: Goal, history: History, values: BlobStore, *, untrusted: bool) -> TurnStart:
    return TurnStart(values.put(replace(goal, history=values.put(history))), count_summaries(history), untrusted)


def _reads_untrusted(policy: Policy) -> bool:
    return any(each.taints or each.may_read_untrusted for each in policy.workers.values())
