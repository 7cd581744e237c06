"""Gathering what a run folder holds, and filling the template with it."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from trainloom.engine.config import settings
from trainloom.engine.report import charts, samples
from trainloom.engine.report.history import History, scores_in
from trainloom.engine.report.remarks import remarks
from trainloom.engine.reporter import format_metrics
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files

LISTED = 50  # skipped examples, and outliers
MOST_RUNS = 8  # as many as the template has colours
SIGNATURE = b'<meta name="generator" content="Trainloom">'
_TITLES = {
    "lr": "learning rate",
    "grad_norm": "gradient norm",
    "data_seconds": "seconds a step waits for data",
}


class RunReport:
    """One run, as the page tells it."""

    def __init__(self, run: Run, history: History | None = None) -> None:
        if not (stored := run.stored_settings()):
            problem = "is not a run" if run.folder.exists() else "does not exist"
            raise TrainloomError(f"{run.folder} {problem}. Give a folder that `train` has made.")
        about = files.read_record(run.summary) if run.summary.exists() else {}
        self.history = history = (history or History(run.metrics)).update()
        self.folder = Path(os.path.abspath(run.folder))
        self.name, self.recipe, self.steps = self.folder.name, stored["recipe"], stored["steps"]
        self.settings, self.facts = settings.as_flags(stored), about.get("facts", {})
        self.unit = about.get("unit", "data")
        self.scores = format_metrics(scores_in(history.validation))
        self.remarks = [*remarks(history, about.get("metric", "loss"), about.get("higher", False))]
        self.texts = list(map(samples.marked, history.validation.get("valid/samples", ())))
        self.figures = samples.figures(run.samples_at(history.validation.get("step", history.step)))
        outliers = history.validation.get("valid/outliers", [])
        self.findings = {
            "Skipped examples": _skipped(run.skipped),
            "Outliers in validation": (len(outliers), outliers[:LISTED]),
        }


def write_page(stories: Sequence[RunReport], path: Path) -> None:
    if len(stories) > MOST_RUNS:
        raise TrainloomError(f"A page compares up to {MOST_RUNS} runs. Give fewer.")
    if path.exists() and not _is_report(path):
        raise TrainloomError(f"{path} exists and is not a report. Move it, or give another --out.")
    if len({story.name for story in stories}) < len(stories):
        for story in stories:
            story.name = f"{story.folder.parent.name}/{story.name}"
    flags = _table([story.settings for story in stories])
    page = _template().render(
        runs=stories,
        scores=_table([story.scores for story in stories]),
        differing={flag: row for flag, row in flags.items() if len(set(row)) > 1},
        charts=_charts(stories),
        width=charts.WIDTH,
        height=charts.HEIGHT,
    )
    files.write_bytes(path, page.encode(errors="backslashreplace"))


def _is_report(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return SIGNATURE in file.read(200)
    return False


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    rules = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return rules.from_string(text)


def _table(columns: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    return {key: [own.get(key, "") for own in columns] for key in itertools.chain(*columns)}


def _charts(stories: Sequence[RunReport]) -> list[charts.Chart]:
    every = [story.history.curves for story in stories]
    keys = sorted(set().union(*every))
    terms = [key for key in keys if key.startswith("loss/")]
    titles = {
        "loss": "training loss",
        **{key: f"validation {key[6:]}" for key in keys if key.startswith("valid/")},
        **{key: f"training loss: {key[5:]}" for key in terms if len(terms) > 1},
        "throughput": f"throughput, in {' or '.join(sorted({story.unit for story in stories}))}/s",
        **_TITLES,
    }
    return [
        charts.chart(title, curves, may_be_log="loss" in key or key == "grad_norm")
        for key, title in titles.items()
        if (curves := {run: own[key] for run, own in enumerate(every) if key in own})
    ]


def _skipped(path: Path) -> tuple[int, list[dict[str, Any]]]:
    """How many there are, and the first ones."""
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        first = list(map(json.loads, itertools.islice(file, LISTED)))
        return len(first) + sum(1 for _ in file), first
    return 0, []
