"""The keys of a case, and the other names that data sets have for them."""

from collections.abc import Iterable

CHECKS = ("status", "exact", "contains", "regex", "fields", "cites", "judge")
"""The built-in scorers. A case's key of the same name says what each looks for."""
KEYS = ("id", "goal", "inputs", "files", "expected", *CHECKS)
_OTHER_NAMES = {
    **dict.fromkeys(("question", "prompt", "input"), "goal"),
    **dict.fromkeys(("answer", "target", "expected_output", "expected_answer"), "expected"),
}


def key_of(spelled: str, beside: Iterable[str] = ()) -> str:
    """Another name stands for a key only where the key itself is not `beside` it."""
    name = _plain(spelled)
    if name in _OTHER_NAMES and _OTHER_NAMES[name] not in map(_plain, beside):
        return _OTHER_NAMES[name]
    return name if name in KEYS else spelled.strip()


def _plain(spelled: str) -> str:
    return "_".join(spelled.lower().split())
