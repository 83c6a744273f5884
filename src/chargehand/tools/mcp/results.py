"""Turns what an MCP tool returned into what a model is shown."""

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from mcp import types

from chargehand.contracts.attachments import Image
from chargehand.contracts.errors import ChargehandError
from chargehand.workspace.images import is_image, is_pdf

_VALUES_COMPARED = 50
_LONGEST_NAME = 200


def value_of(result: types.CallToolResult) -> Any:
    """A result as text or JSON data, or a list of that and its images and PDFs.

    Raises ChargehandError, with the server's text, if the result is an error.
    """
    images = [None if result.is_error else _image(block) for block in result.content]
    value = _value(result, [block for block, image in zip(result.content, images, strict=True) if image is None])
    found = [image for image in images if image]
    return [*([value] if value != "" else []), *found] if found else value


def data_of(result: types.CallToolResult) -> Any:
    """A result for code, which needs the same type every time: its structured content, or else its text or JSON."""
    text = _value(result, result.content)
    if (data := result.structured_content) is not None:
        # Structured content is an object, so the SDKs put any other value under this key.
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    if isinstance(text, str) and text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _image(block: types.ContentBlock) -> Image | None:
    if isinstance(block, types.ImageContent):
        name, encoded = "", block.data
    elif isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.BlobResourceContents):
        name, encoded = str(block.resource.uri), block.resource.blob
    else:
        return None
    try:
        data = b64decode(encoded)
    except ValueError:
        return None
    return Image(data, name if len(name) <= _LONGEST_NAME else "") if is_image(data) or is_pdf(data) else None


def _value(result: types.CallToolResult, blocks: list[types.ContentBlock]) -> Any:
    # A server may repeat its images in the data, as base64.
    data = result.structured_content
    if data is not None and len(blocks) < len(result.content):
        data = _without_files(data)
    text = "\n".join(filter(None, map(_text, blocks)))
    if data is not None and not _repeats(text, data):
        text = "\n\n".join(filter(None, (text, json.dumps(data, ensure_ascii=False))))
    text = text.encode(errors="replace").decode()
    if result.is_error:
        raise ChargehandError(text or "The tool failed, and gave no reason.")
    # A quote from data is matched against its strings, which JSON text spells with escapes.
    if "\\" in text and text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Link: {' | '.join(filter(None, (block.name, str(block.uri), block.description)))}]"
    if not isinstance(block, types.EmbeddedResource):
        return _left_out(block.type, block.mime_type, block.data)
    if isinstance(resource := block.resource, types.TextResourceContents):
        return f"[Resource: {resource.uri}]\n{resource.text}"
    return _left_out(str(resource.uri), resource.mime_type, resource.blob)


def _without_files(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_files(each) for key, each in data.items()}
    if isinstance(data, list):
        return list(map(_without_files, data))
    if isinstance(data, str):
        with suppress(ValueError):
            start = b64decode(data[:100].rpartition("base64,")[2][:32], validate=True)
            return "(the file)" if is_image(start) or is_pdf(start) else data
    return data


def _left_out(what: str, kind: str | None, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[Not shown, as it is not text: {what}, {kind or 'of unknown type'}, {size:,} bytes]"


def _repeats(text: str, data: Any) -> bool:
    """Whether the text already says all that the data does. Most servers send both, but some only summarise in text."""
    values = islice(_values(data), _VALUES_COMPARED)
    return bool(text) and all(any(form in text for form in _forms(each)) for each in values)


def _forms(value: Any) -> Iterator[str]:
    yield str(value)
    for ascii in (False, True):
        yield json.dumps(value, ensure_ascii=ascii).removeprefix('"').removesuffix('"')


def _values(data: Any) -> Iterator[Any]:
    stack = [data]
    while stack:
        if isinstance(each := stack.pop(), dict | list):
            stack.extend(each.values() if isinstance(each, dict) else each)
        elif each is not None:
            yield each
