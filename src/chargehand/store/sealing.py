"""Encrypts the values that hold secrets, with a key that is kept outside the journal."""

import hmac
import os
import tempfile
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from secrets import token_hex

from chargehand.contracts.disk import sync
from chargehand.contracts.errors import StoreError
from chargehand.store.database import Database
from chargehand.store.sqlite import Sqlite

KEY_VARIABLE = "CHARGEHAND_SEAL_KEY"
KEY_FILE = "seal.key"
SHORTEST_KEY = 32


class SealKey:
    """Encrypts the values of one store. The key is kept outside the journal, in a file made when first needed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._key = b""

    def seal(self, data: bytes) -> bytes:
        """Encrypts data as one line of ASCII.

        Equal data gives equal lines, since values are compared by their hashes.
        """
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return b64encode(AESSIV(self.derived("values")).encrypt(data, None))

    def unseal(self, line: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        if self._key or os.environ.get(KEY_VARIABLE) or os.path.exists(self._path):
            with suppress(InvalidTag):
                return AESSIV(self.derived("values")).decrypt(b64decode(line), None)
        place = KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else self._path
        raise StoreError(
            f"A value of this run holds a secret, and the key that sealed it is not in {place}. Copy {KEY_FILE} from "
            f"where the run began, or set {KEY_VARIABLE} to its text wherever the store is used."
        )

    def derived(self, purpose: str) -> bytes:
        """A key of 64 bytes for one purpose. It reveals neither the store's key nor the keys for other purposes."""
        self._key = self._key or self._load()
        return hmac.digest(self._key, purpose.encode(), "sha512")

    @cached_property
    def _path(self) -> Path:
        if isinstance(self._database, Sqlite):
            return self._database.path.with_name(KEY_FILE)
        return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "chargehand", KEY_FILE).expanduser()

    def _load(self) -> bytes:
        given = os.environ.get(KEY_VARIABLE)
        try:
            if not given and not self._path.exists():
                _create_key(self._path)
            key = (os.fsencode(given) if given else self._path.read_bytes()).strip()
        except OSError as error:
            raise StoreError(
                f"The key in {self._path} can't be made or read: {error.strerror}. Mend that, or set {KEY_VARIABLE}."
            ) from None
        if len(key) < SHORTEST_KEY:
            raise StoreError(
                f"The key in {KEY_VARIABLE if given else self._path} has fewer than {SHORTEST_KEY} characters. "
                "Make one with `openssl rand -hex 32`."
            )
        return key


def _create_key(path: Path) -> None:
    """Writes a new key and syncs it before use. If processes race, all of them read the first one's key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=KEY_FILE) as file:
        file.write(token_hex(32) + "\n")
        file.flush()
        sync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        sync(folder)
    finally:
        os.close(folder)
