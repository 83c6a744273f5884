"""`Conversations`: lists, reads and deletes stored conversations."""

from collections.abc import Sequence

from chargehand.contracts.conversations import ConversationInfo, Turn
from chargehand.contracts.errors import ConfigError
from chargehand.memory.conversation import checked_conversation, refresh
from chargehand.spec.fields import checked_user
from chargehand.store import Store
from chargehand.store.conversations import ConversationStore
from chargehand.store.database import StoreLocation
from chargehand.store.folder import clear_cache
from chargehand.store.lease import RunBusy
from chargehand.store.tool_library import LibraryStore


class Conversations:
    """The conversations of one store. Each is named by its id and its user together."""

    def __init__(self, store: StoreLocation = None) -> None:
        self._store = store

    def list(self, user: str | None = None) -> Sequence[ConversationInfo]:
        """This user's conversations or, with no user, everyone's. The most recently used comes first."""
        with Store(self._store) as store:
            return ConversationStore(store.database).list(checked_user(user)) if store.exists else []

    def turns(self, id: str, *, user: str | None = None) -> Sequence[Turn]:
        """Every turn word for word, the oldest first, even if it has been summarized or its run pruned."""
        with Store(self._store) as store:
            refresh(store, conversation := _find(store, id, user))
            return ConversationStore(store.database).turns(conversation)

    def delete(self, id: str, *, user: str | None = None) -> Sequence[str]:
        """Deletes a conversation with its runs, their forks and follow-ups, and the memories and tools that they left.

        Returns the ids of the runs. Raises RunBusy while one of them is live.
        """
        from chargehand.team.patches import remove_records

        with Store(self._store) as store:
            refresh(store, conversation := _find(store, id, user))
            table = ConversationStore(store.database)
            candidates, numbers = table.runs(conversation, id)
            runs = []
            for run in candidates:
                origin = (journal := store.open(run, kept=False)).load().origin
                if (origin.conversation, origin.user) == (id, user):
                    runs.append(run)
                    numbers.add(journal.run)
            if live := store.database.leased(runs):
                raise RunBusy(
                    f'Run "{min(live)}" of the conversation is live, so nothing was deleted. Cancel it first.'
                )
            for run in runs:
                store.remove(run)
                remove_records(store, run)
            LibraryStore(store.database).delete_made_by(numbers)
            store.memories.delete(store.memories.left_by(numbers))
            if not table.delete(conversation, id, user):
                raise RunBusy(f'A new turn of the conversation "{id}" has begun. Delete it again when that has ended.')
            clear_cache(store.cache)
            store.database.erase()
        return runs


def _find(store: Store, id: str, user: str | None) -> int:
    id, user = checked_conversation(id), checked_user(user)
    if store.exists and (found := ConversationStore(store.database).find(id, user)) is not None:
        return found
    whose = "without a user" if user is None else f'of the user "{user}"'
    raise ConfigError(f'There is no conversation "{id}" {whose}. Check its id and its user.')
