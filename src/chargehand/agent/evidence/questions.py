"""What the wording of a question says about its answer.

Names are found by their capitals and the rest by English words. A question that shows neither is held to nothing.
"""

import calendar
import re
from collections.abc import Iterable
from functools import cached_property

from chargehand.agent.evidence.citations import UNITS, KnownTerms
from chargehand.agent.evidence.notation import dates_in
from chargehand.text.names import YEAR, content_terms, is_adjective, names_in
from chargehand.text.terms import normalize_text, split_words, stemmed, terms_of

_NO_LOOKUP = re.compile(
    r"\b(?:the )?(?:(?:full |exact )?names?|kind|type|sort|number|amount) of "
    r"|\b(?:date|place|year|cause|country) of (?=birth|death|burial|citizenship|origin)"
    r"|(?:(?<=\bas )the [a-z]+|(?<=\ba )member) of "
)
"""The "of" in these leads to no second thing."""
_DESCRIPTION = re.compile(
    r"\b[Tt]he (?:(?!the )[a-z]+ ){1,3}of\b|\w(?<![Ww]hat)(?<![Ww]ho)['\u2019]s [a-z]"
    r"|\b(?:the|an?) (?:[\w-]+ ){1,3}?(?:who|whose|that|where|(?:in |on |to |of )?which(?= the | an? | [A-Z]))\b"
    r"|\bthe [a-z]+ (?:[A-Z]\w* )+(?:is|was)\b|\ban? [a-z]+ [a-z]+ed \w+ wh"
)
"""As in "the founder of", "Acme's owner", "the town where", "the town Acme is in" and "a firm owned by whom"."""
_ROLE = re.compile(r"\b[Tt]he (?:[a-z]+ )?([a-z]+) of (?!the [a-z]|an? )|\w['\u2019]s ([a-z]+)")
_BIRTH, _DEATH = r"born|birth\w*", r"die[ds]?|death"
_RELATIONS = {
    _BIRTH: r"native|from|\d{4}",
    _DEATH: r"dead|killed|passed away|\d{4}",
    r"buried|burial": r"grave|tomb|interred|cemetery",
    r"father|mother|son|daughter": r"parent\w*|child|children|born to",
    r"wife|husband|spouse": r"marri\w+|wed|widow\w*",
    r"brother|sister|sibling": r"twin|son|daughter",
}
"""Words for a relation that has few wordings, and what else can state it. Any other may be put in any words."""
_ASKS_FOR_DESCRIPTION = re.compile(
    r"(?:what|who|which|when|where)(?: is| was| are| were|['\u2019]s) (?!.* (?:[a-z]+ed|born)(?<!located)\W*$)"
    r"|(?:please |can you |could you )?(?:name|find|(?:give|tell|show)(?: me)?|i (?:need|want)(?: to know)?) the\b",
    re.IGNORECASE,
)
_SEVERAL = re.compile(
    r"\b(?:both|same|in common|or)\b|[A-Z]\S* and (?:the )?[\"A-Z]"
    r"|\band,? (?:\w+ )?(?:who|what|when|where|which|how|why)\b|\?.*\w"
)
_YES_OR_NO = re.compile(r"(?:is|are|was|were|do|does|did|has|have) (?!you\b)", re.IGNORECASE)
_KIND_ASKED = re.compile(
    r"\b(?i:what|which|how) (?:many |much |(?:kind|type|sort) of )?(?:[A-Z]\w+ )*+(?!is |was |does |has )([a-z]+)"
)
_ASKS_FOR_NUMBER = re.compile(r"(?:\w+ )?(?:how many|(?:what|which) (?:year|percentage))\b", re.IGNORECASE)
_ASKS_FOR_TIME_OR_AMOUNT = re.compile(r"when |how (?:much|old|long|far|tall|high) ", re.IGNORECASE)
_NUMBER = re.compile(
    rf"\d|\b(?:{'|'.join(UNITS)}|\w+ty|hundred|thousand|million|dozen|no|none|all|once|twice|unlimited)", re.IGNORECASE
)
_PERIODS = frozenset((*calendar.month_name, *calendar.day_name, "Day", "Eve", "Week", "Year", "Age", "Century", "War"))
_ASKS_FOR_RANK = re.compile(
    r"(?:[Ww]hich|[Ww]ho)\b.* the (?:most|least|(?:few|larg|bigg|small|high|low|long|short|tall|old|young|cheap)est)\b"
)
_RANK = re.compile(
    r"\b(?<!\bat )(?:most(?! of the [a-z])|least|best|worst|[a-z]{3,}est|than|first|last|top|record|leading|main|only"
    r"|maximum|minimum|number one)\b|([$\u20ac\xa3])\d.*\1\d|\d ([a-z]{3,})\b.*\d \2\b",
    re.IGNORECASE,
)
"""A word that ranks, or two amounts in one unit."""
_POINTS_BACK = re.compile(r"\b(?:this|that|these|he|she|his|her|its|they|their)\b")
_OPENER = re.compile(r"^(?:Name|Give|Find|List|Show|Describe|Explain|Compare|Must|May|Between|After|Before|Under)\b")
"""A first word whose capital doesn't make it part of the name after it."""
_IRREGULAR = {
    form: verb
    for verb, *forms in map(str.split, (
        "writ write wrote written", "sing sang sung", "teach taught", "lead led", "build built", "buy bought",
        "sell sold", "win winner won", "mak make made",
    ))
    for form in forms
}  # fmt: skip
"""Forms of a verb that stemming doesn't join to the word for who does it, as "wrote" is not joined to "writer"."""
_FILLERS = """name called known located situated based found same both common type kind sort person people man woman
    someone thing one date year place currently now please tell give find show need want know"""
"""Words of a question that its evidence need not repeat."""


class Question:
    """What a question names, and what it asks for."""

    def __init__(self, text: str) -> None:
        self.text = text
        sentences = re.split(r"(?<=[a-z]{3}[.!])\s+(?=[A-Z])|\n", text.strip())
        at = next((at for at, each in enumerate(sentences) if "?" in each), 0)
        asked = [each for each in sentences if "?" in each] or sentences[:1]
        # The sentence before it may set it up, as in "Ann has a brother. Where does he live?".
        if at and _POINTS_BACK.search(asked[0]):
            asked.insert(0, sentences[at - 1])
        self.names = list(dict.fromkeys(name for each in asked for name in _names_asked(each)))
        """The people, things and years that the evidence must mention."""
        self.is_yes_or_no = bool(_YES_OR_NO.match(text)) and not re.search(r" or |\?.*\w", text, re.DOTALL)
        self.asks_of_several = bool(_SEVERAL.search(text))
        """True if it compares things, or asks for more than one."""
        descriptions = len(_DESCRIPTION.findall(_NO_LOOKUP.sub("", text)))
        self.is_indirect = descriptions > bool(_ASKS_FOR_DESCRIPTION.match(text))
        """True if it asks about something that it only describes, as in "Who taught the founder of Acme?"."""

    @cached_property
    def terms(self) -> set[str]:
        """The stems of its other words. A passage seldom repeats the kind of thing asked for, as in "which city"."""
        capitalized = [word for word in split_words(self.text)[1:] if word[0].isupper()] if self.names else []
        return terms_of(self.text) - self.kinds - terms_of(" ".join([*self.names, *capitalized, _FILLERS]))

    @cached_property
    def kinds(self) -> set[str]:
        """The stem of the kind of thing that it asks for, if it says."""
        found = _KIND_ASKED.search(self.text)
        return content_terms(found[1] if found else "") - terms_of(_FILLERS)

    @cached_property
    def role(self) -> set[str]:
        """The stem of the word for what it passes through, as "founder" is in "Who taught the founder of Acme?"."""
        found = _ROLE.findall(_NO_LOOKUP.sub("", self.text)) if self.is_indirect and not self.asks_of_several else []
        return content_terms("".join(found[-1])) if found else set()

    @property
    def is_about_a_life(self) -> bool:
        """Whether it asks for a birth or a death, which a sentence about a relative states in the same words."""
        return _has(rf"^(?:when|where)\b.*\b(?:{_BIRTH}|{_DEATH})\W*$|of (?:birth|death)|birthplace", self.text)

    @property
    def is_simple(self) -> bool:
        """Whether it asks one thing about what it names, which leaves no words for a second lookup."""
        return bool(self.names) and not (self.is_indirect or self.asks_of_several) and len(self.terms) < 2

    def is_left_out_of(self, steps: str, evidence: str) -> bool:
        """Whether the steps of a plan have dropped a part of it, so that they answer an easier question."""
        relations = " ".join(word for word in split_words(self.text) if _has("|".join(_RELATIONS), word))
        # "The novelist who created it" is asked as "Who created it?".
        described = " ".join(re.findall(r"\bthe ([a-z]+)(?= (?:who|that|which|where)\b)", self.text))
        asked = lacking(self.terms, described)
        dropped = lacking(asked, f"{steps}\n{evidence}\n{relations}")
        is_easier = self.is_indirect and 3 * len(dropped) >= max(len(asked), 1)
        return is_easier or self.lacks_rank(evidence) or self.lacks_relation(evidence)

    def lacks_relation(self, evidence: str) -> bool:
        """Whether it asks about someone's birth or father, say, and the evidence has no word for that."""
        return (self.is_simple or (self.is_indirect and bool(self.names))) and any(
            _has(words, self.text) and not _has(f"(?:{words})s?|{others}", evidence)
            for words, others in _RELATIONS.items()
        )

    def is_other_event(self, before: str) -> bool:
        """Whether the text before an answer speaks last of a birth where a death is asked about, or the reverse."""
        events = re.findall(rf"\b(?:{_BIRTH}|{_DEATH})\b", before)
        return (
            self.is_about_a_life
            and bool(events)
            and not _has(_BIRTH if _has(_BIRTH, events[-1]) else _DEATH, self.text)
        )

    def lacks_rank(self, evidence: str) -> bool:
        """Whether it asks which is the largest, say, and the evidence ranks nothing. One item's size can't tell."""
        return " or " not in self.text and bool(_ASKS_FOR_RANK.match(self.text)) and not _RANK.search(evidence)

    def misfit(self, answer: str) -> str:
        """Why the answer is not the kind of thing that was asked for, if it is not."""
        if self.is_yes_or_no or self.asks_of_several:
            return ""
        if _ASKS_FOR_NUMBER.match(self.text) and not _NUMBER.search(answer):
            return "The passages that were found give no number for it."
        if _has("^where", self.text) and any(each.end - each.start == len(answer) for each in dates_in(answer.lower())):
            return "The passages that were found give a date, and no place."
        words = split_words(answer)
        is_only_a_name = len(words) > 1 and all(word[0].isupper() and word not in _PERIODS for word in words)
        if _ASKS_FOR_TIME_OR_AMOUNT.match(self.text) and is_only_a_name:
            return "The passages that were found give a name, and no time or amount."
        return ""


def lacking(terms: Iterable[str], text: str) -> set[str]:
    """The stems for which the text has no word. Here "director" and "directed" have the same stem."""
    stems = set(map(_without_agent, stemmed([normalize_text(text)])[0].split()))
    return {term for term in terms if not stems.issuperset(map(_without_agent, term.split()))}


def _has(words: str, text: str) -> bool:
    return bool(re.search(rf"\b(?:{words})(?!\w)", text, re.IGNORECASE))


def _without_agent(stem: str) -> str:
    return _IRREGULAR.get(stem) or re.sub(r"(?<=\w{3})(?<!th)[eo]r$", "", stem)


def _names_asked(sentence: str) -> list[str]:
    # Capitals say nothing in German, or where every word has one.
    if not KnownTerms("").lacks(sentence) or not any(word.islower() for word in split_words(sentence)):
        return []
    plain = _OPENER.sub(lambda word: word[0].lower(), sentence)
    return [*(name for name in names_in(plain) if not is_adjective(name)), *YEAR.findall(plain)]
