import bz2
import gzip
import json
import lzma
import os
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import RecordingReporter, make
from trainloom.errors import TrainloomError
from trainloom.text import decoding, sentences, store
from trainloom.text.documents import DocumentsConfig, by_split, list_files
from trainloom.text.store import Documents

TEXTS = ["می‌روم به خانه.\nآب & نان.", "Second one.\nIt has <two> lines.", "第三。\n完。"]
BLOCKS = "\n\n".join(TEXTS) + "\n"
RECORDS = "".join(json.dumps({"id": 1, "Text": text}) + "\n" for text in TEXTS)
ESCAPED = [text.replace("&", "&amp;").replace("<", "&lt;") for text in TEXTS]
WIKI = "".join(f'<doc id="1" title="a<"b">\na<"b\n\n{text}\n\n</doc>\n' for text in ESCAPED)
WIKI_JSON = "\n".join(json.dumps({"revid": 1, "url": "", "title": "", "text": x}) for x in ESCAPED)


def read(folder, files, **config):
    documents = Documents(
        list_files(make(folder, files)), DocumentsConfig(**config), RecordingReporter()
    )
    return [bytes(documents[index]).decode().strip() for index in range(len(documents))], documents


def parquet(table):
    pq.write_table(pa.table(table), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def zstd(raw):
    return pa.compress(raw, "zstd", asbytes=True)


SAVED = {
    "a.txt": BLOCKS,
    "crlf.txt": "\ufeff\r\n" + BLOCKS.replace("\n\n", "\n \t\n\n").replace("\n", "\r\n"),
    "wide.TXT": BLOCKS.encode("utf-16"),
    "a.txt.gz": gzip.compress(BLOCKS.encode()),
    "a.txt.xz": lzma.compress(BLOCKS.encode()),
    "a.jsonl": RECORDS,
    "frames.jsonl.zst": zstd(RECORDS[:30].encode()) + zstd(RECORDS[30:].encode()),
    "array.json": json.dumps([{"Text": TEXTS[0]}, *TEXTS[1:]], indent=1),
    "a.parquet": parquet({"text": TEXTS}),
    "AA/wiki_00": WIKI,
    "AA/wiki_01.bz2": bz2.compress(WIKI.encode()),
    "AB/wiki_00": WIKI_JSON,
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_reads_alike(name, tmp_path):
    texts, documents = read(tmp_path, {name: SAVED[name]})
    assert (texts, documents.skipped) == (TEXTS, [])


@pytest.mark.parametrize("name", [name for name in SAVED if name.endswith(("z", "2", "st", "et"))])
def test_a_file_that_was_cut_short_is_refused(name, tmp_path):
    with pytest.raises(TrainloomError, match=f"{name[-6:]} is not a complete"):
        read(tmp_path, {name: SAVED[name][:-9]})


def test_the_layout_is_detected_and_can_be_overridden(tmp_path):
    lines = [f"Line {n} is here. It goes on." for n in range(300)]
    stray = {"a.txt": "\n".join([*lines[:30], "", *lines[30:90], "", *lines[90:]])}
    texts, documents = read(tmp_path, stray)
    assert (texts, documents.layouts, documents.name(30)) == (
        lines,
        {"lines": 1},
        f"{tmp_path}/a.txt:32",
    )
    assert len(read(tmp_path, stray, layout="blocks")[0]) == 3
    assert read(tmp_path, stray, layout="files")[0] == ["\n".join(lines)]


def test_short_posts_are_not_taken_for_wrapped_lines(tmp_path):
    posts = [
        f"post {n} has about as many words as the others{'.' * (n % 4 == 0)}" for n in range(40)
    ]
    assert read(tmp_path, {"a.txt": "\n".join(posts)})[0] == posts


@pytest.mark.parametrize(
    ("train", "held"),
    [
        (
            ["Strength training.txt", "Blood test.txt", "Test cricket/a.txt", "web development/a"],
            [],
        ),
        (["a.txt"], ["test/a.txt", "dev.txt", "validation-01.jsonl"]),
        (["wiki.train.raw", "c4-train.0-of-2.json.gz"], ["wiki.test.raw", "c4-val.0-of-1.json.gz"]),
        (
            ["data/train-00000-of-00001-ab12cd.parquet"],
            [
                f"data/test-00000-of-00001-{end}.parquet"
                for end in ("fe98ba", "1234", "bad", "1A2b")
            ],
        ),
        (
            ["part-0.jsonl", "test-face.txt"],
            ["test-00000-of-00002.jsonl", "dev_9f3a.jsonl.gz", "val-deadbeef/a.txt"],
        ),
    ],
)
def test_only_the_names_of_splits_hold_files_out(train, held):
    assert list(map(str, by_split(list(map(PurePosixPath, train + held)))["train"])) == train


def test_wrapped_lines_are_joined(tmp_path):
    full = "these words go on to the very end of the line and"
    texts, _ = read(tmp_path, {"a.txt": f"{full}\n{full}\n{full}\nend.\n\n{full}\nstop."})
    assert texts == [f"{full} {full} {full} end.", f"{full} stop."]


def test_bad_lines_are_reported_and_the_rest_is_kept(tmp_path):
    files = {
        "a.txt": b"Good.\nbroken \xff here\nAlso good.",
        "b.jsonl": '{"text": "Fine."}\n{"text": "a\n{"words": "x"}\n{"text": "\\ud83d"}',
        "b2.jsonl": b'{"text": "\xff"}\n{"text": null}',
        "b3.json": json.dumps({"rows": [{"text": "a"}] * 99}, indent=1),
        "c.txt": b"\x00\x00\x00\x00ELF" * 50,
    }
    texts, documents = read(tmp_path, files)
    assert texts == ["Good.", "Also good.", "Fine."]
    reasons = {os.path.basename(skip.where): skip.why for skip in documents.skipped}
    assert list(reasons) == [
        "a.txt:2",
        "b.jsonl:2",
        "b.jsonl:3",
        "b.jsonl:4",
        "b2.jsonl:1",
        "b3.json:1",
        "c.txt:1",
    ]
    assert "0xff after 'broken '" in reasons["a.txt:2"]
    assert "--corpus.text-column: words" in reasons["b.jsonl:3"]


def test_a_legacy_encoding_is_refused_until_it_is_named(tmp_path):
    files = {"a.txt": "سلام دنيا\n".encode("cp1256") * 200}
    with pytest.raises(TrainloomError, match=r"Line 1: .*--corpus\.encoding"):
        read(tmp_path, files)
    assert set(read(tmp_path, files, encoding="cp1256")[0]) == {"سلام دنيا"}


def test_an_enormous_line_is_one_document_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(store, "BLOCK_BYTES", 30_000)
    line = " ".join(f"این جملهٔ {n} است." for n in range(8000))
    (first, second), documents = read(tmp_path, {"a.txt": line + "\nNext."})
    assert (first.split(), second) == (line.split(), "Next.")
    assert all(part.strip().endswith("است.") for part in first.split("\n"))
    assert len(documents.shards[0].index["blocks"]) > 3
    parts = decoding.stream_parts(tmp_path / "a.txt", None, "", sentences.parts)
    assert max(len(part) for _, part in parts) < 25_000


@pytest.mark.parametrize(
    "expected",
    [
        ["تهران پایتخت است.", "بزرگ است، و زیبا؛ می‌دانید؟ ", "عدد ۲.۵ و ۳٫۵ است! ", "«بله.»"],
        ["او در ۱۳۰۰ ه.ش. زاده شد. ", "سپس رفت."],
        ["ذهب الولد، ثم عاد: هل رأيته؟ ", "قال د. أحمد ذلك."],
        ["你好。", "今天很好！", "他说：“走吧。”", "我们走了。"],
        ["यह घर है। ", "डॉ. शर्मा आए। ", "क्या तुम आओगे? ", "हाँ॥"],
        ["यह मेरा घर है. ", "वह स्कूल जाता था. ", "हम गए."],
        ["Dr. Smith paid $3.50 on Monday. ", "See example.com, e.g. this. ", "It works!"],
        ["A stray «mark is here. ", *["This goes on. "] * 50, "It closes» here."],
    ],
    ids=["fa", "fa-initials", "ar", "zh", "hi", "hi-dots", "en", "stray"],
)
def test_sentences(expected):
    assert sentences.split("".join(expected)) == expected


@given(st.text('ab ش.!؟。«»"(۲', max_size=40), st.sampled_from([1, 300]))
def test_splitting_loses_no_character(text, times):
    assert "".join(sentences.split(text * times)).replace(" ", "") == text.replace(" ", "") * times
