"""Vocos (Siuzdak, 2023): ConvNeXt blocks that turn mels into a complex spectrum."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.audio.mel import Mel
from trainloom.errors import TrainloomError
from trainloom.models.vocoders import VOCOS_WEIGHTS, vocos_folder
from trainloom.storage import tensors

TAPS, EPS, LOUDEST = 7, 1e-6, 100


class _Block(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.dwconv = nn.Conv1d(width, width, TAPS, padding=TAPS // 2, groups=width)
        self.norm, self.gamma = nn.LayerNorm(width, EPS), nn.Parameter(torch.ones(width))
        self.pwconv1, self.pwconv2 = nn.Linear(width, inner), nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.norm(self.dwconv(x.T[None])[0].T)
        return x + self.gamma * self.pwconv2(F.gelu(self.pwconv1(mixed)))


class Vocos(nn.Module):
    def __init__(self, mel: Mel, width: int, inner: int, depth: int) -> None:
        super().__init__()
        self.mel, self.embed = mel, nn.Conv1d(mel.bins, width, TAPS, padding=TAPS // 2)
        self.norm, self.final_layer_norm = nn.LayerNorm(width, EPS), nn.LayerNorm(width, EPS)
        self.convnext = nn.Sequential(*(_Block(width, inner) for _ in range(depth)))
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
            inner, width = weights["convnext.0.pwconv1.weight"].shape
            model = cls(mel, width, inner, sum(name.endswith("dwconv.bias") for name in weights))
            model.load_state_dict(weights)
        except (KeyError, RuntimeError):
            raise TrainloomError(f"{path} does not fit its config.yaml. Copy both again.") from None
        return model.eval().requires_grad_(False)

    def forward(self, mels: Tensor) -> tuple[Tensor, Tensor]:
        """(frames, bins) to the magnitudes and phases of each frame."""
        x = self.convnext(self.norm(self.embed(mels.T[None])[0].T))
        logs, phases = self.out(self.final_layer_norm(x)).chunk(2, 1)
        return logs.exp().clamp(max=LOUDEST), phases

    def sound(self, mels: Tensor) -> Tensor:
        spectrum = torch.polar(*(part.cpu() for part in self(mels))).T
        return torch.istft(
            spectrum, self.mel.fft, self.mel.hop, window=torch.hann_window(self.mel.fft)
        )
