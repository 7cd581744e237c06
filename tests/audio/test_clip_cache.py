"""The cache of encoded clips: edits, damage, its bound, and sharing the work."""

import contextlib
import pickle
import pkgutil
import shutil
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.support import (
    CACHING,
    RecordingReporter,
    bytes_in,
    contents,
    listing,
    make,
    make_corpus,
    run_fingerprint,
    tones,
    train,
)
from trainloom.audio import encoding, store
from trainloom.audio.config import CorpusConfig
from trainloom.audio.decode import Inaccessible, read_audio
from trainloom.audio.features import LogMel
from trainloom.audio.listing import read_listing
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.configure import configure
from trainloom.storage import watch

ENCODER = LogMel(64, 2**-24)
pytestmark = pytest.mark.usefixtures("cache")


def open_store(folder, cache_gb=None, reporter=None):
    part = read_listing(folder, CorpusConfig(), "train", Reporter()).parts["train"]
    return store.ClipStore(part, ENCODER, reporter or Reporter(), cache_gb)


def assert_right(clip_store, folder):
    for index, path in enumerate(listing(folder)):
        np.testing.assert_array_equal(clip_store[index], ENCODER(read_audio(path).samples))


def edit_rows(folder, change):
    header, *rows = (folder / "metadata.csv").read_text("utf-8").splitlines()
    (folder / "metadata.csv").write_text("\n".join([header, *change(rows), ""]), "utf-8")


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[int(position * (len(content) - 1))] ^= 0x90
    with path.open("r+b") as file:
        file.write(content)


def test_an_edit_decodes_only_what_changed(tmp_path, decoded):
    def decodes(folder):
        decoded.clear()
        assert_right(open_store(folder), folder)
        return len(decoded)

    first = make_corpus(tmp_path / "first", 30)
    before = contents(first)
    assert [decodes(first), decodes(first)] == [30, 0]
    assert contents(first) == before
    copy = shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copyfile)
    assert decodes(copy) == 0
    edits = (lambda rows: rows[1:], reversed, lambda rows: [rows[0] + " a", *rows[1:]])
    for edit in edits:
        edit_rows(copy, edit)
        assert decodes(copy) == 0
    soundfile.write(copy / "5.wav", tones("cab"), 16000)
    assert decodes(copy) == 1
    soundfile.write(copy / "new.wav", tones("cabö"), 16000)
    edit_rows(copy, lambda rows: ["new.wav,cabö", *rows, "new.wav,cabö"])
    assert decodes(copy) == 1


def test_an_edit_reads_no_other_audio_and_leaves_no_old_index(tmp_path, cache, cli, monkeypatch):
    folder = make_corpus(tmp_path / "corpus", 30)
    cli("prepare", "asr", folder)
    before = len(list(cache.rglob("*.bin")))
    monkeypatch.setattr("trainloom.storage.hashes.file_digest", lambda path: pytest.fail(path))
    edit_rows(folder, lambda rows: rows[1:])
    assert '"usable": 29' in cli("prepare", "asr", folder, "--json", "--augment.noise-clips=0")[0]
    assert len(list(cache.rglob("*.bin"))) <= before + 1  # the labels, for the other setting


def test_a_corrected_parquet_file_decodes_no_audio(tmp_path, corpus, cli, decoded):
    rows = [{"audio": path.read_bytes(), "text": text} for path, text in listing(corpus).items()]
    for edited, expected in (rows, 40), ([rows[5] | {"text": "ab"}, *rows[6:]], 0):
        decoded.clear()
        pq.write_table(pa.Table.from_pylist(edited), tmp_path / "a.parquet", row_group_size=7)
        cli("prepare", "asr", tmp_path / "a.parquet")
        assert len(decoded) == expected


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_during_a_run_is_repaired_and_reported(corpus, cache, decoded, capsys, damage):
    clip_store = pickle.loads(pickle.dumps(open_store(corpus)))  # as a loader worker has it
    piece = max(cache.glob("clips/*.bin"), key=lambda path: path.stat().st_size)
    whole = piece.read_bytes()
    {"flip": lambda: flip(piece, 0.5), "cut": lambda: piece.write_bytes(whole[:-1])}.get(
        damage, piece.unlink
    )()
    decoded.clear()
    assert_right(clip_store, corpus)
    assert len(decoded) == (8 if damage == "delete" else 1)
    assert capsys.readouterr().err.count(f"{piece} is damaged") == 1
    assert piece.read_bytes() == whole


def test_a_repair_never_takes_other_audio_for_the_clip(tmp_path, cache):
    clip_store = open_store(folder := make_corpus(tmp_path / "corpus", 2))
    samples = soundfile.read(folder / "0.wav")[0]
    soundfile.write(folder / "0.wav", samples / 2, 16000)
    flip(next(cache.glob("clips/*.bin")), 0.01)
    with pytest.raises(TrainloomError, match=r"0.wav\) has changed"):
        clip_store[0]


@pytest.mark.parametrize("moment", ["storage.hashes.content_of", "audio.clip_pieces._state_need"])
@pytest.mark.parametrize("arrives", [False, True])
def test_a_file_that_moves_while_it_is_prepared_spoils_nothing(
    tmp_path, monkeypatch, moment, arrives
):
    """Its folder is moved, which leaves its own times as they were."""
    folder = make_corpus(tmp_path / "corpus", 2)
    (here := folder / "wavs").mkdir()
    (folder / "0.wav").rename(here / "0.wav")
    edit_rows(folder, lambda rows: [f"wavs/{rows[0]}", rows[1]])
    source, target = (tmp_path / "away", here) if arrives else (here, tmp_path / "away")
    if arrives:
        here.rename(source)
    step = pkgutil.resolve_name(f"trainloom.{moment}")

    def move_first(*arguments):
        with contextlib.suppress(FileNotFoundError):
            source.rename(target)
        return step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(f"trainloom.{moment}", move_first)
        with pytest.raises(TrainloomError, match=r"0.wav\) has changed"):
            open_store(folder)
    if not arrives:
        target.rename(here)
    assert_right(open_store(folder), folder)
    edit_rows(folder, lambda rows: ["gone.wav,ab", *rows])
    assert list(open_store(folder).measurements(Reporter())[1]) == [0]


def test_headerless_audio_is_read_once_it_has_the_right_name(tmp_path):
    pcm = (tones("ab") * 32767).astype("<i2").tobytes()
    for name, errors in ("raw.wav", 1), ("raw.pcm", 0):
        make(tmp_path, {name: pcm, "metadata.csv": f"file,text\n{name},ab\n"})
        assert len(open_store(tmp_path).measurements(Reporter())[1]) == errors


def test_training_after_a_check_writes_nothing(corpus, cache, cli, monkeypatch):
    time.sleep(watch.TICK_SECONDS)
    cli("check", "asr", corpus)
    monkeypatch.setattr("trainloom.storage.locks.acquire", pytest.fail)
    cli("prepare", "asr", corpus)


@pytest.mark.parametrize("recipe", CACHING)
def test_damage_to_any_cache_file_changes_no_result(recipe, data, tmp_path, cache, capsys):
    whole = run_fingerprint(train(recipe, data, tmp_path / "whole", 2))
    for number, suffixes in enumerate([(".bin",), (".memo", ".table", ".entries")]):
        for path in cache.rglob("*"):
            if path.suffix in suffixes and path.stat().st_size:
                flip(path, 0.6)
        capsys.readouterr()
        assert run_fingerprint(train(recipe, data, tmp_path / str(number), 2)) == whole
        assert "is damaged, and is being made again" in capsys.readouterr().err


def test_a_transient_disk_error_is_not_cached(tmp_path, monkeypatch):
    def failing(*_):
        raise Inaccessible("Stale file handle.")

    folder = make_corpus(tmp_path / "corpus", 2)
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "read_audio", failing)
        time.sleep(watch.TICK_SECONDS)
        assert open_store(folder).version == open_store(folder).version
        assert len(open_store(folder).measurements(Reporter())[1]) == 2
    assert not open_store(folder).measurements(Reporter())[1]


def test_cancellation_and_absurd_samples_are_noted(tmp_path):
    folder = make_corpus(tmp_path / "corpus", 3)
    soundfile.write(folder / "0.wav", np.stack([tones("abc"), -tones("abc")], 1), 16000)
    soundfile.write(folder / "1.wav", np.append(tones("abc"), 1e30), 16000, "FLOAT")
    records, errors = open_store(folder).measurements(Reporter())
    assert records["cancels"].tolist() == [True, False, False]
    assert list(errors) == [1]


def test_the_need_is_stated_and_too_little_room_is_refused(corpus, cache, decoded, monkeypatch):
    usage = shutil.disk_usage(corpus)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
        with pytest.raises(TrainloomError, match=r"has 100.0 kB free.*--corpus.cache-gb"):
            open_store(corpus)
    assert not decoded
    open_store(corpus, reporter=(reporter := RecordingReporter()))
    stated = float(reporter.text.split("needs about ")[1].split(" kB")[0])
    assert stated * 1000 == pytest.approx(bytes_in(cache / "clips", "*.bin"), rel=0.05)


def test_the_bound_holds_and_can_be_raised(corpus, cache, decoded):
    sizes, decodes = [], []
    for kilobytes in (0, 100, 100, 200, None):
        decoded.clear()
        clip_store = open_store(corpus, kilobytes and kilobytes / 1e6)
        decodes.append(len(decoded))
        sizes.append(bytes_in(cache / "clips", "*.bin") / 1000)
        clip_store.prefetch([3, 1, 30])
        assert_right(clip_store, corpus)
    assert sizes[0] == 0
    assert 50 < sizes[1] == sizes[2] <= 100 < sizes[3] <= 200 < sizes[4]
    assert decodes[:3] == [40, 40, 0]
    assert 40 > decodes[3] > decodes[4] > 0


def test_a_worker_gets_no_rows(tmp_path):
    def pickled_bytes(copies):
        folder = make_corpus(tmp_path / str(copies), 2)
        edit_rows(
            folder, lambda rows: [f"{row} {'a' * (n % 3)}" for n, row in enumerate(rows * copies)]
        )
        config = configure("asr", {"train": [str(folder)]}, None, None)
        return len(pickle.dumps(prepare(AsrReader, config, Reporter()).train.sets[0]))

    assert pickled_bytes(3200) < 1.1 * pickled_bytes(320)


_RANK = """
import pathlib, sys, time
from trainloom.audio import clip_pieces, encoding
from trainloom.cli.main import main
clip_pieces.PIECE_CLIPS, read, marks = 4, encoding.read_audio, pathlib.Path(sys.argv[1])

def read_once_both_work(path, *rest):
    (marks / f"{sys.argv[2]} {path.name}").touch()
    while len({mark.name[0] for mark in marks.iterdir()}) < 2:
        time.sleep(0.01)
    return read(path, *rest)

encoding.read_audio = read_once_both_work
sys.exit(main(["prepare", "asr", sys.argv[3], "--features.level", "none"]))
"""


def test_processes_that_share_a_cache_divide_the_work(corpus, tmp_path, decoded):
    """Neither gets past its first clip until the other has begun another piece."""
    (marks := tmp_path / "marks").mkdir()
    ranks = [subprocess.Popen([sys.executable, "-c", _RANK, marks, n, corpus]) for n in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert sorted(mark.name[2:] for mark in marks.iterdir()) == sorted(
        p.name for p in listing(corpus)
    )
    assert_right(open_store(corpus), corpus)
    assert not decoded
