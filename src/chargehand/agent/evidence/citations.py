"""Reads the citations in an answer, in any of the forms that models write, and finds invented names and numbers."""

import calendar
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from chargehand.agent.evidence.labels import BRACKET, place_of
from chargehand.agent.evidence.quotes import normalize_quote
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.messages import Passage
from chargehand.text.sentences import CITED, statements, without_code
from chargehand.text.terms import RelevanceIndex, terms_of

YES_OR_NO = frozenset(("yes", "no", "true", "false", "ja", "nein", "oui", "non", "si", "sí", "sim", "não", "nee"))
UNITS = re.findall(
    r"\w+",
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen""",
)
NUMBERS = {word: str(number) for number, word in enumerate(UNITS[:13])}
_WORD = re.compile(r"\d+(?:[,.]\d{3}(?!\d))*|[^\W\d_]+")
_GERMAN = re.compile(r"\b(?:der|die|das|und|ist|eine?|nicht)\b")
"""German capitalizes every noun, so in German text a capital doesn't mark a name."""
_NO_NAMES = frozenset(("I", *calendar.month_name[1:]))
NO_EVIDENCE = "[no evidence]"
"""Marks a statement that cites nothing."""
_UNCHECKED = "[unchecked: "
"""Opens the mark on a citation that is not the label of any evidence."""
CONFLICTS_HEADING = "Results disagree"
"""Heads the list of conflicts that code appends to an answer."""
_SEPARATOR = re.compile(r"(?:[,;]\s+(?:and )?| and |;|(?<=\d),)(?!\s*(?:p+\.|pages? |lines? ))")
_PREFIX = re.compile(r"^(?:see|sources?|evidence):? ", re.IGNORECASE)
_LINE_WORD = re.compile(r"(?:,? lines? |: ?L?)(?=\d)")
_PAGE_WORD = re.compile(r",? (?:pp?\.|pages?) ?(?=\d)")
_INSIDE = r"((?:[^\[\]()`\n]|\([^()\n]{1,40}\)){1,300}?)"
_OTHER_BRACKETS = re.compile(
    "|".join(
        (
            rf"`\[{_INSIDE}\]`",
            rf"\[\[{_INSIDE}\]\]",
            rf"\\\[{_INSIDE}\\\]",
            rf"\[`{_INSIDE}`\]",
            rf"[\u3010\uff3b]{_INSIDE}[\u3011\uff3d]",
            rf"(?<!\])\(`?{_INSIDE}`?\)",
        )
    )
)
_FOOTNOTE = re.compile(
    r"^(?:- )?(?:\[(\^[\w-]{1,40}|\d{1,3})\]:?|(\d{1,3})\.(?= +\[?[^\s\]]+(?: p\.\d+)?(?: #\d+)?\]?$))"
    r" +\[?(.+?)\]?(?:$|:? [-\u2013\u2014\"\u201c].*$)\n?",
    re.MULTILINE,
)
_LINK = re.compile(r"\[([^\[\]\n]{1,300})\]\([^()\s]{1,500}\)")
_SOURCES_HEADING = re.compile(
    r"(?:^|\n)[#*_ ]*(?:sources?|references|citations)[:*_ ]*(?=\n|$|(?<= )\S)", re.IGNORECASE
)
_PLACE = re.compile(
    r"task \S+|https?://\S+|(?:.*\.[A-Za-z]\w{0,7}|[A-Z][\w/-]*)(?::L?\d+|,? pp?\. ?\d+)(?:[-\u2013]\d+)?"
)
_PART = re.compile(r".*\.[A-Za-z]\w{0,7} (?:(?:slide|cell) \d+|.+![A-Z]+\d+)")
"""A slide, or a cell of a notebook or a sheet."""
_RANGE = re.compile(r"(.*?)(\d{1,9})[-\u2013]L?(\d{1,9})")
_MAX_RANGE = 200
_MARK = re.compile(r"no evidence|unchecked: .*")
_MAX_CLAIM_CHARS = 400
"""How much of the text before a citation is compared with the quotes that it could mean."""


def sources_of(passages: Iterable[Passage]) -> tuple[str, ...]:
    """The files and web pages that passages come from."""
    return tuple(dict.fromkeys(each.source for each in passages if each.line or each.page or "://" in each.source))


def sources_line(cited: Iterable[Passage]) -> str:
    """What code appends to an answer with these citations, which is nothing if it cites no file or page."""
    return f"\n\nSources: {', '.join(sources)}" if (sources := sources_of(cited)) else ""


def is_bare_sentence(text: str, found: Sequence[Passage]) -> bool:
    """Whether a text is one sentence of three words or more, and has no citation or mark."""
    _, masked, _ = normalize_citations(text, {each.label: each for each in found})
    is_sentence = re.fullmatch(r"(?:\S+ +){2,}\S*[^\s.]\.(?<!\.[A-Z]\.)", text.strip()) is not None
    return is_sentence and CITED not in masked and len(statements(masked)) <= 1


def with_task_labels(text: str, ids: Collection[str]) -> str:
    """Writes `[ID]`, which heads a task's result in the prompt, as `[task ID]`, so that it is checked as a citation."""
    pieces, at = [], 0
    for match in BRACKET.finditer(without_code(text)):
        parts = [each.strip() for each in _SEPARATOR.split(text[slice(*match.span(1))])]
        is_index_or_link = re.match(r"\w", text[match.start() - 1 : match.start()]) or text.startswith("(", match.end())
        if not is_index_or_link and any(each in ids for each in parts):
            pieces += [text[at : match.start(1)], ", ".join(f"task {each}" if each in ids else each for each in parts)]
            at = match.end(1)
    return "".join([*pieces, text[at:]])


def count_marks(answer: str) -> int:
    """How many statements and citations `cite` marked as having no evidence."""
    return answer.count(NO_EVIDENCE) + answer.count(_UNCHECKED)


def without_marks(answer: str) -> str:
    """The answer without its false citations, and without the list of conflicts that code appended."""
    return re.sub(rf"{re.escape(_UNCHECKED)}[^\]]*\]", "", answer).partition(f"\n\n{CONFLICTS_HEADING}:")[0]


def unknown_labels(text: str, labels: Collection[str]) -> list[str]:
    """The citations, outside code, that are not the label of any evidence."""
    labels = {*labels, *map(place_of, labels)}
    named = (each for match in BRACKET.finditer(without_code(text)) for each in _labels_in(match[1], labels))
    return list(dict.fromkeys(each for each in named if each not in labels and place_of(each) not in labels))


def without_labels(text: str, labels: Collection[str]) -> str:
    """The text without its citations."""
    return re.sub(f" ?{BRACKET.pattern}", lambda match: "" if _labels_in(match[1], labels) else match[0], text)


def supporting_sentences(
    answer: str, cited: list[Passage], sentences: Sequence[Passage], seen: Sequence[Passage]
) -> list[Passage]:
    """Corrects a citation to the sentence that holds the answer. Raises InvalidValue for an invented answer.

    A small model often names the sentence beside the right one, and sometimes answers from memory.
    """
    bare = normalize_quote(answer).strip(". ")
    if bare.lower() in YES_OR_NO:
        return cited
    known = KnownTerms("\n".join(f"{each.source} {each.text}" for each in seen))
    if invented := known.lacks(answer, opening=len(bare.split()) == 1):
        raise InvalidValue(f"The passages don't mention {', '.join(invented[:5])}.", "evidence")
    wanted = re.compile(rf"(?<!\w){re.escape(bare)}(?!\w)", re.IGNORECASE)
    if any(wanted.search(normalize_quote(each.text)) for each in cited):
        return cited
    matching = [each for each in sentences if wanted.search(normalize_quote(each.text))]
    return [each for each in matching if each.source == cited[0].source][:1] or [*cited, *matching[:1]]


class KnownTerms:
    """The names and numbers in the text that a model was shown."""

    def __init__(self, text: str) -> None:
        words = {_stem(each) for each in (*_WORD.findall(text), *re.findall(r"\d+", text))}
        self._words = words | {number for word, number in NUMBERS.items() if word in words}
        self._german = len(set(_GERMAN.findall(text))) > 1

    def lacks(self, statement: str, *, opening: bool = False) -> list[str]:
        """The statement's names and numbers that are not known.

        With `opening`, a capitalized word at the start of a sentence counts as a name too.
        """
        names = not self._german and not _GERMAN.search(statement.replace("die", ""))
        doubtful = (
            match[0]
            for match in _WORD.finditer(statement)
            if match[0][0].isdigit()
            or (
                names
                and match[0][0].isupper()
                and match[0] not in _NO_NAMES
                and (opening or not _starts_sentence(match))
            )
        )
        return [each for each in dict.fromkeys(doubtful) if self._words.isdisjoint(_stems_of(each))]


def _labels_in(inside: str, labels: Collection[str]) -> list[str]:
    """The labels that one pair of brackets names. Models put several in one pair, and vary their spelling."""
    if inside in labels:
        return [inside]
    parts: list[str] = []
    for each in (part.strip() for part in _SEPARATOR.split(inside)):
        if parts and each not in labels and re.fullmatch(r"#?[\d\u2013-]+", each):  # As in "a.txt:3, 4".
            each = re.sub(r"#?\d+$", "", parts[-1] if each[0] == "#" else place_of(parts[-1])) + each
        parts += _spelled_as_labels(each, labels)
    places = all(each in labels or place_of(each) in labels or _is_place(place_of(each)) for each in parts)
    return parts if places and not _MARK.fullmatch(inside) else []


def _spelled_as_labels(written: str, labels: Collection[str]) -> list[str]:
    """The label that a citation is another spelling of, or those in its range. Otherwise it stays as written."""
    if written in labels:
        return [written]
    plain = _PAGE_WORD.sub(" p.", _LINE_WORD.sub(":", _PREFIX.sub("", written.strip("*`"))))
    spellings = [plain]
    if span := _RANGE.fullmatch(plain):
        spellings += [f"{span[1]}{at}" for at in range(int(span[2]), int(span[3]) + 1)[:_MAX_RANGE]]
    return [each for each in spellings if each in labels] or [written]


def with_plain_citations(text: str, found: Sequence[Passage]) -> str:
    """Puts in square brackets the labels that are in other brackets or in footnotes.

    A closing list of sources is removed, since code appends its own.
    """
    known = {name for each in found for name in (each.label, each.place, each.source)}

    def is_known(inside: str) -> bool:
        return bool(named := _labels_in(inside, known)) and all(each in known for each in named)

    def bracketed(match: re.Match[str]) -> str:
        inside = match[match.lastindex or 0]
        is_remark = match[0][0] == "(" and inside in sources  # As in "the contract (acme.md)".
        return f"[{inside}]" if is_known(inside) and not is_remark and plain[match.start()] != "\n" else match[0]

    def unlinked(link: re.Match[str]) -> str:
        return f"[{link[1]}]" if is_known(link[1]) else link[0]

    text = _LINK.sub(unlinked, _without_footnotes(text, is_known))
    plain, sources = without_code(text), {each.source for each in found}
    text = _OTHER_BRACKETS.sub(bracketed, text)
    *body, last = _SOURCES_HEADING.split(text)
    listed = [each for line in re.split(r"[\n\[\]]", last) if (each := line.strip("-*`,;. "))]
    cites_table = bool(body) and body[-1].rstrip().endswith("|") and "[" in last.partition("\n")[0]
    if body and body[0].strip() and not cites_table and all(map(is_known, listed)):
        text = text[: [*_SOURCES_HEADING.finditer(text)][-1].start()].rstrip().removesuffix("\n---")
    return text.rstrip()


def _without_footnotes(text: str, is_label: Callable[[str], bool]) -> str:
    """The text with each reference to a footnote replaced by the label that the footnote holds."""
    notes = {each[1] or each[2]: each for each in _FOOTNOTE.finditer(text) if is_label(each[3])}
    for reference in dict.fromkeys(BRACKET.findall(text)):
        keys = [each.strip() for each in reference.split(",")]
        if all(each in notes for each in keys):
            for key in keys:
                text = text.replace(notes[key][0], "")
            text = text.replace(f"[{reference}]", "".join(f"[{notes[each][3]}]" for each in keys))
    return text


def normalize_citations(text: str, labels: Mapping[str, Passage]) -> tuple[str, str, list[str]]:
    """Puts one label in each pair of brackets and marks the false ones.

    Returns the text, the same text with its citations masked, and the labels in it.
    """
    plain, pieces, masks, written, at = without_code(text), [], [], [], 0
    by_place: dict[str, list[Passage]] = {}
    for label, passage in labels.items():
        for place in dict.fromkeys((place_of(label), passage.source)):
            by_place.setdefault(place, []).append(passage)
    known, claim = {*labels, *by_place}, ""
    for match in BRACKET.finditer(plain):
        before = text[max(at, match.start() - _MAX_CLAIM_CHARS) : match.start()].rpartition("\n")[2]
        claim = before if any(map(str.isalnum, before)) else claim
        named = [
            label
            for each in _labels_in(match[1], known)
            for label in (_meant(claim, by_place[each]) if each in by_place and each not in labels else [each])
        ]
        if named or _MARK.fullmatch(match[1]):
            new = "".join(f"[{each}]" if each in labels else f"{_UNCHECKED}{each}]" for each in named) or match[0]
            pieces += [text[at : match.start()], new]
            masks += [plain[at : match.start()], CITED * len(new)]
            written += named
            at = match.end()
    return "".join([*pieces, text[at:]]), "".join([*masks, plain[at:]]), written


def _is_place(label: str) -> bool:
    return bool(
        _PLACE.fullmatch(label.removesuffix(" (OCR)").removesuffix(" (search summary)")) or _PART.fullmatch(label)
    )


def _meant(claim: str, quotes: list[Passage]) -> list[str]:
    """The labels meant by a citation of only a file or a place: that of the quote most like the claim, or all."""
    best = RelevanceIndex([each.text for each in quotes]).best(terms_of(claim), 1)
    return [quotes[at].label for at in best or range(len(quotes))]


def _stems_of(word: str) -> tuple[str, ...]:
    """An acronym's plural, as in "PEPs", is the same name."""
    return (_stem(word), _stem(word[:-1])) if word.endswith("s") and word[:-1].isupper() else (_stem(word),)


def _stem(text: str) -> str:
    bare = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if each.isalnum())
    return bare.lstrip("0") or "0" if bare.isdigit() else bare[:6]


def _starts_sentence(word: re.Match[str]) -> bool:
    """Whether the word's capital may only mark the start of a sentence or a table cell."""
    before = word.string[max(0, word.start() - 8) : word.start()].rstrip(" \"'(*-")
    return not word[0].isupper() and (not before or before[-1] in ".!?:|\n")
