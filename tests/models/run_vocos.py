"""Run in the vocos package's own environment: save a random model, and its output for a clip."""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch
import yaml

# torchaudio's wheel links to CUDA, which its mel spectrogram does not need.
sys.modules["torchaudio._extension"] = MagicMock(_IS_TORCHAUDIO_EXT_AVAILABLE=False)
from vocos import Vocos  # noqa: E402

folder = Path(sys.argv[1])
frames = {"n_fft": 1024, "hop_length": 256, "padding": "center"}
sizes = {"input_channels": 100, "dim": 512, "intermediate_dim": 1536, "num_layers": 8}
parts = {
    "feature_extractor": ("feature_extractors.MelSpectrogramFeatures", {"n_mels": 100, **frames}),
    "backbone": ("models.VocosBackbone", sizes),
    "head": ("heads.ISTFTHead", {"dim": 512, **frames}),
}
config = {
    key: {"class_path": f"vocos.{class_name}", "init_args": init_args}
    for key, (class_name, init_args) in parts.items()
}
(folder / "config.yaml").write_text(yaml.dump(config), encoding="utf-8")
torch.manual_seed(0)
model = Vocos.from_hparams(str(folder / "config.yaml")).eval().requires_grad_(False)
for weight in model.parameters():
    weight += 0.02 * torch.randn_like(weight)
torch.save(model.state_dict(), folder / "pytorch_model.bin")
mels = model.feature_extractor(torch.from_numpy(np.load(folder / "samples.npy"))[None])
torch.save((mels[0].T, model.decode(mels)[0].clone()), folder / "expected.pt")
