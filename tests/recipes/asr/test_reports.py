import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.support import add_rows, listing, make_corpus, tones
from trainloom.audio.corpus import Clip
from trainloom.recipes.shared.transcript_scores import Record, confidence_interval, explain
from trainloom.text.character_checks import count_characters, look_alikes


def test_check_names_every_planted_problem_and_no_other(cli, tmp_path):
    train, test = make_corpus(tmp_path / "train", 60), make_corpus(tmp_path / "test", 2, seed=1)
    sounds = {
        "zero": np.zeros(8000),
        "loud": (9 * tones("abc")).clip(-1, 1),
        "slow": tones("a" * 40),
    }
    sounds |= {"latin": tones("cab"), "digit": tones("bba")}
    for name, samples in sounds.items():
        soundfile.write(train / f"{name}.wav", samples, 16000)
    soundfile.write(train / "stereo.wav", np.tile(tones("ba", 44100), (2, 1)).T, 44100)
    soundfile.write(train / "long.wav", np.zeros(31 * 8000), 8000)
    soundfile.write(train / "copy.flac", *soundfile.read(train / "0.wav", dtype="int16"))
    shutil.copy(train / "1.wav", test / "leak.wav")
    add_rows(train, "zero.wav,ab", "loud.wav,abc", "slow.wav,ab", "latin.wav,сab", "digit.wav,b 2")
    add_rows(train, "stereo.wav,ba", "long.wav,a", "copy.flac,abc", "gone.wav,a")
    add_rows(test, "leak.wav,ab")
    shutil.copy(train / "1.wav", test / "forgotten.wav")

    report = json.loads(cli("check", "asr", tmp_path, "--json")[0])

    def named(key):
        return [row["where"].split("(")[-1][:-1] for row in report[key]]

    assert (report["usable"], report["sample_rates"]) == (70, {"16000": 69, "44100": 1})
    assert {name: split["clips"] for name, split in report["splits"].items()} == {
        "train": 67,
        "test": 3,
    }
    assert named("skipped") == ["long.wav", "gone.wav"]
    assert "trainloom segment" in report["skipped"][0]["why"]
    assert report["unused"] == [{"where": str(test), "count": 1}]
    expected = {"silent": "zero.wav", "clipped": "loud.wav", "speaking_rate": "slow.wav"}
    expected |= {"look_alikes": "latin.wav", "digits": "digit.wav", "duplicates": "copy.flac"}
    assert {key: named(key) for key in expected} == {key: [name] for key, name in expected.items()}
    assert {row["character"] for row in report["rare"]} == {"с", "2"}
    assert (named("leaks")[0], report["leaks"][0]["shared"]) == ("leak.wav", "audio")
    assert json.loads(cli("check", "asr", train, test, "--json")[0])["leaks"] == report["leaks"]
    assert "CYRILLIC SMALL LETTER ES" in cli("check", "asr", tmp_path)[0]


def test_the_letters_of_one_language_are_not_look_alikes():
    assert not look_alikes(count_characters(["ұлы үй у у и й і ө о ә е ё һ х"]))
    assert look_alikes(count_characters(["өө є ییی ي"])) == {"є": "ө", "ي": "ی"}


def test_check_ranks_swapped_transcripts_first(cli, trained, tmp_path):
    make_corpus(tmp_path, 30, seed=2)
    for name, spoken, written in (("x", "abc", "öö a"), ("y", "öa", "bcb")):
        soundfile.write(tmp_path / f"{name}.wav", tones(spoken), 16000)
        add_rows(tmp_path, f"{name}.wav,{written}")
    suspects = json.loads(cli("check", "asr", tmp_path, "--model", trained, "--json")[0])[
        "suspects"
    ]
    assert len(suspects) == len(listing(tmp_path))
    assert {row["text"] for row in suspects[:2]} == {"öö a", "bcb"}


@pytest.mark.parametrize("command", ["prepare", "check"])
def test_cached_data_needs_no_torch(cli, corpus, command):
    cli(command, "asr", corpus)
    words = [sys.executable, "-X", "importtime", "-m", "trainloom", command, "asr", corpus]
    assert "torch" not in subprocess.run(words, capture_output=True, text=True, check=True).stderr


def test_the_interval_is_that_of_a_binomial_for_clips_of_one_word():
    low, high = confidence_interval(np.repeat([1, 0], [200, 800]), np.ones(1000))
    spread = 1.96 * (0.2 * 0.8 / 1000) ** 0.5
    assert (low, high) == pytest.approx((0.2 - spread, 0.2 + spread), abs=0.003)


def test_confusions_and_worst_clips():
    class Names:
        name = staticmethod(str)
        sets = (SimpleNamespace(clips=[Clip("", "", "")] * 3),)
        chosen = staticmethod(lambda: [np.ones(3, bool)])

    pairs = [("cat sat", "cot sot"), ("dog", "dog"), ("an", "n")]
    report = explain([Record(*pair, 0, 1) for pair in pairs], Names, {"cat", "an"}).record
    assert [tuple(row.values()) for row in report["confusions"]] == [("a", "o", 2), ("a", "", 1)]
    assert report["word_confusions"][0] == {"reference": "cat", "prediction": "cot", "count": 1}
    assert [(row["where"], row["cer"]) for row in report["worst"]] == [("2", 0.5), ("0", 2 / 7)]
    assert report["unseen_words"] == {"count": 2, "wer": 0.5, "greedy_wer": 0.5}
