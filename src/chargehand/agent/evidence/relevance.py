"""Finds the sentences that bear out a small model's answer, and that tie it to what the question names."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from chargehand.agent.evidence.citations import YES_OR_NO, KnownTerms
from chargehand.agent.evidence.questions import Question, lacking
from chargehand.contracts.messages import Passage
from chargehand.text.names import content_terms, is_adjective, mentions, names_in
from chargehand.text.terms import RelevanceIndex, normalize_text, split_words, terms_of

_PRONOUN = re.compile(r"(?:It|Its|He|His|She|Her|They|Their|This|These)\b")
_HOLDER = re.compile(r"(\w+)(?: by| is| was|:) (?=([A-Z].*?)(?:[;(]|(?<=\w\w)\. |(?:,| and) [a-z]|$))")
"""A word and the rest of its clause, as in "founded by Ann Lee" and "Owner: Ann Lee"."""
_CLAUSE_END = re.compile(r"(?<=\w\w)[.;] |, (?:while|and|but|whereas) ")


class _Sentence(NamedTuple):
    passage: Passage
    headings: tuple[str, ...]
    """The first heading of its source, and the last one before it."""
    opening: str
    """The last sentence of its paragraph, up to itself, that does not open with a pronoun."""

    @property
    def context(self) -> str:
        return "\n".join(dict.fromkeys([_file_name(self.passage), *self.headings, self.opening, self.passage.text]))

    @property
    def title(self) -> str:
        return re.split(r" \(|,", self.headings[0])[0] if self.headings else ""

    @property
    def subject(self) -> str:
        """The name of two or more words that it opens with, if any."""
        first = next(iter(names_in(self.opening)), "")
        return first if " " in first and self.opening.startswith(first) else ""

    @property
    def topic(self) -> str:
        """The words that say what it is about: those of its file and headings, and its first name."""
        first = [name for name in names_in(f"so {self.opening}")[:1] if name in self.opening[: len(name) + 4]]
        return self.context if self.is_row else "\n".join([_file_name(self.passage), *self.headings, *first])

    @property
    def is_row(self) -> bool:
        return self.passage.text.startswith("|") or self.passage.source.lower().endswith((".csv", ".tsv"))


class SearchResults:
    """The passages that a reader is shown, and their sentences."""

    def __init__(self, question: Question, passages: Sequence[Passage], sentences: Sequence[Passage]) -> None:
        self._question = question
        self._sentences: list[_Sentence] = []
        for each in sentences:
            last = self._sentences[-1] if self._sentences else None
            goes_on = last and _PRONOUN.match(each.text) and _adjoin(last.passage, each, passages)
            opening = last.opening if last and goes_on else each.text
            self._sentences.append(_Sentence(each, _headings(each, passages), opening))
        self._index = RelevanceIndex([each.context for each in self._sentences])

    def unmentioned(self) -> list[str]:
        """The question's names that no sentence has, if they are too many for any answer to count."""
        question = self._question
        missing = unmentioned(question, [each.context for each in self._sentences])
        # A long question's further names are often the asker's own words for something, such as "TV".
        has_most = 2 * len(missing) < len(question.names) + (not question.asks_of_several)
        return [] if has_most and not question.is_simple else missing

    def evidence_for(self, answer: str, facts: str) -> list[Passage]:
        """The sentences that bear an answer out, of which the last states it. Empty if there are none."""
        question = self._question
        is_verdict = re.split(r"[,.;:]", answer)[0].strip().casefold() in YES_OR_NO
        is_repeat = bool(question.names) and terms_of(answer) <= terms_of(question.text)
        is_choice = " or " in question.text and any(mentions(answer, name, whole=True) for name in question.names)
        if is_verdict or is_choice or (is_repeat and question.asks_of_several):
            return self.evidence_for_facts(facts)
        if is_repeat:
            return []
        ranked = self._ranked(f"{question.text} {facts}")
        stating = [each for each in ranked if _has_words(each.passage.text, answer)]
        stating = stating or [each for each in ranked if self._restates(each, answer)]
        if not stating and len(terms_of(answer)) > 2 and question.asks_of_several:
            return self.evidence_for_facts(f"{facts}. {answer}")
        if any(self._skips_a_lookup(each, answer) for each in stating):
            return []
        for each in stating:
            chain = [] if self._is_about_another(each, answer) else self._chain(each, answer, stating, ranked)
            if chain and self._bears_out(chain, answer):
                return [link.passage for link in chain]
        return []

    def evidence_for_facts(self, facts: str) -> list[Passage]:
        """The sentences behind a verdict that none of them states: one for each fact, and for each name asked about."""
        question = self._question
        clauses = [each for each in _CLAUSE_END.split(facts) if content_terms(each)]
        described = [name for name in question.names if self._is_described(name, clauses)]
        if question.asks_of_several and len(described) < min(len(question.names), 2):
            return []
        found = []
        for clause in clauses or [question.text]:
            best, said = self._ranked(clause)[0], terms_of(clause) - terms_of(" ".join(question.names))
            # One clause may have both sides of a comparison, so that neither sentence has half of its words.
            is_near = question.asks_of_several or _shares_words(best.context, terms_of(clause))
            if is_near and (not said or lacking(said, best.context) != said):
                found.append(best)
        for name in question.names if found else ():
            if not any(mentions(each.context, name) for each in found):
                found += [each for each in self._ranked(f"{name} {facts}") if mentions(each.context, name)][:1]
        return [each.passage for each in dict.fromkeys(found)]

    def _is_described(self, name: str, clauses: list[str]) -> bool:
        """Whether a sentence is about the name or has a fact noted of it. A passing mention is not enough."""
        naming = [each for each in self._sentences if mentions(each.context, name)]
        nearby = [each for each in self._sentences if any(self._continues(one, each, "") for one in naming)]
        text = "\n".join(each.context for each in (*naming, *nearby))
        return any(mentions(each.topic, name) for each in naming) or any(
            mentions(each, name) and _shares_words(text, terms_of(each) - terms_of(name)) for each in clauses
        )

    def _bears_out(self, chain: list[_Sentence], answer: str) -> bool:
        """Whether the sentences go through the role that is asked about, and their sources speak of what is asked."""
        question, last = self._question, chain[-1]
        later = [last, *(each for each in chain if not any(_same_source(each, one) for one in self._holders))]
        holders = self._holder_names
        if holders and not any(mentions(each.context, name) for each in later for name in holders):
            return False
        before, stated, _ = last.passage.text.partition(answer)
        if stated and question.is_other_event(before):
            return False
        sources = " ".join(
            each.passage.text for each in self._sentences if any(_same_source(each, one) for one in chain)
        )
        if not question.names and (asked := content_terms(question.text)):  # Only its words tie the answer to it.
            is_apart = lacking(asked, "\n".join(each.context for each in chain)) == asked
            if is_apart and not _shares_words(sources, asked):
                return False
        return not question.lacks_relation(sources) and (last.is_row or not question.lacks_rank(sources))

    @cached_property
    def _holders(self) -> dict[_Sentence, list[str]]:
        """The sentences that say who has the role that the question passes through, and the names that they give."""
        question = self._question
        found: dict[_Sentence, list[str]] = {}
        for each in self._sentences if question.role else ():
            clauses = [rest for word, rest in _HOLDER.findall(each.passage.text) if not lacking(question.role, word)]
            names = [name for rest in clauses for name in names_in(f"so {rest}") if not is_adjective(name)]
            if names and not unmentioned(question, [each.context]):
                found[each] = names
        return found

    @cached_property
    def _holder_names(self) -> list[str]:
        return [name for names in self._holders.values() for name in names]

    def _is_about_another(self, sentence: _Sentence, answer: str) -> bool:
        """Whether it opens with someone to whom neither the question nor another sentence leads."""
        question, subject = self._question, sentence.subject
        is_elsewhere = question.is_simple and unmentioned(question, [sentence.context])
        if not (subject and question.names and (question.is_about_a_life or is_elsewhere)):
            return False
        leads = [] if question.is_simple else [each.passage.text for each in self._sentences if each.subject != subject]
        names = [subject, sentence.title] if terms_of(subject) & terms_of(sentence.title) else [subject]
        is_named = any(mentions(subject, name, whole=True) for name in question.names)
        return not is_named and not any(
            mentions(text, name, whole=True) for text in (question.text, answer, *leads) for name in names
        )

    def _ranked(self, text: str) -> list[_Sentence]:
        """Every sentence, with those that are most like the text first."""
        count = len(self._sentences)
        return [self._sentences[at] for at in dict.fromkeys([*self._index.best(terms_of(text), count), *range(count)])]

    def _restates(self, sentence: _Sentence, answer: str) -> bool:
        """Whether a sentence has the answer's names and numbers, and half of the words that it adds to the question."""
        added = content_terms(answer) - terms_of(self._question.text)
        known = KnownTerms(f"{sentence.context}\n{self._question.text}")
        return (
            bool(added)
            and 2 * len(lacking(added, sentence.context)) <= len(added)
            and not known.lacks(answer, opening=len(answer.split()) <= 3)
        )

    def _chain(
        self, last: _Sentence, answer: str, stating: list[_Sentence], ranked: list[_Sentence]
    ) -> list[_Sentence]:
        """The shortest paths from each of the question's names to a sentence. Empty if one of them has none."""
        question = self._question
        paths = {last: [last]} | {each: [each, last] for each in stating if each != last and question.asks_of_several}
        queue = list(paths)
        for sentence in queue:
            for each in ranked:
                if each not in paths and (self._continues(sentence, each, answer) or self._is_linked(sentence, each)):
                    paths[each] = [each, *paths[sentence]]
                    queue.append(each)
        chain: list[_Sentence] = []
        for name in question.names:
            path = next((path for each, path in paths.items() if mentions(each.context, name)), None)
            if path is None and any(mentions(each.context, name) for each in ranked):
                return []
            chain += path or []
        if not question.names:  # The sentence that leads to its source shows why this one was read.
            chain = [each for each in ranked[:2] if not _same_source(each, last) and self._is_linked(last, each)][:1]
        return [*(each for each in dict.fromkeys(chain) if each != last), last]

    def _continues(self, sentence: _Sentence, other: _Sentence, answer: str) -> bool:
        """Whether two sentences of one section are about the same thing. Rows stand alone."""
        if not _same_source(sentence, other) or sentence.headings != other.headings or sentence.is_row:
            return False
        if other.passage.text == sentence.opening or not (sentence.subject and other.subject):
            return True
        return any(mentions(f"{answer}\n{sentence.title}", each.subject) for each in (sentence, other))

    def _is_linked(self, first: _Sentence, second: _Sentence) -> bool:
        """Whether one sentence has a name that the other has too. A simple question leaves no room for such a step."""
        return not self._question.is_simple and any(
            mentions(other.passage.text if _same_source(one, other) else other.context, name, whole=True)
            for one, other in ((first, second), (second, first))
            for name in self._new_names(one, full=_same_source(one, other))
        )

    def _new_names(self, sentence: _Sentence, *, full: bool) -> Iterator[str]:
        names = [*names_in(sentence.passage.text), *([] if full else [sentence.title, sentence.subject])]
        return (name for name in names if len(name) > 1 and (" " in name or not (full or is_adjective(name))))

    def _skips_a_lookup(self, sentence: _Sentence, answer: str) -> bool:
        """Whether the answer is what the question only passes through, as the founder is in "the founder's tutor".

        That name stands right beside the question's own names, where the rest of the question has not been said.
        """
        question = self._question
        if any(terms_of(answer) <= terms_of(name) for name in self._holders.get(sentence, ())):
            return True
        holders = self._holder_names
        if sentence not in self._holders and any(mentions(sentence.passage.text, name) for name in holders):
            return any(terms_of(answer) <= terms_of(name) for name in holders)
        may_skip = sentence in self._holders or names_in(f"so {answer}")
        if not (question.is_indirect and question.names and may_skip) or question.asks_of_several:
            return False
        section = "\n".join(
            each.context for each in self._sentences if each == sentence or self._continues(sentence, each, answer)
        )
        is_beside = all(mentions(section, name) or is_adjective(name) for name in names_in(question.text))
        return is_beside and 2 * len(lacking(question.terms, section)) >= max(len(question.terms), 1)


def unmentioned(question: Question, texts: Sequence[str]) -> list[str]:
    """The question's names that no text has."""
    return [name for name in question.names if not any(mentions(text, name) for text in texts)]


def _has_words(text: str, answer: str) -> bool:
    """Whether the text has the answer word for word, apart from case and punctuation."""
    words, wanted = (" ".join(["", *split_words(normalize_text(each)), ""]) for each in (text, answer))
    return wanted in words


def _shares_words(text: str, terms: set[str]) -> bool:
    return bool(terms) and 2 * len(lacking(terms, text)) <= len(terms)


def _same_source(first: _Sentence, second: _Sentence) -> bool:
    return first.passage.source == second.passage.source


def _headings(sentence: Passage, passages: Sequence[Passage]) -> tuple[str, ...]:
    found: list[str] = []
    for passage in passages:
        if passage.source == sentence.source:
            before, here, _ = passage.text.partition(sentence.text)
            found += re.findall(r"^#+ (.+)", before, re.MULTILINE)
            if here:
                break
    return (*found[:1], *found[1:][-1:])


def _adjoin(first: Passage, second: Passage, passages: Sequence[Passage]) -> bool:
    both = re.compile(rf"{re.escape(first.text)} *\n? *{re.escape(second.text)}")
    return first.source == second.source and any(both.search(each.text) for each in passages)


def _file_name(passage: Passage) -> str:
    return " ".join(split_words(str(PurePosixPath(passage.source or "-").parent / PurePosixPath(passage.source).stem)))
