"""ONNX export: a folder of graphs and settings, which examples/speak_onnx.py turns into sound."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.audio.mel import mel_to_linear
from trainloom.models.onnx import trace
from trainloom.models.vocoders import GRIFFIN_LIM
from trainloom.models.vocos import Vocos
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.recipes.flow_tts.sampling import times
from trainloom.storage import files


class _Method(nn.Module):
    def __init__(self, model: FlowTtsModel, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, *inputs: Tensor) -> Tensor:
        return getattr(self.model, self.name)(*inputs)


class _Unmixing(nn.Module):
    def __init__(self, filters: np.ndarray) -> None:
        super().__init__()
        self.filters = nn.Buffer(torch.from_numpy(filters))

    def forward(self, mels: Tensor) -> Tensor:
        return mel_to_linear(mels, self.filters)


def export_onnx(recipe: FlowTts, model: FlowTtsModel, out: Path) -> Path:
    files.require_unused(out)
    config, fitted, one = recipe.config, recipe.fitted, torch.ones(())
    voices = {name: fitted.voice(name).tolist() for name in fitted.speakers}
    text = {"tokens": torch.arange(9) % 2, "voice": torch.zeros(len(model.speakers)), "rate": one}
    mels, condition = torch.zeros(9, config.mels.bins), torch.zeros(9, config.model.width)
    flow = {"x": mels, "t": one / 2, "condition": condition, "estimate": mels + 1, "kept": one}
    vocoder, spectrum = _Unmixing(config.mels.filters), ["magnitudes"]
    if config.vocoder != GRIFFIN_LIM:
        vocoder, spectrum = Vocos.open(config.vocoder, config.mels), ["magnitudes", "phases"]  # type: ignore[assignment]
    planned = ["condition", "estimate"]
    graphs = {
        "plan": trace(_Method(model, "plan"), text, planned, ["tokens", *planned]),
        "velocity": trace(_Method(model, "velocity"), flow, ["slope"], ["x", "slope", *planned]),
        "spectrum": trace(vocoder, {"mels": mels}, spectrum, ["mels", *spectrum]),
    }
    about = dataclasses.asdict(fitted) | {"speakers": voices, "times": times(config.sampling)}
    sections = {"mel": config.mel, "text": config.text, "sampling": recipe.sampling}
    about |= {name: vars(section) for name, section in sections.items()}
    content = {f"{name}.onnx": graph.SerializeToString() for name, graph in graphs.items()}
    files.write_folder(out, content | {"voice.json": json.dumps(about).encode()})
    return out
