"""Settings and presets of the pi0 recipe."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta

from trainloom.engine.config.schema import (
    MAX_VOCABULARY,
    MAX_WIDTH,
    BatchConfig,
    BelowOne,
    Config,
    Depth,
    HardwareConfig,
    NonNegative,
    OptimConfig,
    ScheduleConfig,
    ValidationConfig,
    Width,
    setting,
)
from trainloom.errors import TrainloomError
from trainloom.robot.space import SpaceConfig, parse_range
from trainloom.storage import hub

TRAINED = "bpe"
PALIGEMMA = "google/paligemma-3b-pt-224"


@dataclass(frozen=True)
class ModelConfig:
    variant: Literal["pi0", "pi05"] = setting("pi0", "pi05: adaptive norms, state in the prompt.")
    depth: Depth = setting(3, "Layers of the language model and of the action expert.")
    heads: Depth = setting(4, "Query heads, which share one key/value head.")
    head_size: Width = setting(16, "Dimension of each head.")
    horizon: Width = setting(6, "Actions in a chunk.")
    dimensions: Width = setting(32, "Padded size of the state and of the action.")
    lora: Annotated[int, Meta(ge=0, le=MAX_WIDTH)] = setting(
        0, "LoRA rank. If over 0, freezes the backbone."
    )
    frozen_bf16: bool = setting(False, "Hold frozen weights in bf16.")


@dataclass(frozen=True)
class VisionConfig:
    size: Annotated[int, Meta(gt=0, le=4096)] = setting(64, "Image height and width, in pixels.")
    patch: Width = setting(16, "Patch size, in pixels.")
    depth: Depth = setting(1, "Layers.")
    width: Width = setting(96, "Hidden size.")
    heads: Depth = setting(3, "Attention heads.")
    inner: Width = setting(192, "Feed-forward size.")
    encoder: str | None = setting(None, "A pretrained ResNet or DINOv2 to read the pixels.")
    tune: bool | None = setting(None, "Whether that trains too. If none: except on a CPU.")


@dataclass(frozen=True)
class StreamConfig:
    """Sizes of one Gemma stack: the language model or the action expert."""

    width: Width = setting(96, "Hidden size.")
    inner: Width = setting(192, "Feed-forward size, after the gate.")


@dataclass(frozen=True)
class PromptConfig:
    tokenizer: str = setting(TRAINED, "bpe trains one on the tasks. Or a folder, or a Hub name.")
    words: Annotated[int, Meta(ge=300, le=MAX_VOCABULARY)] = setting(1024, "Vocabulary size.")
    length: Annotated[int, Meta(ge=8, le=MAX_WIDTH)] = setting(
        200, "Maximum prompt length, in tokens."
    )
    state: bool = setting(True, "For pi05: put the state in the prompt. Else it is not used.")


@dataclass(frozen=True)
class DatasetConfig:
    cameras: tuple[str, ...] = setting(("all",), "Cameras to use, in order; or all, or none.")
    episodes: tuple[str, ...] = setting((), "Only these of each data set, as 0:40,45.")
    trim_idle: bool = setting(False, "Leave out the frames before the arm first moves.")
    find_moved: bool = setting(
        True, "Look for an episode beyond the file that it is listed under.", legacy=False
    )
    cache_gb: NonNegative = setting(20.0, "Disk for each data set's decoded images.", free=True)


@dataclass(frozen=True)
class AugmentConfig:
    crop: BelowOne = setting(0.0, "Fraction of an image's side to crop. Not for a wrist camera.")
    degrees: NonNegative = setting(0.0, "Largest rotation. Not for a wrist camera.")
    colour: tuple[BelowOne, BelowOne, BelowOne] = setting(
        (0.0, 0.0, 0.0), "Largest change of brightness, contrast and saturation."
    )
    features: BelowOne = setting(0.0, "Dropout on the channels of a frozen --vision.encoder.")
    state: NonNegative = setting(0.0, "Noise on the state, as a share of each value's spread.")
    shift: BelowOne = setting(0.0, "Largest shift, as a share of the side. Not for a wrist camera.")
    copies: Annotated[int, Meta(ge=0, le=64)] = setting(
        0, "Augmented copies of each image that a frozen --vision.encoder caches, at most."
    )

    @property
    def alters_images(self) -> bool:
        return bool(self.crop or self.degrees or self.shift or any(self.colour))


@dataclass(frozen=True)
class FlowConfig:
    draws: Depth = setting(1, "Noise samples per frame, which share its prefix.")
    steps: Depth = setting(10, "Euler steps that sample a chunk.", free=True)


@dataclass(frozen=True)
class Pi0Config(Config):
    model_sections: ClassVar[tuple[str, ...]] = (
        *("model", "vision", "language", "expert", "prompt"),
        *("space", "flow"),
    )

    model: ModelConfig = ModelConfig()
    vision: VisionConfig = VisionConfig()
    language: StreamConfig = StreamConfig()
    expert: StreamConfig = StreamConfig()
    prompt: PromptConfig = PromptConfig()
    space: SpaceConfig = SpaceConfig()
    dataset: DatasetConfig = DatasetConfig()
    augment: AugmentConfig = AugmentConfig()
    flow: FlowConfig = FlowConfig()

    def completed(self) -> Self:
        tokenizer = hub.absolute_if_path(self.prompt.tokenizer, TRAINED)
        encoder = self.vision.encoder and hub.absolute_if_path(self.vision.encoder)
        vision = replace(self.vision, encoder=encoder)
        return replace(self, prompt=replace(self.prompt, tokenizer=tokenizer), vision=vision)

    def check(self) -> None:
        super().check()
        self.space.check()
        if self.vision.width % self.vision.heads or self.vision.size % self.vision.patch:
            raise TrainloomError(
                "--vision.width must be a multiple of --vision.heads, and --vision.size of "
                "--vision.patch."
            )
        if self.model.head_size % 2 or self.expert.width % 2:
            raise TrainloomError("--model.head-size and --expert.width must be even.")
        if self.model.lora and not (self.init or self.parent):
            raise TrainloomError(
                "LoRA adapts a trained backbone. Name one with --init, or set --model.lora 0."
            )
        for selection in self.dataset.episodes:
            if not parse_range(selection):
                raise TrainloomError(
                    f"--dataset.episodes cannot have {selection}. Give numbers, or ranges "
                    "such as 0:40, which ends before 40."
                )


def _schedule(warmup_steps: int, stable_ratio: float) -> ScheduleConfig:
    return ScheduleConfig(
        name="warmup-stable-cosine",
        warmup_steps=warmup_steps,
        stable_steps=None,
        stable_ratio=stable_ratio,
    )


_SMALL = Pi0Config(
    budget="20m",
    flow=FlowConfig(draws=2),
    batch=BatchConfig(size=64),
    optim=OptimConfig(name="muon", lr=3e-3, weight_decay=0.05, betas=(0.9, 0.98)),
    schedule=_schedule(30, 0.4),
    validation=ValidationConfig(share=0.05, max_examples=500, batch_size=64),
)
_PI0 = Pi0Config(
    steps=30_000,
    model=ModelConfig(depth=18, heads=8, head_size=256, horizon=50),
    vision=VisionConfig(size=224, patch=14, depth=27, width=1152, heads=16, inner=4304),
    language=StreamConfig(2048, 16_384),
    expert=StreamConfig(1024, 4096),
    prompt=PromptConfig(words=257_152, length=48),
    augment=AugmentConfig(crop=0.05, degrees=5.0, colour=(0.3, 0.4, 0.5)),
    batch=BatchConfig(size=32),
    optim=OptimConfig(lr=2.5e-5, betas=(0.9, 0.95)),
    schedule=_schedule(1000, 0.1),
    validation=ValidationConfig(share=0.05, max_examples=2000, batch_size=8),
    hardware=HardwareConfig(recompute=True),
)
_PI05 = replace(
    _PI0,
    model=replace(_PI0.model, variant="pi05"),
    prompt=replace(_PI0.prompt, length=200),
    space=SpaceConfig(scaling="quantiles"),
)

PRESETS: dict[str, Pi0Config] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(depth=2, heads=2, horizon=4),
        vision=VisionConfig(size=16, patch=8, width=32, heads=2, inner=32),
        language=StreamConfig(32, 32),
        expert=StreamConfig(64, 64),
        prompt=PromptConfig(words=400),
        batch=BatchConfig(size=16),
        schedule=ScheduleConfig(warmup_steps=5),
    ),
    "small": _SMALL,
    "few-episodes": replace(
        _SMALL,
        vision=VisionConfig(size=128, patch=32, encoder="microsoft/resnet-18"),
        dataset=DatasetConfig(trim_idle=True),
        augment=AugmentConfig(
            colour=(0.2, 0.2, 0.2), features=0.3, state=0.03, shift=0.05, copies=8
        ),
        optim=replace(_SMALL.optim, weight_decay=0.15),
    ),
    "base": replace(
        _PI0,
        steps=100_000,
        model=ModelConfig(depth=8, heads=8, head_size=64, horizon=30),
        vision=VisionConfig(size=224, patch=16, depth=6, width=384, heads=6, inner=1536),
        language=StreamConfig(512, 1536),
        expert=StreamConfig(512, 1536),
        prompt=PromptConfig(words=4096),
        flow=FlowConfig(draws=4),
        batch=BatchConfig(size=64),
        optim=OptimConfig(lr=2e-4, weight_decay=0.01, betas=(0.9, 0.95)),
        hardware=HardwareConfig(),
    ),
    "pi0": _PI0,
    "pi05": _PI05,
    "pi05-24gb": replace(
        _PI05,
        model=replace(_PI05.model, lora=16, frozen_bf16=True),
        batch=BatchConfig(size=32, micro_size=8),
        optim=replace(_PI05.optim, lr_by_module={"language": 1e-4}),
    ),
}
