"""Writing audio tokens from the recurrent state, so that memory does not grow with their number."""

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
    most: int  # tokens to write
    rng: np.random.Generator  # its own, so that it does not depend on the rest of its batch


class Generated(NamedTuple):
    tokens: np.ndarray  # without the end
    ended: bool  # by itself, and not at the cap


class TokenGenerator:
    def __init__(self, model: Rwkv, config: SamplingConfig) -> None:
        self.model, self.config, self.device = model, config, model.head.weight.device

    @functools.cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self.model)

    @torch.no_grad()
    def __call__(self, requests: Sequence[Request]) -> list[Generated]:
        """A sequence leaves the batch when it ends. Tokens are chosen on the host."""
        prompts, end = [request.prompt for request in requests], self.model.end
        logits, states = self._read(prompts, None)
        memory = Stepper.memory(states) if Stepper.suits(self.model, len(prompts)) else None
        tokens = [np.empty(request.most + 1, np.int64) for request in requests]
        written: dict[int, Generated] = {}
        live = list(range(len(requests)))
        for step in range(max(request.most for request in requests) + 1):
            if not step:
                logits[:, end] = -np.inf  # nothing cannot be decoded
            for row, at in zip(logits, live, strict=True):
                tokens[at][step] = token = sample_token(row, self.config, requests[at].rng)
                if token == end or step == requests[at].most:
                    written[at] = Generated(tokens[at][:step], token == end)
            if len(written) == len(requests):
                break
            if len(written) + len(live) > len(requests):
                kept = [place for place, at in enumerate(live) if at not in written]
                live = [live[place] for place in kept]
                states = [State(*(part[kept] for part in own)) for own in states * (memory is None)]
                memory = None if memory is None else memory[kept]
            chosen = np.array([tokens[at][step] for at in live])
            if memory is None:
                logits, states = self._read(list(chosen[:, None]), states)
            else:
                logits = self._stepper(chosen, memory)
        return [written[at] for at in range(len(requests))]

    def _read(
        self, ids: list[np.ndarray], states: list[State] | None
    ) -> tuple[np.ndarray, list[State]]:
        packing = Packing.of(np.array([len(own) for own in ids]), self.device)
        packed, lasts = (
            upload(x, self.device) for x in (np.concatenate(ids), packing.offsets[1:] - 1)
        )
        logits: Tensor
        logits, after = self.model(packed, packing, lasts, states)
        return logits.float().cpu().numpy(), after


def sample_token(logits: np.ndarray, config: SamplingConfig, rng: np.random.Generator) -> int:
    """Temperature, then top-k, then top-p: the order of transformers."""
    if config.greedy or not config.temperature:
        return int(logits.argmax())
    top_k = min(config.top_k or len(logits), len(logits))
    least = np.partition(logits, -top_k)[-top_k]
    return _draw(logits, least, config.temperature, config.top_p, rng.random())


@compiled
def _draw(logits: np.ndarray, least: float, temperature: float, top_p: float, dice: float) -> int:
    ids = np.nonzero(logits >= least)[0]
    if not len(ids):  # the logits are NaN
        return 0
    ids = ids[np.argsort(-logits[ids])]
    sums = np.exp((logits[ids] - logits[ids[0]]) / temperature).cumsum()
    kept = min(np.searchsorted(sums, top_p * sums[-1]), len(ids) - 1)
    return ids[min(np.searchsorted(sums, dice * sums[kept], side="right"), kept)]
