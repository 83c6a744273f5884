"""Takes a model through one document: chooses what each turn shows and asks for, and when the row is finished."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from chargehand.agent.messages import page_size
from chargehand.agent.output import extract_json
from chargehand.agent.roles.base import PrefetchCall
from chargehand.agent.roles.extractor.fields import RowField
from chargehand.agent.roles.extractor.marks import mark
from chargehand.agent.roles.extractor.portions import Portion
from chargehand.agent.roles.extractor.row import FinishedRow, RowBuilder
from chargehand.agent.roles.worker import SEARCH_TOOL
from chargehand.agent.schema import InvalidValue, OutputSchema, walk
from chargehand.agent.templates import compact_json, preview, prompt
from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.messages import Message
from chargehand.contracts.tools import ShownPage
from chargehand.core.recovery.retry import MAX_REPAIRS

READ_TOOL = "read_file"
LEFT_OUT = "_why_left_out"
"""The key under which a model says why lines that look like items don't belong in a list."""
_MAX_LOOKUPS = 5
"""The most pages and searches that code adds for missing fields, where it doesn't read every page."""
_FIELDS_PER_SEARCH = 3
_REPLY_SHARE = 0.8
"""How much of a model's output limit the items of one portion may be expected to take."""
_CHARS_PER_TOKEN = 3
_MAX_ITEM_CHARS = 160
_MIN_PORTION_CHARS = 200
_MAX_SHRINK = 64


class DocumentReading:
    """Its state depends only on the results and replies that it is given, so replaying a transcript rebuilds it."""

    def __init__(
        self, output: OutputSchema, path: str, profile: ModelProfile, *, searches: bool, keeps_misfits: bool
    ) -> None:
        self._path, self.profile, self._searches, self._keeps_misfits = path, profile, searches, keeps_misfits
        self._asks_all = profile.style.extracts_from_every_page
        self._row = RowBuilder(output, doubts=profile.style.doubts_extracted_values)
        self._schema = output.schema
        self.portion: Portion | None = None
        """What the next reply is about."""
        self.asked = self._row.fields
        """The fields that the next reply is for."""
        self.awaits_page = True
        self._queue: deque[Portion] = deque()
        self._answered: list[tuple[Portion, str]] = []
        """The first portion and the latest, each with the model's reply."""
        self._reply = ""
        self._pages, self._pages_read = 1, [1]
        self._has_gap = False
        self._failure = ""
        self._searched: set[RowField] = set()
        self._lookups = self._follow_ups = self._repairs = self._malformed = 0
        self._shrink = 1
        """Divides the size of a portion, once replies have been cut short."""
        self._repairing = self._moves_on = False

    @property
    def asks_why(self) -> bool:
        """True if the next reply may say why it leaves lines out of a list."""
        return self._repairing and self._asks_all and any(items.skipped for items in self._row.lists.values())

    @property
    def can_halve(self) -> bool:
        portion = self.portion
        is_long = portion is not None and not portion.scan and len(portion.index.text) >= _MIN_PORTION_CHARS
        return is_long and bool(self._row.lists) and self._shrink < _MAX_SHRINK

    def show(self, result: Message, tool: str, shown: Sequence[ShownPage]) -> None:
        """Takes the result of a lookup."""
        if tool == READ_TOOL:
            self.awaits_page = False
            self._pages = max([self._pages, *(each.pages for each in shown)])
            self._has_gap |= any(each.page == 0 for each in shown)
            if not any(each.image for each in result.passages) and not all(it.transcribed for it in result.attachments):
                self._has_gap = True
            if not shown:
                self._failure = f"Page {self._pages_read[-1]} can't be read: {preview(result.content, 300)}"
        self._queue += self._split(Portion(result, self._path))
        if self.portion is None or self._moves_on:
            self._begin(self._queue.popleft())

    def messages(self) -> list[Message]:
        """The earlier exchanges that help a model with the newest portion, and then that portion."""
        assert self.portion is not None
        open_lists = [items for items in self._row.lists.values() if items.pattern.is_open]
        if not self._asks_all:
            return [self.portion.message(next((items.header for items in open_lists), ""))]
        earlier = self._answered[: 2 if open_lists else 1]
        exchanges = (each for portion, reply in earlier for each in (portion.message(), Message("assistant", reply)))
        return [*exchanges, self.portion.message()]

    def reminder(self) -> str:
        """The values so far, once they are no longer those of the reply that a model is shown."""
        values = self._row.so_far if self._asks_all and self._answered[1:] else None
        return f"Found so far: {compact_json(values)}" if values else ""

    def take(self, reply: str, *, last: bool) -> PrefetchCall | FinishedRow:
        """Takes one reply, and returns the next lookup or the finished row. Raises InvalidValue."""
        if self._failure:
            raise self._cannot(self._failure)
        try:
            given = self._parsed(reply)
        except InvalidValue as error:
            return self._after_malformed(reply, error, last=last)
        repair, self._repairing = self._repairing, False
        self._reply = self._reply if repair else reply
        if (faults := self._row.take(given, self.asked, repair=repair)) and not repair and not last:
            self._repairing, self.asked = True, list(faults)
            why = prompt("extract_left_out", key=LEFT_OUT) if self.asks_why else ""
            lists = prompt("extract_repair_list") if any(field.is_list for field in faults) else ""
            text = prompt("extract_repair", faults="\n".join(faults.values()), more=f"{lists} {why}".strip())
            return self._send_back(InvalidValue(text.strip(), "evidence"))
        self._require_whole_lists(explained=bool(repair and self._asks_all and given.get(LEFT_OUT)))
        return self._next_step(last=last) or self._finish()

    def _parsed(self, reply: str) -> dict[str, Any]:
        given = extract_json(reply)
        if not isinstance(given, dict) or (given and not any(field.path[0] in given for field in self._row.fields)):
            names = dict.fromkeys(field.path[0] for field in self.asked)
            raise InvalidValue(f"The reply must be an object with {', '.join(names)}.")
        return given

    def _after_malformed(self, reply: str, error: InvalidValue, *, last: bool) -> PrefetchCall:
        """A list that outgrew the reply is asked for in halves. Told to be briefer, a model would drop items."""
        if self.portion and self.can_halve and reply.count("[") > reply.count("]") and not last:
            self._shrink *= 2
            first, *rest = self.portion.split(len(self.portion.text) * 5 // 8)
            self._queue.extendleft(reversed(rest))
            self._row.begin(first, instead=True)
            self.portion, self._repairing = first, False
            return self._follow_up(first.message())
        self._malformed += 1
        if last or self._malformed > MAX_REPAIRS:
            raise error
        return self._send_back(error)

    def _send_back(self, error: InvalidValue) -> PrefetchCall:
        """An attempt may have only a few repairs, so those past the first portion are made as ordinary turns."""
        self._repairs += 1
        if not self._answered and self._repairs <= MAX_REPAIRS:
            raise error
        return self._follow_up(Message("tool", str(error)))

    def _follow_up(self, result: Message) -> PrefetchCall:
        self._follow_ups += 1
        return PrefetchCall(READ_TOOL, {"path": self._path, "follow_up": self._follow_ups}, result)

    def _require_whole_lists(self, *, explained: bool) -> None:
        for field, items in self._row.lists.items():
            if explained:
                items.skipped = {}
            elif not field.description and (lines := [line for line, exact in items.skipped.items() if exact]):
                more = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
                raise self._cannot(
                    f"{field.label} is not complete: the model left out {compact_json(preview(lines[0], 160))}{more}. "
                    "Use a more capable model or, if such lines don't belong in the list, say so in its description."
                )

    def _begin(self, portion: Portion) -> None:
        if self.portion is not None:
            self._answered[1:] = [(self.portion, self._reply)]
            self.asked = self._fields_for(portion) or self._row.fields
        self._row.begin(portion)
        self.portion, self._malformed, self._moves_on = portion, 0, False

    def _fields_for(self, portion: Portion) -> list[RowField]:
        if self._asks_all:
            return self._row.fields
        wanted = {*self._row.lists, *self._row.wanted, *self._row.corrected_by(portion)}
        return [field for field in self._row.fields if field in wanted]

    def _next_step(self, *, last: bool) -> PrefetchCall | None:
        while self._queue and not self._fields_for(self._queue[0]):
            self._queue.popleft()
        if last:
            return None
        if self._queue:
            self._begin(portion := self._queue.popleft())
            return self._follow_up(portion.message())
        unread = sorted({*range(1, self._pages + 1)}.difference(self._pages_read))
        if unread and (self._asks_all or self._row.lists):
            return self._read_page(unread[0])
        return self._lookup(unread) if unread and self._lookups < _MAX_LOOKUPS else None

    def _lookup(self, unread: list[int]) -> PrefetchCall | None:
        """Searches for the missing fields, and then tries the last page and the others."""
        self._lookups += 1
        fresh = sorted(
            (each for each in self._row.wanted if each not in self._searched), key=lambda it: not it.required
        )
        if fresh and self._searches and len(unread) > 1:
            self._searched.update(sought := fresh[:_FIELDS_PER_SEARCH])
            self._moves_on = True
            return PrefetchCall(
                SEARCH_TOOL, {"query": " ".join(f"{it.words} {it.description}".strip() for it in sought)}
            )
        if fresh or any(field.required for field in self._row.missing):
            # Totals, signatures and dates gather at the end.
            return self._read_page(unread[-1] if unread[-1] == self._pages else unread[0])
        return None

    def _read_page(self, page: int) -> PrefetchCall:
        self._pages_read.append(page)
        self.awaits_page = self._moves_on = True
        return PrefetchCall(READ_TOOL, {"path": self._path, "page": page})

    def _split(self, portion: Portion) -> list[Portion]:
        """Cuts a page so that it fits the model's context, and the items in it fit one reply."""
        # A capable model is shown up to three portions at a time.
        size = page_size(self.profile, portion.text) // (3 if self._asks_all else 1)
        if not self._row.lists:
            return portion.split(size)
        objects = list(walk([*(field.schema for field in self._row.lists), self._schema.get("$defs")]))
        keys = max((sum(len(name) + 6 for name in each.get("properties", ())) for each in objects), default=0)
        figures = any(re.search("number|integer", str(each.get("type"))) for each in objects)

        def tokens(line: str) -> float:
            text = re.sub(r"\W+", " ", line).strip()
            is_item = bool(re.search(r"\d", text) if figures else text)
            return is_item * (keys + min(len(text), _MAX_ITEM_CHARS) + 4) / _CHARS_PER_TOKEN

        return portion.split(size, tokens, self.profile.max_output_tokens * _REPLY_SHARE / self._shrink)

    def _finish(self) -> FinishedRow:
        read, lists = len(self._pages_read), ", ".join(field.label for field in self._row.lists)
        whole = read == self._pages and not self._queue
        if lists and not whole:
            raise self._cannot(
                f"{lists} may go on past page {read} of {self._pages}, and the worker has no turn left. "
                "Raise its `max_turns`."
            )
        if absent := [field for field in self._row.missing if field.required]:
            where = "the document" if whole else f"the {read} of its {self._pages} pages that were read"
            searched = ", nor by search" if self._searched and not whole else ""
            refused = "".join(f" Refused {self._row.refused[it]}." for it in absent if it in self._row.refused)
            names = ", ".join(field.label for field in absent)
            raise self._cannot(f"Required, and not found in {where}{searched}: {names}.{refused}")
        self.asked = self._row.fields
        row = self._row.finish(keeps_misfits=self._keeps_misfits)
        for field in () if whole else self._row.fields if self._asks_all else self._row.missing:
            row.marks.setdefault(field.label, mark("unread", f"only {read} of the {self._pages} pages were read"))
        for field in (self._row.lists or self._row.missing) if self._has_gap else ():
            row.marks[field.label] = mark("incomplete", "a part of the document can't be read")
        return row

    def _cannot(self, cause: str) -> InvalidValue:
        return InvalidValue(f"{self._path}: {cause}", "cannot")
