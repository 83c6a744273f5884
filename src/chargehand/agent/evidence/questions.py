"""What the wording of a question says about its answer, and about the lookups that lead to it.

Names are found by their capitals and the structure of a question by its English words. A question that shows neither
is held to nothing.
"""

import calendar
import re
from functools import cached_property

from chargehand.agent.evidence.citations import UNITS
from chargehand.agent.evidence.names import NO_NAMES, WORD, names_asked, names_in
from chargehand.agent.evidence.relations import lacking, relations_in
from chargehand.text.terms import terms_of

MAX_SOURCES = 3
"""How many files the passages of one search can come from."""
_NO_LOOKUP = re.compile(
    r"\b(?:the )?(?:(?:full |exact )?names?|kind|type|sort|number|amount) of "
    r"|\b(?:date|place|year|cause|country) of (?=birth|death|burial|citizenship|origin)"
    r"|(?:(?<=\bas )the [a-z]+|(?<=\ba )member) of "
)
"""The "of" in these leads to no second thing."""
_DESCRIPTION = re.compile(
    r"\b[Tt]he (?:(?!the )[a-z]+ ){1,3}of\b|\b[a-z]{3,}[eo]r of\b|\w(?<![Ww]hat)(?<![Ww]ho)['\u2019]s [a-z]"
    r"|\bhas the (?:[a-z]+ )?[a-z]+[eo]r(?=,| who| that| born| died)|\bwhose\b"
    r"|\bthe [a-z]+ (?:known as|named after)(?= [a-z])|\bthe same [a-z]+ as\b"
    r"|\b(?:the|an?) (?:[a-z]+ ){1,2}(?:in|on|at|to|for|from|of|by|with) (?:which|whom) (?=the |an? |[A-Z\"])"
    r"|\bthe [a-z]+ (?=(?:[A-Z]\S* )+(?:is|was|are|were|belongs?) (?:[a-z]+ ){0,2}(?:of|from|in|to|for|on)\b)"
    r"|(?<=\w )an? (?:\w+ ){1,3}(?:[a-z]{3,}ed|known|born|written) (?:in|by|after|for|as)\b"
    r"|(?<=\w )(?<!\b[Ii]n )(?<!\b[Tt]o )(?<!\b[AaOo][tnf] )(?<!\b[Ff]or )(?<!\b[Ff]rom )(?<!\bafter )(?<!\bby )"
    r"(?<!\bduring )(?:who|that|which|where) \w"
)
_ROLE = re.compile(r"\b(?:[Tt]he (?:[a-z]+ ){0,2}?([a-z]+)|([a-z]{3,}[eo]r)) of\b|[A-Z]\w*['\u2019]s ([a-z]+)")
_ASKS_FOR_DESCRIPTION = re.compile(r"(what|who|which|when|where)(?: is| was| are| were|['\u2019]s) ", re.IGNORECASE)
_ENDS_IN_VERB = re.compile(r" (?:[a-z]+ed|born|[a-z]+(?:ught|ilt|ten|eld|ade)|due|from)(?: (?:in|at|on|by|to))?\W*$")
_PARALLEL = re.compile(
    r"\b(?:both|same(?! [a-z]+ as\b)|in common)\b|[A-Z]\S*(?: \([^)]*\))?,? (?:and|or) (?:the )?[\"A-Z]"
)
_YES_OR_NO = re.compile(r"(?:is|are|was|were|do|does|did|has|have|can|could|will|may|must|should) ", re.IGNORECASE)
_KIND_ASKED = re.compile(
    r"\b(?i:what|which|how) (?:many |much |(?:kind|type|sort) of )?(?:[A-Z]\w+ )*+(?!is |was |does |has )([a-z]+)"
)
_OPENS_BY_ASKING = re.compile(r"(?:\w+ )?(?:what|which|how|who|whom|whose|when|where|why)\b", re.IGNORECASE)
_CLASS_ASKED = re.compile(r"\b(?:what|which) (?:kind|type|sort) of (\w+)", re.IGNORECASE)
_ASKS_FOR_NUMBER = re.compile(r"\b(?:how many|(?:what|which) (?:year|percentage))\b", re.IGNORECASE)
_NUMBER = re.compile(
    rf"\d|\b(?:{'|'.join(UNITS)}|\w+ty|hundred|thousand|million|dozen|no|none|all|once|twice|unlimited)", re.IGNORECASE
)
_ASKS_FOR_DATE = re.compile(r"^when |\b(?:what|which)(?: is the| was the)? (?:date|birthday)\b|\bwhen\W*$", re.I)
_ASKS_FOR_AMOUNT = re.compile(r"how (?:much|old|long|far|tall|high) ", re.IGNORECASE)
_ASKS_FOR_THING = re.compile(r"(?:who|whom|where) |(?:what|which)(?: is| was) the place\b", re.IGNORECASE)
_MONTH = f"(?:{'|'.join(calendar.month_name[1:])})"
_DATE = re.compile(rf"(?:\d\d?(?:st|nd|rd|th)? )?{_MONTH}(?: \d\d?(?:st|nd|rd|th)?,)? \d{{3,4}}")
_PERIOD = frozenset((*NO_NAMES, "Day", "Eve", "Week", "Year", "Age", "Ages", "Era", "Century", "War", "Dynasty"))
_ASKS_FOR_RANK = re.compile(
    r"(?:[Ww]hich|[Ww]ho)\b.* the (?:most|least|(?:few|larg|bigg|small|high|low|long|short|tall|old|young|cheap)est)\b"
)
_RANK = re.compile(
    r"\b(?<!\bat )(?:most(?! of the [a-z])|least|best|worst|[a-z]{3,}est|than|first|last|top|record|leading|main|only"
    r"|maximum|minimum|number one)\b|([$\u20ac\xa3])\d.*\1\d|\d ([a-z]{3,})\b.*\d \2\b",
    re.IGNORECASE,
)
"""A word that ranks, or two amounts in one unit."""
_ASKS_TWICE = re.compile(r"\band,? (?:\w+ )?(?:who|what|when|where|which|how|why)\b|\?.*\w", re.DOTALL)
_POINTS_BACK = re.compile(r"\b(?:this|these|he|she|his|her|its|their)\b")
_NAME = r"[A-Z][\w'-]*(?: [A-Z][\w'-]*)*"
_FILLERS = (
    "name called known located situated based found same both common type kind sort person people man woman someone "
    "thing one date year place currently now please tell"
)
"""Words of a question that its evidence need not repeat."""


class Question:
    """What a question names, what it asks for, and how many lookups its wording implies."""

    def __init__(self, text: str) -> None:
        self.text = text
        sentences = re.split(r"(?:(?<=[a-z]{3}[.!])|(?<=[a-z]{3}[\"\u201d][.!]))\s+(?=[A-Z])|\n", text.strip())
        asked = [each for each in sentences if "?" in each] or sentences[:1]
        if _POINTS_BACK.search(asked[0]) and not any(map(names_asked, asked)):
            asked = sentences[: sentences.index(asked[0])]
        self.names = list(dict.fromkeys(name for each in asked for name in names_asked(each)))
        """The people, things and years that the evidence must mention."""
        several = bool(_PARALLEL.search(text)) or (self.is_yes_or_no and " same " in text)
        self.compares = several and len(self.names) > 1 and (self.is_yes_or_no or " or " in text)
        """True if its answer is worked out from a fact about each of the things that it names."""
        plain = _NO_LOOKUP.sub("", text)
        found = [each for each in _DESCRIPTION.finditer(plain) if not (self.compares and " same " in each[0])]
        if self.compares and found and found[0].start() > plain.find(self.names[0].split()[0]):
            found = []  # "Were Ann and Bob both the mayor of Ghent?" describes neither of them.
        # "Who is the founder of Acme?" asks for what it describes. "Where was the founder of Acme born?" goes on.
        verb = _ENDS_IN_VERB.search(text)
        goes_on = verb and terms_of(verb[0]) - terms_of(_FILLERS) and found and _ROLE.search(plain, 0, found[0].end())
        self.depth = max(len(found) - bool(_ASKS_FOR_DESCRIPTION.match(text) and not goes_on), 0)
        """How many things it describes instead of naming them, as in "the founder of Acme"."""
        self.parallel = self.compares or (several and not self.depth)
        """True if it asks the same of several things, whose passages need not be linked."""
        self._plain = plain

    @cached_property
    def terms(self) -> set[str]:
        """The stems of its other words. A passage seldom repeats the kind of thing asked for, as in "which city"."""
        adjectives = [word for word in WORD.findall(self.text)[1:] if word[0].isupper()] if self.names else []
        return terms_of(self.text) - self.kinds - terms_of(" ".join([*self.names, *adjectives, _FILLERS]))

    @cached_property
    def kinds(self) -> set[str]:
        """The stem of the kind of thing that it asks for, if it says."""
        return terms_of(f"{self._kind} kind") - terms_of(_FILLERS)

    @cached_property
    def roles(self) -> list[str]:
        """The stems of the nouns by which it describes things, as in "the founder of" or "Acme's owner", in order."""
        nouns = ("".join(each) for each in _ROLE.findall(self._plain))
        return [term for noun in nouns for term in terms_of(noun) & self.terms]

    @cached_property
    def relations(self) -> set[str]:
        """The stems that ask for a named person's birth, death or relative. "Leave for a new father" has none."""
        verbs = re.findall(r"\b(?:born|died?|buried|married|marry)\b", self.text)
        return relations_in({*self.roles, *terms_of(" ".join(verbs))}) if self.names else set()

    @property
    def agent(self) -> str:
        """The stem of the role next to its name, if a person has that role, as with "the founder of Acme"."""
        noun = "".join(["", *_ROLE.findall(self._plain)][-1])
        return next(iter(terms_of(noun) & self.terms), "") if noun.endswith(("er", "or")) else ""

    @property
    def is_simple(self) -> bool:
        """Whether it is one lookup, so that splitting it would gain nothing."""
        return bool(self.names) and not (self.depth or self.parallel) and len(self.terms) < 2

    @property
    def is_yes_or_no(self) -> bool:
        return bool(_YES_OR_NO.match(self.text)) and " or " not in self.text

    @property
    def needs_plan(self) -> bool:
        """Whether it takes more lookups than the passages of one search can hold."""
        return (self.depth + 1) * (2 if self.parallel else 1) > MAX_SOURCES

    def is_mostly_in(self, text: str) -> bool:
        """Whether a text has each of its roles, and at least half of its other words."""
        missing = lacking(self.terms, text)
        return missing.isdisjoint(self.roles) and 2 * len(missing) <= len(self.terms)

    def is_left_out_of(self, steps: str, evidence: str) -> bool:
        """Whether the steps of a plan have dropped a part of it, so that they answer an easier question."""
        if lacking(self.relations, steps) or self.lacks_rank(evidence):
            return True
        return bool(self.names and self.depth) and not self.is_mostly_in(f"{steps}\n{evidence}")

    def asks_the_same(self, step: "Question") -> bool:
        """Whether the last step of a plan asks for the thing that this question asks for."""
        if self.parallel or _YES_OR_NO.match(self.text) or " or " in self.text or _ASKS_TWICE.search(self.text):
            return False
        if self.kinds:
            return not lacking(self.kinds, step.text)
        if self._wants_time:
            return step._wants_time
        own, its = (each.text.casefold().split()[:1] for each in (self, step))
        if not _ENDS_IN_VERB.search(self.text) and _ASKS_FOR_DESCRIPTION.match(self.text):
            head = terms_of(" ".join(self._plain.split()[2:5])) & self.terms
            return bool(head) and not lacking(head & set(self.roles[:1]) or head, step.text)
        return own == its and not lacking(terms_of(self.text.split()[-1]) & self.terms, step.text)

    def lacks_rank(self, evidence: str) -> bool:
        """Whether it asks which is the largest, say, and the evidence ranks nothing. One item's size can't tell."""
        return not self.compares and bool(_ASKS_FOR_RANK.match(self.text)) and not _RANK.search(evidence)

    def misfit(self, answer: str) -> str:
        """Why the answer is not the kind of thing that was asked for, if it is not."""
        if _YES_OR_NO.match(self.text) or self.parallel or " or " in self.text:
            return ""
        if _ASKS_FOR_NUMBER.search(self.text) and not _NUMBER.search(answer):
            return "The passages that were found give no number for it."
        if (_ASKS_FOR_DATE.search(self.text) or _ASKS_FOR_AMOUNT.match(self.text)) and _is_only_a_name(answer):
            return "The passages that were found give a name, and no time or amount."
        if _ASKS_FOR_THING.match(self.text) and _DATE.fullmatch(answer.strip(". ")):
            return "The passages that were found give a date, and no person or place."
        classes = {each.capitalize() for each in _CLASS_ASKED.findall(self.text)}
        if any(classes & set(name.split()[1:]) for name in names_in(answer)) and len(names_in(answer)) > 1:
            return "The passages that were found name it, and don't say what kind it is."
        said, asked = terms_of(answer), terms_of(self.text if self.names else "")
        if said and said <= asked:
            return "The passages that were found only repeat the question."
        return ""

    def completed(self, answer: str, sentence: str) -> str:
        """The answer with the rest of its date, or of its list of names, if the question asks for all of it."""
        bare = answer.strip(". ")
        if _ASKS_FOR_DATE.search(self.text):
            dates = {each for each in _DATE.findall(sentence) if re.search(rf"\b{re.escape(bare)}\b", each)}
            return dates.pop() if len(dates) == 1 else answer
        if re.fullmatch(r"[a-z]+[^sui]s", self._kind) and is_name(bare):
            for each in re.finditer(rf"{_NAME}(?:, {_NAME})*,? and {_NAME}", sentence):
                if bare in each[0]:
                    return each[0][: max(each[0].index(bare) + len(bare), self._list_end(each[0]))]
        return answer

    def _list_end(self, listed: str) -> int:
        """Where a list ends, before any of the question's own words that follow its last name."""
        words = listed.split()
        while words[-2] != "and" and words[-1] in self.text.split():
            words.pop()
        return len(" ".join(words))

    @cached_property
    def _kind(self) -> str:
        """The word after the "which", "what" or "how" that asks. Any other "which" opens a clause."""
        if opening := _OPENS_BY_ASKING.match(self.text):
            found = _KIND_ASKED.match(self.text, opening[0].rfind(" ") + 1)
            return found[1] if found else ""
        return ["", *_KIND_ASKED.findall(self.text)][-1]

    @property
    def _wants_time(self) -> bool:
        return bool(_ASKS_FOR_DATE.search(self.text) or re.search(r"\b(?:what|which) year\b", self.text, re.I))


def is_name(answer: str) -> bool:
    """Whether a short answer is mainly the name of a person, place or thing, from which a lookup could go on."""
    words = [word for word in WORD.findall(answer) if terms_of(f"{word} x") != {"x"}]
    capitals = [word for word in words if word[0].isupper() and word not in _PERIOD and not _NUMBER.fullmatch(word)]
    return 2 * len(capitals) > len(words)


def _is_only_a_name(answer: str) -> bool:
    """Asked when a company's founder was born, a small model may stop at the founder's name."""
    words = WORD.findall(answer)
    is_name = len(words) > 1 and all(word.isalpha() and word[0].isupper() for word in words)
    return is_name and not _PERIOD.intersection(words)
