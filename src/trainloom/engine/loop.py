"""The training loop. Every rank runs all of it."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from trainloom.engine import pacing, validation
from trainloom.engine.config.length import planned, with_length_of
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
from trainloom.engine.runs.fork import given_step
from trainloom.engine.runs.metrics_log import MetricsLog, RunningTotals
from trainloom.engine.runs.mirror import Mirror
from trainloom.engine.runs.mirror_restore import Resolve
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import Importer, write_model
from trainloom.engine.runs.writer import CheckpointWriter
from trainloom.engine.start.starter import Job, Starter
from trainloom.engine.start.summary import describe_machine
from trainloom.errors import Stopped, TrainloomError, out_of_memory, suggest
from trainloom.storage import files, watch

MAX_STEPS = 10**15


def train(
    recipe_class: type[Recipe[Any]],
    config: Config,
    run: Run,
    reporter: Reporter,
    stop: Stop,
    importers: Sequence[Importer[Any]] = (),
    resolve: Resolve | None = None,
    started: float | None = None,
) -> None:
    """Start or resume `run`, and train it to its last step.

    Settings depend on the run, which may first come from its mirror. So with `resolve`, `config`
    only names the mirror and the device, and `resolve` gives the settings after the restore.
    A budget counts from `started`, by `pacing.now`.
    """
    start = pacing.now() if started is None else started
    rank_info = RankInfo.from_environment()
    hardware = set_up(config.hardware, rank_info.local_rank)
    timeout = config.hardware.timeout_seconds

    def train_run(config: Config, run: Run, mirror: Mirror) -> None:
        with out_of_memory(_memory_advice(config.batch)), watch.deferring() as unchecked:
            starter = Starter(recipe_class, run, hardware, world, reporter, importers, start)
            job = starter.start(config)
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
        self.config, self.pacer = job.config, job.pacer
        self.step: int = job.state.get("step", 0)  # updates done
        self.best: dict[str, Any] = job.state.get("best", {})  # its `step` and `value`
        totals = RunningTotals(**job.state.get("tally", {}))
        self.metrics_log = MetricsLog(run.metrics, job.loader, totals, reporter)
        self.writer = CheckpointWriter(run, job.learner, mirror.offer)
        self.history = History(run.metrics)
        self.saved_at = time.monotonic()

    @property
    def steps(self) -> int:
        assert self.config.steps
        return self.config.steps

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
            if self.step == self.steps:
                self._write_model()
                self.mirror.offer()
            self.world.report_progress("closing the mirror and the trackers", no_timeout=True)
            self.mirror.finish(self.config.checkpoint.mirror_wait_seconds)
        self.world.any(True)  # a rank that exited now would have rank 0 killed
        if self.step < self.steps:
            raise Stopped(
                f"Stopped and saved at step {self.step:,} of {self.steps:,}. "
                "Run the same command to go on."
            )

    def _write_model(self) -> None:
        self.world.report_progress("writing the model", no_timeout=True)
        step = self._return_to_best() if self.config.validation.keep_best else self.step
        with self.learner.evaluating():
            weights = state.copy_out(self.learner, state.model_entries(self.learner), owners=1)
            assets, tuned = validation.calibrate(
                self.recipe, self.learner, self.job.data.valid, self.reporter
            )
        self.recipe.config = with_length_of(self.recipe.config, self.config)
        facts = {key: self.job.facts[key] for key in (*self.job.data.splits, "model", "hardware")}
        facts["weights"] = f"those of step {step:,} of {self.steps:,}"
        scores = self.history.update().validations.get(step, {}) if self.world.is_main else {}
        self.world.run_on_main(
            lambda: write_model(
                self.run.model, self.recipe, weights, facts, {**scores, **tuned}, assets, step
            )
        )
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
        return step

    def _score_the_start(self, track: Callable[[dict[str, Any]], None]) -> None:
        is_wanted = self.recipe.scores_its_start and self.config.init and len(self.job.data.valid)
        if is_wanted and not self.step:
            scores = self._validate()
            track(self.metrics_log.write({"step": 0}, scores))
            if self.config.validation.keep_best and not self.best and self._is_best(scores):
                self._save(even_if_failing=True)
        elif self._is_at_fork():  # the weights that it got are the ones to beat
            self._is_best(scores := self._validate())
            self.metrics_log.replace_scores(self.step, scores)
        self.metrics_log.restart_clock()

    def _is_at_fork(self) -> bool:
        wants_best = self.config.validation.keep_best and len(self.job.data.valid) and not self.best
        if not (wants_best and self.config.parent):
            return False
        return self.world.run_on_main(lambda: given_step(self.run)) == self.step

    def _take_steps(self, track: Callable[[dict[str, Any]], None]) -> None:
        metrics_log, world, detail = self.metrics_log, self.world, ""
        to_load = range(self.step, MAX_STEPS if self.pacer else self.steps)
        with (
            self.job.loader.stream(to_load, self.learner.hardware) as stream,
            contextlib.ExitStack() as progress,
        ):
            advance = progress.enter_context(self.reporter.task("Training", self.steps, self.step))
            while self.step < self.steps:
                self.run.require_lock()
                self.writer.check()
                world.report_progress(f"loading the batch of step {self.step + 1}")
                load_start = time.perf_counter()
                rank_batch = next(stream)
                data_seconds = time.perf_counter() - load_start
                factor = lr_factor(self.config, self.step)
                metrics_log.add(self.learner.update(rank_batch, factor), data_seconds)
                self.step += 1

                is_last, improved = self.step == self.steps, False
                validating = len(self.job.data.valid) and validation.is_due(self.config, self.step)
                if is_last or validating or self.step % self.config.log.every_steps == 0:
                    line = metrics_log.line(self.step, factor)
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
                stopping, save_due, review_due = world.any(
                    self.stop.requested,
                    self._checkpoint_due(),
                    self.pacer is not None and self.pacer.stepped() and world.is_main,
                )
                if review_due and self._revise_length():
                    progress.close()
                    task = self.reporter.task("Training", self.steps, self.step)
                    advance = progress.enter_context(task)
                if is_last or stopping or improved or save_due:
                    self._save(even_if_failing=is_last or stopping or improved)
                if stopping:
                    return

    def _revise_length(self) -> bool:
        """The decision is stored before any step depends on it."""

        def decide() -> Config | None:
            assert self.pacer
            if not (total := self.pacer.review(self.config, self.step)):
                return None
            self.run.require_lock()
            config = planned(self.config, self.step, total)
            with files.writing(self.run.folder):
                self.run.store_settings(config, self.pacer.deadline)
            return config

        if decided := self.world.run_on_main(decide):
            self.config = with_length_of(self.config, decided)
        return bool(decided)

    def _validate(self) -> Scores:
        folder, start = self.run.samples_at(self.step), pacing.now()
        with self.learner.evaluating():
            scores = validation.validate(self.recipe, self.learner, self.job.data.valid, folder)
        if self.pacer:
            self.pacer.validated(pacing.now() - start)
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
        record = {"step": self.step, "best": self.best, "tally": tally, "machine": machine}
        self.writer.save(record | ({"seconds": self.pacer.seconds} if self.pacer else {}))
        self.saved_at = time.monotonic()
