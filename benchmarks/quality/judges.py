"""The pretrained models that score speech: Whisper-small, Distill-MOS, DNSMOS and Resemblyzer."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import PEER_SCRIPTS, peer_python
from trainloom.engine.config.schema import HardwareConfig
from trainloom.engine.hardware import set_up
from trainloom.tasks.mos import MosPredictor
from trainloom.tasks.whisper_judge import Whisper
from trainloom.text.edits import edits_and_lengths
from trainloom.text.normalize import normalize

WHISPER, BATCH_SIZE = "openai/whisper-small", 10
DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def load_whisper(language):
    """The judge of `trainloom eval --judge`: greedy, in fp32, and told the language."""
    return Whisper(WHISPER, language, set_up(HardwareConfig()))


def transcribe(whisper, audios):
    batches = (audios[start : start + BATCH_SIZE] for start in range(0, len(audios), BATCH_SIZE))
    return [text for batch in batches for text in whisper(batch)]


def spell_digits(text):
    return re.sub(r"[0-9]", lambda digit: f" {DIGIT_NAMES[int(digit[0])]} ", text)


def error_rate(references, predictions, metric):
    """The "cer" or "wer", normalised and pooled over clips as in `trainloom eval`."""
    pairs = zip(map(normalize, references), map(normalize, predictions), strict=True)
    edits, length = edits_and_lengths(pairs, metric).sum(1)
    return edits / length


def format_error_rates(references, predictions):
    cer, wer = (error_rate(references, predictions, metric) for metric in ("cer", "wer"))
    return f"CER {cer:.2%}, WER {wer:.2%} on {len(references)} clips"


def format_opinions(audios):
    """Mean Distill-MOS and overall DNSMOS. The second hears loudness, so peaks are made equal."""
    from speechmos import dnsmos  # of the peers extra

    mos = np.mean(list(map(MosPredictor(torch.device("cpu")), audios)))
    clips = (audio.resampled(16000) for audio in audios)
    overall = np.mean([dnsmos.run(0.7 * x / np.abs(x).max(), 16000)["ovrl_mos"] for x in clips])
    return f"Distill-MOS {mos:.2f}, DNSMOS {overall:.2f}"


def resemblyzer_embeddings(audios):
    """(clips, 256) speaker embeddings of unit length."""
    python = peer_python("resemblyzer==0.1.4", "torch==2.13.0", "setuptools<80")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "clips.npz")
        np.savez(path, *(audio.resampled(16000) for audio in audios))
        subprocess.run([python, PEER_SCRIPTS / "resemblyzer_embed.py", path], check=True)
        return np.load(path.with_suffix(".npy"))
