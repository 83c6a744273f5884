"""Chooses which of llama.cpp's caches of tokens a call goes to."""

from chargehand.contracts.messages import ModelRequest

SLOTS = 4
_REMEMBERED = 256


class Slots:
    """Each system prompt keeps a slot, and so does each shared part that takes turns with another under one.

    A shared part that is new takes over its system prompt's slot, since in another it would have to read that prompt
    again. If it comes back after losing the slot, it gets the one that has been idle longest.
    """

    def __init__(self) -> None:
        self._held: dict[int, tuple[int, int] | None] = dict.fromkeys(range(SLOTS))
        """The hashes of each slot's system prompt and shared part, idlest first."""
        self._seen: dict[tuple[int, int], None] = {}

    def choose(self, system: str, request: ModelRequest) -> int:
        marked = (message for message in request.messages if message.shared > 0 and message.role != "system")
        shared = "".join(message.content[: message.shared] for message in marked)
        key = hash(system), hash(shared)
        fitting = [slot for slot, held in self._held.items() if held == key]
        if not (fitting or (shared and key in self._seen)):
            fitting = [slot for slot, held in self._held.items() if held and held[0] == key[0]]
        slot = next(iter(fitting or self._held))
        del self._held[slot]
        self._held[slot] = key
        self._seen[key] = None
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return slot
