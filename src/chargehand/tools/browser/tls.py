"""What the proxy needs to find a server that takes WebSockets inside HTTP/2 (RFC 8441), and to stand in for it.

There, a socket shares an encrypted connection with the page's requests, so its messages can't be told from them.
"""

import asyncio
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from tempfile import NamedTemporaryFile

import httpx2
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\x00\x00\x00\x04" + bytes(5)
"""With an empty SETTINGS frame."""
_ENABLE_CONNECT_PROTOCOL = b"\x00\x08\x00\x00\x00\x01"


@cache
def own_certificate() -> tuple[ssl.SSLContext, str]:
    """A server context with a key that only this process has, and the key's hash, by which Chromium trusts it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=chargehand")
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    certificate = builder.not_valid_before(now).not_valid_after(now + timedelta(days=365)).sign(key, SHA256())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with NamedTemporaryFile() as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(certificate.public_bytes(Encoding.PEM))
        file.flush()
        context.load_cert_chain(file.name)
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return context, b64encode(sha256(public).digest()).decode()


async def multiplexes_sockets(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> bool:
    """Reads a server's HTTP/2 settings on a new connection. No request is sent, so its certificate is not checked."""
    context = httpx2.create_ssl_context(verify=False)
    context.set_alpn_protocols(["h2", "http/1.1"])
    await writer.start_tls(context, server_hostname=host)
    if writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
        return False
    writer.write(_PREFACE)
    settings = await reader.readexactly(int.from_bytes((await reader.readexactly(9))[:3]))
    return any(settings[at : at + 6] == _ENABLE_CONNECT_PROTOCOL for at in range(0, len(settings), 6))
