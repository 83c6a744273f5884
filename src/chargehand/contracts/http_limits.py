"""Size limits on the bodies of HTTP responses, so that no server decides how much memory and time a call takes."""

from collections.abc import AsyncIterable

from chargehand.contracts.messages import ModelError

MOST_ERROR_BYTES = 65_536
MOST_REPLY_BYTES = 128 * 2**20


async def read_error(chunks: AsyncIterable[bytes]) -> str:
    """The start of an error's body. The rest is never read, so the caller must close the response."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MOST_ERROR_BYTES:
            break
    return body[:MOST_ERROR_BYTES].decode(errors="replace")


def check_reply_size(size: int) -> None:
    if size > MOST_REPLY_BYTES:
        raise ModelError("bad_reply", f"The reply is over {MOST_REPLY_BYTES >> 20} MB, far past the output limit.")
