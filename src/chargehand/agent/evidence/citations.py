"""Checks the citations in an answer, marks each statement that has none, and finds invented names and numbers."""

import calendar
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import groupby

from chargehand.agent.evidence.declining import says_no_answer
from chargehand.agent.evidence.labels import BRACKET, DistinctLabels, place_of
from chargehand.agent.evidence.quotes import normalize_quote
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.messages import Passage
from chargehand.text.sentences import CITED, Statement, statements, without_code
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
_MAX_CITED = 4
"""The most passages that code cites for a one-sentence answer, which rests on each step that led to it."""
_MAX_ROW_NAME_TERMS = 3
_MIN_COVERAGE = 2 / 3
"""The share of a statement's terms that must be in the goal or in checked results for code to cite it."""
_SEPARATOR = re.compile(r"[,;]\s+(?!p+\.)")
_PLACE = re.compile(
    r"task \S+|https?://\S+|(?:.*\.[A-Za-z]\w{0,7}|[A-Z][\w/-]*)(?::L?\d+|,? pp?\. ?\d+)(?:[-\u2013]\d+)?"
)
_PART = re.compile(r".*\.[A-Za-z]\w{0,7} (?:(?:slide|cell) \d+|.+![A-Z]+\d+)")
"""A slide, or a cell of a notebook or a sheet."""
_RANGE = re.compile(r"(?<=\d)[-\u2013]\d+$")
_MARK = re.compile(r"no evidence|unchecked: .*")
_EMPTY_CELL = re.compile(r"\W*(n/?a|none|unknown|not (stated|given|found|specified|applicable))?\W*", re.IGNORECASE)
_BOLD_LABEL = re.compile(r"^(\*\*|__)[^*_]{1,40}\1")
"""Opens a list item, often with a capital for each word."""
_SIGNPOSTS = """answer based below breakdown brief briefly common compare compared comparison conclusion contrast cover
    describe detail details differ difference differences different document documents evidence example examples
    fact facts file files find finding findings first follow following follows found gap gaps give given gives
    here important include includes including item items key list listed lists main major mention note notable
    notes overall overview point points reason reasons relevant respect result results say says second several
    short show shown shows side similar similarities source sources state step steps summarise summarize summary
    table takeaway takeaways thing things third way ways one two three four five six seven eight nine ten
    about across also among another apart between both each either further more other others their them they together
    amount aspect date day kind name number option part place rule status term time topic type value version year"""
"""Words with which a report speaks of itself, or names a kind of fact.

They claim nothing, so no evidence need have them.
"""
_MAX_CAPTION_WORDS = 3
_AUXILIARY = re.compile(r"\b(?:is|are|was|were|has|have|had|will)\b")
_FURTHER_CLAUSE = re.compile(r"[;:]|\b(?:but|although|though|however|because|since|so|yet|while)\b", re.IGNORECASE)
_MAX_CLAIM_CHARS = 400
"""How much of the text before a citation is compared with the quotes that it could mean."""


def cite(text: str, found: Sequence[Passage], attribution: "Attribution") -> tuple[str, list[Passage], bool]:
    """Gives each statement a label or a mark. Returns the text, the passages cited, and whether any mark was made."""
    labels = DistinctLabels(found)
    by_label = {each.label: each for each in labels.of(found)}
    text, masked, written = _normalize_citations(text, by_label)
    cited = [by_label[label] for label in written if label in by_label]
    spans, pieces, at = statements(masked), [], 0
    alone = len({each.block if each.kind == "cell" else each.start for each in spans}) == 1
    for _, grouped in groupby(spans, key=lambda each: each.block):
        block = list(grouped)
        for each in _uncited(block, text, masked, by_label, attribution):
            whole_row = each.kind == "cell" and CITED not in masked[block[0].start : block[-1].end]
            claim = text[block[0].start if whole_row else each.start : each.end]
            support = [] if written else labels.of(attribution.of(claim, alone=alone))
            cited += support
            pieces += [text[at : each.slot], " ", "".join(f"[{one.label}]" for one in support) or NO_EVIDENCE]
            at = each.slot
    # A quote keeps an ordinal only if the answer also cites another from the same place.
    kept = DistinctLabels(cited)
    text = kept.rewrite("".join([*pieces, text[at:]]), cited)
    return text, kept.of(cited), count_marks(text) > 0


def _uncited(
    block: list[Statement], text: str, masked: str, by_label: Mapping[str, Passage], attribution: "Attribution"
) -> Iterator[Statement]:
    """The statements of a paragraph, list item or table row that need a citation and have none.

    A citation covers the earlier sentences of its list item, and the other cells of its row if it bears them out. Like
    a lead-in, these need their own if they bring in a name, a number or words that no checked result has. A sentence
    that only says what the sources lack can have none.
    """
    last = max((each.start for each in block if CITED in masked[each.start : each.end]), default=-1)
    if block[0].kind == "cell" and last < 0:
        yield block[-1]
        return
    named = BRACKET.findall(text[block[0].start : block[-1].end])
    quotes = [by_label[label] for label in named if label in by_label]
    for each in block:
        claim = text[each.start : each.end]
        if CITED in masked[each.start : each.end]:
            continue
        if each.kind == "heading":  # Its capitals mark no names, and a short number may only number a section.
            covered = not any(word[0].isdigit() and len(word) > 2 for word in attribution.invented(claim))
        elif each.kind == "lead-in" or (each.kind == "item" and each.start < last):
            named_only = _BOLD_LABEL.sub(lambda label: f"{label[0].lower()}:", claim)
            covered = not attribution.invented(named_only) and (
                (each.kind == "lead-in" and _is_caption(claim)) or attribution.adds_nothing(_BOLD_LABEL.sub("", claim))
            )
        elif each.kind == "cell":
            covered = bool(_EMPTY_CELL.fullmatch(claim)) or attribution.fits_row(claim, quotes, first=each is block[0])
        else:
            covered = says_no_answer(claim) and not _FURTHER_CLAUSE.search(claim) and not attribution.invented(claim)
        if not covered:
            yield each


@cache
def _signpost_terms() -> frozenset[str]:
    return frozenset(term for word in _SIGNPOSTS.split() for term in terms_of(word))


def _is_caption(lead_in: str) -> bool:
    """Whether a lead-in only names what follows, as "Payment terms:" does."""
    return len(lead_in.split()) <= _MAX_CAPTION_WORDS and not _AUXILIARY.search(lead_in)


def sources_of(passages: Iterable[Passage]) -> tuple[str, ...]:
    """The files and web pages that passages come from."""
    return tuple(dict.fromkeys(each.source for each in passages if each.line or each.page or "://" in each.source))


def sources_line(cited: Iterable[Passage]) -> str:
    """What code appends to an answer with these citations, which is nothing if it cites no file or page."""
    return f"\n\nSources: {', '.join(sources)}" if (sources := sources_of(cited)) else ""


def lacks_labels(text: str, found: Sequence[Passage]) -> bool:
    """Whether a text makes several statements and cites none of its evidence."""
    _, masked, written = _normalize_citations(text, {each.label: each for each in found})
    return not written and len(statements(masked)) > 1


def is_bare_sentence(text: str, found: Sequence[Passage]) -> bool:
    """Whether a text is one sentence of three words or more, and has no citation or mark."""
    _, masked, _ = _normalize_citations(text, {each.label: each for each in found})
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


class Attribution:
    """Finds the evidence for a statement whose writer cited nothing, as is usual for a small model."""

    def __init__(self, found: Sequence[Passage], goal: str, checked: Sequence[str], unchecked: Sequence[str]) -> None:
        self._found, self._goal, self._unchecked = found, goal, unchecked
        self._quotes = [f"{each.source} {each.text}" for each in found]
        self._support = [goal, " ".join(YES_OR_NO), *checked, *self._quotes]

    def of(self, statement: str, *, alone: bool) -> list[Passage]:
        """The passages that support a statement, if any. `alone` means that it is the answer's only statement."""
        if self.invented(statement) or not self._has_words(statement):
            return []
        quotes, terms = self._indexes[3], terms_of(statement)
        places = sorted(quotes.best(terms | terms_of(self._goal), _MAX_CITED)) if alone else quotes.best(terms, 1)
        if places and not alone:
            first = RelevanceIndex([self._quotes[places[0]]])
            places += quotes.best({term for term in terms if term not in first}, 1)
        return [self._found[place] for place in places]

    def invented(self, statement: str) -> list[str]:
        """The statement's names and numbers that are in neither the goal nor any checked result."""
        return self._indexes[0].lacks(statement)

    def fits_row(self, cell: str, quotes: Sequence[Passage], *, first: bool) -> bool:
        """Whether the quotes that a table's row cites also cover a cell of it. The `first` cell only names the row."""
        if first:
            return not self.invented(cell) and (len(terms_of(cell)) <= _MAX_ROW_NAME_TERMS or self._has_words(cell))
        own = KnownTerms("\n".join([self._goal, *(f"{each.source} {each.text}" for each in quotes)]))
        # The capital of a cell's only word may mark a name, as when a value has strayed from another row.
        alone = len(cell.split()) == 1 and cell.strip("*_. ").casefold() not in YES_OR_NO
        return not own.lacks(cell, opening=alone) and self._has_words(cell)

    def adds_nothing(self, statement: str) -> bool:
        """Whether checked results have the words of a statement, apart from those that only point to what follows."""
        return self._has_words(statement, but=_signpost_terms())

    def _has_words(self, statement: str, but: Collection[str] = ()) -> bool:
        """Whether enough of the statement's words are in checked results, and none is only in unchecked ones."""
        _, support, claims, _ = self._indexes
        terms = [term for term in terms_of(statement) if term not in but]
        lacking = [term for term in terms if term not in support]
        return len(lacking) <= len(terms) * (1 - _MIN_COVERAGE) and not any(each in claims for each in lacking)

    @cached_property
    def _indexes(self) -> tuple[KnownTerms, RelevanceIndex, RelevanceIndex, RelevanceIndex]:
        return (
            KnownTerms("\n".join(self._support)),
            RelevanceIndex(self._support),
            RelevanceIndex(self._unchecked),
            RelevanceIndex(self._quotes),
        )


def _labels_in(inside: str, labels: Collection[str]) -> list[str]:
    """The labels that one pair of brackets names. Models put several in one pair, and give a line as a range."""
    if inside in labels:
        return [inside]
    parts = [each.strip() for each in _SEPARATOR.split(inside)]
    parts = [first if (first := _RANGE.sub("", each)) in labels else each for each in parts]
    places = all(each in labels or place_of(each) in labels or _is_place(place_of(each)) for each in parts)
    return parts if places and not _MARK.fullmatch(inside) else []


def _normalize_citations(text: str, labels: Mapping[str, Passage]) -> tuple[str, str, list[str]]:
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
