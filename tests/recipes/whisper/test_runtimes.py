"""The real whisper-tiny, with LoRA, in each runtime that it is exported for."""

import json

import faster_whisper
import numpy as np
import pytest
import regex
import soundfile
import torch
import transformers
from pywhispercpp.model import Model
from rapidfuzz.distance import Levenshtein

import trainloom
from benchmarks.peers.whisper_runtimes import RUNTIMES
from trainloom.audio.decode import Audio
from trainloom.audio.espeak import speak
from trainloom.recipes.whisper.decode import language_probabilities
from trainloom.recipes.whisper.model import log_mels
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
    spoken = (speak(text, "en-us", 150, 50) for text in SENTENCES)
    clips = [Audio(pcm / np.float32(2**15), rate, 1).resampled(16000) for pcm, rate in spoken]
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
    segments = RUNTIMES[name](trainloom.export(run, name, tmp_path / "out"), samples)
    heard = normalize(" ".join(text for *_, text in segments))
    assert Levenshtein.normalized_distance(normalize(" ".join(SENTENCES)), heard) < 0.2
    starts = [start for start, *_ in segments]
    assert starts == sorted(starts)
    assert starts[-1] > 25


def test_whisper_cpp_speaks_the_models_language_unasked(speech, tmp_path):
    run, samples = speech
    export = trainloom.export(run, "ggml", tmp_path / "out", language="ru")
    text = " ".join(text for *_, text in RUNTIMES["ggml"](export, samples[: 10 * 16000]))
    assert regex.search(r"\p{Cyrillic}", text)


@pytest.fixture(scope="module")
def large_v3(tmp_path_factory):
    """Small and random, with large-v3's 128 mel bins and its hundredth language."""
    folder = tmp_path_factory.mktemp("large")
    old = transformers.WhisperTokenizer.from_pretrained("openai/whisper-tiny").backend_tokenizer
    state = json.loads(old.to_str())
    added = [token["content"] for token in state["added_tokens"]][1:]
    added.insert(added.index("<|translate|>"), "<|yue|>")
    vocabulary = {text: id_ for text, id_ in state["model"]["vocab"].items() if id_ <= 50257}
    merges = list(map(tuple, state["model"]["merges"]))
    tokenizer = transformers.WhisperTokenizer(
        vocab=vocabulary, merges=merges, extra_special_tokens=added[:-1501]
    )
    tokenizer.add_tokens(added[-1501:])
    tokenizer.save_pretrained(folder)
    sizes = {"d_model": 64, "num_mel_bins": 128, "vocab_size": 51866}
    for part, layers in ("encoder", 2), ("decoder", 1):
        sizes |= {f"{part}_layers": layers, f"{part}_attention_heads": 1, f"{part}_ffn_dim": 256}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(**sizes, init_std=0.2)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


def test_large_v3s_layout_gives_the_same_languages_in_every_runtime(large_v3, speech, tmp_path):
    model, samples = trainloom.load(large_v3), speech[1][: 30 * 16000]
    vocabulary = model.recipe.vocabulary
    with torch.no_grad():
        encoded = model.module.model.encoder(log_mels([samples], 128)).last_hidden_state
        probabilities = language_probabilities(model.module, encoded, vocabulary)[0].tolist()
    expected = dict(zip(vocabulary.languages, probabilities, strict=True))
    assert "yue" in expected
    folder, file = (trainloom.export(model, x, tmp_path / x) for x in ("ctranslate2", "ggml"))
    heard = dict(faster_whisper.WhisperModel(str(folder)).detect_language(samples)[2])
    assert heard == pytest.approx(expected, abs=0.02)
    heard = Model(str(file), redirect_whispercpp_logs_to=None).auto_detect_language(samples)[1]
    assert heard == pytest.approx(expected, abs=0.02)
