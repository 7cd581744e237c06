import csv
import json
import random
import re
import shutil

import numpy as np
import pytest
import soundfile

from tests.support import read_corpus, tones
from trainloom.tasks.sentence_matching import locate_sentences
from trainloom.tasks.transcriber import Word
from trainloom.tasks.transcripts import as_srt, as_vtt

RATE = 22050


def record(path, texts):
    """Write the texts with a pause after each. Returns their (start, end) in seconds."""
    parts = [np.append(tones(text, RATE), np.zeros(RATE // 2)) for text in texts]
    samples = np.concatenate(parts)
    soundfile.write(path, samples + np.random.default_rng(0).normal(0, 3e-3, len(samples)), RATE)
    ends = np.cumsum([len(part) / RATE for part in parts])
    return np.stack([np.append(0, ends[:-1]), ends - 0.5], 1)


def random_texts(count, seed=0):
    rng = random.Random(seed)
    return [" ".join("".join(rng.sample("abcö", 3)) for _ in range(2)) for _ in range(count)]


def test_a_long_recording_with_word_times(cli, trained, tmp_path):
    texts = random_texts(140)
    spans = record(tmp_path / "a.flac", texts)
    (transcript,) = json.loads(cli("transcribe", trained, tmp_path / "a.flac", "--json")[0])[
        "transcripts"
    ]
    assert transcript["text"] == " ".join(texts)
    times = np.array([(word["start"], word["end"]) for word in transcript["words"]])
    spoken_spans = spans[spans[:, 0].searchsorted(times.mean(1)) - 1]
    assert (np.diff(times.flatten()) >= 0).all()
    assert ((times > spoken_spans[:, :1] - 0.15) & (times < spoken_spans[:, 1:] + 0.15)).all()
    assert cli("transcribe", trained, tmp_path / "a.flac", "--format", "srt")[0].count("-->") > 30


def test_a_folder_with_a_bad_file(cli, trained, corpus, tmp_path):
    (folder := tmp_path / "in" / "deep").mkdir(parents=True)
    for name in ("in/a.wav", "in/deep/c.wav", "in/deep/c.flac"):
        shutil.copy(corpus / "0.wav", tmp_path / name)
    (folder / "b.wav").write_bytes(b"junk")
    flags = ("--format", "vtt", "--out", tmp_path / "out")
    assert "b.wav: not readable" in cli("transcribe", trained, tmp_path / "in", *flags, status=2)[1]
    written = sorted(path.name for path in (tmp_path / "out").rglob("*.vtt"))
    assert written == ["a.vtt", "c-2.vtt", "c.vtt"]
    (folder / "c.txt").write_bytes(b"mine")
    assert "c.txt.1.bak" in cli("transcribe", trained, folder / "c.wav", "--out", folder)[1]
    assert (folder / "c.txt.1.bak").read_bytes() == b"mine"
    assert ".srt" in cli("transcribe", trained, folder / "c.wav", "--out", "a.docx", status=2)[1]
    assert "a file each" in cli("transcribe", trained, folder, "--format", "srt", status=2)[1]


def test_subtitles():
    words = [Word("a<b", 0.5, 1, 1), Word("c&d", 1.1, 1.5, 1), Word("e", 3661.25, 3662, 1)]
    assert as_srt(words) == (
        "1\n00:00:00,500 --> 00:00:01,900\na‹b c&d\n\n2\n01:01:01,250 --> 01:01:02,000\ne\n\n"
    )
    assert as_vtt(words).startswith("WEBVTT\n\n00:00:00.500 --> 00:00:01.900\na&lt;b c&amp;d\n\n")
    assert (as_srt([]), as_vtt([])) == ("", "WEBVTT\n\n")
    steady = as_srt([Word("word", index / 3, index / 3 + 0.3, 1) for index in range(300)])
    assert steady.count("word") == 300
    assert max(map(len, steady.splitlines())) <= 42


@pytest.mark.parametrize("seed", range(5))
def test_sentences_are_found_despite_errors_and_gaps_on_both_sides(seed):
    rng, letters = random.Random(seed), "abcdefghijklmnopqrst"
    sentences = ["".join(rng.choices(letters, k=rng.randint(15, 80))) for _ in range(60)]
    transcript, truth = "", {}
    for index, sentence in enumerate(sentences):
        transcript += "".join(rng.choices(letters, k=300 * (rng.random() < 0.1)))
        if rng.random() < 0.8:
            garbled = "".join(rng.choice([c] * 20 + ["", "z", c + "z"]) for c in sentence)
            truth[index], transcript = (
                (len(transcript), len(transcript) + len(garbled)),
                transcript + garbled,
            )
    located = locate_sentences(sentences, transcript)
    assert list(located) == list(truth)
    np.testing.assert_allclose(list(located.values()), list(truth.values()), atol=4)


def test_segmenting_a_chapter(cli, trained, tmp_path):
    texts = random_texts(24, seed=1)
    spans = record(tmp_path / "a.wav", ["cccc aaaa"] * 2 + texts)[2:]
    written = [f"{', '.join(texts[index : index + 3]).capitalize()}!" for index in range(0, 24, 3)]
    written[2] = "- " + written[2]
    lines = [*written[:4], "Xyz zyx yyy zzz xxyy.", *written[4:]]
    (tmp_path / "a.txt").write_text("\r\n".join(lines), encoding="utf-16")
    out = tmp_path / "out"
    report = json.loads(
        cli("segment", trained, tmp_path / "a.wav", tmp_path / "a.txt", "--out", out, "--json")[0]
    )
    assert [row["where"] for row in report["skipped"]] == [f"{tmp_path / 'a.txt'}:5"]
    clips, _ = read_corpus(out)
    assert [clip.text for clip in clips] == written
    with (out / "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(re.match(r"[-=+@]", row["text"]) for row in rows)
    times = [(float(row["source_start"]), float(row["source_end"])) for row in rows]
    np.testing.assert_allclose(times, spans.reshape(-1, 6)[:, [0, 5]], atol=0.2)
    recording, (samples, rate) = (
        soundfile.read(tmp_path / "a.wav")[0],
        soundfile.read(clips[-1].audio),
    )
    assert rate == RATE
    assert np.array_equal(samples, recording[round(times[-1][0] * RATE) :][: len(samples)])
    assert (
        "exists already" in cli("segment", trained, tmp_path / "a.wav", "--out", out, status=2)[1]
    )

    flags = ("--out", tmp_path / "short", "--corpus.max-seconds", 3.5)
    cli("segment", trained, tmp_path / "a.wav", tmp_path / "a.txt", *flags)
    parts, _ = read_corpus(tmp_path / "short")
    assert " ".join(clip.text for clip in parts) == " ".join(written)
    assert max(soundfile.info(clip.audio).duration for clip in parts) <= 3.5


def test_segmenting_without_text_drafts_it(cli, trained, tmp_path):
    record(tmp_path / "a.wav", texts := random_texts(12))
    cli("segment", trained, tmp_path / "a.wav", "--out", tmp_path / "out")
    drafts = [clip.text for clip in read_corpus(tmp_path / "out")[0]]
    assert drafts == texts
    flags = ("--out", tmp_path / "sure", "--min-score", 1)
    assert "--min-score" in cli("segment", trained, tmp_path / "a.wav", *flags, status=2)[1]
