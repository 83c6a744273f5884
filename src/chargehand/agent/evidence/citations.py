"""Checks the citations in an answer, marks each statement that has none, and finds invented names and numbers."""

import calendar
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cached_property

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
_MAX_CITED = 4
"""The most passages that code cites for a one-sentence answer, which rests on each step that led to it."""
_MIN_COVERAGE = 2 / 3
"""The share of a statement's terms that must be in the goal or in checked results for code to cite it."""
_BRACKET = re.compile(r"\[((?:[^\[\]\n]|\[[^\[\]\n]{0,80}\]){1,600})\]")
_SEPARATOR = re.compile(r"[,;]\s+(?!p+\.)")
_PLACE = re.compile(r"https?://\S+|(?:.*\.[A-Za-z]\w{0,7}|[A-Z][\w/-]*)(?::L?\d+|,? pp?\. ?\d+)(?:[-\u2013]\d+)?")
_RANGE = re.compile(r"(?<=\d)[-\u2013]\d+$")
_MARK = re.compile(r"no evidence|unchecked: .*")


def cite(text: str, found: Sequence[Passage], attribution: "Attribution") -> tuple[str, list[Passage], bool]:
    """Gives each statement a label or a mark. Returns the text, the passages cited, and whether any mark was made."""
    by_label: dict[str, list[Passage]] = {}
    for passage in found:
        by_label.setdefault(passage.label, []).append(passage)
    text, masked, written = _normalize_citations(text, by_label)
    cited = [passage for label in written for passage in by_label.get(label, ())]
    spans, pieces, at = statements(masked), [], 0
    for start, end, slot in spans:
        if CITED not in masked[start:end]:
            support = [] if written else attribution.of(text[start:end], alone=len(spans) == 1)
            cited += support
            pieces += [
                text[at:slot],
                " ",
                "".join(dict.fromkeys(f"[{each.label}]" for each in support)) or NO_EVIDENCE,
            ]
            at = slot
    text = "".join([*pieces, text[at:]])
    return text, list(dict.fromkeys(cited)), count_marks(text) > 0


def count_marks(answer: str) -> int:
    """How many statements and citations `cite` marked as having no evidence."""
    return answer.count(NO_EVIDENCE) + answer.count(_UNCHECKED)


def without_marks(answer: str) -> str:
    """The answer without its false citations, and without the list of conflicts that code appended."""
    return re.sub(rf"{re.escape(_UNCHECKED)}[^\]]*\]", "", answer).partition(f"\n\n{CONFLICTS_HEADING}:")[0]


def unknown_labels(text: str, labels: Collection[str]) -> list[str]:
    """The citations, outside code, that are not the label of any evidence."""
    named = (each for match in _BRACKET.finditer(without_code(text)) for each in _labels_in(match[1], labels))
    return list(dict.fromkeys(each for each in named if each not in labels))


def without_labels(text: str, labels: Collection[str]) -> str:
    """The text without its citations."""
    return re.sub(f" ?{_BRACKET.pattern}", lambda match: "" if _labels_in(match[1], labels) else match[0], text)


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
        return [each for each in dict.fromkeys(doubtful) if _stem(each) not in self._words]


class Attribution:
    """Finds the evidence for a statement whose writer cited nothing, as is usual for a small model."""

    def __init__(self, found: Sequence[Passage], goal: str, checked: Sequence[str], unchecked: Sequence[str]) -> None:
        self._found, self._goal, self._unchecked = found, goal, unchecked
        self._quotes = [f"{each.source} {each.text}" for each in found]
        self._support = [goal, " ".join(YES_OR_NO), *checked, *self._quotes]

    def of(self, statement: str, *, alone: bool) -> list[Passage]:
        """The passages that support a statement, if any. `alone` means that it is the answer's only statement."""
        known, support, claims, quotes = self._indexes
        terms = terms_of(statement)
        lacking = [term for term in terms if term not in support]
        if (
            known.lacks(statement)
            or len(lacking) > len(terms) * (1 - _MIN_COVERAGE)
            or any(each in claims for each in lacking)
        ):
            return []
        places = sorted(quotes.best(terms | terms_of(self._goal), _MAX_CITED)) if alone else quotes.best(terms, 1)
        if places and not alone:
            first = RelevanceIndex([self._quotes[places[0]]])
            places += quotes.best({term for term in terms if term not in first}, 1)
        return [self._found[place] for place in places]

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
    places = all(each in labels or _PLACE.fullmatch(each) for each in parts)
    return parts if places and not _MARK.fullmatch(inside) else []


def _normalize_citations(text: str, labels: Collection[str]) -> tuple[str, str, list[str]]:
    """Puts one label in each pair of brackets and marks the false ones.

    Returns the text, the same text with its citations masked, and the labels in it.
    """
    plain, pieces, masks, written, at = without_code(text), [], [], [], 0
    for match in _BRACKET.finditer(plain):
        named = _labels_in(match[1], labels)
        if named or _MARK.fullmatch(match[1]):
            new = "".join(f"[{each}]" if each in labels else f"{_UNCHECKED}{each}]" for each in named) or match[0]
            pieces += [text[at : match.start()], new]
            masks += [plain[at : match.start()], CITED * len(new)]
            written += named
            at = match.end()
    return "".join([*pieces, text[at:]]), "".join([*masks, plain[at:]]), written


def _stem(text: str) -> str:
    bare = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if each.isalnum())
    return bare.lstrip("0") or "0" if bare.isdigit() else bare[:6]


def _starts_sentence(word: re.Match[str]) -> bool:
    """Whether the word's capital may only mark the start of a sentence or a table cell."""
    before = word.string[max(0, word.start() - 8) : word.start()].rstrip(" \"'(*-")
    return not word[0].isupper() and (not before or before[-1] in ".!?:|\n")
