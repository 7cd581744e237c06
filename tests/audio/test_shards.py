"""Tar shards in WebDataset's and Lhotse Shar's form."""

import json
import os
import tarfile

import numpy as np
import pytest

from tests.shards import as_shar, as_webdataset, shar_cut, write_shar, write_tar
from tests.support import listing, make, read_corpus, run_fingerprint, tones, train
from trainloom.audio.corpus.unpacking import read_clip
from trainloom.audio.decode import read_audio, wav_bytes
from trainloom.errors import TrainloomError

WAV = wav_bytes(tones("ab"), 16000)


@pytest.mark.parametrize(
    "pack", [as_webdataset, as_shar, lambda *paths: as_webdataset(*paths, suffix=".tar.gz")]
)
def test_shards_hold_the_same_clips_as_files(corpus, tmp_path, pack):
    clips, skipped = read_corpus(pack(corpus, tmp_path))
    assert not skipped
    assert [clip.text for clip in clips] == list(listing(corpus).values())
    for clip, path in zip(clips, listing(corpus), strict=True):
        np.testing.assert_array_equal(read_clip(clip).samples, read_audio(path).samples)


def test_packing_changes_no_bit_of_a_run(corpus, tmp_path, cache):
    shards = as_webdataset(corpus, tmp_path / "shards")
    packed = train("asr", shards, tmp_path / "packed", 3, "--corpus.cache-gb=0.0001")
    assert run_fingerprint(packed) == run_fingerprint(train("asr", corpus, tmp_path / "loose", 3))


@pytest.mark.parametrize("recipe", ["flow-tts", "rwkv-tts", "speaker"])
def test_every_speech_recipe_trains_and_scores_on_shards(recipe, voices, tmp_path, cli):
    members = {}
    for audio in sorted(voices.glob("[!.]*/*.wav")):
        fields = {
            "text": audio.with_suffix(".txt").read_text("utf-8"),
            "speaker": audio.parent.name,
        }
        key = f"{audio.parent.name}/{audio.stem}"
        members |= {f"{key}.wav": audio.read_bytes(), f"{key}.json": json.dumps(fields)}
    shard = write_tar(tmp_path / "all.tar", members)
    run = train(recipe, shard, tmp_path / "run", 2)
    assert run_fingerprint(run) == run_fingerprint(train(recipe, voices, tmp_path / "loose", 2))
    assert json.loads(cli("eval", run, shard, "--json")[0])["count"] > 0


def test_samples_as_people_pack_them(tmp_path):
    members = {
        "./b.txt": "\ufeffsecond\r\n",
        "./a.flac": WAV,
        "./._a.flac": "the Finder's",
        "./b.WAV": WAV,
        "./a.json": json.dumps({"Transcription": "first", "speaker_id": 7, "duration": 0.3}),
        "take.1.wav": WAV,
        "take.1.txt": "үг".encode("utf-16"),
        "take.2.wav": WAV,
        "take.2.txt": "two",
        "c.audio.mp3": WAV,
        "c.transcript.txt": "third",
        "c.translation.txt": "dritte",
        "mute.wav": WAV,
        "lost.txt": "no audio",
        "broken.wav": WAV,
        "broken.json": "{",
        "README.txt": "About",
    }
    clips, skipped = read_corpus(write_tar(tmp_path / "a.tar", members))
    assert [clip.text for clip in clips] == ["first", "second", "үг", "two", "third"]
    assert (clips[0].speaker, clips[0].where) == ("7", f"{tmp_path / 'a.tar'} (a.flac)")
    assert [(row.where.rpartition(" ")[2], row.why[:16]) for row in skipped] == [
        ("(mute.wav)", "it has no transc"),
        ("(broken.wav)", "broken.json is n"),
        ("(lost.txt)", "it has no audio."),
    ]
    assert read_corpus(tmp_path, text_column="translation")[0][0].text == "dritte"


def test_a_hard_link_is_its_file(tmp_path):
    make(folder := tmp_path / "files", {"a.wav": WAV, "a.txt": "one", "b.txt": "two"})
    os.link(folder / "a.wav", folder / "b.wav")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(folder, "files")
    first, second = read_corpus(tmp_path / "a.tar")[0]
    assert (second.text, second.member) == ("two", first.member)


def test_splits_come_from_the_names_of_shards_and_folders(tmp_path):
    for name in ("train-000.tar", "dev-000.tar", "test/000.tar"):
        write_tar(tmp_path / name, {"a.wav": WAV, "a.txt": name})
    texts = [read_corpus(tmp_path, split)[0][0].text for split in ("train", "valid", "test")]
    assert texts == ["train-000.tar", "dev-000.tar", "test/000.tar"]


def test_an_archive_beside_its_unpacked_corpus_is_not_read(tmp_path):
    make(tmp_path, {"clips/a.wav": WAV, "clips/a.txt": "one", "clips.tar.gz": "not even a tar"})
    assert [clip.text for clip in read_corpus(tmp_path)[0]] == ["one"]


def test_a_shar_cut_gives_a_clip_for_each_supervision(tmp_path):
    cuts = [shar_cut("x/long.1", 0.32, (0, 0.16, "a"), (0.16, 0.16, "b")), shar_cut("gone", 1)]
    write_shar(tmp_path, 0, cuts, {"x/long.1.flac": WAV, "x/long.1.json": "{}", "gone.nodata": ""})
    clips, (skipped,) = read_corpus(tmp_path)
    np.testing.assert_allclose(read_clip(clips[1]).samples, tones("ab")[2560:], atol=1e-4)
    assert "has no audio for its cut" in skipped.why
    for name in ("recording.000000.tar", "cuts.000000.jsonl.gz"):
        assert read_corpus(tmp_path / name)[0] == clips
    write_shar(tmp_path, 1, cuts, {})
    (tmp_path / "recording.000001.tar").unlink()
    with pytest.raises(TrainloomError, match=r"recording.000001.tar: No such file"):
        read_corpus(tmp_path)


@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
def test_a_shard_that_is_cut_anywhere_is_refused(tmp_path, suffix):
    members = {"a.txt": "one", "a.wav": WAV[:900], "b.txt": "two", "b.wav": WAV[:900]}
    whole = (shard := write_tar(tmp_path / f"a{suffix}", members)).read_bytes()
    for size in range(0, 5121, 256) if suffix == ".tar" else (0, 5, len(whole) // 2):
        shard.write_bytes(whole[:size])
        with pytest.raises(TrainloomError, match="is cut off, damaged or not a tar file"):
            read_corpus(shard)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"a.wav": WAV, "metadata.csv": "a.wav,one"}, "unpack it"),
        ([("a.wav", WAV), ("a.txt", "one"), ("a.wav", WAV)], "holds a.wav twice"),
    ],
)
def test_other_archives_are_refused(tmp_path, members, cause):
    with pytest.raises(TrainloomError, match=cause):
        read_corpus(write_tar(tmp_path / "a.tar", members))


def test_a_bound_is_refused_where_clips_cannot_be_read_alone(corpus, tmp_path, cli, cache):
    shards = as_webdataset(corpus, tmp_path / "shards", suffix=".tar.gz")
    for _ in range(2):  # also once the same clips have been measured as files
        _, err = cli("prepare", "asr", shards, "--corpus.cache-gb=0.0001", status=2)
        assert "uncompressed tar shards" in err
        cli("prepare", "asr", corpus, "--corpus.cache-gb=0.0001")
