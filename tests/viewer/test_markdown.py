"""The tree that an output's Markdown becomes."""

import pytest

from chargehand.contracts.messages import Passage
from chargehand.store.blobs import encode
from chargehand.viewer.markdown import MAX_DEPTH
from chargehand.viewer.output import rendered


def walk(nodes, depth=0):
    for node in nodes:
        yield depth, node
        if isinstance(node, list):
            yield from walk(node[2], depth + 1)


def tags(text, cited=()):
    return [
        node[:2] for _, node in walk(rendered(text, cited)["markdown"]) if isinstance(node, list) and node[0] != "p"
    ]


def words(text, cited=()):
    return "".join(node for _, node in walk(rendered(text, cited)["markdown"]) if isinstance(node, str))


@pytest.mark.parametrize(
    "target", ["javascript:go()", "JaVa&#x73;cript:go()", "data:text/html,x", "#/inbox", "//a.example"]
)
def test_only_a_web_page_is_linked(target):
    assert tags(f"[a]({target}) <{target}>") == []


@pytest.mark.parametrize("text", ["[a_b_.md:1](sic) so", "[a_b_.md:1]: why", "[a_b_.md:1][a_b_.md:1]"])
def test_a_citation_is_never_taken_for_a_link(text):
    cited = [Passage("a_b_.md", "A quote", 1)]
    assert tags(text, cited) == [["cite", {"index": 0}]] * text.count("[")
    assert words(text, cited) == text.replace("[", "").replace("]", "")


def test_a_label_in_code_is_no_citation():
    assert tags("`[a.md:1]`", [Passage("a.md", "A quote", 1)]) == [["code", {}]]


@pytest.mark.parametrize("text", ["*" * 3000 + "deep" + "*" * 3000, "> " * 60 + "deep", "> " * 300 + "deep"])
def test_deep_nesting_is_flattened_and_loses_no_text(text):
    found = rendered(text)["markdown"]
    assert max(depth for depth, _ in walk(found)) <= MAX_DEPTH + 1 and "deep" in encode(found)


def test_a_row_with_more_cells_than_its_table_loses_none():
    assert "third" in words("| a | b |\n|---|---|\n| first | `x | y` | third |")


@pytest.mark.parametrize(
    "text",
    ["2*3*4", "x**2 + y**2", "(a+b)*2 or (c+d)*(e)", "src/*.py, tests/*.py", "**/*.py, **/*.md", "a/__init__.py"],
)
def test_arithmetic_globs_and_names_lose_no_marks(text):
    marked = f"**See** *it, {text} too*"
    assert words(text) == text and words(marked) == f"See it, {text} too"
    assert tags(marked) == [["strong", {}], ["em", {}]]
