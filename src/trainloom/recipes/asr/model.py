"""The choice of recognisers.

Each maps packed (frames, mels) features and their lengths to an `Output`. Its last layer is called
`head`.
"""

from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.crnn import Crnn
from trainloom.recipes.asr.gated_conv import GatedConv
from trainloom.recipes.asr.quartznet import QuartzNet

ARCHITECTURES: dict[str, type[GatedConv | QuartzNet | Crnn]] = {
    "gated-conv": GatedConv,
    "quartznet": QuartzNet,
    "crnn": Crnn,
}
CLASS_ROWS = {"head.weight", "head.bias", "feedback.weight"}  # tensors with a row for each class


def output_length(config: AsrConfig, frames: int) -> int:
    return ARCHITECTURES[config.model.architecture].output_length(frames)
