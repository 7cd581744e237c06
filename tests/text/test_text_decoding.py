import bz2
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainloom import TrainloomError, limits
from trainloom.text import decoding
from trainloom.text.compression import BUFFER_BYTES
from trainloom.text.decoding import decode_lines, read_head, read_lines, read_text, stream_parts

TEXTS = [
    "да",
    "café",
    "你好",
    "ភាសាខ្មែរ គឺជាភាសាកំណើត។",
    "አማርኛ የኢትዮጵያ መደበኛ ቋንቋ ነው።",
    "ᠮᠣᠩᠭᠣᠯ ᠪᠢᠴᠢᠭ᠌ ᠦᠨ ᠲᠡᠦᠬᠡ᠃",
    "ðə ˈkwɪk t͡ʃʰa˥˩ ŋ̊ʷə̃",
    "| 1 | 2.5 | ±3° | — |",
]


@pytest.fixture
def read(tmp_path):
    def read_both_ways(raw, encoding=None):
        (path := tmp_path / "a.txt").write_bytes(raw)
        lines = [line for _, line in stream_parts(path, encoding, "--flag")]
        assert read_lines(path, encoding, "--flag") == lines
        return lines

    return read_both_ways


@pytest.mark.parametrize("named", [None, "cp1251", "cp1256", "latin-1", "cp949", "utf-16"])
def test_unicode_is_read_whatever_is_named(read, named):
    for text in TEXTS:
        for codec in ("utf-8-sig", "utf-16", "utf-32"):
            assert read(text.encode(codec), named) == [text]
        for codec in ("utf-8", "utf-16-le", "utf-16-be"):
            assert read("\n".join([text] * 9).encode(codec), named) == [text] * 9


@pytest.mark.parametrize("text", TEXTS)
def test_a_short_utf8_file_in_a_legacy_corpus(read, text):
    assert read(text.encode(), "cp1251") == [text]


@pytest.mark.parametrize(
    ("text", "codec"),
    [("привет", "cp1251"), ("سلام", "cp1256"), ("안녕하세요", "cp949"), ("Noël", "latin-1")],
)
@pytest.mark.parametrize("times", [1, 40])
def test_legacy_bytes_are_not_taken_for_utf16(read, text, codec, times):
    raw = (text * times).encode(codec)
    with pytest.raises(TrainloomError, match=r"a\.txt:1: not UTF-8 .*--flag"):
        read(raw)
    assert read(raw, codec) == [text * times]


@pytest.mark.parametrize(
    ("text", "codec"),
    [("日本語", "iso2022_jp"), ("да", "utf-16-le")],
)
def test_bytes_that_look_like_ascii_have_the_named_encoding(read, text, codec):
    assert read(text.encode(codec), codec) == [text]


@pytest.mark.parametrize("codec", ["utf-8", "cp1251"])
def test_the_first_letter_may_come_late(read, codec):
    assert read(("a" * 2 * BUFFER_BYTES + "\nда").encode(codec), "cp1251")[1] == "да"


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("offset", range(4))
def test_a_sample_may_end_inside_a_character(read, codec, offset):
    text = "a b c" + " " * offset + "𞤀𞤣" * (BUFFER_BYTES // 7)
    assert read(text.encode(codec), "cp1251") == [text]


@pytest.mark.parametrize(("named", "line"), [(None, 3), (None, 20_000), ("cp1251", 20_000)])
def test_one_bad_byte_in_utf8_is_named_and_garbles_nothing(tmp_path, named, line):
    good = "привет\n".encode()
    (path := tmp_path / "a").write_bytes(good * (line - 1) + b"\xff\n" + good * 9)
    for reader in (read_lines, stream_parts):
        with pytest.raises(TrainloomError, match=f"a:{line}: not UTF-8"):
            list(reader(path, named, "--flag"))
    parts = stream_parts(path, named, "--flag", lambda text: [text])
    assert {part for _, part in parts} == {"привет", "\udcff", ""}


@settings(derandomize=True, deadline=None)
@given(
    lines=st.lists(st.text("aя \u2028\f😀", min_size=1), min_size=1),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    codec=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_lines_survive_any_ending(tmp_path_factory, lines, ending, codec):
    raw = ending.join(lines).encode(codec)
    (path := tmp_path_factory.getbasetemp() / "endings.gz").write_bytes(gzip.compress(raw))
    assert decode_lines(raw, "stdin", None, "") == lines
    assert list(stream_parts(path, None, "")) == list(enumerate(lines, 1))


def test_a_head_is_read_from_any_file(tmp_path):
    (path := tmp_path / "a").write_bytes("WEBVTT\r\nя".encode("utf-16"))
    assert read_head(path, 19) == "WEBVTT\n\ufffd"
    path.write_bytes(b"a,\xff")
    assert read_head(path, 100) == "a,\ufffd"


@pytest.mark.parametrize("name", ["hex", "nonsense", "a\0"])
def test_an_unknown_encoding_is_refused(read, name):
    with pytest.raises(TrainloomError, match="is unknown"):
        read(b"a", name)


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1000)
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", limits.MIB)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 100)
    (path := tmp_path / "a").write_bytes(b"a\n" + b"b" * 2000)
    for reader in (read_lines, stream_parts):
        with pytest.raises(TrainloomError, match="a:2: the line is over the limit"):
            list(reader(path, None, ""))
    with pytest.raises(TrainloomError, match="the text is over the limit"):
        read_text(path, None, "", max_bytes=2000)
    (path := tmp_path / "a.bz2").write_bytes(bz2.compress(b"\n" * 2 * limits.MIB))
    with pytest.raises(TrainloomError, match="expansion is over the limit of 1,000 times"):
        next(stream_parts(path, None, ""))
