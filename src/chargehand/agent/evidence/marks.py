"""Gives each statement of an answer a citation, or marks it as having no evidence."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from chargehand.agent.evidence.amounts import is_from_another_row, is_share, is_total
from chargehand.agent.evidence.attribution import Attribution
from chargehand.agent.evidence.citations import NO_EVIDENCE, YES_OR_NO, count_marks, normalize_citations
from chargehand.agent.evidence.declining import says_no_answer
from chargehand.agent.evidence.labels import BRACKET, DistinctLabels
from chargehand.contracts.messages import Passage
from chargehand.text.sentences import CITED, Statement, statements
from chargehand.text.terms import terms_of

_MAX_CAPTION_TERMS = 3
_MIN_CLAIM_TERMS = 3
_MAX_CONTEXT_CHARS = 2000
_MAX_SHARE_ROWS = 100
_SOURCES = r"(?:results?|documents?|sources?|files?|evidence|passages?|readers?|excerpts?)"
_TOLD = r"(?:stated|mentioned|specified|given|found|covered|available|reported|applicable|addressed|compared)"
_EMPTY_CELL = re.compile(
    rf"\W*(?:n/?a|none|unknown|(?:not|none) {_TOLD}(?: in (?:the |any )?{_SOURCES})?)?\W*", re.IGNORECASE
)
_GAP = re.compile(
    rf"\b(?:neither|no|none of the) {_SOURCES}\b|\b{_SOURCES}(?: for \w+)? (?:do(?:es)?|did)(?: not|n['\u2019]t)\b"
    rf"|(?:\bno(?:thing)?\b.* (?:is|are|was|were)|\bnot|(?:n['\u2019]t|not) be) {_TOLD}\b(?! to\b)",
    re.IGNORECASE,
)
"""A clause that says what the sources lack."""
_CLAUSE_BREAK = re.compile(r"[;:]|\b(?:but|although|though|however|because|since|so|yet|while)\b", re.IGNORECASE)
_FURTHER_CLAUSE = re.compile(r"\s*(?:;|, (?:and|but|while|yet)\b)")
_BOLD_LABEL = re.compile(r"^(\*\*|__)[^*_]{1,40}(?:[.:]\1|\1(?=:| [-\u2013\u2014]| *\n))")
"""Opens a list item or a paragraph, often with a capital for each word."""
_BOLD = re.compile(r"(\*\*|__)[^*_]+\1")
_POINTER = re.compile(r"\b(?:below|above|following|here (?:is|are)|this (?:report|table|section))\b", re.IGNORECASE)
_OFFER = re.compile(r"\W*(?:let me know|would you like|if you(?:'d| would)? (?:like|want))\b", re.IGNORECASE)
_VERB = re.compile(
    r"^\W*(?!\W|how\b|what\b|wh(?:y|en|ere|o|ich)\b).*?\w "
    r"(?:(?:is|are|was|were|has|have|had|will|went|lost|won|fell|rose|took|became|sold|broke)\b|\w{3,}ed \w)",
    re.IGNORECASE,
)
"""A verb after its subject, which makes a heading or a caption a claim."""
_SECTION_NUMBER = re.compile(r"^[\W_]*(?:(?:part|section|step|table) )?\d{1,2}(?:\.\d{1,2})*\b", re.IGNORECASE)
_TABLE_TITLE = re.compile(r"[*_]*Table \d{1,2}:")
_CODE_SPAN = re.compile(r"`[^`]*`")
_NESTED = re.compile(r"[ \t]*(?:>|[-*+•] |\d{1,3}[.)] )")


class CitedText(NamedTuple):
    text: str
    passages: list[Passage]
    """Those that the text cites."""
    marked: bool
    supported: bool
    """Whether any statement has a citation and no mark."""


class _Block(NamedTuple):
    """A paragraph, list item, table row or heading."""

    statements: list[Statement]
    quotes: list[Passage]
    """What it cites, or else what the lead-in above it or the source line under its table does."""
    context: str
    """Its text without citations."""
    rows: Sequence[list[Statement]]
    """The rows of its table, or none."""
    is_parent: bool
    """Whether it is a list item with others nested in it."""


def cite(text: str, found: Sequence[Passage], attribution: Attribution, missing: str = "") -> CitedText:
    """The text with a label or a mark on each statement that claims something, and then `missing`.

    That says what the results lack, so it is marked only for a name or a number.
    """
    labels = DistinctLabels(found)
    by_label = {each.label: each for each in labels.of(found)}
    missing_start = len(normalize_citations(text, by_label)[0]) if missing else None
    text, masked, written = normalize_citations("\n\n".join(filter(None, (text, missing))), by_label)
    cited = [by_label[label] for label in written if label in by_label]
    answer, spans = _Answer(text, masked, by_label, attribution), statements(masked)
    alone = len({each.block if each.kind == "cell" else each.start for each in spans}) == 1
    stated, supported = attribution.only(cited), False
    additions: list[tuple[int, str]] = []
    for block in answer.blocks(spans):
        for each in block.statements:
            claim, support, at = answer.claim(each), [], masked.rfind(CITED, each.start, each.end) + 1
            if not at and missing_start is not None and each.start >= missing_start:
                if each.kind != "heading" and answer.has_invention(claim, block):
                    additions.append((each.slot, f" {NO_EVIDENCE}"))
            elif at and (quotes := answer.quotes(each.start, each.end)):
                # A writer may cite one step of a chain, and not the quote that has the answer.
                lacking = stated.invented(claim, quotes, block.context, opening=True)
                support = [new for new in labels.of(attribution.stating(claim, lacking, quotes)) if new not in quotes]
                widened = attribution.only([*cited, *support]) if support else stated
                if answer.is_false(each, quotes, block) or (lacking and answer.has_stray_name(claim, widened)):
                    additions.append((max(at, each.slot), f" {NO_EVIDENCE}"))
                    continue
                stated = widened
                additions.append((at, _bracketed(support)))
                supported = True
            elif not at and not answer.is_covered(each, block):
                claim = block.context if each.kind == "cell" and not block.quotes else claim
                support = [] if written else labels.of(attribution.of(claim, alone=alone))
                additions.append((each.slot, f" {_bracketed(support) or NO_EVIDENCE}"))
                supported |= bool(support)
            cited += support
    bounds = [0, *(at for at, _ in additions)]
    pieces = [text[start:end] + added for start, (end, added) in zip(bounds, additions, strict=False)]
    # A quote keeps an ordinal only if the answer also cites another from the same place.
    kept = DistinctLabels(cited)
    text = kept.rewrite("".join([*pieces, text[bounds[-1] :]]), cited)
    return CitedText(text, kept.of(cited), count_marks(text) > 0, supported)


def needs_writer(text: str, found: Sequence[Passage], goal: str) -> bool:
    """Whether a worker's text can't be the answer as it stands: it leaves a part open, or its citations fall short."""
    _, masked, written = normalize_citations(text, {each.label: each for each in found})
    if _GAP.search(text) or any(map(says_no_answer, _CLAUSE_BREAK.split(text[:_MAX_CONTEXT_CHARS]))):
        return True
    if written:
        return cite(text, found, Attribution(found, goal)).text != text
    return len(statements(masked)) > 1  # One label can't stand for several statements.


def unvouched(answer: str, found: Sequence[Passage]) -> str:
    """The parts of a cited answer that `cite` marked or can't judge, such as code and a table's header."""
    text, masked, _ = normalize_citations(answer, {each.label: each for each in found})
    passed = [each for each in statements(masked) if NO_EVIDENCE not in text[each.start : each.end]]
    starts, ends = [0, *(each.end for each in passed)], [*(each.start for each in passed), len(text)]
    return " ".join(text[start:end] for start, end in zip(starts, ends, strict=True))


class _Answer:
    """An answer's text, with the rules for which of its statements need a mark."""

    def __init__(self, text: str, masked: str, by_label: Mapping[str, Passage], attribution: Attribution) -> None:
        self._text, self._masked, self._by_label, self._attribution = text, masked, by_label, attribution
        self.english = attribution.is_english(self._plain(0, len(text)))
        self._names_rows: dict[int, bool] = {}

    def blocks(self, spans: list[Statement]) -> Iterator[_Block]:
        groups = [list(each) for _, each in groupby(spans, key=lambda each: each.block)]
        successors = {group[0].block: after for group, after in pairwise(groups)}
        introduced: list[Passage] = []
        for is_table, run in groupby(groups, key=lambda group: group[0].kind == "cell"):
            rows = list(run)
            if is_table and (below := successors.get(rows[-1][0].block)) and len(below) == 1:
                is_source_line = len(self.claim(below[0]).split()) <= 2
                introduced = introduced or (self.quotes(below[0].start, below[0].end) if is_source_line else [])
            for group in rows:
                start, end = group[0].block, group[-1].end
                own, after = self.quotes(start, end), successors.get(start, group)[0].block
                if not (is_table or _NESTED.match(self._masked, start)):
                    introduced = []
                is_parent = bool(_NESTED.match(self._masked, after)) and self._indent(after) > self._indent(start)
                context = self._plain(group[0].start, min(end, start + _MAX_CONTEXT_CHARS))
                yield _Block(group, own or introduced, context, rows if is_table else (), is_parent)
                if own and (is_parent or group[-1].kind == "lead-in"):
                    introduced = own

    def claim(self, statement: Statement) -> str:
        """The statement without its citations, and with no capitals in a bold label."""
        return _BOLD_LABEL.sub(lambda label: f"{label[0].lower()}:", self._plain(statement.start, statement.end))

    def has_invention(self, claim: str, block: _Block) -> bool:
        return bool(self._attribution.surely_invented(claim, block.quotes, block.context, english=self.english))

    def has_stray_name(self, claim: str, cited: Attribution) -> bool:
        """Whether a claim has a name that only some quote about another matter has."""
        names = [each for each in cited.surely_invented(claim, [], "", english=self.english) if each.isalpha()]
        return bool(self._attribution.stating(claim, names))

    def quotes(self, start: int, end: int) -> list[Passage]:
        named = dict.fromkeys(BRACKET.findall(self._text[start:end]))
        return [self._by_label[label] for label in named if label in self._by_label]

    def is_false(self, statement: Statement, quotes: list[Passage], block: _Block) -> bool:
        """Whether a statement is unsupported in spite of its citations."""
        if NO_EVIDENCE in self._text[statement.start : statement.end]:
            return False
        claim = _CODE_SPAN.sub("", self.claim(statement))
        if statement.kind == "heading":
            claim = _SECTION_NUMBER.sub("", claim).lower()
        results = self._attribution
        if block.rows and self._is_worked_out(statement, block):
            return False
        if self._is_from_another_row(statement, quotes, block):
            return True
        rest = self._text[self._masked.rfind(CITED, statement.start, statement.end) + 1 : statement.end]
        if self.english and not _GAP.search(claim):
            if _FURTHER_CLAUSE.match(rest) and not results.adds_nothing(rest):
                return True
            if results.is_unrelated(rest, _MIN_CLAIM_TERMS - 1 if block.rows else _MIN_CLAIM_TERMS):
                return True
            if len(quotes) == 1 and not quotes[0].image and results.is_unrelated(claim, _MIN_CLAIM_TERMS + 1):
                return True
        return results.is_false(claim, quotes, block.quotes, block.context, english=self.english)

    def is_covered(self, statement: Statement, block: _Block) -> bool:
        """Whether a statement needs no citation of its own: it claims nothing, or the citations near it bear it out."""
        if statement.kind == "cell":
            return self._is_cell_covered(statement, block)
        results, claim = self._attribution, self.claim(statement)
        if statement.kind == "heading" or _TABLE_TITLE.match(claim):  # Its capitals mark no names.
            title = _SECTION_NUMBER.sub("", claim).lower()
            return not results.invented(title) and (not _VERB.match(title) or results.adds_nothing(title))
        plain = self._plain(statement.start, statement.end)
        unlabelled = _BOLD_LABEL.sub("", plain).lstrip(": ")
        introduces = statement.kind == "lead-in" or (block.is_parent and statement is block.statements[-1])
        if introduces and _is_caption(claim) and claim.strip("*_: ").istitle() and claim.startswith(("**", "__")):
            claim = claim.lower()
        if introduces and not self.english:
            return not self.has_invention(claim, block)
        if results.invented(claim, block.quotes, block.context):
            return False
        is_before_citation = CITED in self._masked[statement.end : block.statements[-1].end]
        if _BOLD.fullmatch(plain) and (is_before_citation or not unlabelled):  # It heads what follows.
            return not (self.english and _VERB.match(plain) and results.is_unrelated(plain, _MIN_CLAIM_TERMS - 1))
        if (introduces and _is_caption(claim)) or _OFFER.match(claim) or _says_only_gaps(unlabelled):
            return True
        if claim.strip("*_.! ").casefold() in YES_OR_NO:
            return CITED in self._masked
        if introduces or _POINTER.search(claim) or (statement.kind == "item" and is_before_citation):
            return results.adds_nothing(unlabelled)
        if self._is_from_another_row(statement, block.quotes, block):
            return False
        return bool(block.quotes) and results.only(block.quotes).repeats_quotes(unlabelled, block.context)

    def _is_cell_covered(self, cell: Statement, block: _Block) -> bool:
        """A row that cites nothing is marked once, in its last cell that claims anything."""
        row, results, claim = block.statements, self._attribution, self.claim(cell)
        if not block.quotes:
            claims = [each for each in row[1:] or row if not self._is_blank_or_total(each, block)]
            return not claims or cell is not claims[-1]
        if self._is_blank_or_total(cell, block):
            return True
        if cell is row[0]:
            if claim.rstrip(".").isdecimal() and len(claim) < 3:  # It numbers the row.
                return True
            is_name = self._has_row_names(block.rows)
            known = not results.invented(claim if is_name else claim.lower(), opening=is_name)
            return known and (_is_caption(claim) or results.has_words(claim))
        if self._is_from_another_row(cell, block.quotes, block):
            return False
        if not self.english and any(map(str.isdigit, claim)):  # Its words may be translated, but its numbers are not.
            return not results.only(block.quotes).surely_invented(claim, block.quotes, block.context, english=False)
        # The capital of a cell's only word may mark a name, as when a value has strayed from another row.
        alone = len(claim.split()) == 1 and claim.strip("*_. ").casefold() not in YES_OR_NO
        strayed = results.only(block.quotes).invented(claim, block.quotes, block.context, opening=alone)
        return not strayed and results.has_words(re.sub(r"\d[\d.,]*\w{0,2}", "", claim))

    def _is_from_another_row(self, statement: Statement, quotes: list[Passage], block: _Block) -> bool:
        claim = self.claim(statement)
        subject = self._plain(block.statements[0].start, block.statements[0].end) if block.rows else ""
        subject = subject or self._plain(statement.start, statement.end)
        return bool(quotes) and all(is_from_another_row(claim, subject, each.text) for each in quotes)

    def _is_blank_or_total(self, cell: Statement, block: _Block) -> bool:
        return bool(_EMPTY_CELL.fullmatch(self.claim(cell))) or self._is_worked_out(cell, block)

    def _is_worked_out(self, cell: Statement, block: _Block) -> bool:
        """Whether a cell is the total of its column, or its row's share of the column before it."""
        claim, at = self.claim(cell), block.statements.index(cell)
        if at > 1 and claim.rstrip("*_").endswith("%") and len(block.rows) <= _MAX_SHARE_ROWS:
            column = [self.claim(row[at - 1]) for row in block.rows if at < len(row)]
            if is_share(claim, self.claim(block.statements[at - 1]), column):
                return True
        is_last = block.statements is block.rows[-1] or (len(block.rows) > 2 and block.statements is block.rows[-2])
        above = [row[at] for row in block.rows if row[0].start < cell.block and at < len(row)] if is_last else []
        return len(claim.split()) <= 2 and is_total(claim, [self.claim(each) for each in above])

    def _has_row_names(self, rows: Sequence[list[Statement]]) -> bool:
        """Whether a table's rows are about named things, such as firms, and not about aspects, such as "Term"."""
        if (key := rows[0][0].start) not in self._names_rows:
            named = sum(self._attribution.has_name(self.claim(row[0]).strip("*_ ")) for row in rows)
            self._names_rows[key] = 2 * named >= len(rows)
        return self._names_rows[key]

    def _plain(self, start: int, end: int) -> str:
        pairs = zip(self._text[start:end], self._masked[start:end], strict=True)
        return "".join(each for each, mask in pairs if mask != CITED).strip().lstrip("> ")

    def _indent(self, at: int) -> int:
        line = self._masked[at : at + 80]
        return len(line) - len(line.lstrip(" \t"))


def _bracketed(passages: list[Passage]) -> str:
    return "".join(f"[{each.label}]" for each in passages)


def _is_caption(text: str) -> bool:
    """Whether a text only names what follows, as "Payment terms:" does."""
    return len(terms_of(text)) <= _MAX_CAPTION_TERMS and not _VERB.match(text)


def _says_only_gaps(text: str) -> bool:
    clauses = [each for each in _CLAUSE_BREAK.split(text) if any(map(str.isalpha, each))]
    return bool(clauses) and all(_GAP.search(each) or says_no_answer(each) for each in clauses)
