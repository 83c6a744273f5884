"""Memory and folder search split text into the same words."""

import pytest

from chargehand.text.terms import RelevanceIndex, index_terms, parse_query, query_phrases, terms_of


def test_both_indexes_drop_punctuation_and_stop_words_from_a_query():
    query = 'Who signed "the lease" (while away)?'
    words = ["signed", "lease", "away"]
    assert [term.text for term in parse_query(query).terms] == words
    assert query_phrases(query, telling=True) == [f'"{word}"' for word in words]


def test_the_terms_that_memory_stores_are_part_of_the_store_format():
    assert index_terms("Café No.007, 東京都") == ["café", "no", "007", "東京", "京都", "都"]


@pytest.mark.parametrize(
    ("text", "word"), [("東京都に住む", "京都"), ("กรุงเทพมหานคร", "มหานคร"), ("ရန်ကုန်မြို့တွင်နေသည်", "ရန်ကုန်")]
)
def test_a_word_is_found_inside_text_with_no_spaces(text, word):
    assert RelevanceIndex(["other words", text]).best(terms_of(word), 2) == [1]
