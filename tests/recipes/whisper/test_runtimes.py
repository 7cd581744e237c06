"""The real whisper-tiny, with LoRA, in each runtime that it is exported for."""

import numpy as np
import pytest
import soundfile
from rapidfuzz.distance import Levenshtein
from trainloom.audio.espeak import speak

import trainloom
from benchmarks.peers.whisper_runtimes import RUNTIMES
from trainloom.audio.decode import Audio
from trainloom.text.normalize import normalize

pytestmark = pytest.mark.full
SENTENCES = [
    "The weather is very nice today.",
    "We are going to the market in the morning.",
    "Please open the window and close the door.",
    "My brother lives in a small house near the river.",
    "They have been working all day long.",
    "I would like a cup of coffee with milk.",
    "The children are playing in the garden.",
    "This is the best book that I have ever read.",
    "She wants to learn a new language.",
    "Thank you very much for your help.",
]


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """A run, and 40 seconds of speech with pauses."""
    folder = tmp_path_factory.mktemp("english")
    clips = [Audio(*speak(text, "en-us", 150, 50)).resampled(16000) for text in SENTENCES]
    for number, (text, clip) in enumerate(zip(SENTENCES, clips, strict=True)):
        soundfile.write(folder / f"{number}.wav", clip, 16000)
        (folder / f"{number}.txt").write_text(text, encoding="utf-8")
    run = tmp_path_factory.mktemp("run")
    settings = {"steps": 2, "tune": "lora", "optim": {"lr": 1e-6}}
    trainloom.train("whisper", folder, run, init="openai/whisper-tiny", **settings)
    return run, np.float32(np.concatenate([np.append(x, np.zeros(24000)) for x in clips]))


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_runtime_hears_a_long_file(speech, tmp_path, name):
    run, samples = speech
    segments = RUNTIMES[name](trainloom.export(run, name, tmp_path / "out"), samples, "en")
    heard = normalize(" ".join(text for *_, text in segments))
    assert Levenshtein.normalized_distance(normalize(" ".join(SENTENCES)), heard) < 0.2
    starts = [start for start, *_ in segments]
    assert starts == sorted(starts)
    assert starts[-1] > 25
