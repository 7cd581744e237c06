"""QuartzNet (Kriman et al., 2019) on packed frames, so batch statistics never see padding."""

import numpy as np
from torch import Tensor, nn

from trainloom.models.conv import Depthwise, Pointwise
from trainloom.ops.batch_norm import batch_norm
from trainloom.ops.packing import Packing
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.output import Output

STAGES = ((33, 256), (39, 256), (51, 512), (63, 512), (75, 512))  # taps, channels
UNITS = 5  # in a block


class Mix(nn.Module):
    """A pointwise convolution and its BatchNorm, then a sum and a ReLU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Pointwise(inputs, outputs)
        self.norm = nn.BatchNorm1d(outputs, eps=1e-3)

    def forward(self, x: Tensor, plus: Tensor | None = None, relu: bool = True) -> Tensor:
        return batch_norm(self.norm, self.conv(x), plus, relu)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int, dropout: float) -> None:
        super().__init__()
        widths = [inputs] + [outputs] * (UNITS - 1)
        self.depthwise = nn.ModuleList(Depthwise(width, taps) for width in widths)
        self.mix = nn.ModuleList(Mix(width, outputs) for width in widths)
        self.residual = Mix(inputs, outputs)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        y = x
        for unit, (depthwise, mix) in enumerate(zip(self.depthwise, self.mix, strict=True), 1):
            skipped = self.residual(x, relu=False) if unit == UNITS else None
            y = self.dropout(mix(depthwise(y, packing), skipped))
        return y


class QuartzNet(nn.Module):
    def __init__(self, settings: AsrConfig, classes: int) -> None:
        super().__init__()
        config, mels = settings.model, settings.features.mels
        self.stem = nn.ModuleDict({"depthwise": Depthwise(mels, 33), "mix": Mix(mels, 256)})
        self.blocks, width = nn.ModuleList(), 256
        for taps, outputs in STAGES:
            for _ in range(config.depth // len(STAGES)):
                self.blocks.append(Block(width, outputs, taps, config.dropout))
                width = outputs
        self.dilated = nn.ModuleDict({"depthwise": Depthwise(512, 87, 2), "mix": Mix(512, 512)})
        self.wide = Mix(512, 1024)
        self.head = Pointwise(1024, classes, bias=True)
        self.dropout = nn.Dropout(config.dropout)
        for module in self.modules():
            if isinstance(module, nn.Conv1d):
                nn.init.xavier_uniform_(module.weight)

    def forward(self, features: Tensor, lengths: np.ndarray | None) -> Output:
        packing = Packing.of(lengths, features.device)
        x, packing = packing.windows(self.stem["depthwise"](features, packing), size=1, stride=2)
        x = self.dropout(self.stem["mix"](x.flatten(1)))
        for block in self.blocks:
            x = block(x, packing)
        x = self.dropout(self.dilated["mix"](self.dilated["depthwise"](x, packing)))
        return Output(self.head(self.dropout(self.wide(x))), packing)
