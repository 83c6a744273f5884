"""What a person leaves in a run's inbox, for whichever process drives the run to act on."""

from typing import Any, Literal

from msgspec import Struct


class Word(Struct, frozen=True, omit_defaults=True):
    kind: Literal["approve", "deny", "answer", "steer", "cancel", "retry", "rollback", "fork", "undone"]
    """`undone` comes from the run `by`, which has undone the deed whose id is `value`."""
    by: str = ""
    request: str = ""
    value: Any = None
    note: str = ""
    tasks: tuple[str, ...] = ()
    at: float = 0.0
    for_run: bool = False
    """With an approval: untrusted text is no reason to ask about that tool again in this run."""
