"""The settings that every recipe shares. A recipe adds its own sections in a subclass."""

import re
from dataclasses import MISSING, dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta

from trainloom.errors import TrainloomError
from trainloom.storage import remote

# Every number has an upper bound, far above real use, past which arithmetic would overflow.
PositiveInt = Annotated[int, Meta(gt=0, le=10**15)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
MAX_WIDTH, MAX_DEPTH, MAX_VOCABULARY, MAX_SECONDS = 2**17, 1024, 2**24, 10**9
Width = Annotated[int, Meta(gt=0, le=MAX_WIDTH)]  # of a layer, a kernel or a sequence
Depth = Annotated[int, Meta(gt=0, le=MAX_DEPTH)]  # a number of layers, heads or repetitions
Fraction = Annotated[float, Meta(ge=0, le=1)]
BelowOne = Annotated[float, Meta(ge=0, lt=1)]
Purpose = Literal["train", "valid", "test"]

DEFAULT_PRESET = "small"


def setting(
    default: Any, help: str, *, free: bool = False, one_of: str | None = None, legacy: Any = MISSING
) -> Any:
    """Declare a setting.

    free: it only says where or how the work runs, so it may change when a run resumes.
    one_of: settings of a section that share this name are exclusive; setting one clears the rest.
    legacy: its value in runs and models that were stored before it existed, if not the default.
    """
    metadata = {"help": help, "free": free, "one_of": one_of, "legacy": legacy}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class BatchConfig:
    size: PositiveInt | None = setting(32, "Examples in one update.", one_of="bound")
    length: Positive | None = setting(
        None, "Maximum data in one update, in the recipe's unit (seconds, tokens).", one_of="bound"
    )
    bucket: bool = setting(False, "Batch examples of similar length together.")
    micro_size: PositiveInt | None = setting(
        None, "Maximum examples in one forward pass.", free=True
    )
    micro_length: Positive | None = setting(
        None, "Maximum data in one forward pass, in the recipe's unit.", free=True
    )


@dataclass(frozen=True)
class OptimConfig:
    name: Literal["sgd", "adam", "adamw", "novograd", "muon"] = setting(
        "adamw", "The optimizer. muon leaves inputs, outputs and vectors to AdamW."
    )
    lr: Positive = setting(1e-3, "Peak learning rate.")
    weight_decay: NonNegative = setting(0.0, "Weight decay, for all but biases and gains.")
    lr_by_module: dict[str, NonNegative] = setting(
        {}, "Peak learning rates by module, as PATH=RATE,..."
    )
    weight_decay_by_module: dict[str, NonNegative] = setting(
        {}, "Weight decays by module, as PATH=DECAY,..."
    )
    momentum: BelowOne = setting(0.9, "Momentum of sgd and muon.")
    betas: tuple[BelowOne, BelowOne] | None = setting(
        None, "Decay rates of the moments. If none: 0.9,0.999 for Adam and 0.95,0.5 for novograd."
    )
    eps: Positive = setting(1e-8, "Added to the denominator of Adam and novograd.")
    clip_norm: Positive | None = setting(1.0, "Clip the gradient to this norm.")
    ema_decay: BelowOne | None = setting(None, "Validate and keep a moving average of the weights.")
    max_skipped: PositiveInt = setting(
        10, "Stop after this many non-finite updates in a row.", free=True
    )


@dataclass(frozen=True)
class ScheduleConfig:
    name: Literal[
        "constant", "linear", "polynomial", "noam", "noam-hold", "cosine", "warmup-stable-cosine"
    ] = setting("constant", "The learning-rate schedule.")
    warmup_steps: NonNegativeInt | None = setting(0, "Updates of linear warm-up.", one_of="warmup")
    warmup_ratio: Fraction | None = setting(None, "Warm-up as a share of the run.", one_of="warmup")
    stable_steps: NonNegativeInt | None = setting(
        0, "Updates at the peak, for noam-hold and warmup-stable-cosine.", one_of="stable"
    )
    stable_ratio: Fraction | None = setting(
        None, "The same, as a share of the run.", one_of="stable"
    )
    min_lr_ratio: Fraction | None = setting(
        None,
        "Minimum learning rate over the peak. If none: 0.01 for warmup-stable-cosine, else 0.",
        one_of="floor",
    )
    min_lr: NonNegative | None = setting(None, "Minimum learning rate.", one_of="floor")
    power: Positive | None = setting(
        None, "Exponent. If none: 2 for polynomial, 0.5 for noam-hold."
    )
    restarts: NonNegativeInt = setting(0, "Times that cosine returns to the peak.")
    start: NonNegativeInt | None = setting(
        None, "The step at which it begins. If none: 0, or where a finished run is forked."
    )

    @property
    def anneals(self) -> bool:
        """Whether it reaches its floor at the run's last step."""
        return self.name not in ("constant", "noam", "noam-hold")


@dataclass(frozen=True)
class CheckpointConfig:
    every_steps: PositiveInt | None = setting(None, "Save after this many updates.", free=True)
    every_minutes: Positive | None = setting(2.0, "Save after this much time.", free=True)
    keep: PositiveInt = setting(2, "Newest checkpoints to keep, besides the best.", free=True)
    mirror: str | None = setting(
        None, "A URL or folder to copy checkpoints to, and to resume from.", free=True
    )
    mirror_wait_seconds: Annotated[float, Meta(ge=0, le=10**6)] = setting(
        300.0, "How long a run that stops or ends waits for its last upload.", free=True
    )


@dataclass(frozen=True)
class ValidationConfig:
    share: BelowOne = setting(0.05, "Share of the data held out when there is no --valid.")
    max_examples: PositiveInt = setting(2000, "Approximate maximum of examples to hold out.")
    every_steps: PositiveInt | None = setting(
        None, "Updates between validations. If none: a tenth of the run, or 50.", free=True
    )
    keep_best: bool = setting(
        True, "Make the checkpoint with the best score the model, and not the last.", legacy=False
    )
    batch_size: PositiveInt = setting(16, "Examples in one forward pass.", free=True)


@dataclass(frozen=True)
class LogConfig:
    every_steps: PositiveInt = setting(10, "Updates between lines of metrics.jsonl.", free=True)
    tensorboard: bool = setting(False, "Log to RUN/tensorboard too.", free=True)
    wandb_project: str | None = setting(None, "Log to this Weights & Biases project.", free=True)
    wandb_entity: str | None = setting(None, "The user or team that owns it.", free=True)
    wandb_group: str | None = setting(None, "The run's group there.", free=True)
    wandb_name: str | None = setting(None, "The run's name. If none: its folder's.", free=True)


@dataclass(frozen=True)
class HardwareConfig:
    device: Literal["auto", "cuda", "mps", "cpu"] = setting(
        "auto", "The device to run on.", free=True
    )
    precision: Literal["auto", "bf16", "fp16", "fp32"] = setting(
        "auto", "Number format of the forward pass.", free=True
    )
    threads: Annotated[int, Meta(gt=0, le=1024)] | None = setting(
        None, "CPU threads. If none: one per core.", free=True
    )
    workers: Annotated[int, Meta(ge=0, le=256)] | None = setting(
        None, "Loader processes. If none: up to 4 on CUDA, else 0.", free=True
    )
    shard: bool = setting(False, "Shard the model over the processes with FSDP2.", free=True)
    recompute: bool = setting(False, "Save memory by activation checkpointing.", free=True)
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] = setting(
        600.0, "How long a rank or loader worker may be silent or stuck.", free=True
    )
    compile: bool = setting(False, "Use torch.compile.", free=True)
    tf32: bool = setting(False, "Let CUDA round fp32 products to TF32.", free=True)
    autotune: bool = setting(
        False, "Let cuDNN tune its kernels and plan attention for each new shape.", free=True
    )
    deterministic: bool = setting(False, "Use only deterministic kernels on CUDA.", free=True)


@dataclass(frozen=True)
class Config:
    # The sections that define a trained model. They are stored with it, and --init adopts them.
    model_sections: ClassVar[tuple[str, ...]] = ()

    recipe: str = setting("", "What to train.")
    preset: str = setting("", "Named settings to start from.")
    train: tuple[str, ...] = setting((), "Training data.", free=True)
    valid: tuple[str, ...] = setting((), "Validation data. If none, some is held out.", free=True)
    weights: tuple[Positive, ...] = setting((), "How often to draw from each DATA, as 3,1.")
    steps: PositiveInt | None = setting(None, "Length in updates.", one_of="length")
    epochs: Annotated[float, Meta(gt=0, le=1e9)] | None = setting(
        None, "Length in passes over the data.", one_of="length"
    )
    budget: str | None = setting(None, "Length in time: 90s, 10m, 1h30m.", one_of="length")
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = setting(0, "Source of all randomness.")
    init: str | None = setting(None, "A model whose weights to start from.")
    init_modules: tuple[str, ...] = setting(
        (), "Take only these modules from --init, as PATH or PATH=ITS_PATH."
    )
    parent: str | None = setting(
        None,
        "A run or checkpoint to go on from, with its optimizer: for longer, or with more data.",
    )
    round: Annotated[int, Meta(ge=0, le=1000)] = setting(
        0, "Set by Trainloom in the runs under RUN/rounds, such as those of self-training."
    )
    freeze: tuple[str, ...] = setting((), "Module paths to freeze, batch statistics included.")
    batch: BatchConfig = BatchConfig()
    optim: OptimConfig = field(default_factory=OptimConfig)
    schedule: ScheduleConfig = ScheduleConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    validation: ValidationConfig = ValidationConfig()
    log: LogConfig = LogConfig()
    hardware: HardwareConfig = HardwareConfig()
    planned_steps: dict[str, PositiveInt] = setting(
        {}, "Set by Trainloom under --budget: each decision on the length, as STEP=TOTAL,..."
    )

    def completed(self) -> Self:
        """A copy with the derived settings filled in."""
        return self

    def check(self) -> None:
        """Refuse settings that are each valid but do not fit together."""
        if self.budget is not None:
            parse_seconds(self.budget)
        if self.checkpoint.mirror:
            remote.check_url(self.checkpoint.mirror)
        if self.steps is None and self.epochs is None and self.budget is None:
            raise TrainloomError("The run has no length. Give --steps, --epochs or --budget.")
        for step, total in self.planned_steps.items():
            if not re.fullmatch(r"0|[1-9][0-9]{0,15}", step) or int(step) >= total:
                raise TrainloomError(f"--planned-steps cannot have {step}={total}. Leave it out.")
        if self.batch.size is None and self.batch.length is None:
            raise TrainloomError("Batches have no bound. Give --batch.size or --batch.length.")
        if self.weights and len(self.weights) != len(self.train):
            raise TrainloomError(
                f"--weights has {len(self.weights)} values for {len(self.train)} data sets. "
                "Give one for each."
            )
        if self.init and self.parent:
            raise TrainloomError("Give --init or --from, not both.")
        if self.init_modules and self.init is None:
            raise TrainloomError("--init-modules needs --init MODEL to take them from.")
        schedule = self.schedule
        if schedule.name == "noam-hold" and not (schedule.warmup_steps or schedule.warmup_ratio):
            raise TrainloomError("noam-hold needs a warm-up. Set --schedule.warmup-steps.")
        if (schedule.min_lr or 0) > self.optim.lr:
            raise TrainloomError("--schedule.min-lr is above --optim.lr. Lower it.")


def parse_seconds(duration: str) -> float:
    """'1h30m' is 5400. A bare number is refused, since it could mean any unit."""
    number = r"(\d+(?:\.\d+)?)\s*"
    units = rf"(?:{number}h)?\s*(?:{number}m(?:in)?)?\s*(?:{number}s)?"
    match = re.fullmatch(units, " ".join(duration.lower().split()))
    parts = match.groups("0") if match else ()
    seconds = sum(float(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=False))
    if seconds <= 0:
        raise TrainloomError(f"--budget {duration!r} is not a duration. Write 90s, 10m or 1h30m.")
    if seconds > MAX_SECONDS:
        raise TrainloomError("--budget is over 30 years. Give a shorter one.")
    return seconds
