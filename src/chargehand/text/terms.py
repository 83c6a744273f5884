"""Splits text in any script into the words by which memory is indexed and searched.

Compares texts by the telling words that they share.

Reduces documents and queries to the same searchable words.
"""

import math
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from unicodedata import category, normalize

MOST_TERMS = 64
LONGEST_QUERY = 4000
# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, in which spaces don't mark off words or their endings.
_UNSPACED_SCRIPTS = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)"
)
_HIRAGANA = re.compile("[\u3040-\u309f]+")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """a about all also am an and any are as at be been but by can could did do does each for from had has have he
        her his how i if in into is it its many me much my no not of on or our please s she should so some t tell than
        that the their them then there these they this those to us was we were what when where which who whom whose why
        will with would you your
        auf das dem den der des die ein eine einen es für im ist mit nicht sind und viel viele von wann wer wie wo zu
        au aux ce cette comment d dans de du elle en est et il l la le les ne où pas pour qu quand que quel quelle qui
        sont sur un une
        al como con cuál cuándo cómo del dónde el fue las lo los para por qué quién se su una y
        che da della di dos e foi o os qual quem um uma è é een het hoe op van wat""",
    )
)
LONGEST = 4000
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


def index_terms(text: str) -> list[str]:
    """Unspaced writing becomes overlapping pairs of letters, and the last letter alone."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    spaced = "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in plain)
    found: list[str] = []
    for word in _UNSPACED_SCRIPTS.sub(r" \1 ", spaced).split():
        found += [word[at : at + 2] for at in range(len(word))] if _UNSPACED_SCRIPTS.match(word) else [word]
    return found


def query_phrases(query: str, *, telling: bool) -> list[str]:
    """The query's words, each quoted for FTS5. `telling` leaves out those that say nothing of its subject."""
    every = index_terms(query[:LONGEST_QUERY])
    # A letter that only ends the pair before it is for the index. One that stands alone is the start of any pair.
    kept = (word for word, last in zip(every, ["", *every], strict=False) if not _is_tail(word, last))
    unique = dict.fromkeys(word for word in kept if not (telling and (word in _COMMON or _HIRAGANA.fullmatch(word))))
    return [f'"{word}"*' if _is_letter(word) else f'"{word}"' for word in list(unique)[:MOST_TERMS]]


def _is_letter(word: str) -> bool:
    return len(word) == 1 and bool(_UNSPACED_SCRIPTS.match(word))


def _is_tail(word: str, last: str) -> bool:
    return _is_letter(word) and last[1:] == word


def terms_of(text: str) -> set[str]:
    """The stems of its words that carry meaning."""
    return {" ".join(term.stems.split()) for term in parse_query(text).terms}


@lru_cache(maxsize=1024)
def _stems_of(text: str) -> frozenset[str]:
    """Pairs too, since a term of an unspaced script is two characters."""
    stems = stemmed([normalize_text(text)])[0].split()
    return frozenset((*stems, *map(" ".join, pairwise(stems))))


class RelevanceIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        self._count = len(texts)
        self._holders: dict[str, list[int]] = {}
        for index, text in enumerate(texts):
            for stem in _stems_of(text[:LONGEST]):
                self._holders.setdefault(stem, []).append(index)

    def __contains__(self, term: str) -> bool:
        return term in self._holders

    def best(self, terms: set[str], count: int) -> list[int]:
        """Their places, best first. A text that has none of the terms is never among them."""
        scores: Counter[int] = Counter()
        for term in sorted(terms):
            holders = self._holders.get(term, [])
            scores.update(
                dict.fromkeys(holders[:LONGEST], round(100 * math.log(1 + self._count / max(len(holders), 1))))
            )
        return [index for index, _ in scores.most_common(count)]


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


def normalize_text(text: str) -> str:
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
    words = [word for word in normalize_text(plain).split() if any(map(str.isalnum, word))]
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
    focus = stemmed([normalize_text(text.rpartition("?")[2][:_MAX_QUERY])])[0] if "?" in text else ""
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
