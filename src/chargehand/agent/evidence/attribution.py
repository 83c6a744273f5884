"""Tells whether a team's results bear out a statement, by its names, its numbers and its other words."""

import calendar
import re
from collections.abc import Collection, Sequence
from functools import cache, cached_property

from chargehand.agent.evidence.amounts import KnownAmounts, contradicts
from chargehand.agent.evidence.citations import YES_OR_NO, KnownTerms
from chargehand.agent.evidence.quotes import is_model_written
from chargehand.agent.schema import InvalidValue
from chargehand.contracts.messages import Passage
from chargehand.text.sentences import part_of, sentences, statements
from chargehand.text.terms import RelevanceIndex, terms_of

_MAX_CITED = 4
"""The most passages that code cites for a one-sentence answer, which rests on each step that led to it."""
_MIN_COVERAGE = 2 / 3
"""The share of a statement's terms that must be in the goal or in checked results for code to cite it."""
_MAX_SENTENCE_CHARS = 400
_MAX_COUNT = 12
"""A model may count up to this many things, such as a paper's authors, with no passage that states the number."""
_SIGNPOSTS = """answer based below breakdown brief briefly common compare compared comparison conclusion contrast cover
    describe detail details differ difference differences different document documents evidence example examples
    fact facts file files find finding findings first follow following follows found gap gaps give given gives
    here important include includes including item items key list listed lists main major mention note notable
    notes overall overview point points reason reasons relevant respect result results say says second several
    short show shown shows side similar similarities source sources state step steps summarise summarize summary
    table takeaway takeaways thing things third way ways one two three four five six seven eight nine ten
    about across also among another apart between both each either further more other others their them they together
    amount aspect date day kind name number option part place rule status term time topic type value version year
    above bottom line glance report section total"""
"""Words with which a report speaks of itself, or names a kind of fact.

They claim nothing, so no evidence need have them.
"""
_ENGLISH = re.compile(r"\b(?:[Tt]he|are|were|has|have|by|with|and|that|from|for|its|[Ss]he|It)\b")
_FOREIGN = re.compile(
    r"\b(?:[Dd]er|[Dd]ie|[Dd]as|und|ist|sind|mit|nach|[Ll]es?|du|des|et|est|pour|el|los|del|en|por|una?|il|di|che|um"
    r"|[Hh]et|een|och|yang)\b"
    r"|\b[a-z]*[^\W\d_A-Za-z]\w*"
)
"""A common word of another language, or a word outside ASCII that doesn't start as a name in English does."""
_COMPARISON = re.compile(r"\b(?:more|most|less|least|than|both|same|only|unlike|\w{3,}est)\b", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"\b[a-z]{2,}\b")
_FIELD = re.compile(r"([\w -]{1,30}): (.{1,60})")
_NEGATION = re.compile(r"\b(?:not?|never|neither|without|cannot)\b|n['\u2019]t\b", re.IGNORECASE)
_NEGATED = re.compile(r"(?:\bnot|\bnever|n['\u2019]t) (?!only)(?:be )?([a-z]{2,})")
_SHORT_MONTHS = frozenset(("Sept", *calendar.month_abbr[1:]))
_SCALE = re.compile(r"(?<=\d)[KMB]\b")
_ACRONYM = re.compile(r"[A-Z]{1,4}s?")


class Attribution:
    """The support that statements can have: the goal, the quotes that were `found`, and the `checked` results."""

    def __init__(
        self, found: Sequence[Passage], goal: str, checked: Sequence[str] = (), unchecked: Sequence[str] = ()
    ) -> None:
        self._found, self._goal, self._unchecked = found, goal, unchecked
        self._quotes = [f"{each.source} {each.text}" for each in found]
        self._support = [goal, " ".join(YES_OR_NO), *checked, *self._quotes]

    def of(self, statement: str, *, alone: bool) -> list[Passage]:
        """The passages that support a statement that cites none. `alone` means that it is the answer's only one."""
        if self.invented(statement) or not self.has_words(statement):
            return []
        quotes, terms = self._quote_index, terms_of(statement)
        places = sorted(quotes.best(terms | terms_of(self._goal), _MAX_CITED)) if alone else quotes.best(terms, 1)
        if places and not alone:
            first = RelevanceIndex([self._quotes[places[0]]])
            places += quotes.best({term for term in terms if term not in first}, 1)
        return [self._found[place] for place in places]

    def is_english(self, answer: str) -> bool:
        """Code can tell a claim from a caption, and a name from a translated word, only in English."""
        leads = (len(_ENGLISH.findall(text)) - len(_FOREIGN.findall(text)) for text in (answer, self._goal))
        return next(filter(None, leads), 0) >= 0

    def only(self, quotes: Sequence[Passage]) -> "Attribution":
        """The support that the goal and these quotes give by themselves."""
        return Attribution(quotes, self._goal, unchecked=self._unchecked)

    def invented(
        self, statement: str, quotes: Sequence[Passage] = (), context: str = "", *, opening: bool = False
    ) -> list[str]:
        """The statement's names and numbers that have no support. See `KnownAmounts.lacks` and `KnownTerms.lacks`."""
        words = self._names.lacks(_SCALE.sub("", statement), opening=opening)
        names = [each for each in words if not each[0].isdigit() and each not in _SHORT_MONTHS]
        return [*names, *self._amounts.lacks(statement, [each.text for each in quotes], context)]

    def is_false(
        self, statement: str, quotes: Sequence[Passage], near: Sequence[Passage], context: str, *, english: bool
    ) -> bool:
        """Whether a statement that cites `quotes` has a wrong figure or value, or a name from nowhere.

        Its figures may be worked out from those in its `context`, which cites the quotes `near`.
        """
        return (
            all(self.surely_invented(statement, each, context, english=english) for each in (quotes, near))
            or contradicts(statement, [each.text for each in quotes], [each.text for each in near], self._goal)
            or self._has_other_value(statement, quotes, english=english)
            or (len(quotes) == 1 and _denies(statement, quotes[0].text))
        )

    def _has_other_value(self, statement: str, quotes: Sequence[Passage], *, english: bool) -> bool:
        """Whether a statement cites only "Status: Final", or the like, and gives another status."""
        fields = [_FIELD.fullmatch(each.text) for each in quotes]
        if len(fields) != 1 or not (field := fields[0]) or (terms := terms_of(statement)) & terms_of(field[2]):
            return False
        word = statement.strip("*_ ")  # A lone word with no full stop is the value in a table's cell.
        if english and word.isalpha() and field[2].isalpha() and word.casefold() not in YES_OR_NO:
            return True
        others = (_FIELD.fullmatch(each.text) for each in self._found)
        return any(each[1] == field[1] and set() < terms_of(each[2]) <= terms for each in others if each)

    def is_unrelated(self, statement: str, least: int) -> bool:
        """Whether an English statement has at least so many words besides its names, and no result has any of them.

        One with a number can be checked by that, and a comparison is the writer's own to word.
        """
        if re.search(r"\d", statement) or _COMPARISON.search(statement):
            return False
        terms = terms_of(" ".join(_PLAIN_WORD.findall(statement))) - _signpost_terms()
        return len(terms) >= least and not any(term in self._word_indexes[0] for term in terms)

    def surely_invented(self, statement: str, quotes: Sequence[Passage], context: str, *, english: bool) -> list[str]:
        """As `invented`, without what may be a translation, an abbreviation such as "USD", or a count of a list."""
        if not (words := self.invented(statement, quotes, context)):
            return []
        lower_case = " ".join(each for each in statement.split() if each.islower() and len(each) > 3)
        same_language = english or (lower_case and self.has_words(lower_case))
        may_count = not any(re.search(r"\d", each.text) for each in quotes)
        return [
            each
            for each in words
            if (
                same_language and not _ACRONYM.fullmatch(each)
                if each[0].isalpha()
                else not (may_count and _is_few(each))
            )
        ]

    def stating(self, statement: str, words: Sequence[str], cited: Sequence[Passage] = ()) -> list[Passage]:
        """For each of these names or numbers, the quote that has it and is most like the statement.

        Given `cited` quotes, it must be from one of their sources, or share another word with them or the statement.
        """
        if not words:
            return []
        chosen: list[Passage] = []
        places = self._quote_index.best(terms_of(statement), len(self._found))
        if cited:
            terms = terms_of(statement).union(*(terms_of(each.text) for each in cited)) - terms_of(" ".join(words))
            linked = set(self._quote_index.best(terms, len(self._found)))
            sources = {each.source for each in cited}
            places = [at for at in places if at in linked or self._found[at].source in sources]
        ranked = [self._found[at] for at in places]
        for word in filter(terms_of, words):
            having = (
                each for each in (*chosen, *ranked) if not Attribution((), each.text).invented(word, opening=True)
            )
            if (quote := next(having, None)) and quote not in chosen:
                chosen.append(quote)
        return chosen

    def has_words(self, statement: str, but: Collection[str] = ()) -> bool:
        """Whether enough of the statement's words have support, and none is only in unchecked results."""
        support, claims = self._word_indexes
        terms = [term for term in terms_of(statement) if term not in but]
        lacking = [term for term in terms if term not in support]
        return len(lacking) <= len(terms) * (1 - _MIN_COVERAGE) and not any(each in claims for each in lacking)

    def adds_nothing(self, statement: str) -> bool:
        """Whether a statement's words have support, apart from those that only point to what follows."""
        return self.has_words(statement, but=_signpost_terms())

    def repeats_quotes(self, statement: str, context: str) -> bool:
        """Whether a statement says only what the quotes do, and doesn't deny it."""
        denies = _NEGATION.search(statement) and not any(map(_NEGATION.search, self._quotes))
        return not (denies or self.invented(statement, self._found, context)) and self.has_words(statement)

    def has_name(self, text: str) -> bool:
        """Whether the support has this text with its capitals inside a sentence, which makes it a name."""
        pattern = re.compile(rf"[a-z,] {re.escape(text)}(?!\w)")
        return text[:1].isupper() and any(map(pattern.search, self._support))

    @cached_property
    def _names(self) -> KnownTerms:
        return KnownTerms("\n".join(self._support))

    @cached_property
    def _amounts(self) -> KnownAmounts:
        return KnownAmounts("\n".join(self._support))

    @cached_property
    def _word_indexes(self) -> tuple[RelevanceIndex, RelevanceIndex]:
        return RelevanceIndex(self._support), RelevanceIndex(self._unchecked)

    @cached_property
    def _quote_index(self) -> RelevanceIndex:
        return RelevanceIndex(self._quotes)


def stating_sentences(answer: str, task: str, cited: list[Passage], seen: Sequence[Passage]) -> list[Passage]:
    """For a reader's answer of one statement, the sentences that have the names and numbers which its quotes lack.

    Raises InvalidValue if the reader was shown no such name or number at all.
    """
    if len(statements(answer)) != 1 or any(each.image for each in cited):
        return []
    quoted = Attribution(cited, task)
    if not (lacking := quoted.invented(answer, cited, answer, opening=len(answer.split()) == 1)):
        return []
    shown = [each for each in seen if not is_model_written(each)]
    invented = Attribution(shown, task).surely_invented(answer, cited, answer, english=quoted.is_english(answer))
    if invented := [each for each in invented if not _is_few(each)]:
        raise InvalidValue(f"Nothing that you were shown has {', '.join(invented[:5])}.", "evidence")
    places = {(each.source, each.page) for each in cited}
    near = [each for each in shown if (each.source, each.page) in places and (each.line or each.page)]
    parts = [part_of(each, *span) for each in near for span in sentences(each.text, _MAX_SENTENCE_CHARS)]
    return Attribution(parts, "").stating(f"{task} {answer}", [each for each in lacking if not _is_few(each)])


def _denies(statement: str, quote: str) -> bool:
    """Whether a statement has only its quote's words, and just one of the two has "not" before one of them."""
    if bool(_NEGATION.search(statement)) == bool(_NEGATION.search(quote)):
        return False
    negated = terms_of(" ".join(_NEGATED.findall(f"{statement}\n{quote}")))
    said = terms_of(" ".join(_PLAIN_WORD.findall(_NEGATION.sub("", statement))))
    return len(said) > 1 and bool(negated & said) and said <= terms_of(quote)


def _is_few(word: str) -> bool:
    return word.isdecimal() and int(word) <= _MAX_COUNT


@cache
def _signpost_terms() -> frozenset[str]:
    return frozenset(term for word in _SIGNPOSTS.split() for term in terms_of(word))
