"""ONNX export: a folder of graphs and settings, which examples/speak_onnx.py turns into audio."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.audio.mel import mel_to_linear
from trainloom.models.onnx import trace
from trainloom.models.source_filter import SourceFilter
from trainloom.models.vocoders import BUILT_IN, SOURCE_FILTER
from trainloom.models.vocos import Vocos
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.recipes.flow_tts.sampling import time_grid
from trainloom.storage import files


class _Plan(nn.Module):
    """The pitch travels as the last two columns of `condition`."""

    def __init__(self, model: FlowTtsModel, intonation: float) -> None:
        super().__init__()
        self.model, self.intonation = model, intonation

    def forward(self, tokens: Tensor, voice: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        condition, estimate, pitch = self.model.plan(tokens, voice, rate, self.intonation)
        return torch.cat([condition, pitch], 1), estimate


class _Velocity(nn.Module):
    def __init__(self, model: FlowTtsModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, t: Tensor, condition: Tensor, *others: Tensor) -> Tensor:
        return self.model.velocity(x, t, condition[:, :-2], *others)


class _Waveform(nn.Module):
    def __init__(self, vocoder: SourceFilter) -> None:
        super().__init__()
        self.vocoder = vocoder

    def forward(self, mels: Tensor, condition: Tensor, noise: Tensor) -> Tensor:
        return self.vocoder(mels[None], condition[None, :, -2:], noise[None])


class _MelToLinear(nn.Module):
    def __init__(self, filters: np.ndarray) -> None:
        super().__init__()
        self.filters = nn.Buffer(torch.from_numpy(filters))

    def forward(self, mels: Tensor) -> Tensor:
        return mel_to_linear(mels, self.filters)


def export_onnx(recipe: FlowTts, model: FlowTtsModel, out: Path) -> Path:
    config, stats = recipe.config, recipe.stats
    scalar = torch.ones(())
    plan_inputs = {
        "tokens": torch.arange(9) % 2,
        "voice": torch.zeros(len(model.speakers)),
        "rate": scalar,
    }
    mels = torch.zeros(9, config.mels.bins)
    velocity_inputs = {
        "x": mels,
        "t": scalar / 2,
        "condition": torch.zeros(9, config.model.width + 2),
        "estimate": mels + 1,
        "kept": scalar,
    }
    vocoder: nn.Module = _MelToLinear(config.mels.filters)
    spectrum_outputs = ["magnitudes"]
    if config.vocoder not in BUILT_IN:
        vocoder = Vocos.open(config.vocoder, config.mels)
        spectrum_outputs = ["magnitudes", "phases"]
    plan, velocity = _Plan(model, recipe.sampling.intonation), _Velocity(model)
    plan_outputs = ["condition", "estimate"]
    graphs = {
        "plan": trace(plan, plan_inputs, plan_outputs, ["tokens", *plan_outputs]),
        "velocity": trace(velocity, velocity_inputs, ["slope"], ["x", "slope", *plan_outputs]),
        "spectrum": trace(vocoder, {"mels": mels}, spectrum_outputs, ["mels", *spectrum_outputs]),
    }
    if config.vocoder == SOURCE_FILTER:
        inputs = {"mels": mels, "condition": velocity_inputs["condition"]}
        inputs["noise"] = torch.zeros(9, config.mels.hop)
        graphs["waveform"] = trace(_Waveform(model.vocoder), inputs, ["audio"], [*inputs, "audio"])
    voices = {name: stats.speaker_vector(name).tolist() for name in stats.speakers}
    metadata = dataclasses.asdict(stats) | {"speakers": voices, "times": time_grid(config.sampling)}
    sections = {"mel": config.mel, "text": config.text, "sampling": recipe.sampling}
    metadata |= {name: vars(section) for name, section in sections.items()}
    content = {f"{name}.onnx": graph.SerializeToString() for name, graph in graphs.items()}
    files.write_folder(out, content | {"voice.json": json.dumps(metadata).encode()})
    return out
