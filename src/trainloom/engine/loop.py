"""The training loop."""

import dataclasses
import math
import time
from typing import Any

from trainloom.engine import checkpoint, files
from trainloom.engine.config import Config
from trainloom.engine.journal import Journal, Tally
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter, Scores
from trainloom.engine.run import Run
from trainloom.engine.saved import write_model
from trainloom.engine.schedules import lr_factor
from trainloom.engine.start import Job, start
from trainloom.engine.stop import Stop
from trainloom.engine.validation import evaluate, validation_interval
from trainloom.errors import Stopped


def train(
    kind: type[Recipe[Any]], config: Config, run: Run, reporter: Reporter, stop: Stop
) -> None:
    """Bring `run` to its end from wherever it stands."""
    with run.locked():
        job = start(kind, config, run, reporter)
        if job is None:
            reporter.note(f"{run.folder} is finished already.")
            return
        with stop.deferred():
            _Loop(job, run, reporter, stop).run_to_end()


class _Loop:
    def __init__(self, job: Job, run: Run, reporter: Reporter, stop: Stop) -> None:
        self.job, self.run, self.reporter, self.stop = job, run, reporter, stop
        self.config = job.recipe.config
        self.step: int = job.state.get("step", 0)  # updates done
        self.best: dict[str, Any] = job.state.get("best", {})  # its `step` and `value`
        self.journal = Journal(
            run.metrics, job.steps, Tally(**job.state.get("tally", {})), reporter
        )
        self.saved_at = time.monotonic()

    def run_to_end(self) -> None:
        job, config, journal = self.job, self.config, self.journal
        validate_every = validation_interval(config, config.steps)
        journal.rewind(self.step)
        self._prune()  # a kill may have come between saving and pruning

        stream = job.steps.stream(range(self.step, config.steps), job.learner.hardware)
        with self.reporter.task("Training", config.steps, self.step) as advance:
            while self.step < config.steps:
                asked = time.perf_counter()
                work = next(stream)
                waited = time.perf_counter() - asked
                journal.add(job.learner.update(work, lr_factor(config, self.step)), waited)
                self.step += 1

                last, stopping, improved = self.step == config.steps, self.stop.requested, False
                validating = len(job.data.valid) > 0 and (last or self.step % validate_every == 0)
                if last or validating or self.step % config.log.every_steps == 0:
                    line = journal.line(self.step)
                    pace = f"{line['throughput']:,.0f} {job.recipe.unit}/s"
                    advance(self.step, f"loss {line['loss']:.3f}, {pace}")
                    scores = self._validate() if validating else None
                    improved = scores is not None and self._is_best(scores)
                    journal.write(line, scores)

                if last or stopping or improved or self._checkpoint_due():
                    self._save(even_if_failing=last or stopping or improved)
                if stopping and not last:
                    raise Stopped(
                        f"Stopped and saved at step {self.step:,} of {config.steps:,}. "
                        "Run the same command to go on."
                    )

        with job.learner.evaluating() as model:
            write_model(self.run.model, job.recipe, model.state_dict())

    def _validate(self) -> Scores:
        job = self.job
        with job.learner.evaluating() as model:
            scores = evaluate(job.recipe, model, job.data.valid, job.learner.hardware)
        self.reporter.scores(f"Validation at step {self.step:,}", scores)
        return scores

    def _is_best(self, scores: Scores) -> bool:
        value = scores.metrics[self.job.recipe.metric]
        sign = -1 if self.job.recipe.higher_is_better else 1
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
        self.journal.settle()
        if self.journal.tally.skipped_in_a_row and not even_if_failing:
            return  # a diverging run must not push its last good checkpoint out
        with files.writing(self.run.metrics):
            files.sync(self.run.metrics)
        tally = dataclasses.asdict(self.journal.tally)
        state = {"step": self.step, "best": self.best, "tally": tally}
        checkpoint.save(self.run.checkpoints, state, self.job.learner.state())
        self._prune()
        self.saved_at = time.monotonic()

    def _prune(self) -> None:
        checkpoint.prune(self.run.checkpoints, self.config.checkpoint.keep, self.best.get("step"))
