"""Gathering what a run folder holds, and filling the template with it."""

import contextlib
import functools
import itertools
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import jinja2
import msgspec

from trainloom.engine.config import settings
from trainloom.engine.report import charts, samples
from trainloom.engine.report.history import Finding, History, scores_in
from trainloom.engine.report.remarks import remarks
from trainloom.engine.report.verdict import Summary, Verdict
from trainloom.engine.reporter import format_beside
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files

MAX_LISTED = 50  # skipped examples, and outliers
MAX_RUNS = 8  # as many as the template has colours
SIGNATURE = b'<meta name="generator" content="Trainloom">'
_TITLES = {
    "lr": "learning rate",
    "grad_norm": "gradient norm",
    "data_seconds": "seconds a step waits for data",
}


class RunReport:
    """The data that the page shows for one run."""

    def __init__(self, run: Run, history: History | None = None) -> None:
        if not (stored := run.stored_settings()):
            problem = "is not a run" if run.folder.exists() else "does not exist"
            raise TrainloomError(f"{run.folder} {problem}. Give a folder that `train` has made.")
        record = files.read_record(run.summary, Summary) if run.summary.exists() else {}
        summary = cast(Summary, record)
        self.history = history = (history or History(run.metrics)).update()
        self.folder = Path(os.path.abspath(run.folder))
        self.name, self.recipe, self.steps = self.folder.name, stored["recipe"], stored["steps"]
        self.settings, self.facts = settings.as_flags(stored), summary.get("facts", {})
        self.unit = summary.get("unit", "data")
        skipped = _skipped(run.skipped)
        self.verdict = verdict = Verdict(run, stored, summary, history, skipped[0])
        scores = history.validations.get(verdict.step, {})
        baselines = history.validation.get("valid/baselines", {})
        self.scores = format_beside(scores, baselines | {"untuned": scores_in(history.start)})
        self.remarks = [*remarks(history, verdict.metric, verdict.higher, verdict.start)]
        figures = samples.figures(run.samples_at(verdict.step))
        self.texts = [
            (samples.marked(sample), figures.pop(f"sample{number}", []))
            for number, sample in enumerate(history.samples.get(verdict.step, ()), 1)
        ]
        self.figures = list(figures.values())
        self.validation_digests = b""
        with contextlib.suppress(TrainloomError):
            self.validation_digests = run.stored_digests(["validation"])["validation"].tobytes()
        outliers = history.validation.get("valid/outliers", [])
        self.findings = {
            "Skipped examples": skipped,
            "Outliers in validation": (len(outliers), outliers[:MAX_LISTED]),
        }


def write_page(reports: Sequence[RunReport], path: Path) -> None:
    """Refresh a run's `report.html`. An earlier report there needs no backup."""
    if path.exists() and not _is_report(path):
        raise TrainloomError(f"{path} exists and is not a report. Move it, or give another --out.")
    files.write_bytes(path, render_page(reports))


def render_page(reports: Sequence[RunReport]) -> bytes:
    if len(reports) > MAX_RUNS:
        raise TrainloomError(f"A page compares up to {MAX_RUNS} runs. Give fewer.")
    if len({report.name for report in reports}) < len(reports):
        for report in reports:
            report.name = f"{report.folder.parent.name}/{report.name}"
    flags = _table([report.settings for report in reports])
    try:
        page = _template().render(
            runs=reports,
            best=_best_of(reports),
            is_same_data=len({report.validation_digests for report in reports}) == 1,
            scores=_table([report.scores for report in reports]),
            differing={flag: row for flag, row in flags.items() if len(set(row)) > 1},
            charts=_charts(reports),
            width=charts.WIDTH,
            height=charts.HEIGHT,
        )
    except RecursionError:
        folders = abridge(str(report.folder) for report in reports)
        raise files.CorruptFile(
            f"A file of {folders} is nested too deeply. Copy it again, unedited."
        ) from None
    return page.encode(errors="backslashreplace")


def _best_of(reports: Sequence[RunReport]) -> RunReport | None:
    """The one with the best score, if they share a metric and it is not a tie."""
    verdicts = [report.verdict for report in reports]
    errors = [math.inf if x.score is None else x.error(x.score) for x in verdicts]
    kinds = {(report.recipe, report.verdict.metric) for report in reports}
    is_error_rate = len({x.metric for x in verdicts}) == 1 and "loss" not in verdicts[0].metric
    if len(reports) < 2 or not (len(kinds) == 1 or is_error_rate) or errors.count(min(errors)) > 1:
        return None
    return reports[errors.index(min(errors))]


def _is_report(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return SIGNATURE in file.read(200)
    return False


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(text)


def _table(columns: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    return {key: [column.get(key, "") for column in columns] for key in itertools.chain(*columns)}


def _charts(reports: Sequence[RunReport]) -> list[charts.Chart]:
    all_curves = [report.history.curves for report in reports]
    keys = sorted(set().union(*all_curves))
    terms = [key for key in keys if key.startswith("loss/")]
    units = {report.unit for report in reports}
    rates = ["× real time" if unit == "seconds" else f"in {unit}/s" for unit in units]
    titles = {
        "loss": "training loss",
        **{key: f"validation {key[6:]}" for key in keys if key.startswith("valid/")},
        **{key: f"training loss: {key[5:]}" for key in terms if len(terms) > 1},
        "throughput": f"throughput, {' or '.join(sorted(rates))}",
        **_TITLES,
    }
    return [
        charts.chart(title, curves, may_be_log="loss" in key or key == "grad_norm")
        for key, title in titles.items()
        if (
            curves := {
                run: run_curves[key]
                for run, run_curves in enumerate(all_curves)
                if key in run_curves
            }
        )
    ]


def _skipped(path: Path) -> tuple[int, list[Finding]]:
    """The number of skipped examples, and the first few."""
    with (
        contextlib.suppress(FileNotFoundError, ValueError, RecursionError),
        path.open("rb") as file,
    ):
        first = msgspec.convert(
            [*map(json.loads, itertools.islice(file, MAX_LISTED))], list[Finding]
        )
        return len(first) + sum(1 for _ in file), first
    return 0, []
