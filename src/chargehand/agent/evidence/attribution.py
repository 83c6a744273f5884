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
_ENGLISH = re.compile(r"\b(?:the|is|are|was|were|has|have|of|to|by|with|and|[Ss]he|[Hh]e|It)\b")
_NEGATION = re.compile(r"\b(?:not?|never|neither|without|cannot)\b|n['\u2019]t\b", re.IGNORECASE)
_SHORT_MONTHS = frozenset(("Sept", *calendar.month_abbr[1:]))
_SCALE = re.compile(r"(?<=\d)[KMB]\b")
_ACRONYM = re.compile(r"[A-Z]{1,4}s?")


class Attribution:
    """The support that statements can have: the goal, the quotes that were `found`, and the `checked` results."""

    def __init__(
        self, found: Sequence[Passage], goal: str, checked: Sequence[str] = (), unchecked: Sequence[str] = ()
    ) -> None:
        self._found, self._goal, self._checked, self._unchecked = found, goal, checked, unchecked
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

    def is_false(self, statement: str, quotes: Sequence[Passage], near: Sequence[Passage], context: str) -> bool:
        """Whether a statement that cites `quotes` has a wrong figure, or a name from nowhere.

        Its figures may be worked out from those in its `context`, which cites the quotes `near`.
        """
        texts = [each.text for each in quotes]
        return all(self.surely_invented(statement, each, context) for each in (quotes, near)) or contradicts(
            statement, [self._goal, *texts], [each.text for each in near]
        )

    def surely_invented(self, statement: str, quotes: Sequence[Passage], context: str) -> list[str]:
        """As `invented`, without what may be a translation, an abbreviation such as "USD", or a count of a list."""
        if not (words := self.invented(statement, quotes, context)):
            return []
        lower_case = " ".join(each for each in statement.split() if each.islower())
        same_language = _ENGLISH.search(statement) or self.has_words(lower_case)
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

    def stating(self, statement: str, words: Sequence[str]) -> list[Passage]:
        """For each of these names or numbers, the quote that has it and is most like the statement."""
        chosen: list[Passage] = []
        ranked = [self._found[at] for at in self._quote_index.best(terms_of(statement), len(self._found))]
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
    invented = Attribution(shown, task).surely_invented(answer, cited, answer)
    if invented := [each for each in invented if not _is_few(each)]:
        raise InvalidValue(f"Nothing that you were shown has {', '.join(invented[:5])}.", "evidence")
    places = {(each.source, each.page) for each in cited}
    near = [each for each in shown if (each.source, each.page) in places and (each.line or each.page)]
    parts = [part_of(each, *span) for each in near for span in sentences(each.text, _MAX_SENTENCE_CHARS)]
    return Attribution(parts, "").stating(f"{task} {answer}", [each for each in lacking if not _is_few(each)])


def _is_few(word: str) -> bool:
    return word.isdecimal() and int(word) <= _MAX_COUNT


@cache
def _signpost_terms() -> frozenset[str]:
    return frozenset(term for word in _SIGNPOSTS.split() for term in terms_of(word))
