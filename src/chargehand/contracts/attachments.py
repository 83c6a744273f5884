"""Images as users and tools give them, and the files that a run is given with its goal."""

import os
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from chargehand.contracts.messages import Attachment, Passage, image_name
from chargehand.contracts.plans import Packet, Ref

MAX_IMAGES = 20
"""The most images in one tool result, and the most that are attached to one run."""
MAX_IMAGES_BYTES = 10_000_000
"""The most that those images may take together, once they are resized."""


def caption(source: str, page: int | None) -> str:
    """The line that stands for an image in a message's text."""
    return f"[Image: {image_name(source, page)}]"


@dataclass(frozen=True, init=False)
class Image:
    """An image for a model to see: a tool's result, a part of one, or an element of `attach`.

    Args:
        source: The bytes of an image file, or its path.
        name: What the model and citations call it. The default for a path is the file's name.
        page: The page of the document `name` that it shows.
    """

    data: bytes = field(repr=False)
    name: str
    page: int | None

    def __init__(self, source: bytes | str | os.PathLike[str], name: str = "", page: int | None = None) -> None:
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            source, name = path.read_bytes(), name or path.name
        vars(self).update(data=bytes(memoryview(source)), name=name, page=page)

    @property
    def ref(self) -> Ref:
        """The hash under which a run stores these bytes."""
        return f"sha256:{sha256(self.data).hexdigest()}"


@dataclass(frozen=True)
class AttachedFile:
    """A file given with `attach`, as a function worker gets it: its text, and its images as a model would see them."""

    name: str
    text: str = field(repr=False)
    images: tuple[Image, ...]


class Contents(Struct, frozen=True):
    """A file's text and its images with their bytes, and what part of the file is in neither."""

    passages: tuple[Passage, ...] = ()
    images: tuple[Attachment, ...] = ()
    gap: str = ""
    original: bytes = b""
    """The file as it was given, if it is kept."""


class StoredFile(Struct, frozen=True, omit_defaults=True):
    """A file given with `attach`, as a run stores it."""

    name: str
    passages: Ref | None = None
    """Its text, as a list of passages. None if it has only images."""
    images: tuple[Attachment, ...] = ()
    gap: str = ""
    """What part of it is in neither its text nor its images, and why."""
    earlier: bool = False
    """True if it was attached to a run that this run continues."""
    original: Ref | None = None
    """Its sealed bytes. They are kept only for a team whose skills have scripts."""


class Goal(Packet, frozen=True, kw_only=True, omit_defaults=True):
    """A run's own packet. It is a type of its own so that no plan can name stored files."""

    files: tuple[StoredFile, ...] = ()
    history: Ref | None = None
    """What was said before the run, as a `History`."""
