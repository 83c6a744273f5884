"""Reads the key and the TLS settings for Temporal, and says which of them a failed connection points to.

The variables are those of Temporal's own command.
"""

import os
import re
import ssl
from pathlib import Path

from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from chargehand.contracts.errors import ConfigError
from chargehand.steps.packets import read_flag

KEY, TLS, NAME = "TEMPORAL_API_KEY", "TEMPORAL_TLS", "TEMPORAL_TLS_SERVER_NAME"
AUTHORITY, CERT, CERT_KEY = (f"{TLS}_{each}_PATH" for each in ("SERVER_CA_CERT", "CLIENT_CERT", "CLIENT_KEY"))

# The SDK's errors are dumps of Rust values, so they are told apart by the names in them.
_TLS_FAULTS = {
    "NotValidForName": f"Its certificate is for another name. Check the host, or set {NAME}.",
    "Expired|NotValidYet": "Its certificate has expired, or is not valid yet.",
    "InvalidCertificate": f"Its certificate is not from an authority that is trusted here. Check {AUTHORITY}.",
    "InvalidMessage|handshake eof": f"It doesn't speak TLS. To connect in the clear, set {TLS}=0.",
}
_BROKEN = re.compile(r"Alert|h2 protocol|GoAway|FRAME_SIZE|BrokenPipe|ConnectionReset|Canceled|UnexpectedEof|\bIo\b")


def api_key() -> str | None:
    key = _setting(KEY)
    if key and not re.fullmatch(r"[!-~]+", key):
        raise ConfigError(f"{KEY} has a space, or a character that can't be sent in a header.")
    return key


def tls_settings() -> TLSConfig | None:
    """A key is sent in the clear only where TLS is turned off."""
    flag, implied = _setting(TLS), any(map(_setting, (KEY, NAME, AUTHORITY, CERT, CERT_KEY)))
    if not (read_flag(TLS, {"1": "on", "0": "off"}.get(flag, flag)) if flag else implied):
        return None
    authority, cert, key = map(_read, (AUTHORITY, CERT, CERT_KEY))
    if (cert is None) != (key is None):
        raise ConfigError(f"Set both {CERT} and {CERT_KEY}, or neither.")
    _check_files()
    return TLSConfig(server_root_ca_cert=authority, domain=_setting(NAME), client_cert=cert, client_private_key=key)


def cause_of(error: Exception, *, tls: bool | None = None) -> str:
    """`tls` is left out for a connection that has worked, whose settings are not in doubt."""
    text = str(error).replace(key, "[redacted]") if (key := _setting(KEY)) else str(error)
    quoted = re.findall(r'message: "([^"]+)"', text)
    said = " ".join((quoted[-1] if quoted else text)[:300].split()).removesuffix(".") + "."
    denied = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
    if re.search("code: (Unauthenticated|PermissionDenied)", text) or (
        isinstance(error, RPCError) and error.status in denied
    ):
        return f"{said} Check {KEY}."
    for names, cause in _TLS_FAULTS.items():
        if re.search(names, text):
            return cause
    if not _BROKEN.search(text):
        return said
    if tls is None:
        return "It broke the connection off."
    if tls:
        return f"It broke the connection off. If it asks for a client's certificate, check {CERT}."
    return f"It broke the connection off. Is it Temporal's gRPC port, and does it need {TLS}=1?"


def _setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _path(name: str) -> Path | None:
    return Path(path).expanduser() if (path := _setting(name)) else None


def _read(name: str) -> bytes | None:
    try:
        return path.read_bytes() if (path := _path(name)) else None
    except OSError as error:
        raise ConfigError(f"The file that {name} names can't be read: {error.strerror}.") from None


def _check_files() -> None:
    """The SDK passes over what it can't read, and fails later with no word of it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in (AUTHORITY, CERT):
        try:
            if path := _path(name):
                context.load_verify_locations(path)
        except ssl.SSLError:
            raise ConfigError(f"The file that {name} names has no certificate in PEM.") from None
    try:
        if cert := _path(CERT):
            context.load_cert_chain(cert, _path(CERT_KEY), password="")
    except ssl.SSLError:
        raise ConfigError(f"{CERT_KEY} must name the client's key, in PEM and unencrypted.") from None
