"""The sections of the asr recipe's settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from trainloom.engine.config.schema import (
    MAX_VOCABULARY,
    BelowOne,
    Depth,
    Fraction,
    NonNegative,
    Width,
    setting,
)
from trainloom.text.normalize import NORMALIZER, normalize

_MaskCount = Annotated[int, Meta(ge=0, le=10_000)]
OWN_LM = "own"  # as --decode.lm: that of the model's training text
PRETRAINED = ("wav2vec2", "whisper", "wav2vec2-bert", "omniasr")  # which transformers implements


@dataclass(frozen=True)
class ModelConfig:
    architecture: Literal[
        "gated-conv", "quartznet", "crnn", "wav2vec2", "whisper", "wav2vec2-bert", "omniasr"
    ] = setting("gated-conv", "Model architecture. The last three come from --init.")
    width: Width = setting(128, "Channels; for whisper, of its head. Multiples of 16 are fastest.")
    depth: Depth = setting(10, "Blocks; for whisper, of its head. quartznet has 5, 10 or 15.")
    taps: Width = setting(7, "Kernel size of gated-conv, in 40 ms frames. Odd.")
    dropout: BelowOne = setting(0.0, "Dropout rate. crnn ignores it.")
    members: Depth = setting(
        1, "Ensemble size: copies of gated-conv, trained independently and averaged."
    )

    @property
    def has_draft(self) -> bool:
        """Whether the model makes an intermediate prediction."""
        return self.architecture in ("gated-conv", "whisper")


@dataclass(frozen=True)
class Wav2Vec2Config:
    """The rest of the wav2vec2 architecture. --init reads it from the pretrained model."""

    heads: Depth = setting(12, "Attention heads.")
    inner: Width = setting(3072, "Hidden size of the feed-forward layers.")
    stem_widths: tuple[Width, ...] = setting((512,) * 7, "Channels of the stem's convolutions.")
    stem_norm: Literal["group", "layer"] = setting(
        "group", "Normalisation in the convolutional stem."
    )
    stem_bias: bool = setting(False, "Biases in the stem.")
    projection_norm: bool = setting(True, "LayerNorm after the stem.")
    norm_first: bool = setting(False, "Pre-norm blocks instead of post-norm.")
    position_taps: Width = setting(128, "Kernel size of the position embedding.")
    position_groups: Width = setting(16, "Groups of the position embedding.")
    adapter: Width | None = setting(None, "Bottleneck size of MMS's adapters.")


WAV2VEC2_KEYS = {  # Wav2Vec2Config field: transformers key. The defaults are the same.
    "heads": "num_attention_heads",
    "inner": "intermediate_size",
    "stem_widths": "conv_dim",
    "stem_norm": "feat_extract_norm",
    "stem_bias": "conv_bias",
    "projection_norm": "feat_proj_layer_norm",
    "norm_first": "do_stable_layer_norm",
    "position_taps": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
    "adapter": "adapter_attn_dim",
}


@dataclass(frozen=True)
class EncoderConfig:
    tune: Literal["frozen", "adapters", "all"] | None = setting(
        None, "What trains of a pretrained encoder. If none: all, but Whisper only on CUDA."
    )
    layers: tuple[Depth, ...] = setting((), "The layers of Whisper that the head reads, from 1.")
    halvings: Annotated[int, Meta(ge=0, le=4)] = setting(
        0, "How often w2v-BERT's adapter halves the frame rate. --init reads it."
    )
    int8: bool = setting(
        True,
        "Run a frozen Whisper in int8 on a CPU with VNNI, unless a precision is named.",
        legacy=False,
    )


@dataclass(frozen=True)
class DecodeConfig:
    lm: str | None = setting(
        OWN_LM, "A word n-gram model: own, none, an ARPA file, plain text or a corpus.", legacy=None
    )
    add_text: tuple[str, ...] = setting((), "More text for the model's own language model.")
    beam: Annotated[int, Meta(ge=1, le=10_000)] | None = setting(
        None, "Beam width. If none: 100 with a language model, else greedy."
    )
    lm_weight: Annotated[float, Meta(ge=0, le=5)] | None = setting(
        None, "Weight of the language model. If none, as for the next three: tuned, else 0.75."
    )
    prior_share: Fraction | None = setting(
        None, "Weight of the character prior that is divided out, relative to lm-weight (0.6)."
    )
    word_bonus: Annotated[float, Meta(ge=-20, le=20)] | None = setting(
        None, "Score added for each word (0)."
    )
    blank_penalty: Annotated[float, Meta(ge=0, le=10)] | None = setting(
        None, "Penalty per blank frame, which offsets the language model's cost per character (1)."
    )


@dataclass(frozen=True)
class SelfTrainingConfig:
    rounds: Annotated[int, Meta(ge=1, le=100)] | None = setting(
        None, "The most rounds of self-training on --untranscribed. If none: 2."
    )
    keep: Annotated[float, Meta(gt=0, le=1)] = setting(
        0.8, "Share of the untranscribed clips to learn from, the most confident first."
    )


@dataclass(frozen=True)
class TextConfig:
    lowercase: bool = setting(True, "Fold transcripts to lower case.")
    keep: str = setting("", "Punctuation to keep in transcripts.")
    pieces: Annotated[int, Meta(gt=0, le=MAX_VOCABULARY)] | None = setting(
        None, "BPE vocabulary size. If none: characters."
    )
    normalizer: Annotated[int, Meta(ge=1, le=NORMALIZER)] = setting(
        NORMALIZER,
        "Version of the text normaliser. 1 drops marks such as the · of col·lecció.",
        legacy=1,
    )

    def normalize(self, text: str) -> str:
        return normalize(text, self.lowercase, self.keep, self.normalizer)


@dataclass(frozen=True)
class AugmentConfig:
    noise_probability: Fraction = setting(
        0.0, "Share of clips that get white, pink or violet noise."
    )
    frequency_shift: Annotated[int, Meta(ge=0, le=128)] = setting(25, "Largest shift, of 257 bins.")
    frequency_shift_probability: Fraction = setting(0.0, "Share of clips shifted in frequency.")
    cutout_holes: _MaskCount = setting(10, "Cutout holes, of 8 frames by 8 mel bins.")
    cutout_probability: Fraction = setting(0.0, "Share of clips that get cutout.")
    stretch: Annotated[float, Meta(ge=0, le=0.5)] = setting(0.1, "Largest change of duration.")
    stretch_probability: Fraction = setting(0.5, "Share of clips that are stretched.")
    equalize: NonNegative = setting(0.0, "Scale of random equaliser gains, in standard deviations.")
    mask_probability: Fraction = setting(1.0, "Share of clips that get SpecAugment masks.")
    frequency_masks: _MaskCount = setting(1, "Bands of mel bins masked in each clip.")
    frequency_mask_share: Fraction = setting(0.3, "Widest band, as a share of the bins.")
    time_masks: _MaskCount = setting(1, "Time masks in each clip.")
    time_masks_per_second: Annotated[float, Meta(ge=0, le=1000)] = setting(
        0.0, "Additional time masks per second."
    )
    time_mask_share: Fraction = setting(0.1, "Longest time mask, as a share of the clip.")
    time_mask_seconds: NonNegative | None = setting(None, "Longest time mask, in seconds.")
    time_shift: Annotated[float, Meta(ge=0, le=0.5)] = setting(
        0.05, "Largest time shift, as a share of the clip."
    )
    time_shift_probability: Fraction = setting(0.0, "Share of clips shifted in time.")
    mix_probability: Fraction = setting(0.0, "Share of clips mixed with another at low gain.")
    noise_clips: Annotated[int, Meta(ge=0, le=10**6)] | None = setting(
        0, "Noise clips added as non-speech. If none: 5,000, or 100 for under 20,000 examples."
    )
    pause_probability: Fraction = setting(
        0.0, "Share of clips that get pauses around them, and hiss or hum under them."
    )
    non_speech_probability: Fraction = setting(
        0.0, "Share of clips that are replaced by silence, hiss or hum, with no words."
    )
    channel_dropout: BelowOne = setting(0.0, "Share of a frozen encoder's channels to drop.")
    copies: Annotated[int, Meta(ge=0, le=8)] | None = setting(
        None, "Copies of each clip at other speeds, for a frozen encoder. If none: by the data."
    )
    backgrounds: str | None = setting(None, "A folder of recordings without speech.", free=True)
    consistency: NonNegative = setting(
        0.0, "Weight of a consistency loss (CR-CTC) between two differently masked views."
    )
    draft_noise: NonNegative = setting(
        0.0, "Scale of Gumbel noise on gated-conv's intermediate (draft) logits."
    )

    @property
    def alters_spectrum(self) -> bool:
        """If so the cache holds samples, and log-mels are computed for every batch."""
        return bool(self.noise_probability or self.frequency_shift_probability)
