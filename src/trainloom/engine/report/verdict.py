"""A run's conclusion in plain words, for the top of its report and the end of `train`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from trainloom.engine.config.schema import parse_seconds
from trainloom.engine.next_commands import (
    as_long_again,
    fork_command,
    train_command,
    usage_command,
)
from trainloom.engine.report.history import History, scores_in
from trainloom.engine.report.remarks import overfits_after
from trainloom.engine.reporter import format_metrics
from trainloom.engine.runs.fork import given_step
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import finished_record
from trainloom.errors import pluralize

MIN_GAIN = 0.02  # over the last third of the validations, as a share of the error
MANY_FLAGGED = 0.05  # of the examples
NEARLY_PERFECT = 0.005  # an error rate
PRETRAINED_BUDGET = "30m"  # at least
FEW_VALIDATED = 30  # examples
Trend = Literal["improving", "level", "overfit", "unknown"]


class Summary(TypedDict, total=False):
    """A run's `summary.json`. One of an earlier version has only the first four."""

    facts: dict[str, Any]
    unit: str
    metric: str
    higher: bool
    examples: int
    validated: int
    usage: str
    better_start: list[str]


@dataclass(frozen=True)
class Advice:
    text: str
    command: str = ""


class Verdict:
    def __init__(
        self,
        run: Run,
        stored: Mapping[str, Any],
        summary: Summary,
        history: History,
        num_skipped: int,
    ) -> None:
        self._run, self._stored, self._summary, self._history = run, stored, summary, history
        self._num_skipped = num_skipped
        self.metric, self.higher = summary.get("metric", "loss"), summary.get("higher", False)
        # A fork's earlier lines are its parent's, perhaps on other validation data.
        self.start = given_step(run) or 0
        self._scores = {
            step: scores[self.metric]
            for step, scores in history.validations.items()
            if step >= self.start and self.metric in scores
        }
        self._model = finished_record(run, stored["steps"])
        self.step: int = history.validation.get("step", history.step)  # whose scores are shown
        if self._model:
            self.step = self._model.get("kept_step", stored["steps"])
        self.score: float | None = self._model.get("score")
        if self.score is None or not math.isfinite(self.score):
            self.score = self._scores.get(self.step)
        self.baselines = self._baselines()
        self.trend = self._trend()
        self.advice = self._advice()

    @property
    def usage(self) -> str:
        """A command that uses the model."""
        usage = self._summary.get("usage", "trainloom eval MODEL DATA")
        return usage_command(self._run.folder, self._stored["recipe"], usage)

    @property
    def going_on(self) -> str:
        """A command that trains the model for as long again."""
        stored, kept_step = self._stored, self._model.get("kept_step")
        return fork_command(self._run.folder, stored, as_long_again(stored), kept_step)

    @property
    def sentences(self) -> list[str]:
        """The score, whether it was still improving, and which weights are the model."""
        return list(filter(None, [self._result(), self._reading(), self._progress(), self._kept()]))

    def shown(self, score: float) -> str:
        return format_metrics({self.metric: score})[self.metric]

    def error(self, score: float) -> float:
        return 1 - score if self.higher else score

    def _baselines(self) -> dict[str, float]:
        given = self._history.validation.get("valid/baselines", {})
        given = given | {"untuned": {} if self.start else scores_in(self._history.start)}
        baselines = {name: x[self.metric] for name, x in given.items() if self.metric in x}
        first = min(self._scores, default=self.step)
        if first == self.start > 0:
            baselines["when it was forked"] = self._scores[first]
        elif not baselines and first < self.step:
            baselines[f"at step {first:,}"] = self._scores[first]
        return baselines

    def _trend(self) -> Trend:
        errors = [self.error(score) for score in self._scores.values()]
        if len(errors) < 3:
            return "unknown"
        if overfits_after(self._history.curves, self.metric, self.higher, self.start):
            return "overfit"
        earlier = min(errors[: -max(len(errors) // 3, 1)])
        return "improving" if errors[-1] < earlier - MIN_GAIN * abs(earlier) else "level"

    def _result(self) -> str:
        if self.score is None:
            return "There is no validation score" + ("." if self._model else " yet.")
        beside = ", ".join(f"{name}: {self.shown(x)}" for name, x in self.baselines.items())
        text = f"Validation {self.metric} is {self.shown(self.score)}"
        return text + (f" ({beside})." if beside else ".")

    def _reading(self) -> str:
        if self.score is None:
            return ""
        text = f"{'Higher' if self.higher else 'Lower'} is better."
        if (count := self._summary.get("validated", FEW_VALIDATED)) < FEW_VALIDATED:
            text += f" With {pluralize(count, 'example')} to score, that is a rough figure."
        return text

    def _progress(self) -> str:
        return {
            "improving": "It was still improving" + (" at the end." if self._model else "."),
            "level": "It had levelled off.",
            "overfit": "It had begun to overfit.",
            "unknown": "There were too few validations to show a trend." if self._scores else "",
        }[self.trend]

    def _kept(self) -> str:
        steps = self._stored["steps"]
        if not self._model:
            return f"The run is unfinished, at step {self._history.step:,} of {steps:,}."
        if self._model.get("round"):
            return f"The model is that of round {self._model['round']}, which scored best."
        if self.step != steps:
            which = f"{self.step:,} of {steps:,}" if self.step else "0, the untuned one"
            return f"The model is that of step {which}, which scored best."
        best = min(reversed(self._scores), key=lambda x: self.error(self._scores[x]), default=None)
        last = f"The model is that of the last step, {steps:,}"
        if best in (None, steps):
            return f"{last}, which scored best." if best else f"{last}."
        return f"{last}. Step {best:,} scored better, at {self.shown(self._scores[best])}."

    def _advice(self) -> Advice:
        """The one thing that is most likely to help."""
        run, stored, summary = self._run, self._stored, self._summary
        if not self._model:
            return Advice("More time: run the same command again to finish it.")
        if self.score is None:
            return Advice("Validation data, to see how good the model is: give --valid.")
        outliers = len(self._history.validation.get("valid/outliers", ()))
        flagged = self._num_skipped + outliers
        if flagged >= MANY_FLAGGED * (summary.get("examples", math.inf) + self._num_skipped):
            return Advice(f"Fixing the {pluralize(flagged, 'example')} that the report lists.")
        if self.error(self.score) <= NEARLY_PERFECT and self.shown(self.score).endswith("%"):
            return Advice("Harder validation data, since the model makes few errors on this.")
        if start := summary.get("better_start"):
            budget = max(stored.get("budget") or "1s", PRETRAINED_BUDGET, key=parse_seconds)
            command = train_command(run.folder, stored, *start, "--budget", budget)
            return Advice("A pretrained start.", command)
        if self.trend in ("improving", "unknown"):
            return Advice("More time.", self.going_on)
        weights = ", with one more of --weights" if stored.get("weights") else ""
        text = f"More data. Add it to your folder, or name it after that in this command{weights}."
        return Advice(text, self.going_on)
