"""Turns what an MCP tool returned into what a model is shown."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from mcp import types

from chargehand.contracts.errors import ChargehandError

_VALUES_COMPARED = 50


def value_of(result: types.CallToolResult) -> Any:
    """A result as text or JSON data. Raises ChargehandError, with the server's text, if the result is an error."""
    data = result.structured_content
    text = "\n".join(filter(None, map(_text, result.content)))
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
