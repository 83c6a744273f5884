"""Checks that a sentence is about what a question asks, which a small model can't be trusted to do."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from chargehand.agent.evidence.names import YEAR, mentions, names_in, words_beside
from chargehand.agent.evidence.questions import MAX_SOURCES, Question, is_name
from chargehand.agent.evidence.relations import lacking, states_relations
from chargehand.contracts.messages import Passage
from chargehand.text.terms import RelevanceIndex, split_words, terms_of

_PRONOUN = re.compile(r"(?:It|Its|He|His|She|Her|They|Their|This|These)\b")
_FULL_NAME_WORDS = 5


class SearchResults:
    """The passages that a reader is shown, and their sentences."""

    def __init__(self, question: Question, passages: Sequence[Passage], sentences: Sequence[Passage]) -> None:
        self._question, self._passages, self._sentences = question, passages, sentences

    def may_answer(self) -> bool:
        """Whether any sentence could be accepted as evidence. If none could, reading them would be wasted."""
        return any(self.evidence_for(each, "") for each in self._sentences)

    def evidence_for(self, cited: Passage, answer: str, facts: str = "") -> list[Passage]:
        """The sentences that bear an answer out, of which the last states it. Empty if there are none.

        With no `answer`, any that the sentence holds will do. A small model often cites the first sentence that has a
        name in full, so another that has the name will do, if it also has all of the question's words.
        """
        terms = self._question.terms
        others = [each for each in self._sentences if terms and is_name(answer) and not lacking(terms, each.text)]
        others = [each for each in others if each != cited and mentions(each.text, answer)]
        for each in (cited, *others):
            chain = self._chain(each, f"{answer}\n{facts}" if answer else each.text)
            if chain and self._settles(chain, each, answer):
                return list(
                    dict.fromkeys([*([cited] if each != cited and each.source == cited.source else []), *chain])
                )
        return []

    def _chain(self, cited: Passage, answer: str) -> list[Passage]:
        """The cited sentence, after those that tie it to all that the question names. Empty if there are none."""
        question = self._question
        if not question.names:
            naming = [each for each in self._sentences if question.depth and each.source != cited.source]
            naming = [each for each in naming if any(mentions(each.text, n, whole=True) for n in self._about(cited))]
            return [self._best(naming), cited] if naming else [cited]
        sources = self._linked(cited.source)
        usable = [each for each in self._sentences if each.source in sources]
        if self._is_about_another(cited, answer):
            usable = []
        elif not question.depth:
            usable = [each for each in usable if each.source != cited.source or self._introduces(each, cited)]
        chain = [cited]
        if question.parallel:  # What is said of each side is evidence, whichever sentence the model named.
            sides = self._sides(answer)
            if not sides or not (question.compares or any(each.source in sources for each in sides)):
                return []
            is_aside = question.compares and all(each.source != cited.source for each in sides)
            chain = [*sides, sides[-1] if is_aside else cited]
        for name in question.names:
            if not any(mentions(self._in_context(each), name) for each in chain[: -1 if question.parallel else None]):
                naming = [each for each in usable if mentions(self._in_context(each), name)]
                if question.parallel or not naming:
                    return []
                chain.insert(-1, self._best(naming))
        used = {each.source for each in chain}
        if len(used) > 1 and not (question.parallel or self._is_reached(cited, answer)):
            return []
        return list(dict.fromkeys([*(() if question.parallel else self._links(chain)), *chain]))

    def lead(self) -> Passage | None:
        """The sentence that comes closest to the question, among those that have one of its names."""
        names = self._question.names
        naming = [each for each in self._sentences if any(mentions(self._in_context(each), name) for name in names)]
        return self._best(naming) if naming else None

    def _sides(self, answer: str) -> list[Passage]:
        """For each name, the best sentence about it, or else one that has it with the question's other words."""
        question, sides = self._question, []
        for name in question.names:
            naming = [each for each in self._sentences if mentions(self._in_context(each), name)]
            about = [each for each in naming if mentions(self._topic(each, name), name)]
            others = [other for other in question.names if other != name]
            about = about or [
                each
                for each in naming
                if not lacking(question.terms, self._in_context(each))
                or any(mentions(self._in_context(each), other) for other in others)
            ]
            sides += [self._best(about, answer)] if about else []
        return sides

    def _topic(self, sentence: Passage, name: str) -> str:
        """The file's name, the headings, and about as many of the sentence's first words as the name has."""
        opening = " ".join(sentence.text.lstrip("|-* ").split()[: len(name.split()) + 1])
        return "\n".join([_file_name(sentence), *self._headings(sentence), opening])

    def _best(self, sentences: Sequence[Passage], answer: str = "") -> Passage:
        index = RelevanceIndex([self._in_context(each) for each in sentences])
        terms = self._question.terms | terms_of(answer) if answer else terms_of(self._question.text)
        return sentences[next(iter(index.best(terms, 1)), 0)]

    def _settles(self, chain: list[Passage], cited: Passage, answer: str) -> bool:
        """Whether the chain accounts for the question's words, and not only for its names.

        A question of one lookup may be worded in any way. In a longer one, a word that the evidence lacks may be a
        lookup that was skipped. So all must be there, unless the sentence is about the thing that is described: it
        opens with the description, or a link leads to it and it has the kind of thing asked for.
        """
        question = self._question
        stated = "\n".join(map(self._in_context, chain))
        if not (_is_row(cited) or states_relations(question.relations, stated, "" if question.parallel else answer)):
            return False
        source = " ".join(each.text for each in self._sentences if each.source == cited.source)
        if not _is_row(cited) and question.lacks_rank(source):
            return False
        if not question.depth or not (question.names or is_name(answer)):
            return True
        if not question.parallel and (self._is_bridge(answer, chain, cited) or self._is_misled(chain, cited)):
            return False
        shown = "\n".join([stated, *(self._opening(each) for each in chain)])
        if not lacking(question.terms, shown) and not lacking(question.roles, stated):
            return True
        if question.parallel:
            return False
        if self._bridges(chain, cited) >= question.depth:
            own = f"{cited.text}\n{self._opening(cited) if _is_row(cited) else ''}"
            has_kind = bool(question.kinds) and not lacking(question.kinds, own)
            return has_kind and question.is_mostly_in(shown) and not lacking(question.roles[-1:], stated)
        opening = " ".join(self._antecedent(cited).text.split()[:_FULL_NAME_WORDS])
        is_described = not _subject(self._antecedent(cited)) and lacking(question.terms, opening) != question.terms
        return question.depth == 1 and is_described and not is_name(answer) and not lacking(question.roles, stated)

    def _bridges(self, chain: list[Passage], cited: Passage) -> int:
        """How many things the chain passes through, between those that the question names and the answer."""
        subject = _subject(self._antecedent(cited))
        is_other = bool(subject) and not mentions(self._question.text, subject, whole=True)
        is_other = is_other and not any(mentions(subject, name) for name in self._question.names)
        return max(len({each.source for each in chain}) - 1, is_other)

    def _is_bridge(self, answer: str, chain: list[Passage], cited: Passage) -> bool:
        """Whether the answer is what the question only passes through, as the founder is in "the founder's wife"."""
        if not is_name(answer):
            return False
        about = self._about(cited) if self._bridges(chain, cited) else []
        said = terms_of(answer)
        if any(2 * len(said & terms_of(name)) > len(said) for name in about):  # The model may misspell a part of it.
            return True
        beside = re.compile(rf"((?:\w+ ){{0,2}}){re.escape(answer.strip('. '))}((?: \w+)?)")
        words = " ".join(" ".join(pair) for each in chain for pair in beside.findall(each.text))
        inner = self._question.roles[-1:]
        return bool(inner) and self._question.roles.count(inner[0]) == 1 and not lacking(inner, words)

    def _is_misled(self, chain: list[Passage], cited: Passage) -> bool:
        """Whether the chain passes through someone in another role, such as the film's star and not its director."""
        question, (name, *_) = self._question, [*self._about(cited), ""]
        links = [each for each in chain if each.source != cited.source and mentions(each.text, name)]
        if not (question.agent and links) or question.depth > 1 or any(map(_is_row, links)):
            return False
        return all(lacking([question.agent], words_beside(each.text, name)) for each in links)

    def _about(self, sentence: Passage) -> list[str]:
        """The names of what the sentence is about: its subject, or else its source's title."""
        return [name for name in [_subject(self._antecedent(sentence)) or self._title(sentence)] if name]

    def _opening(self, sentence: Passage) -> str:
        """The first sentence shown of its source, which says what the subject is, or names a table's columns."""
        return next((each.text for each in self._sentences if each.source == sentence.source), "")

    def _linked(self, source: str) -> set[str]:
        """The source, and those that it names or that name it, however indirectly."""
        linked = {source}
        for _ in range(0 if self._question.is_simple else MAX_SOURCES):
            linked |= {other for each, other in self._references if each in linked}
        return linked

    def _links(self, chain: list[Passage]) -> list[Passage]:
        """The sentences in which one source of the chain names the subject of a sentence in another."""
        links = []
        for target in chain:
            names = [name for name in (self._title(target), _subject(target)) if name]
            others = {each.source for each in chain} - {target.source}
            naming = [
                each
                for each in self._sentences
                if each.source in others and any(mentions(each.text, name, whole=True) for name in names)
            ]
            links += [self._best(naming)] if naming and not set(naming) & set(chain) else []
        return links

    @cached_property
    def _references(self) -> set[tuple[str, str]]:
        """Each two sources of which one names the subject of the other, in both orders."""
        pairs = {
            (sentence.source, source)
            for sentence in self._sentences
            for source, name in self._subjects
            if source != sentence.source and mentions(sentence.text, name, whole=True)
        }
        return pairs | {(second, first) for first, second in pairs}

    @cached_property
    def _subjects(self) -> set[tuple[str, str]]:
        """Each source with the names that it is about."""
        subjects = {(each.source, name) for each in self._sentences for name in (self._title(each), _subject(each))}
        # Much names the "2007 World Cup", and is not for that about its "2007 Golden Shoe".
        return {(source, name) for source, name in subjects if name and not self._extends_a_name(name)}

    def _is_reached(self, cited: Passage, answer: str) -> bool:
        """Whether the link leads to this sentence. A page that names a person somewhere is not all about them."""
        own = [name for name in (self._title(cited), _subject(self._antecedent(cited))) if name]
        elsewhere = [answer, *(each.text for each in self._sentences if each.source != cited.source)]
        theirs = [*self._question.names, *(name for source, name in self._subjects if source != cited.source)]
        return (
            not own
            or any(mentions(text, name, whole=True) for text in elsewhere for name in own)
            or any(mentions(self._in_context(cited), name, whole=True) for name in theirs)
        )

    def _extends_a_name(self, subject: str) -> bool:
        question = self._question
        years = (name for name in question.names if YEAR.fullmatch(name))
        return any(year in subject for year in years) and not mentions(question.text, subject, whole=True)

    def _title(self, sentence: Passage) -> str:
        headings = self._headings(sentence)
        return re.split(r" \(|,", headings[0])[0] if headings else ""

    def _headings(self, sentence: Passage) -> list[str]:
        """The first heading of the sentence's source, and the last one before it."""
        found: list[str] = []
        for passage in self._passages:
            if passage.source == sentence.source:
                before, here, _ = passage.text.partition(sentence.text)
                found += re.findall(r"^#+ (.+)", before, re.MULTILINE)
                if here:
                    break
        return found[:1] + found[1:][-1:]

    def _in_context(self, sentence: Passage) -> str:
        texts = dict.fromkeys([self._antecedent(sentence).text, sentence.text])
        return "\n".join([_file_name(sentence), *self._headings(sentence), *texts])

    def _antecedent(self, sentence: Passage) -> Passage:
        """The last sentence of the paragraph, up to this one, that does not open with a pronoun."""
        at = self._sentences.index(sentence) if sentence in self._sentences else 0
        while at and _PRONOUN.match(sentence.text) and self._adjoin(self._sentences[at - 1], sentence):
            sentence = self._sentences[at := at - 1]
        return sentence

    def _adjoin(self, first: Passage, second: Passage) -> bool:
        both = re.compile(rf"{re.escape(first.text)} *\n? *{re.escape(second.text)}")
        return first.source == second.source and any(both.search(each.text) for each in self._passages)

    def _introduces(self, first: Passage, second: Passage) -> bool:
        """Whether a name in one sentence may be what a later one of its section is about. Rows stand alone."""
        in_order = second in self._sentences and self._sentences.index(first) < self._sentences.index(second)
        return in_order and not _is_row(second) and self._headings(first) == self._headings(second)

    def _is_about_another(self, cited: Passage, answer: str) -> bool:
        """Whether the sentence opens with a name that is not asked about, the answer, or linked to the question."""
        question, subject = self._question, _subject(self._antecedent(cited))
        if not subject or mentions(f"{question.text}\n{answer}", subject, whole=True):
            return False
        if question.is_simple:
            return True
        title, opening = self._title(cited), " ".join(self._antecedent(cited).text.split()[:_FULL_NAME_WORDS])
        if question.depth > 1 or mentions(title, subject) or mentions(opening, title):
            return False
        linking = (self._in_context(each) for each in self._sentences if each != cited and mentions(each.text, subject))
        return not any(mentions(text, name) for text in linking for name in question.names)


def unmentioned(question: Question, passages: Iterable[Passage]) -> list[str]:
    """The question's names that no passage has."""
    texts = [f"{_file_name(each)}\n{each.text}" for each in passages]
    return [name for name in question.names if not any(mentions(text, name) for text in texts)]


def _subject(sentence: Passage) -> str:
    """The name of two or more words that the sentence opens with, if any."""
    first = next(iter(names_in(sentence.text)), "")
    opens = " " in first and sentence.text.startswith(first)
    return first if opens and len(terms_of(first)) == len(first.split()) else ""


def _is_row(sentence: Passage) -> bool:
    return sentence.text.startswith("|") or sentence.source.lower().endswith((".csv", ".tsv"))


def _file_name(passage: Passage) -> str:
    return " ".join(split_words(str(PurePosixPath(passage.source or "-").parent / PurePosixPath(passage.source).stem)))
