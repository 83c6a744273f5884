"""Splits text in any script into the words by which memory is indexed and searched."""

import re
import unicodedata

MOST_TERMS = 64
LONGEST_QUERY = 4000

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul, in which spaces don't mark off words or their endings.
_UNSPACED = re.compile(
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


def words(text: str) -> list[str]:
    """Unspaced writing becomes overlapping pairs of letters, and the last letter alone."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    spaced = "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in plain)
    found: list[str] = []
    for word in _UNSPACED.sub(r" \1 ", spaced).split():
        found += [word[at : at + 2] for at in range(len(word))] if _UNSPACED.match(word) else [word]
    return found


def phrases(query: str, *, telling: bool) -> list[str]:
    """The query's words, each quoted for FTS5. `telling` leaves out those that say nothing of its subject."""
    every = words(query[:LONGEST_QUERY])
    # A letter that only ends the pair before it is for the index. One that stands alone is the start of any pair.
    kept = (word for word, last in zip(every, ["", *every], strict=False) if not _is_tail(word, last))
    unique = dict.fromkeys(word for word in kept if not (telling and (word in _COMMON or _HIRAGANA.fullmatch(word))))
    return [f'"{word}"*' if _is_letter(word) else f'"{word}"' for word in list(unique)[:MOST_TERMS]]


def _is_letter(word: str) -> bool:
    return len(word) == 1 and bool(_UNSPACED.match(word))


def _is_tail(word: str, last: str) -> bool:
    return _is_letter(word) and last[1:] == word
