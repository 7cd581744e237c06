"""One update: forward and backward over the micro-batches, then clipping and the optimizers."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainloom.engine.average import Average
from trainloom.engine.hardware import Hardware
from trainloom.engine.loader import Work
from trainloom.engine.modules import freeze, training_mode
from trainloom.engine.optim import Optimizers
from trainloom.engine.randomness import Stream, seed_torch
from trainloom.engine.recipe import Batch, Recipe

FIRST_LOSS_SCALE, LOSS_SCALE_PATIENCE = 2.0**14, 1000


class Outcome(NamedTuple):
    """What an update came to. It stays on the device until someone needs to read it."""

    step: int
    terms: list[str]
    values: Tensor  # each loss term, then the gradient norm, then the loss scale


class Objective(nn.Module):
    """The recipe's loss as a module, for the wrappers that need a `forward` to hook."""

    def __init__(self, recipe: Recipe[Any], model: nn.Module) -> None:
        super().__init__()
        self.recipe, self.model = recipe, model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.recipe.loss(self.model, batch)


class Learner:
    """A model with everything that its next update depends on."""

    def __init__(self, recipe: Recipe[Any], model: nn.Module, hardware: Hardware) -> None:
        self.config, self.hardware = recipe.config, hardware
        freeze(model, self.config.freeze)
        self.model = model.to(hardware.device)
        training_mode(model, self.config.freeze)
        self.objective = Objective(recipe, model)
        if self.config.hardware.compile:
            self.objective.compile(dynamic=True)
        self.optimizers = Optimizers(model, self.config.optim, recipe.outer_modules)
        self.statistics = {
            name: buffer
            for name, buffer in model.named_buffers()
            if name.endswith(("running_mean", "running_var"))
        }
        decay = self.config.optim.ema_decay
        moving = {**self.optimizers.weights, **self.statistics}
        self.average = None if decay is None else Average(moving, decay)
        self.scaled = hardware.precision == "fp16"
        self.loss_scale = torch.tensor(FIRST_LOSS_SCALE if self.scaled else 1.0).to(hardware.device)
        self.calm_steps = torch.zeros((), device=hardware.device)

    def update(self, work: Work, lr_factor: float) -> Outcome:
        """A non-finite loss or gradient leaves weights, moments and batch statistics unchanged."""
        statistics = list(self.statistics.values())
        before = torch.cat(statistics) if statistics else None
        losses = self.accumulate(work)

        grads = [w.grad for w in self.optimizers.weights.values() if w.grad is not None]
        norm = nn.utils.get_total_norm(grads, foreach=True).to(losses.device) / self.loss_scale
        finite = (norm + losses.sum()).isfinite()
        factor = 1 / self.loss_scale
        if self.config.optim.clip_norm is not None:
            factor = factor * (self.config.optim.clip_norm / (norm + 1e-6)).clamp(max=1)
        if grads:
            torch._foreach_mul_(grads, torch.where(finite, factor, 0))
        self.optimizers.step(lr_factor, skip=(~finite).float())
        for weight in self.optimizers.weights.values():
            weight.grad = None

        if before is not None:
            kept = torch.where(finite, torch.cat(statistics), before)
            torch._foreach_copy_(statistics, kept.split([len(one) for one in statistics]))
        if self.average:
            self.average.update(work.step)
        values = torch.cat([losses, torch.stack([norm, self.loss_scale])])
        if self.scaled:
            self._adjust_loss_scale(finite)
        return Outcome(work.step, list(work.counts), values)

    def accumulate(self, work: Work) -> Tensor:
        """Leave the gradient of the whole batch on the weights, and return its loss terms."""
        device = self.hardware.device
        losses = torch.zeros(len(work.counts), device=device)
        for batch, place in zip(work.batches, work.places, strict=True):
            seed_torch(device, self.config.seed, Stream.DROPOUT, work.step, place)
            with self.hardware.autocast():
                sums = self.objective(self.hardware.move(batch))
            terms = torch.stack([sums[name].float() / (n or 1) for name, n in work.counts.items()])
            (terms.sum() * self.loss_scale).backward()
            losses += terms.detach()
        return losses

    def _adjust_loss_scale(self, finite: Tensor) -> None:
        """Halve the scale after an overflow, and double it after a long calm."""
        self.calm_steps = (self.calm_steps + 1) * finite % LOSS_SCALE_PATIENCE
        change = torch.where(finite, 1.0 + (self.calm_steps == 0), 0.5)
        self.loss_scale = (self.loss_scale * change).clamp(1.0, 2.0**24)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[nn.Module]:
        """The model as a user would get it: averaged, and in evaluation mode."""
        with self.average.applied() if self.average else contextlib.nullcontext():
            yield self.model.eval()
        training_mode(self.model, self.config.freeze)

    def state(self) -> dict[str, Tensor]:
        parts = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizers.state(),
            "average": self.average.tensors if self.average else {},
            "loss": {"scale": self.loss_scale, "calm_steps": self.calm_steps}
            if self.scaled
            else {},
        }
        return {f"{part}/{name}": t for part, own in parts.items() for name, t in own.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict(part_of(state, "model"))
        self.optimizers.restore(part_of(state, "optimizer"))
        if self.average:
            for name, tensor in self.average.tensors.items():
                tensor.copy_(state[f"average/{name}"])
        if self.scaled and "loss/scale" in state:
            self.loss_scale.copy_(state["loss/scale"])
            self.calm_steps.copy_(state["loss/calm_steps"])


def part_of(state: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = part + "/"
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
