"""The recogniser architectures, by name.

Each maps packed (frames, mels) features and their lengths to an `Output`. Without lengths, the
features are one clip and the forward pass can be exported. The last layer is called `head`.
"""

from collections.abc import Callable

from torch import nn

from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.crnn import Crnn
from trainloom.recipes.asr.gated_conv import GatedConv
from trainloom.recipes.asr.quartznet import QuartzNet
from trainloom.recipes.asr.wav2vec2 import Wav2Vec2

ARCHITECTURES: dict[str, Callable[[AsrConfig, int], nn.Module]] = {
    "gated-conv": GatedConv,
    "quartznet": QuartzNet,
    "crnn": Crnn,
    "wav2vec2": Wav2Vec2,
}
PER_CLASS_TENSORS = {"head.weight", "head.bias", "feedback.weight"}  # with a row for each class
