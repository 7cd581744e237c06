"""The training loop. Every rank runs all of it."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from trainloom.engine.config.schema import BatchConfig, Config
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.distributed.world import World, process_group
from trainloom.engine.hardware import set_up
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.recipe import Recipe
from trainloom.engine.report.history import History
from trainloom.engine.report.page import RunReport, write_page
from trainloom.engine.report.trackers import tracking
from trainloom.engine.reporter import Reporter, Scores, format_throughput
from trainloom.engine.rounds import train_rounds
from trainloom.engine.runs import state
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.engine.runs.metrics_log import MetricsLog, RunningTotals
from trainloom.engine.runs.mirror import Mirror
from trainloom.engine.runs.mirror_restore import Resolve
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import Importer, write_model
from trainloom.engine.runs.writer import CheckpointWriter
from trainloom.engine.start.starter import Job, Starter
from trainloom.engine.start.summary import describe_machine
from trainloom.engine.validation import calibrate, validate, validation_interval
from trainloom.errors import Stopped, TrainloomError, out_of_memory, suggest
from trainloom.storage import files, watch


def train(
    recipe_class: type[Recipe[Any]],
    config: Config,
    run: Run,
    reporter: Reporter,
    stop: Stop,
    importers: Sequence[Importer[Any]] = (),
    resolve: Resolve | None = None,
) -> None:
    """Start or resume `run`, and train it to its last step.

    Settings depend on the run, which may first come from its mirror. So with `resolve`, `config`
    only names the mirror and the device, and `resolve` gives the settings after the restore.
    """
    rank_info = RankInfo.from_environment()
    hardware = set_up(config.hardware, rank_info.local_rank)
    timeout = config.hardware.timeout_seconds

    def train_run(config: Config, run: Run, mirror: Mirror) -> None:
        with out_of_memory(_memory_advice(config.batch)), watch.deferring() as unchecked:
            job = Starter(recipe_class, run, hardware, world, reporter, importers).start(config)
        if world.is_main:
            watch.check_in_background(unchecked, reporter.warn)
        mirror.start()
        if job is None:
            reporter.note(f"{run.folder} is finished already.")
            mirror.finish(config.checkpoint.mirror_wait_seconds)
            return
        with stop.deferred(), out_of_memory(_memory_advice(job.loader.plan.config)):
            _Loop(job, run, mirror, reporter, stop).run_to_end()

    def train_round(config: Config, run: Run) -> None:
        with _opened(config, run, world, reporter, lambda _: config) as mirror:
            train_run(config, run, mirror)

    with process_group(rank_info, hardware.device, timeout, reporter) as world:
        reporter = reporter if world.is_main else Reporter()
        with _opened(config, run, world, reporter, resolve or (lambda _: config)) as mirror:
            if resolve:
                if world.run_on_main(run.record.exists):
                    run.await_record(timeout)
                config = resolve(run)
                hardware = set_up(config.hardware, rank_info.local_rank)
            train_run(config, run, mirror)
            train_rounds(recipe_class, config, run, world, reporter, train_round)


@contextlib.contextmanager
def _opened(
    config: Config, run: Run, world: World, reporter: Reporter, resolve: Resolve
) -> Iterator[Mirror]:
    """Rank 0 locks the run, and restores it from its mirror."""
    with (
        run.locked() if world.is_main else contextlib.nullcontext(),
        Mirror(config if world.is_main else Config(), run, reporter) as mirror,
    ):
        mirror.restore(resolve)
        yield mirror


def _memory_advice(batch: BatchConfig) -> str:
    if batch.micro_length:
        lower = f"a --batch.micro-length below {batch.micro_length:g}"
    else:
        lower = "a --batch.micro-size " + (
            f"below {batch.micro_size}" if batch.micro_size else "of 4"
        )
    return (
        f"Run the same command with {lower}: it goes on from the last checkpoint with the same "
        "batches. If one example is too much, add --hardware.recompute or --hardware.shard."
    )


class _Loop:
    def __init__(self, job: Job, run: Run, mirror: Mirror, reporter: Reporter, stop: Stop) -> None:
        self.job, self.run, self.reporter, self.stop = job, run, reporter, stop
        self.mirror = mirror
        self.recipe, self.learner, self.world = job.loader.recipe, job.learner, job.learner.world
        self.config = self.recipe.config
        self.step: int = job.state.get("step", 0)  # updates done
        self.best: dict[str, Any] = job.state.get("best", {})  # its `step` and `value`
        totals = RunningTotals(**job.state.get("tally", {}))
        self.metrics_log = MetricsLog(run.metrics, job.loader, totals, reporter)
        self.writer = CheckpointWriter(run, job.learner, mirror.offer)
        self.history = History(run.metrics)
        self.saved_at = time.monotonic()

    def run_to_end(self) -> None:
        self.metrics_log.rewind(self.step or -1)
        tracked = self.config if self.world.is_main else Config()
        with tracking(tracked, self.run, self.step, self.reporter) as track:
            try:
                self._score_the_start(track)
                self._take_steps(track)
            except (TrainloomError, KeyboardInterrupt):
                with contextlib.suppress(TrainloomError):
                    self.writer.wait()  # the checkpoint in flight is a good one
                raise
            finally:
                self._write_report()
            self.writer.wait()
            if self.step == self.config.steps:
                self._write_model()
                self.mirror.offer()
            self.world.report_progress("closing the mirror and the trackers", no_timeout=True)
            self.mirror.finish(self.config.checkpoint.mirror_wait_seconds)
        self.world.any(True)  # a rank that exited now would have rank 0 killed
        if self.step < self.config.steps:
            raise Stopped(
                f"Stopped and saved at step {self.step:,} of {self.config.steps:,}. "
                "Run the same command to go on."
            )

    def _write_model(self) -> None:
        self.world.report_progress("writing the model", no_timeout=True)
        step = self._return_to_best() if self.config.validation.keep_best else self.step
        with self.learner.evaluating():
            weights = state.copy_out(self.learner, state.model_entries(self.learner), owners=1)
            assets, tuned = calibrate(self.recipe, self.learner, self.job.data.valid, self.reporter)
        facts = {key: self.job.facts[key] for key in (*self.job.data.splits, "model", "hardware")}
        scores = self.history.update().validations.get(step, {}) if self.world.is_main else {}
        self.world.run_on_main(
            lambda: write_model(
                self.run.model, self.recipe, weights, facts, {**scores, **tuned}, assets, step
            )
        )
        if step != self.step:
            self._write_report()

    def _return_to_best(self) -> int:
        """Load the best checkpoint. Returns the step that the learner is then at."""
        if (step := self.best.get("step", self.step)) == self.step:
            return self.step

        def open_best() -> Checkpoint | None:
            try:
                return Checkpoint.open(files.at_step(self.run.checkpoints, step))
            except TrainloomError as error:
                self.reporter.warn(f"The model is the last checkpoint, and not the best. {error}")
                return None

        if not (best := self.world.run_on_main(open_best)):
            return self.step
        state.restore(self.learner, best.tensors())
        which = f"that of step {step:,}" if step else "the untuned one"
        self.reporter.note(f"The model is {which}, with the best validation {self.recipe.metric}.")
        return step

    def _score_the_start(self, track: Callable[[dict[str, Any]], None]) -> None:
        is_wanted = self.recipe.scores_its_start and self.config.init and len(self.job.data.valid)
        if is_wanted and not self.step:
            scores = self._validate()
            track(self.metrics_log.write({"step": 0}, scores))
            if self.config.validation.keep_best and not self.best and self._is_best(scores):
                self._save(even_if_failing=True)
            self.metrics_log.restart_clock()

    def _take_steps(self, track: Callable[[dict[str, Any]], None]) -> None:
        config, metrics_log, world = self.config, self.metrics_log, self.world
        validate_every = validation_interval(config, config.steps)
        detail = ""
        with (
            self.job.loader.stream(range(self.step, config.steps), self.learner.hardware) as stream,
            self.reporter.task("Training", config.steps, self.step) as advance,
        ):
            while self.step < config.steps:
                self.run.require_lock()
                self.writer.check()
                world.report_progress(f"loading the batch of step {self.step + 1}")
                load_start = time.perf_counter()
                rank_batch = next(stream)
                data_seconds = time.perf_counter() - load_start
                result = self.learner.update(rank_batch, lr_factor(config, self.step))
                metrics_log.add(result, data_seconds)
                self.step += 1

                is_last, improved = self.step == config.steps, False
                validating = len(self.job.data.valid) > 0 and (
                    is_last or self.step % validate_every == 0
                )
                if is_last or validating or self.step % config.log.every_steps == 0:
                    line = metrics_log.line(self.step)
                    speed = format_throughput(line["throughput"], self.recipe.unit)
                    detail = f"loss {line['loss']:.3f}, {speed}"
                    scores = self._validate() if validating else None
                    improved = scores is not None and self._is_best(scores)
                    track(metrics_log.write(line, scores))
                    if validating and not is_last:
                        self._write_report()
                    metrics_log.restart_clock()
                advance(self.step, detail)

                # A signal or a clock reaches one rank, and all must act at the same step.
                stopping, save_due = world.any(self.stop.requested, self._checkpoint_due())
                if is_last or stopping or improved or save_due:
                    self._save(even_if_failing=is_last or stopping or improved)
                if stopping:
                    return

    def _validate(self) -> Scores:
        folder = self.run.samples_at(self.step)
        with self.learner.evaluating():
            scores = validate(self.recipe, self.learner, self.job.data.valid, folder)
        self.reporter.scores(f"Validation at step {self.step:,}", scores)
        return scores

    def _write_report(self) -> None:
        if self.world.is_main and not self.run.lock_lost():
            try:
                write_page([RunReport(self.run, self.history)], self.run.report)
            except Exception as error:  # a broken report must not end the run
                self.reporter.warn(f"The report is not up to date. {error}")

    def _is_best(self, scores: Scores) -> bool:
        if (value := scores.metrics.get(self.recipe.metric)) is None:
            raise TrainloomError(
                f"The recipe's `metric` is {self.recipe.metric}, which its `score` does not give. "
                f"{suggest(self.recipe.metric, scores.metrics)}"
            )
        sign = -1 if self.recipe.higher_is_better else 1
        # Of two equal scores the later wins, having trained for longer.
        if not math.isfinite(value) or (self.best and sign * value > sign * self.best["value"]):
            return False
        self.best = {"step": self.step, "value": float(value)}
        return True

    def _checkpoint_due(self) -> bool:
        steps, minutes = self.config.checkpoint.every_steps, self.config.checkpoint.every_minutes
        by_steps = steps is not None and self.step % steps == 0
        return by_steps or (minutes is not None and time.monotonic() - self.saved_at > 60 * minutes)

    def _save(self, even_if_failing: bool) -> None:
        self.metrics_log.flush()
        if self.metrics_log.totals.skipped_in_a_row and not even_if_failing:
            return  # a diverging run must not push its last good checkpoint out
        tally = dataclasses.asdict(self.metrics_log.totals)
        machine = describe_machine(self.learner)
        self.writer.save({"step": self.step, "best": self.best, "tally": tally, "machine": machine})
        self.saved_at = time.monotonic()
