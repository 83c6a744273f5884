"""A TLS proxy on loopback in front of the test server, which asks for an API key as a hosted Temporal does."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

# HTTP/2 sends a header in Huffman code. These are the codes, from RFC 7541, of all that a key here may hold.
_CODES = {letter: f"{number:05b}" for number, letter in enumerate("012aceiost")}
_CODES |= {"B": "1011101", "r": "101100", " ": "010100"}
_PREFACE, _HEADERS, _SETTINGS = 24, 1, 4


def certify(folder, name):
    """A throwaway certificate for loopback and for `name`, which is its own authority. Returns it and its key."""
    public, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:127.0.0.1,DNS:{name}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE", "-keyout", key, "-out", public]
    subprocess.run(command, check=True, capture_output=True)
    return public, key


@contextmanager
def gateway(upstream, certificate, *, key=None, client=None, echoed=None):
    """Yields its port. With `client`, it wants that certificate. Its refusal repeats the wrong key `echoed`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    context.set_alpn_protocols(["h2"])
    if client:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(client)

    async def serve(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            seen, stream = await _first_request(reader)
            if key and _huffman(f"Bearer {key}") not in seen:
                repeats = echoed and _huffman(f"Bearer {echoed}") in seen
                writer.write(_unauthenticated(stream, f"No such key: {echoed}" if repeats else "No key"))
                await reader.read()
            else:
                answers, requests = await asyncio.open_connection("127.0.0.1", upstream)
                requests.write(seen)
                await asyncio.gather(_pipe(reader, requests), _pipe(answers, writer))
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
            started.append((server.sockets[0].getsockname()[1], asyncio.get_running_loop(), over := asyncio.Event()))
            ready.set()
            await over.wait()
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    started, ready = [], threading.Event()
    threading.Thread(target=lambda: asyncio.run(main()), daemon=True).start()
    assert ready.wait(30)
    [(port, loop, over)] = started
    try:
        yield port
    finally:
        loop.call_soon_threadsafe(over.set)


async def _first_request(reader):
    seen = await reader.readexactly(_PREFACE)
    while True:
        head = await reader.readexactly(9)
        seen += head + await reader.readexactly(int.from_bytes(head[:3]))
        if head[3] == _HEADERS:
            return seen, head[5:]


async def _pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()


def _huffman(text):
    bits = "".join(_CODES[letter] for letter in text)
    bits += "1" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _unauthenticated(stream, message):
    fields = {":status": "200", "content-type": "application/grpc", "grpc-status": "16", "grpc-message": message}
    body = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items()).encode()
    return bytes([0, 0, 0, _SETTINGS, 0, 0, 0, 0, 0]) + len(body).to_bytes(3) + bytes([_HEADERS, 5]) + stream + body
