"""A frozen speaker encoder: 3D-Speaker's CAM++ weights, a campplus.onnx, or a `speaker` run."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
import safetensors.torch
import torch
import xxhash

from trainloom.audio.fbank import BINS, RATE, Fbank, crop_features
from trainloom.engine.data.assets import Assets
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import find_model, open_model
from trainloom.errors import TrainloomError, abridge, import_optional
from trainloom.models.campplus import CamPlusPlus
from trainloom.storage import hub, tensors

WEIGHTS_ASSET = "speaker-encoder.safetensors"
ONNX_ASSET = "speaker-encoder.onnx"
MAX_SECONDS = 30  # longer clips are truncated
_SUPPORTED_HINT = "Give a speaker run, a campplus.onnx, or the weights of 3D-Speaker's CAM++."


@dataclass(frozen=True)
class SpeakerEncoder:
    """Maps a waveform to a unit-norm (1, size) embedding, on the CPU and one clip at a time."""

    asset: str
    digest: int
    content: bytes = field(repr=False, compare=False)
    sample_rate: ClassVar[int] = RATE

    @classmethod
    def from_assets(cls, assets: Assets) -> "SpeakerEncoder | None":
        name = next((name for name in (WEIGHTS_ASSET, ONNX_ASSET) if name in assets), None)
        return cls(name, xxhash.xxh3_64_intdigest(assets[name]), assets[name]) if name else None

    @classmethod
    def open(cls, name: str, reporter: Reporter) -> "SpeakerEncoder":
        """Open a weights file, an ONNX file, a speaker run, or a model with an encoder asset."""
        path = _download(name) if hub.is_hub_name(name) else Path(name)
        if not path.exists():
            raise TrainloomError(
                f"--speaker-encoder {path} does not exist. {_SUPPORTED_HINT} "
                "A TTS model that was trained with it holds a copy, and works too."
            )
        if path.suffix == ".onnx":
            assets = {ONNX_ASSET: path.read_bytes()}
        elif path.is_file():
            assets = {WEIGHTS_ASSET: _to_safetensors(tensors.load_state_dict(path, path))}
        else:
            saved = open_model(path, reporter)
            assets = dict(saved.assets)
            if saved.settings["recipe"] == "speaker":
                weights = {k.removeprefix("encoder."): x for k, x in saved.weights().items()}
                assets = {
                    WEIGHTS_ASSET: _to_safetensors(
                        {k: x for k, x in weights.items() if k != "speakers"}
                    )
                }
        try:
            if encoder := cls.from_assets(assets):
                encoder(np.zeros(RATE, np.float32))
                return encoder
        except TrainloomError:
            raise
        except Exception:  # onnxruntime's errors share no other class
            pass
        raise TrainloomError(f"{name} is not a speaker encoder. {_SUPPORTED_HINT}")

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        embedding = _load_network(self)(crop_features(Fbank()(samples[: MAX_SECONDS * RATE]))[None])
        return embedding.reshape(1, -1) / max(float(np.linalg.norm(embedding)), 1e-9)


def _download(name: str) -> Path:
    """A model of Trainloom's, or the one file of weights that the name stands for."""
    if folder := find_model(name):
        return folder
    model = hub.model_files(name)
    files = [file for file in model.top_level() if file.endswith((".onnx", ".bin", ".pt", ".ckpt"))]
    if len(files) != 1:
        advice = (
            f"Name its file, as in {name}/FILE: {abridge(files)}." if files else _SUPPORTED_HINT
        )
        raise TrainloomError(f"{name} is not one speaker encoder. {advice}")
    return model.fetch(files) / files[0]


def _to_safetensors(weights: dict[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save({name: x.contiguous() for name, x in weights.items()})


@functools.lru_cache(maxsize=2)
def _load_network(encoder: SpeakerEncoder) -> Callable[[np.ndarray], np.ndarray]:
    """A function from (1, frames, 80) filter banks to the embedding."""
    if encoder.asset == WEIGHTS_ASSET:
        with torch.random.fork_rng([]):
            model = CamPlusPlus.from_state_dict(safetensors.torch.load(encoder.content))
        model.eval().requires_grad_(False)
        return lambda fbanks: model(torch.from_numpy(fbanks)).numpy()
    onnxruntime = import_optional("onnxruntime", "An ONNX encoder")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # clips are encoded in parallel threads
    session = onnxruntime.InferenceSession(encoder.content, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda fbanks: session.run(None, {name: fbanks.reshape(1, -1, BINS)})[0]
