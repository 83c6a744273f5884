"""Documents come out as the text that people wrote or are refused, and configuration is only ever UTF-8."""

import codecs
import gzip
import struct

import pytest

from chargehand.text.decode import decode_document, decode_utf8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["hi", "name: Zoë 🙂\n", "Привет мир", "東京は日本の首都です。\n"])
def test_unicode(text, encoding):
    assert decode_document(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["5 €\n", "a→b", "x ≥ 3\n", "│ ├── ─┼─ ★☆✓✗", "# coding: latin-1\nx = 'é'\n"])
def test_short_utf8_is_not_taken_for_a_code_page(text):
    assert decode_document(text.encode()) == text


@pytest.mark.parametrize(
    "text",
    ["café", "naïve — “quoted” €5", "José García, Søren Müller", "It costs £5 a day.", "plain\n" * 20_000 + "Málaga\n"],
    ids=range(5),
)
def test_windows_western_needs_no_declaration(text):
    assert decode_document(text.encode("cp1252")) == text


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
        ("Привет, мир".encode("cp1251"), None),
        ("名前,住所\n田中,東京\n".encode("cp932"), None),
        ("no mark".encode("utf-16-le"), None),
        (b"caf\xe9", "no-such-charset"),
        (b"caf\xe9", "zlib"),
    ],
)
def test_text_in_an_unknown_encoding_is_refused(data, declared):
    with pytest.raises(ValueError, match="saved as UTF-8"):
        decode_document(data, declared)


@pytest.mark.parametrize("decode", [decode_document, decode_utf8])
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


@pytest.mark.parametrize(("encoding", "where"), [("cp1252", r" \(line 2\)"), ("utf-16", r" \(line 1\)")])
def test_configuration_is_never_guessed_at(encoding, where):
    with pytest.raises(ValueError, match=rf"not UTF-8 text{where}\. Save it as UTF-8"):
        decode_utf8("a: 1\nb: café\n".encode(encoding))
