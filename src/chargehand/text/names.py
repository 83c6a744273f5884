"""Finds names by their capitals, and tells whether a text mentions one."""

import calendar
import re
from functools import lru_cache

from chargehand.text.terms import normalize_text, split_words, terms_of

_WORD = re.compile(r"[^\W_]+(?:['\u2019](?!s\b)[^\W_]+)?")
YEAR = re.compile(r"\b(?:1\d{3}|20\d\d)\b")
_YEARS = re.compile(r"\b(\d{4}) ?(?:[-\u2013]|to|until|and) ?(\d{4})\b")
_ADJECTIVE = re.compile(r"\w{2,}(?:ian|ean|ican|ish|ese)|German|French|Dutch|Greek|Swiss|Irish")
_NO_NAMES = frozenset(("I", *calendar.month_name[1:], *calendar.day_name))
_DESIGNATORS = frozenset(re.findall(r"\w+", "project team mr mrs ms dr sir inc ltd corp company the mount lake river"))
"""Parts of a name that a document may leave out."""
_MIN_PREFIX = 5


def names_in(text: str) -> list[str]:
    """Each run of capitalized words, with any number that ends it, as in "Apollo 11".

    The capital that opens a sentence marks a name only if the next word has one too.
    """
    runs: list[list[re.Match[str]]] = []
    for word in _WORD.finditer(text):
        joined = bool(runs) and text[runs[-1][-1].end() : word.start()] in (" ", "-")
        is_capitalized = word[0][0].isupper() and word[0].partition("'")[0] not in _NO_NAMES
        if joined and (is_capitalized or (word[0].isdigit() and not YEAR.fullmatch(word[0]))):
            runs[-1].append(word)
        elif is_capitalized:
            runs.append([word])
    names = []
    for run in runs:
        opens = text[: run[0].start()].rstrip(" #*-")[-1:] in ".!?:\n"
        words = [each[0] for each in run[opens and not content_terms(run[0][0]) :]]
        if words and (len(run) > 1 or not opens):
            names.append(" ".join(words))
    return list(dict.fromkeys(names))


def is_adjective(name: str) -> bool:
    """Whether a capitalized word such as "Italian" only describes something."""
    return bool(_ADJECTIVE.fullmatch(name))


def content_terms(text: str) -> set[str]:
    """The stems of a text's words. Unlike `terms_of`, a text of only stop words has none."""
    return terms_of(f"{text} x") - {"x"}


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
    if whole or not wanted[-1].isalpha() or wanted[-1] not in words:
        return False
    return all(set(each) <= set(every) for each in map(_plain_words, names_in(text)) if wanted[-1] in each)


@lru_cache(maxsize=1024)
def _plain_words(text: str) -> tuple[str, ...]:
    return tuple(split_words(normalize_text(text)))


def _same(first: str, second: str) -> bool:
    """Equal but for a short ending, as are "German" and "Germany"."""
    short, long = sorted((first, second), key=len)
    if short.isalpha() and long.startswith(short):
        return long[len(short) :] in ("", "s") or (len(short) >= _MIN_PREFIX and len(long) - len(short) <= 2)
    return short == long
