"""CAM++, with a direction for each training speaker."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.campplus import CamPlusPlus
from trainloom.recipes.speaker.config import ModelConfig


class SpeakerModel(nn.Module):
    def __init__(self, config: ModelConfig, speakers: int) -> None:
        super().__init__()
        self.encoder = CamPlusPlus(config.planes, config.growth, config.layers, config.embedding)
        self.speakers = nn.Parameter(torch.randn(speakers, config.embedding) * 0.1)

    def forward(self, banks: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings of unit length, and their cosines with each speaker."""
        embeddings = F.normalize(self.encoder(banks).float())
        with torch.autocast(banks.device.type, enabled=False):  # a margin needs the digits
            return embeddings, embeddings @ F.normalize(self.speakers).T
