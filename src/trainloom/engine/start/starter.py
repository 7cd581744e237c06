"""Everything between a command and its first update, for a new, resumed or forked run."""

import dataclasses
import gc
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import Prepared, prepare
from trainloom.engine.data.randomness import Stream, seed_torch
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint, state
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.engine.runs.fork import copy_history, open_parent
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import Importer, checked_assets, model_step
from trainloom.engine.start import changes
from trainloom.engine.start.budget import steps_within_budget
from trainloom.engine.start.initial_weights import load_initial, open_initial
from trainloom.engine.start.probe import probe_micro_length
from trainloom.engine.start.summary import describe_machine, summarize
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files


@dataclass(frozen=True)
class Job:
    data: Prepared
    loader: BatchLoader
    learner: Learner
    state: dict[str, Any]  # of the checkpoint that it resumes from; empty at step 0
    facts: dict[str, str]  # the start-up summary


@dataclass(frozen=True)
class Starter:
    recipe_class: type[Recipe[Any]]
    run: Run
    hardware: Hardware
    world: World
    reporter: Reporter
    importers: Sequence[Importer[Any]] = ()

    def start(self, config: Config) -> Job | None:
        """None if the run is finished. Nothing is written until every check has passed."""
        run, world, reporter = self.run, self.world, self.reporter
        stored = world.run_on_main(run.stored_settings)
        old = settings.from_stored(type(config), stored, run.record) if stored else None
        if old:
            changes.check_settings(old, config, run)
            if config.steps is None and (config.epochs, config.budget) == (old.epochs, old.budget):
                config = dataclasses.replace(config, steps=old.steps)
        raw_data = prepare(self.recipe_class, config, reporter)
        changes.check_ranks_agree(config, raw_data, world)
        if self.recipe_class.num_rounds(config) and not len(raw_data.valid):
            raise TrainloomError(
                "A further round is kept only if validation improves, and there is no validation "
                "data. Give --valid, or a --validation.share above 0."
            )
        if old:
            world.run_on_main(lambda: changes.check_data(raw_data, config, run))
            if config.steps == old.steps == world.run_on_main(lambda: model_step(run.model)):
                return None

        fitting_start = time.perf_counter()
        origin, assets = world.run_on_main(
            lambda: self._origin(config, raw_data, resuming=bool(old))
        )
        data = raw_data.encoded(self.recipe_class, config, assets, reporter)
        spent_seconds = time.perf_counter() - fitting_start
        done = origin.state["step"] if origin else 0
        config = self._resolve_sizes(
            self.recipe_class(config, assets), data, 0 if old else done, spent_seconds
        )
        if old:
            changes.check_extension(old, config, done, run)
        elif config.steps is not None and config.steps <= done:
            raise TrainloomError(
                f"--from is at step {done:,} already. Give more --steps than that."
            )

        recipe = self.recipe_class(config, assets)
        recipe.warm_up(reporter)
        learner = self._build_learner(recipe, None if origin else config.init, reporter)
        record = self._restore(learner, origin) if origin else {}
        loader = self._loader(recipe, data, learner)
        job = Job(data, loader, learner, record, summarize(loader, data, learner, done))
        reporter.summary(job.facts)
        world.run_on_main(
            lambda: self._write_run_files(job, raw_data, None if old else origin, new=not old)
        )
        if not world.is_main:
            run.await_record(config.hardware.timeout_seconds)
        return job

    def _origin(
        self, config: Config, data: Prepared, resuming: bool
    ) -> tuple[Checkpoint | None, Assets]:
        """The checkpoint to resume from, if any, and the run's assets."""
        run = self.run
        if resuming:
            newest = checkpoint.newest_valid(run.checkpoints, self.reporter)
            if not newest and (run.model.exists() or config.parent):
                raise TrainloomError(
                    f"{run.folder} has no checkpoint to go on from. "
                    f"Give another --out, with --init {run.folder} to keep the weights."
                )
            return newest, run.stored_assets()
        if not config.parent:
            return None, checked_assets(self.recipe_class.fit(config, data.train, self.reporter))
        parent, parent_checkpoint = open_parent(Path(config.parent), self.reporter)
        assets = parent.stored_assets()
        for line in changes.data_differences(data, parent):
            self.reporter.warn(f"The data differs from the parent's, and so will the order: {line}")
        self.recipe_class(config, assets).check_fork(data.train)
        return parent_checkpoint, assets

    def _resolve_sizes(
        self, recipe: Recipe[Any], data: Prepared, forked_at: int, spent_seconds: float
    ) -> Config:
        """Fill in the micro-batch and the steps, by trials on a throwaway model where needed."""
        config, batch = recipe.config, recipe.config.batch
        probe = self.hardware.can_probe and not (batch.micro_size or batch.micro_length)
        if config.steps is None and config.epochs is not None:
            steps = config.epochs * _plan(config, data).steps_per_epoch
            config = dataclasses.replace(config, steps=max(math.ceil(round(steps, 6)), 1))
        if config.steps is not None and not probe:
            return config

        trial_learner = self._build_learner(recipe, config.init, Reporter())
        if probe:
            length = probe_micro_length(trial_learner, self._loader(recipe, data, trial_learner))
            config = dataclasses.replace(
                config, batch=dataclasses.replace(batch, micro_length=length)
            )
        if config.steps is None:
            self.reporter.note(f"Timing a few steps to see how many fit in {config.budget}.")
            trial = self._loader(self.recipe_class(config, recipe.assets), data, trial_learner)
            valid_length = float(data.valid.lengths.sum())
            fit = steps_within_budget(trial_learner, trial, valid_length, spent_seconds)
            config = dataclasses.replace(config, steps=forked_at + fit)
        del trial_learner
        gc.collect()  # its hooks form cycles, and the real model needs the memory
        self.world.report_progress("starting", no_timeout=True)
        return config

    def _build_learner(self, recipe: Recipe[Any], init: str | None, reporter: Reporter) -> Learner:
        def build() -> nn.Module:
            seed_torch(torch.device("cpu"), recipe.config.seed, Stream.WEIGHTS)
            model = recipe.build_model()
            if init:
                saved = open_initial(self.importers, recipe.config, reporter)
                load_initial(model, recipe, saved, reporter)
            return model

        return Learner(recipe, build, self.hardware, self.world)

    def _loader(self, recipe: Recipe[Any], data: Prepared, learner: Learner) -> BatchLoader:
        plan, world = _plan(recipe.config, data), self.world
        return BatchLoader(
            recipe, data.train, plan, world.rank, world.size, learner.parallel.lockstep
        )

    def _restore(self, learner: Learner, origin: Checkpoint) -> dict[str, Any]:
        if unused := state.restore(learner, origin.tensors()):
            self.reporter.warn(f"These settings have no use for the stored {abridge(unused, 3)}.")
        if (saved_on := origin.state["machine"]) != (running_on := describe_machine(learner)):
            self.reporter.note(
                f"The checkpoint was made on {saved_on}, and this is {running_on}. Batches and "
                "schedule stay the same; rounding, dropout and batch statistics may differ."
            )
        if origin.folder.parent == self.run.checkpoints:
            return origin.state
        # A fork has neither its parent's best checkpoint nor its run of failures.
        return {
            **origin.state,
            "best": {},
            "tally": {**origin.state["tally"], "skipped_in_a_row": 0},
        }

    def _write_run_files(
        self, job: Job, raw_data: Prepared, parent: Checkpoint | None, new: bool
    ) -> None:
        run, recipe = self.run, job.loader.recipe
        with files.writing(run.folder):
            files.remove_temporaries(run.folder)
            files.remove_temporaries(run.checkpoints)
            if new:
                run.begin(recipe.assets, changes.digests(raw_data), job.data.skipped)
            if parent:
                copy_history(parent, job.state, run)
            best_by = {"metric": recipe.metric, "higher": recipe.higher_is_better}
            files.write_record(run.summary, {"facts": job.facts, "unit": recipe.unit, **best_by})
            run.store_settings(recipe.config)
            checkpoint.set_aside_after(run.checkpoints, job.state.get("step", 0))
            best = job.state.get("best", {}).get("step")
            checkpoint.prune(run.checkpoints, recipe.config.checkpoint.keep, best)


def _plan(config: Config, data: Prepared) -> Plan:
    return Plan(data.train.lengths, data.train.sources, config.batch, config.seed, config.weights)
