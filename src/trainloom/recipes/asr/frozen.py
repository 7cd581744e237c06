"""A frozen encoder as a feature extractor, which runs once over each clip and fills the cache."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import soxr
import torch
import xxhash
from torch import nn

from trainloom.audio.config import FeatureConfig
from trainloom.audio.encoding import Encoder
from trainloom.audio.features import RATE, Waveform, standardize
from trainloom.audio.store import ClipStore
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Examples, Split
from trainloom.engine.data.prepare import Splits
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.hardware import Hardware, set_up
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.ops.int8 import Int8Linear, has_fast_int8
from trainloom.ops.simd import LANES
from trainloom.recipes.asr import background
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import Utterance, Utterances
from trainloom.recipes.asr.encoder_assets import FROZEN_WEIGHTS, encoder_config, frozen_weights

COPY_SPEEDS = (0.9, 1.1, 0.95, 1.05, 0.85, 1.15, 0.925, 1.075)
# Unless told otherwise, a small corpus gets as many copies as keep it within these.
MAX_COPIED_SECONDS, MAX_DEFAULT_COPIES = 5400, 2
INT8, MIN_INT8_WIDTH = "int8 and ", 256  # a narrower layer gains nothing
FLOAT_BLOCKS = 2  # the first ones, which in int8 would double the error


@dataclass(frozen=True)
class FrozenEncoder:
    """Samples to (frames, features), in float16 as the cache stores them."""

    weights_hash: int
    layers: tuple[int, ...]
    precision: str  # with INT8 before it, that of all but the linear layers
    weights: bytes = field(repr=False)
    values: dict[str, Any] = field(repr=False)
    device: torch.device = field(repr=False)
    sample_rate: ClassVar[int] = RATE

    @classmethod
    def of(cls, config: AsrConfig, assets: Assets) -> "FrozenEncoder":
        """Without int8, training uses its own precision, and inference fp32 unless it is told."""
        hardware = set_up(config.hardware, RankInfo.from_environment().local_rank)
        is_named, values = config.hardware.precision != "auto", encoder_config(assets)
        width = values.get("d_model", 0)
        pays = isinstance(width, int) and width >= MIN_INT8_WIDTH and width % LANES == 0
        int8 = config.encoder.int8 and not is_named and pays and has_fast_int8(hardware.device)
        is_chosen = config.train or is_named or int8
        precision, weights = hardware.precision if is_chosen else "fp32", assets[FROZEN_WEIGHTS]
        identity = xxhash.xxh3_64_intdigest(weights), tuple(sorted(set(config.encoder.layers)))
        return cls(*identity, INT8 * int8 + precision, weights, values, hardware.device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "module"}

    @functools.cached_property
    def module(self) -> nn.Module:
        from trainloom.recipes.asr.pretrained.whisper import UnpaddedEncoder

        with torch.device("meta"):
            module: Any = UnpaddedEncoder(self.values, self.layers)
        weights = {name: tensor.float() for name, tensor in frozen_weights(self.weights).items()}
        try:
            module.load_state_dict(weights, assign=True)
        except RuntimeError:
            raise TrainloomError(
                "The encoder's weights do not fit its config. Copy the model's whole folder again."
            ) from None
        blocks = module.layers[FLOAT_BLOCKS:] if self.precision.startswith(INT8) else ()
        for block in blocks:
            for name, layer in list(block.named_modules()):
                if isinstance(layer, nn.Linear) and layer.in_features % LANES == 0:
                    block.set_submodule(name, Int8Linear(layer))
        if self.precision.endswith("bf16"):  # once, where autocast would round them for every clip
            for layer in module.modules():
                if isinstance(layer, nn.Linear | nn.Conv1d):
                    layer.bfloat16()
        return module.to(self.device).eval().requires_grad_(False)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return self.together([samples])[0]

    def together(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Several clips in one pass."""
        inputs = [standardize(Waveform()(clip), FeatureConfig("waveform")) for clip in clips]
        x, module = torch.from_numpy(np.concatenate(inputs)).to(self.device), self.module
        with torch.no_grad(), Hardware(self.device, self.precision.removeprefix(INT8)).autocast():
            features, packing = module(x, np.array(list(map(len, inputs))))
        return np.split(features.half().cpu().numpy(), packing.offsets[1:-1])


@dataclass(frozen=True)
class _Copy:
    """The features of a clip at another speed, and for half of all clips over a background."""

    encoder: FrozenEncoder
    speed: float
    sample_rate: ClassVar[int] = RATE

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        samples = soxr.resample(samples, RATE * self.speed, RATE)
        rng = np.random.default_rng(xxhash.xxh3_64_intdigest(samples.tobytes()))
        if rng.random() < 0.5:
            samples = background.under_samples(samples, rng)
        return self.encoder(samples / max(np.abs(samples).max(initial=0), 1))


def num_copies(config: AsrConfig, seconds: float) -> int:
    if config.augment.copies is not None:
        return config.augment.copies
    return int(np.clip(MAX_COPIED_SECONDS // seconds - 1, 0, MAX_DEFAULT_COPIES))


class CachedFeatures(Examples):
    """Utterances whose audio is a frozen encoder's features."""

    def __init__(
        self,
        examples: Utterances,
        encoder: FrozenEncoder,
        copies: int,
        config: AsrConfig,
        reporter: Reporter,
    ) -> None:
        self.clips, self._texts = examples.clips, examples.texts
        self.lengths, self.digests, self.groups = (
            examples.lengths,
            examples.digests,
            examples.groups,
        )
        part = examples.usable_part()
        part = dataclasses.replace(part, share=part.share / (1 + copies))
        variants: list[Encoder] = [encoder, *(_Copy(encoder, x) for x in COPY_SPEEDS[:copies])]
        self._store, *self._copies = (
            ClipStore(part, variant, reporter, config.corpus.cache_gb) for variant in variants
        )

    def __getitem__(self, index: int) -> Utterance:
        copies = [functools.partial(store.__getitem__, index) for store in self._copies]
        return Utterance(self._store[index], self._texts[index], copies)

    def name(self, index: int) -> str:
        return self.clips[index].where

    def prefetch(self, indices: Sequence[int]) -> None:
        self._store.prefetch(indices)


def with_cached_features(
    config: AsrConfig, assets: Assets, splits: Splits, reporter: Reporter
) -> Splits:
    """Without a frozen encoder, the splits as they are."""
    if not config.has_frozen_encoder:
        return splits
    encoder, cached = FrozenEncoder.of(config, assets), dict[int, Examples]()
    for purpose, split in splits.items():  # training comes first, and may share sets
        copies = num_copies(config, float(split.lengths.sum())) if purpose == "train" else 0
        for examples in split.sets:
            if isinstance(examples, Utterances) and id(examples) not in cached:
                cached[id(examples)] = CachedFeatures(examples, encoder, copies, config, reporter)
    return {
        purpose: Split(
            [cached.get(id(examples), examples) for examples in split.sets],
            np.concatenate(split.chosen()),
        )
        for purpose, split in splits.items()
    }
