import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import converge, make
from trainloom.audio.corpus.clip import BadRow
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Reporter
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.rwkv_tts.config import PRESETS
from trainloom.recipes.rwkv_tts.data import RwkvTtsReader
from trainloom.recipes.rwkv_tts.token_files import parse_tokens

ROWS = [{"text_normalized": f"Да {'a' * n}", "audio_token": [n, 9, n]} for n in range(1, 9)]
CODEC = "--codec.name", "/absent/codec", "--codec.size", 10


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read(path, **flags):
    flags |= {
        "train": [str(path)],
        "codec.name": "/absent",
        "codec.size": 10,
        "validation.share": 0,
    }
    splits = prepare(RwkvTtsReader, resolve("rwkv-tts", PRESETS, flags), Reporter()).splits.values()
    return [
        [(split[index].symbols, split[index].encoded.tolist()) for index in range(len(split))]
        for split in splits
    ]


def test_every_format_reads_alike(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    renamed = [{"Words": row["text_normalized"], "Codes": [row["audio_token"]]} for row in ROWS]
    make(tmp_path, {"a.jsonl": lines(ROWS), "a.jsonl.gz": gzip.compress(lines(ROWS).encode())})
    make(tmp_path, {"b.json": lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-16")})
    expected = [[(row["text_normalized"].lower(), row["audio_token"]) for row in ROWS], []]
    assert [read(path) for path in tmp_path.iterdir()] == [expected] * 4
    make(tmp_path, {"c.jsonl": lines(renamed)})
    assert (
        read(tmp_path / "c.jsonl", corpus={"text_column": "Words", "token_column": "codes"})
        == expected
    )


def test_splits_are_kept_apart(tmp_path):
    parts = {"train-0": ROWS[:4], "train-1": ROWS[4:7], "validation": ROWS[6:7], "test": ROWS[7:]}
    make(tmp_path, {f"data/{name}.jsonl": lines(rows) for name, rows in parts.items()})
    make(tmp_path, {"dataset_info.json": '{\n"a": 1}'})
    assert [[tokens[0] for _, tokens in split] for split in read(tmp_path)] == [
        [1, 2, 3, 4, 5, 6],
        [7],
    ]


def test_bad_rows_are_named(cli, tmp_path):
    cells = {"token 10, at position 2": [1, 10], "no tokens": [], "one codebook": [[1, 2], [3, 4]]}
    cells |= {"whole numbers": [1.5], "token -1": "4 -1"}
    rows = [{"text": "a", "audio_token": cell} for cell in cells.values()]
    make(tmp_path, {"a.jsonl": lines([*rows, {"audio_token": [1]}, {"x": 1}, [], *ROWS])})
    report = json.loads(cli("check", "rwkv-tts", tmp_path, *CODEC, "--json")[0])
    causes = [*cells, "no text_normalized", "no audio_token", "not a JSON object"]
    assert report["usable"] == len(ROWS)
    for number, (row, cause) in enumerate(zip(report["skipped"], causes, strict=True), 1):
        assert (row["where"], cause in row["why"]) == (f"{tmp_path / 'a.jsonl'}:{number}", True)
    assert "Name the codec" in cli("check", "rwkv-tts", tmp_path, status=2)[1]


@pytest.mark.learns
def test_tokens_are_learnt_without_their_codec_at_hand(cli, tmp_path, check_score):
    data = make(tmp_path / "data", {"a.jsonl": lines(ROWS)})
    run = converge("rwkv-tts", data, tmp_path / "run", 60, *CODEC)
    check_score("accuracy", json.loads(cli("eval", run, data, "--json")[0])["accuracy"], above=0.7)
    assert (
        "is not a supported codec"
        in cli("speak", run, "a", "--out", tmp_path / "a.wav", status=2)[1]
    )


@given(tokens=st.lists(st.integers(0, 99), min_size=1, max_size=9))
def test_tokens_read_alike_however_they_were_written(tokens):
    floats, texts = list(map(float, tokens)), [str(tokens), str([tokens]), str(np.array(tokens))]
    for cell in (
        tokens,
        [tokens],
        floats,
        list(map(str, tokens)),
        *texts,
        " ".join(map(str, tokens)),
    ):
        assert parse_tokens(cell, 100).tolist() == tokens


@given(cell=st.recursive(st.none() | st.floats() | st.integers() | st.text("1[], .e-"), st.lists))
def test_any_cell_gives_tokens_of_the_codebook_or_a_cause(cell):
    try:
        tokens = parse_tokens(cell, 100)
    except BadRow:
        return
    assert (tokens.ndim, tokens.min() >= 0, tokens.max() < 100) == (1, True, True)


def test_a_broken_file_is_refused(cli, tmp_path):
    make(tmp_path, {"a.jsonl": lines(ROWS), "b.parquet": b"PAR1"})
    assert "not a complete parquet" in cli("prepare", "rwkv-tts", tmp_path, *CODEC, status=2)[1]


@pytest.mark.parametrize("stage", ["sft", "pretrain"])
def test_a_data_set_on_the_hub(stage, mock_hub):
    mock_hub.push("dataset", f"someone/{stage}", {"train.jsonl": lines(ROWS)})
    assert read(f"someone/{stage}", stage=stage)[0][0] == ("да a" * (stage == "sft"), [1, 9, 1])
