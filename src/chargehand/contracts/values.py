"""References to stored values, which is all that the core ever sees of them."""

from hashlib import sha256

from msgspec import Struct

Ref = str
"""A short value's own JSON text, or `sha256:` and the hash under which the store keeps a long one."""


class Bundle(Struct, frozen=True, omit_defaults=True):
    """Several values read as one: a mapping if it has keys, and a list otherwise."""

    values: "tuple[Ref | Bundle | None, ...]"
    keys: tuple[str, ...] | None = None


Value = Ref | Bundle | None


def digest(*parts: object) -> str:
    """A short name for some strings and numbers, equal wherever they are equal."""
    return sha256(repr(parts).encode()).hexdigest()[:32]
