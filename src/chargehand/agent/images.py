"""Decides which of a transcript's images a model is shown, and what it is told of each."""

from collections.abc import Sequence

from msgspec.structs import replace

from chargehand.contracts.attachments import MAX_IMAGES, caption
from chargehand.contracts.messages import Attachment, Message, Passage
from chargehand.models.vision import token_bound
from chargehand.store import BlobStore

MAX_REQUEST_BYTES = 14_000_000
"""In base64 this is just under the 20 MB that Gemini takes in one request."""
_CAPTION_BYTES = 250
_CITING = 'To give an image as evidence, start the quote with its name in brackets: "[{}] what it shows".'
_BLIND = "[Not shown: {}. This model can't see images. If the task needs what it shows, say that you can't do it.]"
_TOO_MANY = "[Not shown: {}. This model takes only {} images at a time. If the task needs this one, say so.]"
_CROWDED = "[Not shown, to make room for newer images: {}. To see it, call {} with handle {}.]"


class ImageView:
    """The images of one request. The prompt's own are always shown, and of the results' the newest that fit."""

    def __init__(
        self,
        values: BlobStore,
        stored: Sequence[Message],
        aside: Sequence[bool],
        *,
        sees: bool,
        cites: bool,
        limit: int | None = None,
    ) -> None:
        """`stored` is the transcript, and `aside` says of each message whether it was set aside.

        `limit` is the most images that the model's server takes in one request.
        """
        self._values, self._sees, self._cites = values, sees, cites
        self._shown: set[tuple[int, int]] = set()
        self.crowded = False
        """True if an image is left out only for lack of room."""
        places = [
            (at, index) for at, each in enumerate(stored) if not aside[at] for index in range(len(each.attachments))
        ]
        count, room = MAX_IMAGES, MAX_REQUEST_BYTES
        self._limit = limit
        self._excess: set[tuple[int, int]] = set()
        """The images that would not fit even if their result were the newest."""
        if limit is not None:
            own = [place for place in places if stored[place[0]].role == "user"]
            count = min(count, max(0, limit - len(own)))
            self._excess = {*own[limit:], *(place for place in places if place not in own and place[1] >= count)}
            places = [place for place in places if place not in self._excess]
        for at, index in sorted(places if sees else (), key=lambda place: (stored[place[0]].role != "user", -place[0])):
            size, is_result = len(values.binary(stored[at].attachments[index].ref)), stored[at].role != "user"
            if is_result and (self.crowded or size > room or not count):
                self.crowded = True
                break
            self._shown.add((at, index))
            count, room = count - is_result, room - size

    def show(self, message: Message, handle: int, pager: str, sentences: list[Passage] | None) -> Message:
        """The message with its images' bytes, and a line for each. With `sentences`, each is numbered as one."""
        if not message.attachments:
            return message
        lines, passages, shown = [], [], []
        for index, image in enumerate(message.attachments):
            if not self._sees:
                if not image.transcribed:
                    lines.append(_BLIND.format(image.name))
                continue
            if (handle, index) in self._excess:
                lines.append(_TOO_MANY.format(image.name, self._limit))
                continue
            # An image that has made room keeps its number and its passage, so that earlier citations still hold.
            passages.append(Passage(image.source, caption(image.source, image.page), page=image.page, image=image.ref))
            if sentences is not None:
                sentences.append(passages[-1])
            if (handle, index) not in self._shown:
                lines.append(_CROWDED.format(image.name, pager, handle))
                continue
            shown.append(replace(image, data=self._values.binary(image.ref)))
            if sentences:
                lines.append(f"({len(sentences)}) {passages[-1].text}")
            elif passages[-1].text not in message.content:
                lines.append(passages[-1].text)
        if shown and "[Not read:" in message.content:
            lines.append("What the text marks as not read is in the images.")
        if shown and self._cites and sentences is None:
            lines.append(_CITING.format(shown[0].name))
        content = "\n".join(filter(None, (message.content, *lines)))
        return replace(message, content=content, passages=(*message.passages, *passages), attachments=tuple(shown))


def images_size(images: Sequence[Attachment], model: str, *, sees: bool = True) -> int:
    """The most tokens that images add to a request, with the lines that name them."""
    return sum(sees * token_bound(each, model) + _CAPTION_BYTES + 3 * len(each.name.encode()) for each in images)
