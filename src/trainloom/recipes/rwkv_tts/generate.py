"""Autoregressive generation of audio tokens from the recurrent state, in constant memory."""

import functools
from collections.abc import Sequence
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


class Generated(NamedTuple):
    tokens: np.ndarray  # without the end token
    ended: bool  # by the end token, not by reaching `max_tokens`


class TokenGenerator:
    def __init__(self, model: Rwkv, config: SamplingConfig) -> None:
        self.model, self.config, self.device = model, config, model.head.weight.device

    @functools.cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self.model)

    @torch.no_grad()
    def __call__(self, requests: Sequence[Request]) -> list[Generated]:
        """A sequence leaves the batch when it ends. Tokens are sampled on the host."""
        prompts = [request.prompt for request in requests]
        end = self.model.end
        logits, states = self._forward(prompts, None)
        kernel_state = (
            Stepper.pack_states(states) if Stepper.supports(self.model, len(prompts)) else None
        )
        tokens = [np.empty(request.max_tokens + 1, np.int64) for request in requests]
        finished: dict[int, Generated] = {}
        active = list(range(len(requests)))
        for step in range(max(request.max_tokens for request in requests) + 1):
            if not step:
                logits[:, end] = -np.inf  # an empty sequence cannot be decoded
            for row_logits, index in zip(logits, active, strict=True):
                token = sample_token(row_logits, self.config, requests[index].rng)
                tokens[index][step] = token
                if token == end or step == requests[index].max_tokens:
                    finished[index] = Generated(tokens[index][:step], token == end)
            if len(finished) == len(requests):
                break
            if len(finished) + len(active) > len(requests):
                kept_rows = [row for row, index in enumerate(active) if index not in finished]
                active = [active[row] for row in kept_rows]
                if kernel_state is None:
                    states = [State(*(part[kept_rows] for part in state)) for state in states]
                else:
                    kernel_state = kernel_state[kept_rows]
            last_tokens = np.array([tokens[index][step] for index in active])
            if kernel_state is None:
                logits, states = self._forward(list(last_tokens[:, None]), states)
            else:
                logits = self._stepper(last_tokens, kernel_state)
        return [finished[index] for index in range(len(requests))]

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
