"""Vocos (Siuzdak, 2023): ConvNeXt blocks that turn mels into a complex spectrum."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.mel import Mel
from trainloom.errors import TrainloomError
from trainloom.models.vocoders import VOCOS_WEIGHTS, vocos_folder
from trainloom.storage import tensors

KERNEL_SIZE = 7
EPS = 1e-6
MAX_MAGNITUDE = 100


class _ConvNeXtBlock(nn.Module):
    def __init__(self, width: int, hidden_dim: int) -> None:
        super().__init__()
        self.dwconv = nn.Conv1d(width, width, KERNEL_SIZE, padding=KERNEL_SIZE // 2, groups=width)
        self.norm, self.gamma = nn.LayerNorm(width, EPS), nn.Parameter(torch.ones(width))
        self.pwconv1, self.pwconv2 = nn.Linear(width, hidden_dim), nn.Linear(hidden_dim, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm(self.dwconv(x.T[None])[0].T)
        return x + self.gamma * self.pwconv2(F.gelu(self.pwconv1(hidden)))


class Vocos(nn.Module):
    def __init__(self, mel: Mel, width: int, hidden_dim: int, depth: int) -> None:
        super().__init__()
        self.mel = mel
        self.embed = nn.Conv1d(mel.bins, width, KERNEL_SIZE, padding=KERNEL_SIZE // 2)
        self.norm, self.final_layer_norm = nn.LayerNorm(width, EPS), nn.LayerNorm(width, EPS)
        self.convnext = nn.Sequential(*(_ConvNeXtBlock(width, hidden_dim) for _ in range(depth)))
        self.out = nn.Linear(width, mel.fft + 2)

    @classmethod
    def open(cls, name: str, mel: Mel) -> "Vocos":
        path = vocos_folder(name) / VOCOS_WEIGHTS
        weights = {
            name.partition(".")[2]: x
            for name, x in tensors.load_state_dict(path, path).items()
            if name.startswith(("backbone.", "head.out."))
        }
        try:
            hidden_dim, width = weights["convnext.0.pwconv1.weight"].shape
            model = cls(
                mel, width, hidden_dim, sum(name.endswith("dwconv.bias") for name in weights)
            )
            model.load_state_dict(weights)
        except (KeyError, RuntimeError):
            raise TrainloomError(f"{path} does not fit its config.yaml. Copy both again.") from None
        return model.eval().requires_grad_(False)

    def forward(self, mels: Tensor) -> tuple[Tensor, Tensor]:
        """(frames, bins) to the magnitudes and phases of each frame."""
        x = self.convnext(self.norm(self.embed(mels.T[None])[0].T))
        log_magnitudes, phases = self.out(self.final_layer_norm(x)).chunk(2, 1)
        return log_magnitudes.exp().clamp(max=MAX_MAGNITUDE), phases
