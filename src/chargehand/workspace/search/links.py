"""Extends the hits for a question with a second search, for the names that they bring in.

A question often depends on something that it doesn't name, such as a book's author. The passage about the book names
the author, and a search for that name and the rest of the question finds the answer.
"""

import re
from collections.abc import Callable

from chargehand.contracts.messages import Passage
from chargehand.text.names import content_terms, mentions, names_in
from chargehand.text.sentences import sentences
from chargehand.text.terms import RelevanceIndex, split_words, terms_of
from chargehand.workspace.search.index import name_of

_MAX_LEADS = 2
"""A comparison has one for each side."""
_MAX_NAMES = 12
_MAX_ADDED = 2
_LONGEST_SENTENCE = 400


class _Hit:
    """The passages that one search shows of one file."""

    def __init__(self, passages: list[Passage]) -> None:
        self.passages, self.source = passages, passages[0].source
        self.title = re.split(r" ?[(,]", name_of(self.source).rpartition("/")[2])[0]
        if heading := re.match(r"#+ ([^(,\n]+)", passages[0].text):
            self.title = heading[1]
        self.text = "\n".join([self.title, *(each.text for each in passages)])
        self._index = RelevanceIndex([self.text])

    def has(self, terms: set[str]) -> set[str]:
        return {term for term in terms if term in self._index}

    def has_any(self, names: list[str]) -> bool:
        return any(mentions(self.text, name, whole=True) for name in names)

    def is_about(self, names: list[str], lead: "_Hit") -> bool:
        """Whether one of the lead's names is its title, or a name of several words opens one of its lines."""
        if any(mentions(self.title, name, whole=True) for name in names) and mentions(lead.text, self.title):
            return True
        full = tuple(name for name in names if " " in name)
        return any(line.lstrip("|*- ").startswith(full) for line in self.text.splitlines()[1:])


def with_linked(question: str, find: Callable[[str], list[Passage]]) -> list[Passage]:
    """What `find` gives for the question, and for the names in its best hits. Linked hits displace weaker ones."""
    found = find(question)
    hits, asked = _by_file(found), terms_of(question)
    leads = [hit for hit in hits if hit is hits[0] or mentions(question, hit.title, whole=True)][:_MAX_LEADS]
    added: list[_Hit] = []
    displaced: list[_Hit] = []
    for lead in leads:
        known = asked | terms_of(lead.title)
        names = [name for name in names_in(lead.text) if content_terms(name) - known][:_MAX_NAMES]
        rest = asked - lead.has(asked)
        if not (names and rest):
            continue
        loose = [hit for hit in hits if hit not in leads and not hit.has_any([*names, *names_in(question)])]
        most = max(len(hit.has(rest)) for hit in hits if hit is lead or hit.has_any(names))
        query = f"{' '.join(word for word in split_words(question) if content_terms(word) & rest)}? {' '.join(names)}"
        shown = [each for hit in (*hits, *added) for each in hit.passages]
        linked = [
            hit
            for hit in _by_file([each for each in find(query) if not any(_overlap(each, old) for old in shown)])
            if hit.has_any(names) and len(hit.has(rest)) + hit.is_about(names, lead) > most
        ][: _MAX_ADDED // len(leads)]
        added += linked
        displaced += [hit for hit in loose if any(len(each.has(rest)) >= len(hit.has(rest)) for each in linked)]
    return [each for hit in (*hits, *added) if hit not in displaced for each in hit.passages] if added else found


def _by_file(passages: list[Passage]) -> list[_Hit]:
    sources = dict.fromkeys(each.source for each in passages)
    return [_Hit([each for each in passages if each.source == source]) for source in sources]


def _overlap(first: Passage, second: Passage) -> bool:
    spans = sentences(first.text, _LONGEST_SENTENCE)
    return first.source == second.source and any(first.text[slice(*span)] in second.text for span in spans)
