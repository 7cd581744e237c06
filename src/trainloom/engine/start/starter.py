"""Everything between a command and its first update, for a new, resumed or forked run."""

import dataclasses
import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainloom.engine import pacing
from trainloom.engine.config import length, settings
from trainloom.engine.config.schema import Config, parse_seconds
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import Prepared, prepare
from trainloom.engine.data.randomness import Stream, seed_torch
from trainloom.engine.distributed.world import World
from trainloom.engine.hardware import Hardware
from trainloom.engine.learner import Learner
from trainloom.engine.loader import BatchLoader
from trainloom.engine.pacing import Pacer
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint, state
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.engine.runs.fork import Tensors, copy_history, open_parent, with_new_rows
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import Importer, checked_assets, model_step
from trainloom.engine.start import budget, changes
from trainloom.engine.start.initial_weights import load_initial, open_initial
from trainloom.engine.start.probe import with_probed_sizes
from trainloom.engine.start.summary import describe_machine, for_report, summarize
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files

LATE_SECONDS = 15


@dataclass(frozen=True)
class Job:
    config: Config  # the recipe's has only the first plan of a budget
    data: Prepared
    loader: BatchLoader
    learner: Learner
    state: dict[str, Any]  # of the checkpoint that it resumes from; empty at step 0
    facts: dict[str, str]  # the start-up summary
    pacer: Pacer | None  # under --budget


@dataclass(frozen=True)
class Starter:
    recipe_class: type[Recipe[Any]]
    run: Run
    hardware: Hardware
    world: World
    reporter: Reporter
    importers: Sequence[Importer[Any]]
    started: float  # the command's start, by `pacing.now`

    def start(self, config: Config) -> Job | None:
        """None if the run is finished. Nothing is written until every check has passed."""
        run, world, reporter = self.run, self.world, self.reporter
        stored = world.run_on_main(run.stored_settings)
        old = settings.from_stored(type(config), stored, run.record) if stored else None
        if old:
            changes.check_settings(old, config, run)
            if config.steps is None and (config.epochs, config.budget) == (old.epochs, old.budget):
                config = length.with_length_of(config, old)
        raw_data = prepare(self.recipe_class, config, reporter)
        changes.check_ranks_agree(config, raw_data, world)
        if self.recipe_class.num_rounds(config) and not len(raw_data.valid):
            raise TrainloomError(
                "A further round is kept only if validation improves, and there is no validation "
                "data. Give --valid, or a --validation.share above 0."
            )
        if old:
            world.run_on_main(lambda: changes.check_data(raw_data, old, config, run))
            if config.steps == old.steps == world.run_on_main(lambda: model_step(run.model)):
                return None

        origin, assets = world.run_on_main(
            lambda: self._origin(config, raw_data, resuming=bool(old))
        )
        data = raw_data.encoded(self.recipe_class, config, assets, reporter)
        done, parent = origin.state["step"] if origin else 0, None if old else origin
        if parent:
            config = _with_schedule_start(config, parent)
        config, deadline = self._resolve_sizes(
            self.recipe_class(config, assets), config, data, done if parent else 0
        )
        if old:
            changes.check_extension(old, config, done, run)
            if config.budget and config.budget == old.budget:
                deadline = world.run_on_main(run.stored_deadline)
        elif config.steps is not None and config.steps <= done:
            raise TrainloomError(
                f"--from is at step {done:,} already. Give a --budget, or more --steps than that."
            )

        recipe = self.recipe_class(length.as_first_planned(config), assets)
        recipe.warm_up(reporter)
        learner = self._build_learner(recipe, None if origin else config.init, reporter)
        grown = self._grown(parent, learner, recipe) if parent else {}
        record = self._restore(learner, origin, grown) if origin else {}
        loader = self._loader(recipe, data, learner)
        if parent and deadline is not None:
            record["seconds"] = pacing.now() - self.started
        pacer = None
        if deadline is not None and (not origin or "seconds" in record):
            clock_origin = pacing.now() - record["seconds"] if origin else self.started
            pacer = Pacer(deadline, clock_origin, budget.validation_steps(loader, data.valid))
        config = length.with_length_of(recipe.config, config)
        facts = summarize(config, loader, data, learner, done)
        job = Job(config, data, loader, learner, record, facts, pacer)
        reporter.summary(job.facts)
        world.run_on_main(lambda: self._write_run_files(job, raw_data, parent, grown, new=not old))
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
        if differences := changes.data_differences(data, parent):
            self.reporter.note(f"The data differs from the parent's. {'. '.join(differences)}.")
            recipe = self.recipe_class(config, assets)
            assets = checked_assets(dict(recipe.extended_assets(data.train, self.reporter)))
        self.recipe_class(config, assets).check_fork(data.train)
        return parent_checkpoint, assets

    def _resolve_sizes(
        self, recipe: Recipe[Any], config: Config, data: Prepared, forked_at: int
    ) -> tuple[Config, float | None]:
        """Fill in the micro-batch and the steps, by trials on a throwaway model where needed.

        Also returns the deadline, if the steps come from a budget.
        """
        batch, deadline = config.batch, None
        probe = self.hardware.can_probe and not (batch.micro_size or batch.micro_length)
        if config.steps is None and config.epochs is not None:
            steps = config.epochs * _plan(config, data).steps_per_epoch
            config = dataclasses.replace(config, steps=max(math.ceil(round(steps, 6)), 1))
        if config.steps is not None and not probe:
            return config, None

        trial_learner = self._build_learner(recipe, config.init, Reporter())
        if probe:
            trial = self._loader(recipe, data, trial_learner)
            config = with_probed_sizes(config, trial_learner, trial, data.valid)
        if config.steps is None:
            self.reporter.note(f"Timing a few steps to see how many fit in {config.budget}.")
            trial = self._loader(self.recipe_class(config, recipe.assets), data, trial_learner)
            per_step = budget.seconds_per_step(trial_learner, trial)
            per_validation = per_step * budget.validation_steps(trial, data.valid)
            ending = recipe.calibration_seconds(data.valid)
            config, deadline = self.world.run_on_main(
                lambda: self._first_plan(config, forked_at, per_step, per_validation, ending)
            )
        del trial_learner
        gc.collect()  # its hooks form cycles, and the real model needs the memory
        self.world.report_progress("starting", no_timeout=True)
        return config, deadline

    def _first_plan(
        self, config: Config, step: int, per_step: float, per_validation: float, ending: float
    ) -> tuple[Config, float]:
        assert config.budget
        spent = pacing.now() - self.started
        deadline = budget.deadline(
            config.budget, spent, ending, self.recipe_class.num_rounds(config)
        )
        if (late := deadline - parse_seconds(config.budget)) > LATE_SECONDS:
            self.reporter.warn(
                f"Preparing took {spent:,.0f} s, so the run will end {late:,.0f} s late. "
                "`trainloom prepare` does that ahead of time."
            )
        fit = pacing.steps_within(config, step, deadline - spent, per_step, per_validation)
        return length.planned(config, step, step + fit), deadline

    def _build_learner(self, recipe: Recipe[Any], init: str | None, reporter: Reporter) -> Learner:
        def build() -> nn.Module:
            model = _fresh_model(recipe)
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

    def _grown(self, parent: Checkpoint, learner: Learner, recipe: Recipe[Any]) -> Tensors:
        if recipe.assets == Run.to_fork(parent.folder).stored_assets():
            return {}
        return with_new_rows(parent.tensors(), learner, lambda: _fresh_model(recipe))

    def _restore(self, learner: Learner, origin: Checkpoint, grown: Tensors) -> dict[str, Any]:
        if unused := state.restore(learner, grown or origin.tensors()):
            self.reporter.warn(f"These settings have no use for the stored {abridge(unused, 3)}.")
        if (saved_on := origin.state["machine"]) != (running_on := describe_machine(learner)):
            self.reporter.note(
                f"The checkpoint was made on {saved_on}, and this is {running_on}. Batches and "
                "schedule stay the same; rounding, dropout and batch statistics may differ."
            )
        if origin.folder.parent == self.run.checkpoints:
            return origin.state
        # A fork has not its parent's best checkpoint, its clock or its run of failures.
        return {
            **{key: value for key, value in origin.state.items() if key != "seconds"},
            "best": {},
            "tally": {**origin.state["tally"], "skipped_in_a_row": 0},
        }

    def _write_run_files(
        self, job: Job, raw_data: Prepared, parent: Checkpoint | None, grown: Tensors, new: bool
    ) -> None:
        run, recipe = self.run, job.loader.recipe
        with files.writing(run.folder):
            files.remove_temporaries(run.folder)
            files.remove_temporaries(run.checkpoints)
            if new:
                run.begin(recipe.assets, changes.digests(raw_data), job.data.skipped)
            if parent:
                copy_history(parent, grown, job.state, run)
            files.write_record(run.summary, for_report(recipe, job.data, job.facts))
            run.store_settings(job.config, job.pacer.deadline if job.pacer else None)
            checkpoint.set_aside_after(run.checkpoints, job.state.get("step", 0))
            best = job.state.get("best", {}).get("step")
            checkpoint.prune(run.checkpoints, recipe.config.checkpoint.keep, best)


def _fresh_model(recipe: Recipe[Any]) -> nn.Module:
    seed_torch(torch.device("cpu"), recipe.config.seed, Stream.WEIGHTS)
    return recipe.build_model()


def _with_schedule_start(config: Config, parent: Checkpoint) -> Config:
    """A finished run's learning rate has decayed, so its fork warms up and decays again."""
    run, step = Run.to_fork(parent.folder), parent.state["step"]
    old = settings.from_stored(type(config), run.stored_settings() or {}, run.record)
    is_spent = step == old.steps and old.schedule.anneals and config.schedule.anneals
    if not is_spent or config.schedule.start != old.schedule.start:
        return config
    return dataclasses.replace(config, schedule=dataclasses.replace(config.schedule, start=step))


def _plan(config: Config, data: Prepared) -> Plan:
    return Plan(data.train.lengths, data.train.sources, config.batch, config.seed, config.weights)
