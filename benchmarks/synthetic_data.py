"""Synthetic data for each recipe, for speed measurements in which only the sizes matter."""

import json
from pydoc_data.topics import topics

import numpy as np
import soundfile

from benchmarks.common import trainloom
from tests.encoders import FILLERS, write_encoder
from tests.recipes.asr.models import save_whisper
from tests.support import make

RATE, LETTERS_PER_SECOND = 16_000, 13


def write_speech(folder, clips=120):
    """Noise and random letters, from two speakers."""
    rng = np.random.default_rng(0)
    for number in range(clips):
        path, seconds = folder / "ab"[number % 2] / f"{number}.wav", rng.uniform(4, 14)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, rng.normal(0, 0.1, int(seconds * RATE)), RATE)
        letters = rng.choice(list("abcdefghijklmnopqrst    "), int(seconds * LETTERS_PER_SECOND))
        path.with_suffix(".txt").write_text("".join(letters), "utf-8")
    return folder


def write_text(path):
    """The language reference that comes with Python."""
    path.write_text("\n".join(json.dumps({"text": text}) for text in topics.values()), "utf-8")
    return path


def write_sentences(folder):
    """For `classify`, `tag` and `embed`: sentences of 32 tokens on average, as in news."""
    rng = np.random.default_rng(0)
    sentences = [rng.choice(FILLERS, int(rng.gamma(6, 5)) + 1).tolist() for _ in range(400)]
    texts = list(map(" ".join, sentences))
    rows = {
        "classify": ({"text": text, "label": "abcd"[n % 4]} for n, text in enumerate(texts)),
        "tag": ({"tokens": words, "tags": [x[0] for x in words]} for words in sentences),
        "embed": ({"anchor": a, "positive": b} for a, b in zip(texts, texts[::-1], strict=True)),
    }
    make(folder, {f"{name}.jsonl": "\n".join(map(json.dumps, x)) for name, x in rows.items()})
    return {name: folder / f"{name}.jsonl" for name in rows}


def data_sets(scratch, speech=None, text=None):
    trainloom("record", "blocks", "--out", scratch / "episodes", "--episodes", 300)
    voices = write_speech(scratch / "speech")
    return {
        **dict.fromkeys(("asr", "whisper", "flow-tts", "rwkv-tts"), speech or voices),
        "speaker": voices,
        "bert": text or write_text(scratch / "text.jsonl"),
        **write_sentences(scratch),
        "pi0": scratch / "episodes",
    }


def without_download(recipe, settings, scratch):
    """The settings, with random weights for a recipe that starts from a pretrained model.

    The text encoders have the layers of their defaults, and Whisper those of its tiny size, with
    bytes as its tokens.
    """
    if settings.get("preset") == "whisper":
        sizes = {"d_model": 768, "encoder_layers": 12, "encoder_ffn_dim": 3072}
        save_whisper(scratch / "whisper", **sizes, encoder_attention_heads=12)
        return settings | {"preset": "", "init": str(scratch / "whisper")}
    if recipe == "whisper":
        sizes = {"width": 384, "heads": 6, "encoder_layers": 4, "decoder_layers": 4}
        return settings | {"preset": "tiny", "model": sizes}
    if not (width := {"classify": 384, "embed": 384, "tag": 768}.get(recipe)):
        return settings
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "max_position_embeddings": 514}
    layers = {"num_hidden_layers": 12, "num_attention_heads": 12}
    return settings | {"init": str(write_encoder(scratch / recipe, "bert", **sizes, **layers))}
