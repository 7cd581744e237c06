"""Autoregressive generation of audio tokens from the recurrent state, in constant memory."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainloom.ops.jit import compiled
from trainloom.ops.packing import Packing, upload
from trainloom.recipes.rwkv_tts.config import SamplingConfig
from trainloom.recipes.rwkv_tts.model import Rwkv, State
from trainloom.recipes.rwkv_tts.stepper import Stepper


class Request(NamedTuple):
    prompt: np.ndarray  # ids
    max_tokens: int
    rng: np.random.Generator  # per request, so that its output does not depend on the batch
    cues: Sequence[np.ndarray] = ()  # text ids, of which each end token asks for the next


class Generated(NamedTuple):
    tokens: np.ndarray  # of audio alone
    ended: bool  # by the end token, not by reaching `max_tokens`


class _Sequence:
    """The choices of one request."""

    def __init__(self, request: Request, generator: "TokenGenerator") -> None:
        self.request, self.generator = request, generator
        self.result: Generated | None = None
        self._cues, self._unread = collections.deque(request.cues), collections.deque[int]()
        self._tokens, self._count, self._span_start = np.empty(request.max_tokens, np.int64), 0, 0
        self._survival = 1.0  # the probability that this cue's audio has not ended yet

    def next_id(self, logits: np.ndarray) -> int | None:
        """The model's next input, or None once there is a `result`."""
        if self._unread:
            return self._unread.popleft()
        token = self._choose(logits)
        ends = token == len(logits) - 1
        if ends and self._cues:
            self._unread.extend(self._cues.popleft().tolist())
            self._span_start, self._survival = self._count, 1.0
            return self._unread.popleft()
        if ends or self._count == self.request.max_tokens:
            self.result = Generated(self._tokens[: self._count], ends)
            return None
        self._tokens[self._count] = token
        self._count += 1
        return token

    def _choose(self, logits: np.ndarray) -> int:
        generator, end = self.generator, len(logits) - 1
        size, codebook = end // generator.codebooks, self._count % generator.codebooks
        may_end = not codebook and bool(self._count or self._cues)  # no audio cannot be decoded
        choices = logits[codebook * size : (codebook + 1) * size]
        if may_end and generator.max_span is None:
            choices = np.append(choices, logits[end])
        elif may_end:
            # Each symbol gets its median duration. A sampled one would now and then be none.
            odds = np.exp(logits - logits.max())
            self._survival *= 1 - odds[end] / odds.sum()
            if self._survival < 0.5 or self._count - self._span_start >= (generator.max_span or 0):
                return end
        choice = sample_token(choices, generator.config, self.request.rng)
        return end if choice == size else codebook * size + choice


class TokenGenerator:
    def __init__(
        self, model: Rwkv, config: SamplingConfig, codebooks: int = 1, max_span: int | None = None
    ) -> None:
        """`max_span` is given for the aligned layout: the most audio tokens of one symbol."""
        if config.temperature is None:  # with the prefix layout, a low one gets stuck in pauses
            config = replace(config, temperature=1.0 if max_span is None else 0.5)
        self.model, self.config, self.device = model, config, model.head.weight.device
        self.codebooks, self.max_span = codebooks, max_span

    @functools.cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self.model)

    @torch.no_grad()
    def __call__(self, requests: Sequence[Request]) -> list[Generated]:
        """A sequence leaves the batch when it ends. Tokens are sampled on the host."""
        sequences = active = [_Sequence(request, self) for request in requests]
        logits, states = self._forward([request.prompt for request in requests], None)
        kernel_state = (
            Stepper.pack_states(states) if Stepper.supports(self.model, len(requests)) else None
        )
        while True:
            ids = [sequence.next_id(row) for sequence, row in zip(active, logits, strict=True)]
            kept = [row for row, id_ in enumerate(ids) if id_ is not None]
            if not kept:
                return [sequence.result for sequence in sequences if sequence.result]
            if len(kept) < len(active):
                active, ids = [active[row] for row in kept], [ids[row] for row in kept]
                if kernel_state is None:
                    states = [State(*(part[kept] for part in state)) for state in states]
                else:
                    kernel_state = kernel_state[kept]
            if kernel_state is None:
                logits, states = self._forward(list(np.array(ids)[:, None]), states)
            else:
                logits = self._stepper(np.array(ids), kernel_state)

    def _forward(
        self, ids: list[np.ndarray], states: list[State] | None
    ) -> tuple[np.ndarray, list[State]]:
        """Next-token logits (sequences, codebook + 1), and the new states."""
        packing = Packing.from_lengths(np.array([len(sequence) for sequence in ids]), self.device)
        packed = upload(np.concatenate(ids), self.device)
        last_positions = upload(packing.offsets[1:] - 1, self.device)
        logits: Tensor
        logits, new_states = self.model(packed, packing, last_positions, states)
        return logits.float().cpu().numpy(), new_states


def sample_token(logits: np.ndarray, config: SamplingConfig, rng: np.random.Generator) -> int:
    """Temperature, then top-k, then top-p: the order of transformers."""
    if config.greedy or not config.temperature:
        return int(logits.argmax())
    top_k = min(config.top_k or len(logits), len(logits))
    min_logit = np.partition(logits, -top_k)[-top_k]
    return _sample_top_p(logits, min_logit, config.temperature, config.top_p, rng.random())


@compiled
def _sample_top_p(
    logits: np.ndarray, min_logit: float, temperature: float, top_p: float, uniform: float
) -> int:
    ids = np.nonzero(logits >= min_logit)[0]
    if not len(ids):  # the logits are NaN
        return 0
    ids = ids[np.argsort(-logits[ids])]
    cumulative = np.exp((logits[ids] - logits[ids[0]]) / temperature).cumsum()
    last = min(np.searchsorted(cumulative, top_p * cumulative[-1]), len(ids) - 1)
    return ids[min(np.searchsorted(cumulative, uniform * cumulative[last], side="right"), last)]
