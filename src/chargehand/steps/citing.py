"""Checks the citations in a supervisor's text, and marks each statement that has none."""

import re
from collections.abc import Sequence

from chargehand.contracts.messages import Passage
from chargehand.steps.evidence import unfounded
from chargehand.steps.relevance import most_relevant
from chargehand.steps.shapes import Invalid
from chargehand.tools.folder.spans import sentences

NO_EVIDENCE = "[no evidence]"
FEW = 4
"""A one-sentence answer rests on every step that led to it, if there are no more than this."""
_PLACE = re.compile(r"(?<![\w\]])\[([^\[\]\n]*\.\w{1,8}(?::\d+| p\.\d+)|https?://[^\s\[\]]+)\](?!\()")
_FENCE = re.compile(r"(^```.*?^```)", re.MULTILINE | re.DOTALL)
_ENDING = re.compile(r"[.!?。]*\s*$")


def cite(text: str, found: Sequence[Passage], known: str) -> tuple[str, list[Passage]]:
    """The text with a label or a mark on each statement, and the passages that it cites.

    `known` is all that the writer was shown. Raises Invalid for a label that is not one of the evidence.
    """
    by_label: dict[str, list[Passage]] = {}
    for passage in found:
        by_label.setdefault(passage.label, []).append(passage)
    blocks = _FENCE.split(text)
    prose = "\n".join(blocks[::2])
    if wrong := [label for label in dict.fromkeys(_PLACE.findall(prose)) if label not in by_label]:
        listed = ", ".join(f"[{label}]" for label in wrong[:6])
        raise Invalid(
            f"These are not the label of any evidence: {listed}. Cite only labels that you were shown.", "evidence"
        )
    labels = [label for label in by_label if f"[{label}]" in prose]
    cited = [passage for label in labels for passage in by_label[label]]
    statements = [_statements(block, labels) for block in blocks[::2]]
    alone = sum(map(len, statements)) == 1 and len(found) <= FEW
    for index, spans in enumerate(statements):
        block = blocks[2 * index]
        for start, end in reversed(spans):
            statement = block[start:end]
            if NO_EVIDENCE in statement or any(f"[{label}]" in statement for label in labels):
                continue
            # A writer that cites nothing, as a small model doesn't, has code look for what each statement rests on.
            grounds = [] if labels or unfounded(statement, known) else _grounds(statement, found, alone)
            cited[:0] = grounds
            mark = "".join(dict.fromkeys(f"[{each.label}]" for each in grounds)) or NO_EVIDENCE
            ending = _ENDING.search(statement)
            at = start + (ending.start() if ending else len(statement))
            block = f"{block[:at]} {mark}{block[at:]}"
        blocks[2 * index] = block
    return "".join(blocks), list(dict.fromkeys(cited))


def _grounds(statement: str, found: Sequence[Passage], alone: bool) -> list[Passage]:
    return list(found) if alone else [found[at] for at in most_relevant(statement, [each.text for each in found], 2)]


def _statements(text: str, labels: list[str]) -> list[tuple[int, int]]:
    """Sentences, each with any labels that follow its full stop. Headings and lead-ins state nothing."""
    masked = text
    for label in (*labels, NO_EVIDENCE[1:-1]):
        masked = masked.replace(f"[{label}]", f"[{'x' * len(label)}]")
    spans: list[tuple[int, int]] = []
    for start, end in sentences(masked, len(masked) + 1):
        if spans and (trailing := re.match(r"(\s*\[x+\])+\.?\s*", masked[start:end])):
            spans[-1] = (spans[-1][0], start + len(trailing[0].rstrip()))
            start += trailing.end()
        words = masked[start:end].strip()
        if any(map(str.isalnum, words)) and (words == text.strip() or not re.fullmatch(r"#.*|.*:|\d+[.)]", words)):
            spans.append((start, end))
    return spans
