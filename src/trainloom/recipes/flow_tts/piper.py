"""Exports for Piper and sherpa-onnx: one graph from ids to a waveform, with a VITS's inputs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.models.onnx import trace
from trainloom.recipes.flow_tts.model import FlowTtsModel
from trainloom.recipes.flow_tts.recipe import FlowTts
from trainloom.recipes.flow_tts.runtime_symbols import RESERVED, RuntimeSymbols
from trainloom.recipes.flow_tts.sampling import sample
from trainloom.storage import files

if TYPE_CHECKING:
    import onnx

# The runtimes' defaults. sherpa-onnx reads none from a voice, so these mean "as `speak` does".
SCALES = {"noise_scale": 0.667, "length_scale": 1.0, "noise_w": 0.8}
# sherpa-onnx cuts what stays under 0.01 as silence, which at our level takes quiet sounds too.
SHERPA_GAIN = 2.5


class _Graph(nn.Module):
    def __init__(self, recipe: FlowTts, model: FlowTtsModel, gain: float) -> None:
        super().__init__()
        stats = recipe.stats
        self.model, self.sampling, self.gain = model, recipe.sampling, gain
        self.symbols = RuntimeSymbols(stats.symbols, recipe.config.text)
        self.vocode = recipe.vocoding(model, torch.device("cpu"))
        self.voices = nn.Buffer(
            torch.tensor(np.stack([*map(stats.speaker_vector, stats.speakers)]))
        )

    def forward(
        self, ids: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None
    ) -> Tensor:
        """(1, ids) to (1, 1, samples)."""
        tokens = self.symbols(ids[0, : lengths[0]])
        voice = self.voices[0 if speaker is None else speaker[0]]
        mels, pitch = sample(
            self.model,
            tokens,
            voice,
            self.sampling,
            lambda mels: torch.randn_like(mels) * (scales[0] / SCALES["noise_scale"]),
            1 / scales[1],
        )
        # sherpa-onnx sends an empty sentence after a last full stop. It gives one silent hop.
        extra = (tokens.max() == 0).long()
        mels, pitch = (torch.cat([x, x[-1:][:extra]]) for x in (mels, pitch))
        samples = self.gain * self.vocode(mels, pitch, torch.randn_like)
        return (samples * (tokens.max() > 0) / samples.abs().max().clamp(min=1))[None, None]


def _traced(
    recipe: FlowTts, model: FlowTtsModel, gain: float = 1
) -> tuple["onnx.ModelProto", RuntimeSymbols]:
    module = _Graph(recipe, model, gain)
    inputs = {
        "input": torch.full((1, 9), module.symbols.ids[recipe.stats.symbols[-1]]),
        "input_lengths": torch.tensor([9]),
        "scales": torch.tensor(list(SCALES.values())),
    }
    if len(recipe.stats.speakers) > 1:
        inputs["sid"] = torch.tensor([0])
    graph = trace(module, inputs, ["output"], ["input"], axis=1)
    return graph, module.symbols


def export_piper(recipe: FlowTts, model: FlowTtsModel, out: Path) -> Path:
    """The files take the folder's name."""
    graph, symbols = _traced(recipe, model)
    config, speakers, name = recipe.config, list(recipe.stats.speakers), out.resolve().name
    language = config.text.phonemes or "en"
    settings = {
        "dataset": name,
        "audio": {"sample_rate": config.mels.sample_rate, "quality": "low"},
        "language": {"code": language},
        "espeak": {"voice": language},
        "phoneme_type": "espeak" if config.text.phonemes else "text",
        "inference": SCALES,
        "num_symbols": symbols.num_ids,
        "phoneme_map": {},
        "phoneme_id_map": {char: [number] for char, number in symbols.ids.items()},
        "num_speakers": len(speakers),
        "speaker_id_map": {x: sid for sid, x in enumerate(speakers) if len(speakers) > 1},
        "hop_length": config.mels.hop,
    }
    files.write_bytes(out / f"{name}.onnx", graph.SerializeToString())
    files.write_bytes(out / f"{name}.onnx.json", json.dumps(settings, indent=2).encode())
    return out


def export_sherpa(recipe: FlowTts, model: FlowTtsModel, out: Path) -> Path:
    graph, symbols = _traced(recipe, model, SHERPA_GAIN)
    config, speakers = recipe.config, list(recipe.stats.speakers)
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": config.text.phonemes or "unknown",  # the runtime exits on an empty one
        "sample_rate": config.mels.sample_rate,
        "n_speakers": len(speakers),
        "speakers": json.dumps(speakers),
    }
    if config.text.phonemes:
        metadata |= {"voice": config.text.phonemes, "has_espeak": 1}
    else:
        metadata |= {"frontend": "characters", "add_blank": 1, "use_eos_bos": 1}
        metadata |= zip(("blank_id", "bos_id", "eos_id"), RESERVED.values(), strict=True)
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=str(value))
    # The runtime splits a line at ASCII whitespace, and takes an id alone for the space's.
    lines = (f"{x} {id_}\n" for x, id_ in symbols.ids.items() if x not in "\t\n\r")
    files.write_bytes(out / "tokens.txt", "".join(lines).encode())
    files.write_bytes(out / "model.onnx", graph.SerializeToString())
    return out
