"""Reads a reply's bytes, as server-sent events or as plain JSON, and checks that it ended properly."""

import asyncio
import json
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import ClientError, StreamReader

from chargehand.contracts.bodies import check_reply_size
from chargehand.contracts.messages import ModelError
from chargehand.models.chat.reply import Completion
from chargehand.models.connection import Watch
from chargehand.models.failures import classify, unfinished_stream

_DRAIN_SECONDS = 0.25


async def read(body: StreamReader, completion: Completion, watch: Watch) -> None:
    # Servers mislabel their replies, so the first byte decides what this is.
    head = b""
    while piece := await body.readany():
        if head := piece.removeprefix(b"\xef\xbb\xbf").lstrip():
            break
    if head.startswith(b"<"):
        raise ModelError("bad_request", "The server answered with a web page. Check the base URL; most end in /v1.")
    if head.startswith((b"{", b"[")):
        await _read_whole(head, body, completion)
    else:
        await _read_events(head, body, completion, watch)
        # A gateway closes with [DONE] even when the stream that it was passing on has broken.
        if not completion.reason:
            raise unfinished_stream()


async def _read_whole(head: bytes, body: StreamReader, completion: Completion) -> None:
    data = bytearray(head)
    while piece := await body.readany():
        data += piece
        check_reply_size(len(data))
    whole = _decode(bytes(data))
    if not isinstance(whole, dict) or not whole.get("choices"):
        raise classify(200, whole)
    completion.add(whole)


async def _read_events(head: bytes, body: StreamReader, completion: Completion, watch: Watch) -> None:
    piece = head
    rest = bytearray()
    size = 0
    while piece:
        check_reply_size(size := size + len(piece))
        *lines, last = piece.split(b"\n")
        if lines:
            lines[0] = bytes(rest) + lines[0]
            rest.clear()
        rest += last
        if _take(lines, completion, watch):
            if not body.is_eof():
                await _drain(body)
            return
        try:
            piece = await body.readany()
        except ClientError:
            # Once the model has finished, all that can be lost is the usage.
            if not completion.reason:
                raise
            return
    with suppress(ValueError):
        _take([bytes(rest)], completion, watch)


async def _drain(body: StreamReader) -> None:
    """Only a reply that has come to its end leaves the connection fit for the next call."""
    with suppress(TimeoutError, ClientError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while await body.readany():
                pass


def _take(lines: list[bytes], completion: Completion, watch: Watch) -> bool:
    """Returns whether the closing event was among the lines."""
    written = 0
    for line in lines:
        if line.startswith(b"data:"):
            data = line[5:].strip()
            if data == b"[DONE]":
                watch.wrote(written)
                return True
            if data:
                written += completion.add(_decode(data))
        elif line.startswith(b"error:"):
            raise classify(200, line[6:].decode(errors="replace"))
    watch.wrote(written)
    return False


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        # Slower, but it takes half of a surrogate pair, and bytes that are not UTF-8.
        return json.loads(data.decode(errors="replace"))
