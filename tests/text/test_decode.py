"""Documents come out as the text that people wrote or are refused, and configuration is only ever Unicode."""

import codecs
import gzip
import struct
from random import Random

import pytest

from chargehand.text.decode import decode_config, decode_document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["hi", "name: Zoë 🙂\n", "Привет мир", "東京は日本の首都です。\n"])
def test_unicode(text, encoding):
    assert decode_document(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["5 €\n", "a→b", "x ≥ 3\n", "│ ├── ─┼─ ★☆✓✗", "# coding: latin-1\nx = 'é'\n"])
def test_utf8_is_not_taken_for_a_code_page(text):
    assert decode_document(text.encode()) == text


@pytest.mark.parametrize(
    "text",
    ["café", "naïve — “quoted” €5", "José García, Søren Müller", "It costs £5 a day.", "plain\n" * 20_000 + "Málaga\n"],
    ids=range(5),
)
def test_windows_western_needs_no_declaration(text):
    assert decode_document(text.encode("cp1252")) == text


def test_valid_utf8_is_never_misread_whatever_symbols_it_has():
    dice = Random(0)
    symbols = [chr(code) for code in (*range(0xA1, 0x250), *range(0x2190, 0x2300), *range(0x20, 0x7F))]
    for _ in range(300):
        text = "".join(dice.choices(symbols, k=dice.choice([1, 3, 20, 500])))
        assert decode_document(text.encode()) == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "Привет, мир"), ("cp932", "名前,住所\n田中,東京\n"), ("gbk", "北京是中华人民共和国的首都。")],
)
def test_other_scripts_need_no_declaration(encoding, text):
    assert decode_document(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("ISO-8859-1", "cp1252", "a “quoted” café"),
        ("windows-1250", "cp1250", "Zażółć gęślą jaźń"),
        ("windows-1251", "cp1251", "Привет, мир"),
        ("koi8-r", "koi8_r", "да"),
        ("Shift_JIS", "cp932", "名前,住所\n田中,東京\n"),
        ("iso-2022-jp", "iso2022_jp", "東京は日本の首都です"),
        ("GB2312", "gbk", "北京是中华人民共和国的首都。"),
        ("euc-kr", "euc_kr", "서울은 대한민국의 수도이며 가장 큰 도시입니다."),
    ],
)
def test_a_declared_code_page_counts_unless_the_file_has_been_converted_to_unicode(declared, encoding, text):
    assert decode_document(text.encode(encoding), declared) == decode_document(text.encode(), declared) == text


@pytest.mark.parametrize(
    ("data", "declared"),
    [
        ("no mark".encode("utf-16-le"), None),
        (b"caf\xe9", "no-such-charset"),
        (b"caf\xe9", "zlib"),
    ],
)
def test_text_in_an_unknown_encoding_is_refused(data, declared):
    with pytest.raises(ValueError, match="saved as UTF-8"):
        decode_document(data, declared)


@pytest.mark.parametrize("decode", [decode_document, decode_config])
def test_line_ends_and_empty_files(decode):
    assert decode(b"a\r\nb\rc\n") == "a\nb\nc\n"
    assert decode(b"") == decode(codecs.BOM_UTF8) == ""


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01",
        gzip.compress(b"text" * 100, mtime=0),
        struct.pack("<100i", *range(100)),
        bytes(range(1, 256)) * 4,
    ],
    ids=["png", "gzip", "integers", "no-nul"],
)
def test_binary_data_is_refused(data):
    with pytest.raises(ValueError, match="binary data"):
        decode_document(data)


def test_configuration_is_never_guessed_at():
    assert decode_config("b: café".encode("utf-16")) == "b: café"
    with pytest.raises(ValueError, match=r"not UTF-8 text \(line 2\)\. Save it as UTF-8"):
        decode_config("a: 1\nb: café\n".encode("cp1252"))
