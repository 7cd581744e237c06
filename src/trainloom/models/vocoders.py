"""Choosing a vocoder, and with it the mels that a voice must learn. It needs no PyTorch."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from trainloom.audio.mel import Mel
from trainloom.errors import TrainloomError
from trainloom.storage import hub

GRIFFIN_LIM = "griffin-lim"
VOCOS_CONFIG, VOCOS_WEIGHTS = "config.yaml", "pytorch_model.bin"
_MEL_KEYS = {"sample_rate": 24_000, "n_mels": 100, "n_fft": 1024, "hop_length": 256}  # and defaults
_CLASSES = {
    "feature_extractor": "MelSpectrogramFeatures",
    "backbone": "VocosBackbone",
    "head": "ISTFTHead",
}


def vocos_folder(name: str) -> Path:
    wanted = (VOCOS_CONFIG, VOCOS_WEIGHTS)
    return hub.model_path(name, lambda files: [file for file in files if file in wanted])


def vocos_mel(name: str) -> Mel:
    path = vocos_folder(name) / VOCOS_CONFIG
    try:
        config = yaml.safe_load(path.read_bytes())
        for part, wanted in _CLASSES.items():
            if (found := config[part]["class_path"].rpartition(".")[2]) != wanted:
                raise TrainloomError(f"{path} has a {found}, and only a {wanted} is read.")
        features, head = (config[part]["init_args"] for part in ("feature_extractor", "head"))
        if (features.get("padding", "center"), head.get("padding")) != ("center", "center"):
            raise TrainloomError(
                f"{path} does not have centred frames, which are all that is read."
            )
        rate, bins, fft, hop = (int(features.get(key, usual)) for key, usual in _MEL_KEYS.items())
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError):
        raise TrainloomError(
            f"--vocoder {name} is not a Vocos. Give {GRIFFIN_LIM}, a Hub name such as "
            f"charactr/vocos-mel-24khz, or a folder with {VOCOS_CONFIG} and {VOCOS_WEIGHTS}."
        ) from None
    return Mel(rate, bins, fft, hop, 1e-7)


def mel_for(vocoder: str, chosen: Mapping[str, Any]) -> Mel:
    """The vocoder decides the settings that are None, and any other must agree with it."""
    given = {key: value for key, value in chosen.items() if value is not None}
    if vocoder == GRIFFIN_LIM:
        return Mel(**given)
    needed = dataclasses.asdict(mel := vocos_mel(vocoder))
    if wrong := [key for key in given if given[key] != needed[key]]:
        pairs = (
            f"--mel.{key.replace('_', '-')} {needed[key]:g}, not {given[key]:g}" for key in wrong
        )
        raise TrainloomError(
            f"{vocoder} needs {'; '.join(pairs)}. A voice fits only the mels that it has learnt: "
            "train with this --vocoder and without --mel settings, or keep to griffin-lim."
        )
    return mel
