"""Whisper's runtimes at their default settings. Each gives (start, end, text) segments."""

import faster_whisper
import transformers
from pywhispercpp.model import Model


def pipeline(model, samples):
    """Without timestamps, it refuses audio of over 30 seconds."""
    recognizer = transformers.pipeline("automatic-speech-recognition", str(model))
    chunks = recognizer(samples, return_timestamps=True)["chunks"]
    return [(*chunk["timestamp"], chunk["text"]) for chunk in chunks]


def ctranslate2(model, samples):
    segments, _ = faster_whisper.WhisperModel(str(model)).transcribe(samples)
    return [(segment.start, segment.end, segment.text) for segment in segments]


def whisper_cpp(model, samples):
    recognizer = Model(str(model), redirect_whispercpp_logs_to=None, print_progress=False)
    segments = recognizer.transcribe(samples)
    return [(segment.t0 / 100, segment.t1 / 100, segment.text) for segment in segments]


RUNTIMES = {"transformers": pipeline, "ctranslate2": ctranslate2, "ggml": whisper_cpp}
