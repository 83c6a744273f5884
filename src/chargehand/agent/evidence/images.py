"""Citing an image. Code can check that the model was shown the image, but not that the image shows what it says."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from chargehand.agent.evidence.quotes import check_quotes
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.attachments import caption
from chargehand.contracts.messages import Passage, image_name

_SOURCE_KEYS = ("image", "file", "path", "source")


def check_evidence(cited: Sequence[Any], seen: Sequence[Passage], folder: Path | None = None) -> list[Passage]:
    """As `check_quotes`, but a quote that is in no text may rest on an image in `seen` that it names.

    It need not name the image if that is all that the model was shown, apart from its task. The name is taken out of
    the quote, in place.
    """
    images = list({each.label: each for each in seen if _is_caption(each)}.values())
    if not images:
        return check_quotes(cited, seen, folder)
    only = images[0] if len(images) == 1 and all(_is_caption(each) or each.source[:1] == "(" for each in seen) else None
    texts = [each for each in seen if not _is_caption(each)]
    found: list[Passage] = []
    wrong = []
    for each in cited:
        claim = each if isinstance(each, dict) else {"quote": each}
        image, words = _named(claim, images)
        try:
            checked = check_quotes([claim | {"quote": words} if image else each], texts, folder)
        except InvalidValue:
            checked = []
        if image and not any((place.source, place.page) == (image.source, image.page) for place in checked):
            checked = []
        if not checked and (image := image or only) and isinstance(words, str):
            checked = [replace(image, text=words or image.text)]
        if image and checked and words:
            claim["quote"] = words
        found += checked
        if not checked:
            wrong.append(each)
    try:
        check_quotes(wrong, texts, folder)
    except InvalidValue as error:
        names = ", ".join(f"[{image_name(each.source, each.page)}]" for each in images[-6:])
        raise InvalidValue(f"{error}\nA quote from an image must start with its name: {names}", error.kind) from None
    return list(dict.fromkeys(found))


def as_evidence(passage: Passage) -> Passage:
    """A cited caption loses its text, so that a later task, which is not shown the image, can't add claims to it."""
    return replace(passage, text="(the whole image)") if _is_caption(passage) else passage


def _is_caption(passage: Passage) -> bool:
    return bool(passage.image) and passage.text == caption(passage.source, passage.page)


def _named(claim: dict[str, Any], images: Sequence[Passage]) -> tuple[Passage | None, Any]:
    """The image that a claim names, in its quote or beside it, and the quote without that name."""
    quote = claim.get("quote")
    if not isinstance(quote, str):
        return None, quote
    for image in images:
        name = image_name(image.source, image.page)
        if quote in (name, image.label):
            return image, ""
        for prefix in (f"[{name}]", image.text, f"[{image.label}]"):
            if quote.startswith(prefix):
                return image, quote.removeprefix(prefix).lstrip(" :")
        given = [claim.get(key) for key in _SOURCE_KEYS]
        if name in given or (image.source in given and claim.get("page") == image.page):
            return image, quote
    return None, quote
