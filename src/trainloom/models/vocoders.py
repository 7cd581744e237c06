"""Choosing a vocoder, which fixes a TTS model's mel settings. This does not import PyTorch."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from trainloom.audio.mel import Mel
from trainloom.errors import TrainloomError
from trainloom.storage import hub

BUILT_IN = SOURCE_FILTER, GRIFFIN_LIM = "source-filter", "griffin-lim"
SOURCE_FILTER_HOP_SECONDS, SOURCE_FILTER_FFT_SECONDS = 0.012, 0.04
VOCOS_CONFIG, VOCOS_WEIGHTS = "config.yaml", "pytorch_model.bin"
_MEL_DEFAULTS = {"sample_rate": 24_000, "n_mels": 100, "n_fft": 1024, "hop_length": 256}
_CLASSES = {
    "feature_extractor": "MelSpectrogramFeatures",
    "backbone": "VocosBackbone",
    "head": "ISTFTHead",
}


def vocos_folder(name: str) -> Path:
    return hub.model_files(name).fetch([VOCOS_CONFIG, VOCOS_WEIGHTS])


def vocos_mel(name: str) -> Mel:
    path = vocos_folder(name) / VOCOS_CONFIG
    try:
        config = yaml.safe_load(path.read_bytes())
        for part, expected in _CLASSES.items():
            if (actual := config[part]["class_path"].rpartition(".")[2]) != expected:
                raise TrainloomError(f"{path} has a {actual}, and only a {expected} is supported.")
        features, head = (config[part]["init_args"] for part in ("feature_extractor", "head"))
        if (features.get("padding", "center"), head.get("padding")) != ("center", "center"):
            raise TrainloomError(
                f"{path} does not use centre padding, the only padding that is supported."
            )
        rate, bins, fft, hop = (
            int(features.get(key, default)) for key, default in _MEL_DEFAULTS.items()
        )
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError):
        raise TrainloomError(
            f"--vocoder {name} is not a Vocos. Give {', '.join(BUILT_IN)}, a Hub name such as "
            f"charactr/vocos-mel-24khz, or a folder with {VOCOS_CONFIG} and {VOCOS_WEIGHTS}."
        ) from None
    return Mel(rate, bins, fft, hop, 1e-7)


def mel_for(vocoder: str, settings: Mapping[str, Any]) -> Mel:
    """The vocoder decides the settings that are None, and any other must agree with it."""
    explicit = {key: value for key, value in settings.items() if value is not None}
    if vocoder == GRIFFIN_LIM:
        return Mel(**explicit)
    if vocoder == SOURCE_FILTER:
        return _source_filter_mel(explicit)
    required = dataclasses.asdict(mel := vocos_mel(vocoder))
    if conflicts := [key for key in explicit if explicit[key] != required[key]]:
        pairs = (
            f"--mel.{key.replace('_', '-')} {required[key]:g}, not {explicit[key]:g}"
            for key in conflicts
        )
        raise TrainloomError(
            f"{vocoder} needs {'; '.join(pairs)}. A TTS model works only with the mel settings it "
            "was trained on: train with this --vocoder and no --mel settings, or keep its own."
        )
    return mel


def _source_filter_mel(explicit: Mapping[str, Any]) -> Mel:
    """Short windows, since the pitch gives the harmonics. They grow to fit other settings."""
    rate = explicit.get("sample_rate", Mel.sample_rate)
    hop = explicit.get("hop", round(SOURCE_FILTER_HOP_SECONDS * rate))
    fft = max(32 * round(SOURCE_FILTER_FFT_SECONDS * rate / 32), 2 * hop)
    mel = Mel(**{"fft": fft, "hop": hop, **explicit})
    if "fft" not in explicit and not mel.filters.any(0).all():
        return dataclasses.replace(mel, fft=max(fft, Mel.fft))
    return mel if "hop" in explicit else dataclasses.replace(mel, hop=min(hop, mel.fft // 2))
