"""The flow-tts model: a text encoder with durations, a mel estimator, and a flow that refines it.

Tensors are packed as (tokens or frames, channels), and mels are standardised.

The flow goes from noise at t = 0 to mels at t = 1 along straight lines. Its network takes the
residual from the estimate, scaled to unit variance, and corrects the best linear prediction of the
clean mels (the preconditioning of Karras et al., 2022). So a small network need not spend its
capacity on passing noise through.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainloom.audio.mel import Mel
from trainloom.audio.pitch import USUAL_OCTAVES, harmonic_mels, ripple
from trainloom.models.gated import Stack
from trainloom.models.linear import NormedLinear
from trainloom.models.source_filter import SourceFilter
from trainloom.ops.packing import Packing
from trainloom.recipes.flow_tts.config import ModelConfig

TEXT_KERNEL_SIZE = 7
FRAME_KERNEL_SIZE = 7
DURATION_DEPTH = 2
RESIDUAL_STD = 0.35  # approximate standard deviation of mels around their estimate
TIME_FREQUENCIES = 8  # of the sinusoidal embedding of t
MAX_TOKEN_FRAMES = 200
PITCH_SMOOTHING = 1, 3, 4, 3, 1  # weights over frames. They hide the steps between tokens.


class Plan(NamedTuple):
    condition: Tensor  # (frames, width), for the flow
    estimate: Tensor  # (frames, bins)
    pitch: Tensor  # (frames, 2) as `track_pitch` gives it, or zeros in a model without pitch


class FlowTtsModel(nn.Module):
    def __init__(self, config: ModelConfig, mel: Mel, symbols: int, voice_size: int) -> None:
        super().__init__()
        width, dropout, bins = config.width, config.text_dropout, mel.bins
        self.symbols = nn.Embedding(symbols, width)
        # One row for each speaker's name, or for each axis of an encoder's embeddings.
        self.speakers = nn.Parameter(torch.zeros(voice_size, width))
        self.text = Stack(width, config.text_depth, TEXT_KERNEL_SIZE, dropout, bins)
        self.durations = Stack(width, DURATION_DEPTH, TEXT_KERNEL_SIZE, dropout, 1)
        self.spread = NormedLinear(width, width)
        self.timing = nn.Linear(3, width)
        # With pitch, also the depth of each bin's harmonic ripple, the pitch and the voicing.
        outputs = 2 * bins + 2 if config.pitch else bins
        self.frames = Stack(width, config.frame_depth, FRAME_KERNEL_SIZE, 0, outputs)
        self.condition = NormedLinear(width, width)
        self.noisy = nn.Linear(bins + 2 * TIME_FREQUENCIES, width)
        self.flow = Stack(width, config.flow_depth, FRAME_KERNEL_SIZE, 0, bins)
        nn.init.normal_(self.symbols.weight, std=0.5)
        self.has_pitch = config.pitch
        if config.pitch:
            self.harmonics = nn.Buffer(harmonic_mels(mel).clone(), persistent=False)
            self.pitch_input = nn.Linear(bins + 2, width)
            self.vocoder = SourceFilter(mel, width)

    def encode(
        self, tokens: Tensor, voices: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Per token: hidden state (tokens, width), mean mels (tokens, bins) and log duration.

        `voices` is each token's speaker embedding: a row of `speakers`, or a mix of rows.
        """
        x, means = self.text(self.symbols(tokens) + voices, packing)
        log_durations = self.durations(x.detach(), packing)[1][:, 0] + 1
        return packing.apply_framewise(self.spread, x) + voices, means, log_durations

    def estimate(
        self,
        encoded: Tensor,
        means: Tensor,
        positions: Tensor,
        durations: Tensor,
        packing: Packing,
        choose_pitch: Callable[[Tensor], Tensor],
    ) -> tuple[Plan, Tensor]:
        """A plan on the pitch that `choose_pitch` makes of the predicted one, and that prediction.

        Inputs are per frame: `positions` is its index within a token of `durations` frames.
        Training chooses the true pitch, so that averaging does not blur the harmonics.
        """
        progress = (positions + 0.5) / durations
        timing = torch.stack([2 * progress - 1, (progress * np.pi).sin(), durations.log() - 1], 1)
        x, outputs = self.frames(encoded + packing.apply_framewise(self.timing, timing), packing)
        condition = packing.apply_framewise(self.condition, x)
        if not self.has_pitch:
            no_pitch = torch.zeros_like(outputs[:, :2])
            return Plan(condition, means + outputs, no_pitch), no_pitch
        correction, depth = outputs[:, :-2].chunk(2, 1)
        predicted = torch.stack([outputs[:, -2] / 4 + USUAL_OCTAVES, outputs[:, -1].sigmoid()], 1)
        pitch = choose_pitch(predicted)
        harmonics = ripple(self.harmonics, pitch)
        inputs = torch.cat([harmonics, 4 * (pitch[:, :1] - USUAL_OCTAVES), pitch[:, 1:]], 1)
        condition = condition + packing.apply_framewise(self.pitch_input, inputs)
        return Plan(condition, means + correction + (depth + 0.3) * harmonics, pitch), predicted

    def denoise(
        self,
        x: Tensor,
        t: Tensor,
        condition: Tensor,
        estimate: Tensor,
        conditioned: Tensor,
        packing: Packing,
    ) -> tuple[Tensor, Tensor]:
        """The predicted clean mels, and the expected standard deviation of their error.

        `t` and `conditioned` (0 or 1) are (frames, 1).
        """
        prior_mean = estimate * conditioned
        prior_std = 1 + (RESIDUAL_STD - 1) * conditioned
        residual = x - t * prior_mean
        input_std = ((t * prior_std).square() + (1 - t).square()).sqrt()
        angles = t * torch.arange(1, TIME_FREQUENCIES + 1, device=t.device) * (np.pi / 2)
        inputs = packing.apply_framewise(
            self.noisy, torch.cat([residual / input_std, angles.sin(), angles.cos()], 1)
        )
        correction = self.flow(inputs + condition * conditioned, packing)[1]
        error_std = prior_std * (1 - t) / input_std
        linear_prediction = prior_mean + t * (prior_std / input_std).square() * residual
        return linear_prediction + error_std * correction, error_std

    def plan(self, tokens: Tensor, voice: Tensor, rate: Tensor, intonation: float) -> Plan:
        """For one utterance, from predicted durations and pitch.

        End times are rounded, not durations, so that rounding errors do not accumulate.
        """
        speaker_embedding = voice @ self.speakers
        encoded, means, log_durations = self.encode(
            tokens, speaker_embedding, Packing.single(tokens)
        )
        durations = (log_durations.exp() / rate).clamp(1.001, MAX_TOKEN_FRAMES)
        ends = (durations.cumsum(0) + 0.5).floor()
        starts = torch.cat([ends.new_zeros(1), ends[:-1]])
        frames = torch.arange(ends[-1].long(), device=ends.device)  # type: ignore[call-overload]
        # No two tokens start together, as each takes over a frame.
        token_index = torch.zeros_like(frames).scatter(0, starts.long(), 1).cumsum(0) - 1
        timing = frames - starts[token_index], (ends - starts)[token_index]
        return self.estimate(
            encoded[token_index],
            means[token_index],
            *timing,
            Packing.single(token_index),
            lambda pitch: _spoken_pitch(pitch, intonation),
        )[0]

    def velocity(
        self, x: Tensor, t: Tensor, condition: Tensor, estimate: Tensor, conditioned: Tensor
    ) -> Tensor:
        """dx/dt for one utterance, (frames, bins). `t` and `conditioned` are scalars."""
        ones = torch.ones_like(x[:, :1])
        clean, _ = self.denoise(
            x, t * ones, condition, estimate, conditioned * ones, Packing.single(x)
        )
        return (clean - x) / (1 - t)


def _spoken_pitch(predicted: Tensor, intonation: float) -> Tensor:
    """Smoothed, and scaled about the utterance's mean."""
    octaves, voicing = predicted.unbind(1)
    mean = (octaves * voicing).sum() / (voicing.sum() + 1e-6)
    weights = octaves.new_tensor(PITCH_SMOOTHING) / sum(PITCH_SMOOTHING)
    smoothed = nn.functional.conv1d(
        (octaves - mean)[None, None], weights[None, None], padding=len(PITCH_SMOOTHING) // 2
    )
    return torch.stack([mean + intonation * smoothed[0, 0], voicing], 1)
