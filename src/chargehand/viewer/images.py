"""The images of a run, as the page lists and loads them. They come from the journal, never from a file or a host."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.messages import Attachment
from chargehand.store import BlobStore

_MEDIA_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg"}


def image_list(images: Iterable[Attachment]) -> list[dict[str, Any]]:
    return [{"ref": each.ref, "name": each.name, "width": each.width, "height": each.height} for each in images]


def image_data(values: BlobStore, ref: str) -> dict[str, str]:
    """One image as a `data:` URL, since an `img` element can't send the token. No other value can be read this way."""
    with suppress(StoreError):
        body = values.binary(ref)
        for start, media_type in _MEDIA_TYPES.items():
            if body.startswith(start):
                return {"url": f"data:{media_type};base64,{b64encode(body).decode()}"}
    raise ConfigError("The store has no such image for this run.")
