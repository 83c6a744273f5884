"""The supervisor's end of a socket to the pool, which never blocks the loop."""

import asyncio
import socket
from collections import deque

from chargehand.process import logs
from chargehand.process.protocol import HEADER, Bytes, MessageKind

Message = tuple[int, int, Bytes]

_CHUNK = 1 << 16


class Channel:
    """Sends without waiting, and keeps what arrives until it is asked for."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[memoryview, socket.socket | None]] = deque()
        self._partial = bytearray()
        self._inbox: asyncio.Queue[Message | None] = asyncio.Queue()
        self._stalled = False
        self.closed = False
        self._loop.add_reader(sock.fileno(), self._read)

    def send(self, kind: MessageKind, number: int = 0, body: Bytes = b"", attach: socket.socket | None = None) -> None:
        """What can't be delivered is dropped: `receive` reports the other end's death."""
        if self.closed:
            return
        header = HEADER.pack(kind, number, len(body))
        if len(body) < _CHUNK:
            self._unsent.append((memoryview(header + body), attach))
        else:
            self._unsent += [(memoryview(header), attach), (memoryview(body), None)]
        if not self._stalled:
            self._write()

    async def receive(self) -> Message | None:
        """The next message, or None once the link has closed and all have been read."""
        return None if self.closed and self._inbox.empty() else await self._inbox.get()

    def drain(self) -> None:
        """Takes in the last words of a process that has died, then closes."""
        while not self.closed and self._read():
            pass
        self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._unsent.clear()
        self._inbox.put_nowait(None)

    def _write(self) -> None:
        while self._unsent:
            data, attach = self._unsent.popleft()
            try:
                if attach is None:
                    count = self._socket.send(data)
                else:
                    count = socket.send_fds(self._socket, [data], [attach.fileno()])
            except BlockingIOError:
                self._unsent.appendleft((data, attach))
                break
            except OSError:
                self.drain()
                return
            if count < len(data):
                self._unsent.appendleft((data[count:], None))
                break
        if self._unsent and not self._stalled:
            self._loop.add_writer(self._socket.fileno(), self._write)
        elif self._stalled and not self._unsent:
            self._loop.remove_writer(self._socket.fileno())
        self._stalled = bool(self._unsent)

    def _read(self) -> bool:
        try:
            data = self._socket.recv(_CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            return False
        self._partial += data
        while len(self._partial) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self._partial)
            if len(self._partial) < (end := HEADER.size + size):
                break
            # The body keeps the buffer, so that a large one is not copied.
            whole, self._partial = self._partial, self._partial[end:]
            body = memoryview(whole)[HEADER.size : end]
            if kind == MessageKind.LOG:
                logs.deliver(body)
            else:
                self._inbox.put_nowait((kind, number, body))
        return True
