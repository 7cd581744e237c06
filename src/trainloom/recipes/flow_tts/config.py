"""Settings and presets of the flow-tts recipe."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta

from trainloom.audio.config import CorpusConfig
from trainloom.audio.mel import Mel
from trainloom.audio.symbols import TextConfig
from trainloom.audio.voice_features import VoiceFeatures
from trainloom.engine.config.schema import (
    BatchConfig,
    BelowOne,
    Config,
    Depth,
    NonNegativeInt,
    OptimConfig,
    Positive,
    ScheduleConfig,
    Width,
    setting,
)
from trainloom.errors import TrainloomError
from trainloom.models.vocoders import BUILT_IN, GRIFFIN_LIM, SOURCE_FILTER, mel_for
from trainloom.storage import hub


@dataclass(frozen=True)
class ModelConfig:
    width: Width = setting(128, "Hidden size. Multiples of 16 are fastest.")
    text_depth: Depth = setting(5, "Blocks of the text encoder.")
    frame_depth: Depth = setting(4, "Blocks of the mel estimator, run once per utterance.")
    flow_depth: Depth = setting(4, "Blocks of the flow network, run at every solver step.")
    text_dropout: BelowOne = setting(0.1, "Dropout in the text encoder and duration predictor.")
    pitch: bool = setting(True, "Predict pitch, and train the source-filter vocoder.", legacy=False)


@dataclass(frozen=True)
class MelConfig:
    """Mel spectrogram settings. Any that is None is taken from the vocoder."""

    sample_rate: Annotated[int, Meta(ge=8000, le=48_000)] | None = setting(
        None, "Output sample rate. If none: the vocoder's, or 16,000."
    )
    bins: Annotated[int, Meta(ge=16, le=256)] | None = setting(
        None, "Mel bins. If none: the vocoder's, or 80."
    )
    fft: Annotated[int, Meta(ge=128, le=8192, multiple_of=2)] | None = setting(
        None, "FFT and window size. If none: the vocoder's."
    )
    hop: Annotated[int, Meta(ge=32, le=4096)] | None = setting(
        None, "Hop length in samples. If none: the vocoder's."
    )
    floor: Positive | None = setting(
        None, "Minimum mel magnitude. If none: the vocoder's, or 1e-3."
    )


@dataclass(frozen=True)
class FlowConfig:
    crop_seconds: Annotated[float, Meta(ge=0.1, le=3600)] = setting(
        2.0, "Length of the crops that the frame-level networks train on."
    )
    crop_share: Annotated[float, Meta(gt=0, le=1)] = setting(
        0.5, "Fraction of each clip that its crops cover."
    )
    unconditional: BelowOne = setting(
        0.1, "Fraction of crops trained without text or speaker, for guidance."
    )
    diagonal_steps: NonNegativeInt = setting(
        300, "Updates over which the diagonal alignment prior decays to zero."
    )


@dataclass(frozen=True)
class SamplingConfig:
    steps: Annotated[int, Meta(ge=1, le=1000)] = setting(6, "Steps of the solver.", free=True)
    solver: Literal["euler", "midpoint"] = setting(
        "euler", "ODE solver. midpoint costs twice as much.", free=True
    )
    grid: Literal["uniform", "cosine"] = setting("uniform", "How steps are spaced.", free=True)
    guidance: Annotated[float, Meta(ge=0, le=10)] | None = setting(
        None, "Classifier-free guidance. If none: chosen for the model.", free=True
    )
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = setting(
        None, "Scale of the initial noise. If none: chosen for the model.", free=True
    )
    rate: Annotated[float, Meta(ge=0.25, le=4)] | None = setting(
        None, "Speaking rate, where 1 is the recordings'. If none: chosen for the model.", free=True
    )
    intonation: Annotated[float, Meta(ge=0, le=3)] = setting(
        1.4, "Scale of the pitch's rises and falls, which a prediction understates.", free=True
    )

    def chosen_for(self, model: ModelConfig, speakers: int) -> Self:
        """With a value for each setting that is None."""
        chosen = {"temperature": 0.2, "guidance": 0.0, "rate": 0.92}  # slower is clearer
        if not model.pitch:
            # Only noise and guidance sharpen its harmonics. Guidance exaggerates speakers' traits.
            chosen = {"temperature": 0.5, "guidance": float(speakers == 1), "rate": 1.0}
        unset: dict[str, Any] = {key: x for key, x in chosen.items() if getattr(self, key) is None}
        return replace(self, **unset)


@dataclass(frozen=True)
class FlowTtsConfig(Config):
    model_sections: ClassVar[tuple[str, ...]] = (
        "model",
        "mel",
        "text",
        "vocoder",
        "speaker_encoder",
        "clean_up",
    )

    speakers: tuple[str, ...] = setting((), "Use only these speakers, as ann,bo.")
    speaker_encoder: str | None = setting(
        None,
        "A speaker run, campplus.onnx or CAM++ weights. If none: one embedding per name.",
        free=True,
    )
    vocoder: str = setting(
        SOURCE_FILTER, "source-filter, griffin-lim, or a Vocos's Hub name or folder.", free=True
    )
    clean_up: bool = setting(True, "Trim each clip's silence and level it.", legacy=False)
    model: ModelConfig = ModelConfig()
    mel: MelConfig = MelConfig()
    text: TextConfig = TextConfig()
    corpus: CorpusConfig = CorpusConfig()
    flow: FlowConfig = FlowConfig()
    sampling: SamplingConfig = SamplingConfig()

    @property
    def mels(self) -> Mel:
        """The mel extractor. Valid only after `completed`."""
        return Mel(**dataclasses.asdict(self.mel))

    @property
    def features(self) -> VoiceFeatures:
        return VoiceFeatures(self.mels, self.clean_up, self.model.pitch)

    def completed(self) -> Self:
        """A copy with the vocoder's mel settings filled in and with absolute paths."""
        if self.vocoder == SOURCE_FILTER and not self.model.pitch:
            raise TrainloomError(
                f"A model without --model.pitch has no {SOURCE_FILTER} vocoder. "
                f"Give --vocoder {GRIFFIN_LIM}."
            )
        mel = mel_for(self.vocoder, dataclasses.asdict(self.mel))
        if 2 * mel.hop > mel.fft:
            raise TrainloomError(f"--mel.hop must be at most half of --mel.fft, {mel.fft}.")
        if not mel.filters.any(0).all():
            raise TrainloomError(
                "Some mel bins would be empty. Lower --mel.bins or raise --mel.fft."
            )
        return replace(
            self,
            mel=MelConfig(**dataclasses.asdict(mel)),
            vocoder=hub.absolute_if_path(self.vocoder, *BUILT_IN),
            speaker_encoder=self.speaker_encoder and hub.absolute_if_path(self.speaker_encoder),
        )


_SMALL = FlowTtsConfig(
    budget="10m",
    model=ModelConfig(text_dropout=0.35),
    batch=BatchConfig(size=None, length=60.0),
    optim=OptimConfig(name="muon", lr=6e-3, weight_decay=0.1, betas=(0.9, 0.98)),
    schedule=ScheduleConfig(
        name="warmup-stable-cosine", warmup_steps=30, stable_steps=None, stable_ratio=0.4
    ),
)

PRESETS: dict[str, FlowTtsConfig] = {
    "tiny": replace(
        _SMALL,
        budget=None,
        steps=20,
        model=ModelConfig(width=32, text_depth=1, frame_depth=1, flow_depth=1, text_dropout=0.0),
        flow=FlowConfig(diagonal_steps=30),
        batch=BatchConfig(size=8),
        optim=replace(_SMALL.optim, lr=1e-2),
        schedule=ScheduleConfig(warmup_steps=5),
    ),
    "small": _SMALL,
    "base": replace(
        _SMALL,
        budget=None,
        epochs=300,
        vocoder="charactr/vocos-mel-24khz",
        model=ModelConfig(width=512, text_depth=8, frame_depth=6, flow_depth=16),
        flow=FlowConfig(crop_seconds=4.0, crop_share=1.0, unconditional=0.2, diagonal_steps=1000),
        sampling=SamplingConfig(steps=16, grid="cosine", guidance=0.7, temperature=1.0),
        batch=BatchConfig(size=None, length=300.0),
        optim=replace(_SMALL.optim, lr=1.5e-3, ema_decay=0.999),
        schedule=replace(_SMALL.schedule, warmup_steps=None, warmup_ratio=0.02),
    ),
}
