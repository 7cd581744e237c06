import csv
import io
import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import read_corpus
from trainloom import TrainloomError

CLEAN = 'file_name,text\nclips/й.wav,"да, нет"\nb.wav,two\n'
EXPECTED = [("clips/й.wav", "да, нет"), ("b.wav", "two")]
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "semicolons": "sep=;\nfile_name;text;;\nclips/й.wav;да, нет;;\n;;;\nb.wav;two;;".encode(),
    "tabs": "text\tfile_name\nда, нет\tclips/й.wav\ntwo\tb.wav\n".encode(),
    "title and case": CLEAN.replace("file_name,text", "My clips,\n\nFile Name, TEXT ").encode(),
    "free column name": CLEAN.replace("text", "үг").encode(),
    "unquoted comma": CLEAN.replace('"', "").encode(),
    "backslash and nfd": CLEAN.replace("/й", unicodedata.normalize("NFD", "\\й")).encode(),
    "no header": CLEAN.partition("\n")[2].encode(),
    "no header, unquoted comma": CLEAN.partition("\n")[2].replace('"', "").encode(),
    "no header, text first": "да, нет\tclips/й.wav\ntwo\tb.wav\n".encode(),
    "foreign header": CLEAN.replace("file_name,text", "Файл,Үг").encode(),
    "a numbered row": 'n,path,үг\n1,clips/й.wav,"да, нет"\n2,b.wav,two\n'.encode(),
    "another machine's paths": CLEAN.replace("clips/", "C:\\Users\\me\\Clips\\").encode(),
    "no extension": CLEAN.replace(".wav", "").encode(),
    "joined files": CLEAN.replace("b.wav", "\ufefffile_name,text\nb.wav").encode(),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clips").mkdir()
    for name, _ in EXPECTED:
        (tmp_path / name).touch()
    return tmp_path


def read(folder, name, content, **config):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    clips, skipped = read_corpus(folder, **config)
    return [(Path(c.audio).relative_to(folder).as_posix(), c.text) for c in clips], skipped


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_listing_reads_alike_however_it_was_saved(folder, form):
    assert read(folder, "metadata.csv", SAVED_AS[form]) == (EXPECTED, [])


def test_a_legacy_encoding_is_refused_until_named(folder):
    with pytest.raises(TrainloomError, match=r"metadata\.csv:2: .*--corpus\.encoding"):
        read(folder, "metadata.csv", CLEAN.encode("cp1251"))
    assert read(folder, "metadata.csv", CLEAN.encode("cp1251"), encoding="cp1251")[0] == EXPECTED


def test_a_stray_zero_byte_does_not_make_a_file_utf16(folder):
    assert read(folder, "metadata.csv", "file_name,text\nb.wav,t\0o\n")[0] == [("b.wav", "t\0o")]


def test_an_open_quote_swallows_no_row(folder):
    content = 'file_name,text\na.wav,"he said\nb.wav,no"\nc.wav,"two\nlines"\nd.wav,end\n'
    texts = [text for _, text in read(folder, "metadata.csv", content)[0]]
    assert texts == ['"he said', 'no"', "two\nlines", "end"]


def test_ambiguous_listings_are_reported(folder):
    clips, (skipped,) = read(folder, "metadata.csv", "file_name,text,speaker\nb.wav,a, b,me\n")
    assert (clips, skipped.where) == ([], f"{folder / 'metadata.csv'}:2")
    assert read(folder, "metadata.csv", "file_name,text,speaker\nb.wav,a, b,\n")[0] == []
    with pytest.raises(TrainloomError, match=r"--corpus\.text-column"):
        read(folder, "metadata.csv", "file_name,en,mn\nb.wav,x,y\n")
    chosen = read(folder, "metadata.csv", "file_name,en,mn\nb.wav,x,y\n", text_column="MN")
    assert chosen == ([("b.wav", "y")], [])
    with pytest.raises(TrainloomError, match="several listings"):
        read(folder, "metadata.jsonl", "")


@given(
    texts=st.lists(st.text('aя ,;"\t|\n\u2028', max_size=9), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_the_csv_module_writes(tmp_path_factory, texts, delimiter, quoting):
    buffer = io.StringIO()
    rows = [(f"{index}.wav", text, "me") for index, text in enumerate(texts)]
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting)
    writer.writerows([("file_name", "text", "speaker"), *rows])
    clips, skipped = read(tmp_path_factory.mktemp("csv"), "metadata.csv", buffer.getvalue())
    assert [(n, t.strip()) for n, t in clips] == [(n, t.strip()) for n, t, _ in rows]
    assert not skipped


def test_manifest(folder):
    (folder / "b.txt").write_bytes(b"from\na file")
    rows = [
        {"audio_filepath": str(folder / "b.wav"), "duration": 9.9, "text": "whole"},
        {"audio_filepath": "b.wav", "offset": 1, "duration": 2.5, "text": "part"},
        {"audio_filename": "b.wav", "text_filepath": "b.txt"},
        {"audio_filepath": "b.wav", "offset": "soon", "text": "x"},
        {"audio_filepath": None, "text": "x"},
        {"text": "x"},
        [1],
    ]
    listing = folder / "train.json"
    listing.write_text("\n".join(map(json.dumps, rows)) + '\n\n{"cut', encoding="utf-8")
    clips, skipped = read_corpus(listing)
    expected = [("whole", 0, None), ("part", 1, 2.5), ("from a file", 0, None)]
    assert [(clip.text, clip.start, clip.seconds) for clip in clips] == expected
    assert {clip.audio for clip in clips} == {str(folder / "b.wav")}
    assert [skip.where for skip in skipped] == [f"{listing}:{line}" for line in (4, 5, 6, 7, 9)]


def test_festvox(folder):
    content = '( a_1 "Вол+ос \\"x\\" 2+2." )\r\n\r\n(a_2 "b")\r\na_3 broken\r\n'
    clips, (skipped,) = read(folder, "etc/txt.done.data", content)
    assert clips == [("wav/a_1.wav", 'Волос "x" 2+2.'), ("wav/a_2.wav", "b")]
    assert skipped.where.endswith("txt.done.data:4")
