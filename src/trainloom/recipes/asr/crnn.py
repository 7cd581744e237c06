"""CRNN (Shi et al., 2015), which treats the spectrogram as an image.

Each clip is convolved separately and all are batch-normalised together. So, unlike in the usual
padded form, no padding reaches an output or a batch statistic.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from trainloom.models.conv import round_conv_lengths
from trainloom.ops.packing import Packing, SingleSequence, upload
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.output import Output


class ConvLayer(nn.Module):
    """Convolution, optional BatchNorm, ReLU and pooling, on (1, channels, mels, frames) images."""

    def __init__(self, conv: nn.Conv2d, norm: bool = False, pool: nn.Module | None = None) -> None:
        super().__init__()
        self.conv = conv
        self.pool = pool or nn.Identity()
        self.norm = nn.BatchNorm2d(conv.out_channels) if norm else None

    def forward(self, images: list[Tensor]) -> list[Tensor]:
        images = [self.conv(image) for image in images]
        if self.norm:
            images = self.norm(torch.cat(images, 3)).split([x.shape[3] for x in images], 3)
        return [self.pool(F.relu(image)) for image in images]


class BiLstm(nn.Module):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, 256, bidirectional=True)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        if isinstance(packing, SingleSequence):
            return self.lstm(x[:, None])[0][:, 0]
        # Ordered on the host, since PyTorch's own packing waits for the device twice.
        lengths = packing.lengths
        longest_first = np.argsort(-lengths, kind="stable")
        times = np.arange(lengths.max())[:, None]
        is_frame = times < lengths[longest_first]
        rows = upload((packing.offsets[longest_first] + times)[is_frame], x.device)
        y = self.lstm(PackedSequence(x[rows], torch.from_numpy(is_frame.sum(1))))[0].data
        return torch.empty_like(y).index_copy(0, rows, y)


class Crnn(nn.Module):
    def __init__(self, config: AsrConfig, num_classes: int) -> None:
        super().__init__()
        halve_mels = nn.MaxPool2d(2, stride=(2, 1), padding=(0, 1))  # and add one frame
        self.blocks = nn.Sequential(
            ConvLayer(nn.Conv2d(1, 64, 3, padding=1), pool=nn.MaxPool2d(2)),
            ConvLayer(nn.Conv2d(64, 128, 3, padding=1), pool=halve_mels),
            ConvLayer(nn.Conv2d(128, 256, 3, padding=1), norm=True),
            ConvLayer(nn.Conv2d(256, 256, 3, padding=1), pool=halve_mels),
            ConvLayer(nn.Conv2d(256, 512, 3, padding=1), norm=True),
            ConvLayer(nn.Conv2d(512, 512, 3, padding=1), pool=halve_mels),
            ConvLayer(nn.Conv2d(512, 512, 2), norm=True),
        )
        round_conv_lengths(self.blocks)
        self.first = BiLstm(512)
        self.between = nn.Linear(512, 256)
        self.second = BiLstm(256)
        self.head = nn.Linear(512, num_classes)

    def forward(self, features: Tensor, lengths: np.ndarray | None) -> Output:
        packing = Packing.from_lengths(lengths, features.device)
        images = self.blocks([clip.T[None, None] for clip in packing.split(features)])
        x, packing = packing.join([image[0, :, 0].T for image in images])
        x = self.second(self.between(self.first(x, packing)), packing)
        return Output(self.head(x), packing)
