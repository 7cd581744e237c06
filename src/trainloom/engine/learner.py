"""One update: forward and backward over the micro-batches, then clipping and the optimizers."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from trainloom.engine.config.schema import OptimConfig
from trainloom.engine.data.randomness import Stream, seed_torch
from trainloom.engine.distributed.gathered_rows import GatheredRows
from trainloom.engine.distributed.parallel import (
    DataParallel,
    FullySharded,
    blocks_of,
    recompute_blocks,
)
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware
from trainloom.engine.loader import RankBatch
from trainloom.engine.optim.ema import Ema
from trainloom.engine.optim.module_paths import freeze, training_mode
from trainloom.engine.optim.optimizers import Optimizers
from trainloom.engine.recipe import DEFAULT_BLOCK_LISTS, Batch, ContrastiveRecipe, Recipe
from trainloom.errors import TrainloomError, abridge, suggest

INITIAL_LOSS_SCALE = 2.0**14
LOSS_SCALE_GROWTH_INTERVAL = 1000  # finite updates in a row
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


class UpdateResult(NamedTuple):
    """Losses, gradient norm and loss scale of one update, left on the device."""

    step: int
    terms: list[str]
    values: Tensor  # each loss term, then the gradient norm, then the loss scale


class Objective(nn.Module):
    """The recipe's loss and evaluation as a module, since DDP and FSDP2 hook a `forward`."""

    def __init__(self, recipe: Recipe[Any], model: nn.Module) -> None:
        super().__init__()
        self.recipe, self.model = recipe, model

    def forward(self, batch: Batch | slice, evaluate: bool = False) -> Any:
        if isinstance(batch, slice):  # a loss that gives these weights a gradient of zero
            weights = [x for x in self.parameters() if x.requires_grad]
            return 0 * sum(x.sum().float() for x in weights[batch] or weights)
        if evaluate:
            return self.recipe.evaluate(self.model, batch)
        if isinstance(self.recipe, ContrastiveRecipe):
            return self.recipe.represent(self.model, batch)
        return self.recipe.loss(self.model, batch)


class Learner:
    """A model with its optimizers, EMA and loss scale: all that the next update depends on."""

    def __init__(
        self, recipe: Recipe[Any], build: Callable[[], nn.Module], hardware: Hardware, world: World
    ) -> None:
        config, device = recipe.config, hardware.device
        self.config, self.hardware, self.world = config, hardware, world
        sharded = config.hardware.shard and world.size > 1
        self.parallel = parallel = (FullySharded if sharded else DataParallel)(world, device)
        with torch.device("meta") if sharded else contextlib.nullcontext():
            self.model = model = recipe.build_model() if sharded else build()
        self._frozen = list(map(recipe.current_name, recipe.frozen()))
        freeze(model, self._frozen)
        self.objective = Objective(recipe, model)
        blocks = _blocks(recipe, model)
        parallel.to_device(self.objective, blocks, hardware)
        if isinstance(parallel, FullySharded):
            parallel.broadcast_weights(model, build)
        if config.hardware.recompute:
            recompute_blocks(blocks)
        training_mode(model, self._frozen)
        if config.hardware.compile:
            # Identical blocks share one compilation, and a recipe's host-side code stays out of it.
            for module in blocks or [model]:
                module.compile(dynamic=None if module is model else True)
        self._wrapped = parallel.wrap(self.objective)

        # Under DDP the gradients are views of its buckets, from the first backward pass that syncs.
        # Making them so now, and never dropping them, spares accumulation a second set.
        self._keeps_gradients, self._spent = self._wrapped is not self.objective, list[Tensor]()
        # It takes two passes, since DDP warns of one that uses every weight.
        for part in (slice(1), slice(1, None)) if self._keeps_gradients else ():
            self._wrapped(part).backward()

        self._trainable = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self.weights = {name: parallel.local(weight) for name, weight in self._trainable.items()}
        self.optimizers = Optimizers(
            model,
            self.weights,
            _with_current_names(config.optim, recipe),
            recipe.outer_modules,
            parallel,
            hardware.precision,
            recipe.optimizer_group,
        )
        self._counters = [b for n, b in model.named_buffers() if n.endswith("num_batches_tracked")]
        self.statistics = {
            name: buffer
            for name, buffer in model.named_buffers()
            if name.endswith(("running_mean", "running_var"))
        }
        decay = config.optim.ema_decay
        self.average = None if decay is None else Ema(self.weights | self.statistics, decay)
        self.scaled = hardware.precision == "fp16"
        self.loss_scale = torch.tensor(INITIAL_LOSS_SCALE if self.scaled else 1.0).to(device)
        self.calm_steps = torch.zeros((), device=device)  # since the loss scale last changed

    def update(self, rank_batch: RankBatch, lr_factor: float) -> UpdateResult:
        """A non-finite loss or gradient leaves weights, moments and batch statistics unchanged."""
        statistics = list(self.statistics.values())
        old_statistics = torch.cat(statistics) if statistics else None
        losses = self.accumulate(rank_batch)

        self.world.report_progress(f"updating the weights at step {rank_batch.step + 1}", order=2)
        grads = self.take_gradients()
        squared_norm = nn.utils.get_total_norm(grads).square()
        norm = self.parallel.sum_over_shards(squared_norm).sqrt() / self.loss_scale
        finite = (norm + losses.sum()).isfinite()
        factor = 1 / self.loss_scale
        if self.config.optim.clip_norm is not None:
            factor = factor * (self.config.optim.clip_norm / (norm + 1e-6)).clamp(max=1)
        torch._foreach_mul_(grads, torch.where(finite, factor, 0))
        self.optimizers.step(grads, lr_factor, skip=(~finite).float())

        if old_statistics is not None:
            kept = torch.where(finite, torch.cat(statistics), old_statistics)
            if self.world.size > 1:  # so that every rank validates and saves the same model
                dist.broadcast(kept, 0)
            torch._foreach_copy_(statistics, kept.split([len(buffer) for buffer in statistics]))
        if self.average:
            self.average.update(rank_batch.step)
        values = torch.cat([losses, torch.stack([norm, self.loss_scale])])
        if self.scaled:
            self._adjust_loss_scale(finite)
        self.hardware.bound_caches()
        return UpdateResult(rank_batch.step, list(rank_batch.counts), values)

    def accumulate(self, rank_batch: RankBatch) -> Tensor:
        """Leave the gradient of the global batch on the weights, and return its loss terms."""
        if spent := self._spent:
            torch._foreach_zero_(spent)
            self._spent = []
        counts = dict(
            zip(rank_batch.counts, self.world.sum(list(rank_batch.counts.values())), strict=True)
        )
        if isinstance(recipe := self.objective.recipe, ContrastiveRecipe):
            return self._accumulate_contrastive(recipe, rank_batch, counts)
        losses = torch.zeros(len(counts), device=self.hardware.device)
        for number, micro_batch in enumerate(rank_batch.micro_batches, 1):
            with self._syncing_if_last(rank_batch, number):
                sums = self._forward(self._wrapped, rank_batch, number)
                terms = _means(sums, counts, micro_batch.weight)
                self._backward(terms.sum(), rank_batch, number)
            losses += terms.detach()
        if self.world.size > 1:
            dist.all_reduce(losses)
        return losses

    def _accumulate_contrastive(
        self, recipe: ContrastiveRecipe[Any], rank_batch: RankBatch, counts: Mapping[str, float]
    ) -> Tensor:
        """Gradient caching (Gao et al., 2021), in the memory of one micro-batch.

        A first pass gives the representations, and the loss gives their gradient. A second pass,
        with the same dropout, takes that gradient back to the weights.
        """
        numbers = range(1, len(rank_batch.micro_batches) + 1)
        if keeps_graph := len(numbers) == 1:
            outputs = [self._forward(self._wrapped, rank_batch, 1)]
        else:
            with torch.no_grad(), self._preserve_statistics(True):
                outputs = [self._forward(self.objective, rank_batch, n) for n in numbers]
        weights = [micro_batch.weight for micro_batch in rank_batch.micro_batches]
        gathered = GatheredRows(outputs, weights, self.world)
        terms = _means(recipe.contrast(gathered.tensors), counts, 1)
        terms.sum().backward()
        for number in numbers:
            with self._syncing_if_last(rank_batch, number):
                rows = (
                    outputs[0] if keeps_graph else self._forward(self._wrapped, rank_batch, number)
                )
                self._backward(gathered.surrogate_loss(rows, number - 1), rank_batch, number)
        return terms.detach()

    def _syncing_if_last(self, rank_batch: RankBatch, number: int) -> AbstractContextManager[None]:
        if number == len(rank_batch.micro_batches):
            return contextlib.nullcontext()
        return self.parallel.accumulating(self._wrapped)

    def _forward(self, module: nn.Module, rank_batch: RankBatch, number: int) -> dict[str, Tensor]:
        batch, position, _ = rank_batch.micro_batches[number - 1]
        seed_torch(
            self.hardware.device, self.config.seed, Stream.DROPOUT, rank_batch.step, position
        )
        self._report_pass("forward", rank_batch, number)
        with self.hardware.autocast():
            return module(self.hardware.move(batch))

    def _backward(self, loss: Tensor, rank_batch: RankBatch, number: int) -> None:
        self._report_pass("backward", rank_batch, number)
        with self._preserve_statistics(self.config.hardware.recompute):
            # DDP and FSDP2 divide by the number of ranks, and the counts already have.
            (loss * (self.loss_scale * self.world.size)).backward()

    def take_gradients(self) -> list[Tensor]:
        """Pop the local gradients, in the order of `weights`. An unused weight's is zero.

        They are valid until the next `accumulate`.
        """
        grads = []
        for name, weight in self._trainable.items():
            grad, weight.grad = weight.grad, weight.grad if self._keeps_gradients else None
            grads.append(
                torch.zeros_like(self.weights[name]) if grad is None else self.parallel.local(grad)
            )
        self._spent = grads if self._keeps_gradients else []
        return grads

    def _report_pass(self, phase: str, rank_batch: RankBatch, number: int) -> None:
        # Counted from the end, so that ranks with fewer micro-batches still compare.
        order = 2 * (number - len(rank_batch.micro_batches)) + (phase == "backward")
        self.world.report_progress(
            f"computing the {phase} pass of step {rank_batch.step + 1}", order=order
        )

    @contextlib.contextmanager
    def _preserve_statistics(self, enabled: bool) -> Iterator[None]:
        """Restores the batch statistics, so that a recomputed forward pass does not count twice."""
        buffers = [*self.statistics.values(), *self._counters] if enabled else []
        saved = [buffer.clone() for buffer in buffers]
        yield
        if buffers:
            torch._foreach_copy_(buffers, saved)

    def _adjust_loss_scale(self, finite: Tensor) -> None:
        """Halve the scale after an overflow, and double it after a long run without one."""
        self.calm_steps = (self.calm_steps + 1) * finite % LOSS_SCALE_GROWTH_INTERVAL
        change = torch.where(finite, 1.0 + (self.calm_steps == 0), 0.5)
        self.loss_scale = (self.loss_scale * change).clamp(1.0, 2.0**24)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """The model as a user would get it: averaged, not compiled, and in evaluation mode."""
        with contextlib.ExitStack() as stack:
            if self.average:
                stack.enter_context(self.average.applied())
            if self.config.hardware.compile:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            self.model.eval()
            yield
        training_mode(self.model, self._frozen)


def _with_current_names(optim: OptimConfig, recipe: Recipe[Any]) -> OptimConfig:
    rates, decays = (
        {recipe.current_name(path): value for path, value in by_module.items()}
        for by_module in (optim.lr_by_module, optim.weight_decay_by_module)
    )
    return dataclasses.replace(optim, lr_by_module=rates, weight_decay_by_module=decays)


def _blocks(recipe: Recipe[Any], model: nn.Module) -> list[nn.Module]:
    names, recompute = recipe.block_lists, recipe.config.hardware.recompute
    names = [names] if isinstance(names, str) else names
    if tuple(names) != DEFAULT_BLOCK_LISTS:
        for name in names:
            if not blocks_of(model, [name]):
                lists = [
                    path
                    for path, module in model.named_modules()
                    if isinstance(module, _CONTAINERS)
                ]
                raise TrainloomError(
                    f"The recipe's `block_lists` has {name}, which is no module list of its model. "
                    + (suggest(name, lists) if lists else "Leave it out.")
                )
    if not (blocks := blocks_of(model, names)) and recompute:
        raise TrainloomError(
            "--hardware.recompute needs a model with a list named blocks, "
            "or a recipe that names another in `block_lists`."
        )
    return blocks


def _means(sums: Mapping[str, Tensor], counts: Mapping[str, float], weight: int) -> Tensor:
    _require_same_terms(sums, counts)
    return torch.stack([sums[k].float() * (weight / (n or 1)) for k, n in counts.items()])


def _require_same_terms(sums: Mapping[str, Tensor], counts: Mapping[str, float]) -> None:
    if uncounted := [name for name in sums if name not in counts]:
        raise TrainloomError(
            f"The recipe's `loss` returns {abridge(uncounted)}, which its `counts` lacks. "
            "Add a count for each loss term."
        )
    if missing := [name for name in counts if name not in sums]:
        raise TrainloomError(
            f"The recipe's `counts` has {abridge(missing)}, which its `loss` does not return. "
            "Return every term for every batch, as zero where there is nothing to sum."
        )
