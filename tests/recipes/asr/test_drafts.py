"""Drafts, their correction and their way back into training; folders; live streams; noise."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pympi
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

from tests.recipes.asr.test_recordings import random_texts, record
from tests.support import make, read_corpus, tones
from tests.tone_recogniser import ALL_BUT_THE_HEAD
from trainloom.audio.decode import wav_bytes
from trainloom.audio.noise import room_tone
from trainloom.audio.pauses import is_steady, split_live
from trainloom.tasks.drafts import Draft, Utterance, review_list

TEXTS = {"a b/ü 1.wav": random_texts(5), "talk.wav": random_texts(4, 1), "a b/talk.flac": ["ab c"]}


@pytest.fixture
def audio(tmp_path):
    for name, texts in TEXTS.items():
        (tmp_path / "field" / name).parent.mkdir(parents=True, exist_ok=True)
        record(tmp_path / "field" / name, texts)
    return tmp_path / "field"


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def correct(path, old, new):
    """Edits a draft with the format's own library, and returns its confidences."""
    if path.suffix == ".eaf":
        eaf = pympi.Elan.Eaf(str(path))
        annotations = eaf.tiers["transcription"][0]
        for key, (start, end, text, svg) in annotations.items():
            annotations[key] = start, end, text.replace(old, new), svg
        path.unlink()
        eaf.to_file(str(path))
        return [row[2] for row in eaf.get_annotation_data_for_tier("confidence")]
    if path.suffix == ".TextGrid":
        grid = textgrid.openTextgrid(str(path), False)
        tier = grid.getTier("transcription")
        entries = [(start, end, text.replace(old, new)) for start, end, text in tier.entries]
        grid.replaceTier("transcription", tier.new(entries=entries))
        grid.save(str(path), "short_textgrid", True)
        return [entry.label for entry in grid.getTier("confidence").entries]
    rows = [row | {"text": row["text"].replace(old, new)} for row in rows_of(path)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return [row["confidence"] for row in rows]


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("format_name", ["elan", "TextGrid", "csv"])
def test_the_whole_circle(cli, trained, audio, tmp_path, format_name, beside):
    out = audio if beside else tmp_path / "work" / "drafts"
    result = json.loads(
        cli("transcribe", trained, audio, "--format", format_name, "--out", out, "--json")[0]
    )
    confidences = [float(x) for path in result["drafts"] for x in correct(Path(path), "ö", "x")]
    clips, skipped = read_corpus(out)
    assert not skipped
    assert len(confidences) == len(clips)
    assert 0.5 < min(confidences) <= max(confidences) <= 1
    spoken = " ".join(text for texts in TEXTS.values() for text in texts).replace("ö", "x")
    assert sorted(" ".join(clip.text for clip in clips).split()) == sorted(spoken.split())
    if format_name != "csv":
        assert len(rows_of(out / "review.csv")) == len(clips)
    # Each clip has the audio of its text: only the corrected letters differ from what is heard.
    errors = json.loads(cli("eval", trained, out, "--json", "--decode.lm", "none")[0])["confusions"]
    assert errors == [{"reference": "x", "prediction": "ö", "count": spoken.count("x")}]
    flags = "--init", trained, "--freeze", ALL_BUT_THE_HEAD, "--steps", 1
    assert "a b c x" in cli("train", "asr", out, "--out", tmp_path / "run", *flags)[1]


def test_corrections_are_never_overwritten(cli, trained, audio, tmp_path):
    path = tmp_path / "talk.eaf"
    words = "transcribe", trained, audio / "talk.wav", "--out", path
    cli(*words)
    correct(path, "ö", "x")
    corrected = path.read_bytes()
    cli(*words)
    assert path.with_name("talk.eaf.1.bak").read_bytes() == corrected
    assert "--out" in cli("transcribe", trained, audio, "--format", "eaf", status=2)[1]


def test_links_are_written_as_elan_reads_them(cli, trained, audio):
    cli("transcribe", trained, audio, "--format", "eaf", "--out", audio)
    (media,) = pympi.Elan.Eaf(str(audio / "a b" / "ü 1.eaf")).media_descriptors
    assert media["RELATIVE_MEDIA_URL"] == "./ü 1.wav"
    assert media["MEDIA_URL"].endswith("/field/a b/ü 1.wav")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that is not Unicode")
def test_a_name_that_xml_cannot_hold_spares_the_other_files(cli, trained, audio):
    (audio / "talk.wav").rename(audio / "\udcef.wav")
    flags = "--format", "eaf", "--out", audio
    assert "Rename it" in cli("transcribe", trained, audio, *flags, status=2)[1]
    assert len(list(audio.rglob("*.eaf"))) == 2


@pytest.mark.parametrize("out", ["", "drafts"])
def test_a_textgrid_stays_with_its_own_recording(cli, trained, tmp_path, out):
    texts = {"a.flac": "cc", "a.wav": "ab"}
    for name, text in texts.items():
        soundfile.write(tmp_path / name, tones(text), 16000)
    for _ in range(2 if out else 1):  # the links that the first run makes are no inputs
        cli("transcribe", trained, tmp_path, "--format", "textgrid", "--out", tmp_path / out)
    clips, _ = read_corpus(tmp_path / out)
    assert sorted(("a" + Path(x.audio).suffix, x.text) for x in clips) == sorted(texts.items())


def test_a_trimmed_word_is_no_noise():
    assert not is_steady(np.sin(np.arange(16000) / 5), 16000)


def test_the_review_list_starts_with_the_most_doubt_for_the_time():
    sure, doubtful = Utterance(0, 2, "=sure of this", 0.99), Utterance(3725, 3727, "doubt it", 0.6)
    drafts = [Draft(Path("a"), [sure, Utterance(3, 4, "a", 0.5)]), Draft(Path("b"), [doubtful])]
    lines = review_list(drafts, ["a.eaf", "b.eaf"]).decode().splitlines()[1:]
    assert lines == [
        "1,b.eaf,1:02:05,0.60,doubt it",
        "2,a.eaf,0:00:03,0.50,a",
        "3,a.eaf,0:00:00,0.99,'=sure of this",
    ]


@pytest.mark.parametrize("with_text", [False, True])
def test_segmenting_a_folder(cli, trained, audio, tmp_path, with_text):
    (audio / "a b" / "talk.flac").unlink()
    make(audio, {"broken.wav": "no"})
    texts = {name: texts for name, texts in TEXTS.items() if name.endswith(".wav")}
    make(audio, {name[:-3] + "txt": "\n\n".join(lines) for name, lines in texts.items()})
    words = "segment", trained, audio, *[audio] * with_text, "--out", tmp_path / "out", "--json"
    (skipped,) = json.loads(cli(*words)[0])["skipped"]
    assert skipped["where"] == str(audio / "broken.wav")
    rows = rows_of(tmp_path / "out" / "metadata.csv")
    for name, lines in texts.items():
        assert " ".join(row["text"] for row in rows if row["source"] == name) == " ".join(lines)
    assert json.loads(cli("eval", trained, tmp_path / "out", "--json")[0])["cer"] == 0


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_stream_gives_each_utterance_before_the_next_is_spoken(trained, is_raw):
    flags = ["--raw-rate", "22050", "--json"] if is_raw else []
    command = [sys.executable, "-m", "trainloom", "transcribe", trained, "-", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not is_raw:  # with the sizes that ffmpeg writes to a pipe
            header = bytearray(wav_bytes(np.zeros(0), 22050))
            header[4:8] = header[40:44] = b"\xff" * 4
            process.stdin.write(header)
        for text in ("ab cö", "öa", "c b"):
            samples = np.append(tones(text, 22050), np.zeros(22050))
            samples += np.random.default_rng(0).normal(0, 3e-3, len(samples))
            process.stdin.write(wav_bytes(samples, 22050)[44:])
            process.stdin.flush()
            line = process.stdout.readline().decode().strip()
            assert (json.loads(line)["text"] if is_raw else line) == text
        process.stdin.close()
        assert not process.stdout.read()
    assert process.returncode == 0


def test_a_stream_that_is_no_wav_is_refused(trained):
    command = [sys.executable, "-m", "trainloom", "transcribe", trained, "-"]
    done = subprocess.run(command, input=b"\1\2" * 9000, capture_output=True)
    assert done.returncode == 2
    assert b"--raw-rate" in done.stderr


@given(st.lists(st.tuples(st.integers(1, 60), st.floats(0, 3)), max_size=4), st.integers(800, 9000))
def test_live_phrases_are_in_order_bounded_and_hold_all_sound(bursts, block_size):
    parts = [x for n, pause in bursts for x in (tones("a" * n), np.zeros(int(pause * 16000)))]
    samples = np.float32(np.concatenate([[], *parts]))
    blocks = (samples[i : i + block_size] for i in range(0, len(samples), block_size))
    position, energy = 0, 0
    for start, phrase in split_live(blocks, 16000, 4):
        assert round(start * 16000) >= position
        assert len(phrase) <= 4 * 16000
        position, energy = round(start * 16000) + len(phrase), energy + np.square(phrase).sum()
    assert energy == pytest.approx(np.square(samples).sum(), rel=1e-3)


@given(st.integers(0, 10**6), st.floats(1.6, 20))
def test_noise_is_steady_until_something_is_said_in_it(seed, seconds):
    noise = room_tone(int(seconds * 16000), np.random.default_rng(seed))
    assert is_steady(noise, 16000)
    word = tones("c") * max(noise.std(), 1e-3) * 10
    noise[: len(word)] += word
    assert not is_steady(noise, 16000)


def test_noise_gives_no_words(cli, trained, tmp_path):
    """The hum has the pitch of a letter."""
    hum = 0.3 * np.sin(2 * np.pi * 300 * np.arange(40 * 16000) / 16000)
    for name, samples in {"short.wav": hum[:32000], "long.wav": hum}.items():
        soundfile.write(tmp_path / name, samples, 16000)
    assert cli("transcribe", trained, tmp_path)[0] == "\n\n"
