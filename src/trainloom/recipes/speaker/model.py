"""CAM++, with a class weight vector for each training speaker."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.campplus import CamPlusPlus
from trainloom.recipes.speaker.config import ModelConfig


class SpeakerModel(nn.Module):
    def __init__(self, config: ModelConfig, num_speakers: int) -> None:
        super().__init__()
        self.encoder = CamPlusPlus(config.planes, config.growth, config.layers, config.embedding)
        self.speakers = nn.Parameter(torch.randn(num_speakers, config.embedding) * 0.1)

    def forward(self, fbanks: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings of unit length, and their cosines with each speaker."""
        embeddings = F.normalize(self.encoder(fbanks).float())
        with torch.autocast(fbanks.device.type, enabled=False):  # the margin needs fp32
            return embeddings, embeddings @ F.normalize(self.speakers).T
