"""Reduces documents and queries to the same searchable words."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import category, normalize

TOKENIZER = "porter unicode61 remove_diacritics 2"

_MAX_QUERY = 2000
_MAX_TERMS = 48
# Thai, Lao, Khmer, kana, Han and Hangul, in which spaces don't delimit the words that people search for.
_UNSPACED = "\u0e00-\u0eff\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_UNSPACED_CHAR = re.compile(f"[{_UNSPACED}]")
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\xad\u200b-\u200d\u2060\ufeff]")
_LEADING_ZEROS = re.compile(r"0(?<![^\W_]0)(?<![.,]0)0*(?=\d)")
_UNDECOMPOSED = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe", "\u0131": "i"}
_STOP_WORD = re.compile(
    "a|about|also|am|an|and|any|are|as|at|be|been|being|both|but|by|can|could|did|do|does|for|from|had|has|have|he|her"
    "|hers|him|his|how|i|if|in|into|is|it|its|many|me|much|my|of|on|or|our|s|she|should|so|some|t|than|that|the|their"
    "|them|then|there|these|they|this|those|to|was|we|were|what|when|where|which|while|who|whom|whose|why|will|with"
    "|would|you|your"
)


@dataclass(frozen=True)
class Term:
    text: str
    """As it is put to the index."""
    stems: str
    """As it appears in the output of `stemmed`."""


@dataclass(frozen=True)
class Query:
    terms: tuple[Term, ...]
    pairs: tuple[tuple[str, Term, Term], ...]
    """The stems of each stretch of the query that runs from one term to the next, and those two terms."""
    stems: str
    focus: str
    """The stems of what follows the last question, which narrows it."""


def fold(text: str) -> str:
    """Without case, accents or leading zeros, and with each character of an unspaced script as a word."""
    if not text.isascii():
        text = _IGNORED.sub("", normalize("NFKD", text)).casefold()
        for letter, plain in _UNDECOMPOSED.items():
            text = text.replace(letter, plain)
        text = _UNSPACED_CHAR.sub(r" \g<0> ", normalize("NFC", text))
    return _LEADING_ZEROS.sub("", text.lower())


def stemmed(texts: Sequence[str]) -> list[str]:
    """Each folded text as the index sees it. Every stem has a space on both sides, so `in` finds whole phrases."""
    stems: list[list[str]] = [[] for _ in texts]
    # SQLite offers its stemmer only through an index.
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize='{TOKENIZER}')")
        db.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(texts, instance)")
        db.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(texts))
        # The stemmer works on bytes, and may cut a word that isn't English in the middle of a character.
        db.text_factory = lambda data: data.decode(errors="replace")
        for index, stem in db.execute("SELECT doc, term FROM stems ORDER BY doc, offset"):
            stems[index].append(f" {stem} ")
    return ["".join(words) for words in stems]


def parse_query(text: str) -> Query:
    """The words of `text` that carry meaning. Punctuation, and so all FTS syntax, only separates words."""
    plain = "".join(char if category(char)[0] in "LNM" or category(char) == "Cf" else " " for char in text[:_MAX_QUERY])
    words = [word for word in fold(plain).split() if any(map(str.isalnum, word))]
    stems = stemmed(words)
    # "IT" and "WHO" are names, though they fold to stop words.
    acronyms = set() if plain.isupper() else {word.lower() for word in plain.split() if word.isupper() and word[1:]}
    spans = _term_spans(words, acronyms - {"and", "or"}) or [(at, at + 1) for at in range(len(words))]
    placed = [
        (start, end, Term(" ".join(words[start:end]), "".join(stems[start:end])))
        for start, end in spans
        if stems[start]
    ]
    terms = list({term.stems: term for _, _, term in placed}.values())
    if len(terms) > _MAX_TERMS:
        terms = terms[: _MAX_TERMS // 2] + terms[-_MAX_TERMS // 2 :]
    kept = {term.stems: term for term in terms}
    pairs = [
        ("".join(stems[start:end]), kept[first.stems], kept[second.stems])
        for (start, _, first), (_, end, second) in pairwise(placed)
        if first.stems in kept and second.stems in kept and end - start <= 4
    ]
    focus = stemmed([fold(text.rpartition("?")[2][:_MAX_QUERY])])[0] if "?" in text else ""
    return Query(tuple(terms), tuple(dict.fromkeys(pairs)), "".join(stems), focus)


def _term_spans(words: list[str], names: set[str]) -> list[tuple[int, int]]:
    """Each word that isn't a stop word, and each two neighbouring characters of an unspaced script."""
    unspaced = [bool(_UNSPACED_CHAR.match(word)) for word in words] + [False]
    spans = []
    for at, word in enumerate(words):
        if unspaced[at] and unspaced[at + 1]:
            spans.append((at, at + 2))
        elif not (unspaced[at] and unspaced[at - 1]) and (word in names or not _STOP_WORD.fullmatch(word)):
            spans.append((at, at + 1))
    return spans
