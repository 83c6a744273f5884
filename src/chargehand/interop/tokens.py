"""Finds the bearer token that callers must send."""

import os
import re

from chargehand.contracts.errors import ConfigError
from chargehand.store.secrets import Redactor, keep_secret
from chargehand.tools.decoding import decode

VARIABLE = "CHARGEHAND_SERVE_TOKEN"
SHORTEST, LONGEST = 16, 1000


def given_token(path: str | None) -> str | None:
    """The file's or else the variable's, which is then removed, so that no worker inherits it."""
    text, source = os.environ.pop(VARIABLE, None), VARIABLE
    if path is not None:
        try:
            with open(os.path.expanduser(path), "rb") as file:
                text, source = decode(file.read(8 * LONGEST)), path
        except (OSError, ValueError) as error:
            raise ConfigError(f"Can't read the token in {path}: {getattr(error, 'strerror', error)}.") from None
    if text is None:
        return None
    advice = "Make one with `openssl rand -hex 32`."
    if not re.fullmatch(rf"[!-~]{{{SHORTEST},{LONGEST}}}", token := text.strip()):
        raise ConfigError(f"The token in {source} must be {SHORTEST} to {LONGEST} visible ASCII characters. {advice}")
    hide(token)
    if Redactor()(token) == token:
        raise ConfigError(f"The token in {source} looks like a number or a path, so it can't be redacted. {advice}")
    return token


def hide(token: str) -> str:
    """Keeps it out of whatever this process records."""
    keep_secret([token], "the server's token")
    return token
