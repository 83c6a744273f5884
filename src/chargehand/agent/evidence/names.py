"""Finds names by their capitals, and tells whether a text mentions one."""

import calendar
import re
from functools import lru_cache

from chargehand.agent.evidence.citations import KnownTerms
from chargehand.text.terms import normalize_text, split_words

WORD = re.compile(r"[^\W_]+(?:['\u2019](?!s\b)[^\W_]+)?")
YEAR = re.compile(r"1\d{3}|20\d\d")
_YEARS = re.compile(r"\b(\d{4}) ?(?:[-\u2013]|to|until|and) ?(\d{4})\b")
_ADJECTIVE = re.compile(r".{2,}(?:ian|ean|ican|ish|ese)|German|French|Dutch|Greek|Swiss|Irish")
NO_NAMES = frozenset(("I", *calendar.month_name[1:], *calendar.day_name))
_DESIGNATORS = frozenset(re.findall(r"\w+", "project team mr mrs ms dr sir inc ltd corp company the mount lake river"))
"""Parts of a name that a document may leave out."""
_MIN_PREFIX = 5


def mentions(text: str, name: str, *, whole: bool = False) -> bool:
    """Whether the text has the name. Unless `whole`, its last word will do if that is not part of another name."""
    if YEAR.fullmatch(name) and any(first <= name <= last for first, last in _YEARS.findall(text)):
        return True
    words, every = _plain_words(text), _plain_words(name)
    wanted = [word for word in every if word not in _DESIGNATORS] or list(every)
    if not wanted:
        return False
    reach = len(every) + 2  # There may be a middle name or two.
    for at, word in enumerate(words):
        near = words[max(0, at - reach) : at + reach]
        if _same(word, wanted[0]) and all(any(_same(each, other) for other in near) for each in wanted[1:]):
            return True
    if name.isupper() and name.isalpha() and len(name) > 1:
        return wanted[0] in "".join(word[0] for word in words if word not in ("of", "the", "and"))
    if whole or not wanted[-1].isalpha():
        return False
    others = [each for each in map(_plain_words, names_in(text)) if wanted[-1] in each]
    return bool(others) and all(set(each) <= set(every) for each in others)


def words_beside(sentence: str, name: str) -> str:
    """The words that say what the named thing is: those since the name before it, and any that it is the subject of."""
    pieces = re.split(r"((?:\b[A-Z\xc0-\xde][\w.'-]*(?:,? and |,? |(?!\w)))+)", sentence)
    beside = []
    for at in range(1, len(pieces), 2):
        if mentions(pieces[at], name) or mentions(name, pieces[at]):
            # A word such as "Israeli" may stand between the two, as in "directed by Israeli filmmaker Ann Lee".
            before = pieces[max(at - 3, 0) : at] if at > 1 and " " not in pieces[at - 2].strip() else [pieces[at - 1]]
            is_subject = not re.search(r"\b(?:by|and) $", f"{pieces[at]}\n{pieces[at + 1]}")
            beside += [*before, pieces[at], pieces[at + 1] * (is_subject and not pieces[at].endswith("and "))]
    return " ".join(beside)


def names_asked(sentence: str) -> list[str]:
    words = WORD.findall(sentence)
    # Capitals say nothing in German, or where every word has one.
    if not KnownTerms("").lacks(sentence) or not any(word.islower() for word in words):
        return []
    rest = sentence.partition(words[0])[2]
    names = [name for name in names_in(rest) if name not in NO_NAMES and not _ADJECTIVE.fullmatch(name)]
    return [*names, *(word for word in words if YEAR.fullmatch(word))]


def names_in(text: str) -> list[str]:
    """Each run of capitalized words, with any number that ends it, as in "Apollo 11"."""
    names: list[str] = []
    end = -1
    for word in WORD.finditer(text):
        joined = end >= 0 and text[end : word.start()] in (" ", "-")
        if word[0][0].isupper() and not re.match(r"I\b", word[0]):
            names.append(f"{names.pop()} {word[0]}" if joined else word[0])
            end = word.end()
        else:
            if joined and word[0].isdigit() and not YEAR.fullmatch(word[0]) and names[-1] not in NO_NAMES:
                names[-1] += f" {word[0]}"
            end = -1
    return names


@lru_cache(maxsize=1024)
def _plain_words(text: str) -> tuple[str, ...]:
    return tuple(split_words(normalize_text(text)))


def _same(first: str, second: str) -> bool:
    """Equal but for a short ending, as are "German" and "Germany"."""
    short, long = sorted((first, second), key=len)
    if short.isalpha() and long.startswith(short):
        return long[len(short) :] in ("", "s") or (len(short) >= _MIN_PREFIX and len(long) - len(short) <= 2)
    return short == long
