"""QuartzNet (Kriman et al., 2019) on packed frames, so batch statistics never see padding."""

import numpy as np
from torch import Tensor, nn

from trainloom.models.conv import Depthwise, Pointwise
from trainloom.ops.batch_norm import batch_norm
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.output import Output

STAGES = ((33, 256), (39, 256), (51, 512), (63, 512), (75, 512))  # kernel size, channels
UNITS = 5  # separable convolutions per block


class Mix(nn.Module):
    """A pointwise convolution and its BatchNorm, then an optional residual sum and ReLU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = Pointwise(in_channels, out_channels)
        self.norm = nn.BatchNorm1d(out_channels, eps=1e-3)

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = True) -> Tensor:
        return batch_norm(self.norm, self.conv(x), residual, relu)


class Block(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, dropout: float
    ) -> None:
        super().__init__()
        widths = [in_channels] + [out_channels] * (UNITS - 1)
        self.depthwise = nn.ModuleList(Depthwise(width, kernel_size) for width in widths)
        self.mix = nn.ModuleList(Mix(width, out_channels) for width in widths)
        self.residual = Mix(in_channels, out_channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        y = x
        for unit, (depthwise, mix) in enumerate(zip(self.depthwise, self.mix, strict=True), 1):
            residual = self.residual(x, relu=False) if unit == UNITS else None
            y = self.dropout(mix(depthwise(y, packing), residual))
        return y


class QuartzNet(nn.Module):
    def __init__(self, settings: AsrConfig, num_classes: int) -> None:
        super().__init__()
        config, mels = settings.model, settings.features.mels
        self.stem = nn.ModuleDict({"depthwise": Depthwise(mels, 33), "mix": Mix(mels, 256)})
        self.blocks = nn.ModuleList()
        width = 256
        for kernel_size, out_channels in STAGES:
            for _ in range(config.depth // len(STAGES)):
                self.blocks.append(Block(width, out_channels, kernel_size, config.dropout))
                width = out_channels
        self.dilated = nn.ModuleDict({"depthwise": Depthwise(512, 87, 2), "mix": Mix(512, 512)})
        self.wide = Mix(512, 1024)
        self.head = Pointwise(1024, num_classes, bias=True)
        self.dropout = nn.Dropout(config.dropout)
        for module in self.modules():
            if isinstance(module, nn.Conv1d):
                nn.init.xavier_uniform_(module.weight)

    def forward(self, features: Tensor, lengths: np.ndarray | None) -> Output:
        packing = Packing.from_lengths(lengths, features.device)
        x, packing = packing.windows(self.stem["depthwise"](features, packing), size=1, stride=2)
        x = self.dropout(self.stem["mix"](x.flatten(1)))
        for block in self.blocks:
            x = block(x, packing)
        x = self.dropout(self.dilated["mix"](self.dilated["depthwise"](x, packing)))
        return Output(self.head(self.dropout(self.wide(x))), packing)
