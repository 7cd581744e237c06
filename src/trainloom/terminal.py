"""Results on stdout, and progress on stderr: a bar on a terminal, plain lines anywhere else."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Console

from trainloom.engine.reporter import Advance, Findings, Reporter, Scores, aligned, format_beside
from trainloom.errors import ExitReason, printable
from trainloom.storage.files import to_json

LINE_SECONDS = 10  # between plain progress lines
OUTLIERS_SHOWN = 5


def print_result(as_json: bool, record: Mapping[str, Any], text: str) -> None:
    print(to_json(record) if as_json else printable(text), flush=True)


def print_findings(as_json: bool, findings: Findings) -> None:
    lists = ("\n  ".join([title, *lines]) for title, lines in findings.lists.items())
    print_result(as_json, findings.record, "\n\n".join([aligned(findings.facts), *lists]))


class Terminal(Reporter):
    def __init__(
        self, report_exit: Callable[[ExitReason], None] | None = None, quiet: bool = False
    ) -> None:
        """`report_exit` prints the reason for an abrupt exit. If `quiet`, only warnings show."""
        self._report_exit, self._quiet = report_exit, quiet
        self.console = Console(
            stderr=True,
            markup=False,
            emoji=False,
            highlight=False,
            soft_wrap=True,
            force_jupyter=False,
        )
        self._reported: set[str] = set()

    def note(self, text: str) -> None:
        if not self._quiet:
            self.console.print(printable(text))

    def warn(self, text: str) -> None:
        self.console.print(f"warning: {printable(text)}", style="yellow")

    def ending(self, reason: ExitReason) -> None:
        if self._report_exit:
            self._report_exit(reason)
        else:
            self.warn(str(reason))

    def summary(self, facts: Mapping[str, str]) -> None:
        self.note(aligned(facts))

    def scores(self, title: str, scores: Scores) -> None:
        if self._quiet:
            return self.outliers(scores)
        figures = ", ".join(
            f"{name} {v}" for name, v in format_beside(scores.metrics, scores.baselines).items()
        )
        self.console.print(f"{title}: {figures}", style="bold")
        for sample in scores.samples:
            self.console.print(
                printable(aligned({f"  {k}": v for k, v in sample.items()})), style="dim"
            )
        return self.outliers(scores)

    def outliers(self, scores: Scores) -> None:
        """Warn about the outliers that have not been reported before."""
        new = [outlier for outlier in scores.outliers if outlier["where"] not in self._reported]
        self._reported.update(outlier["where"] for outlier in new)
        for outlier in new[:OUTLIERS_SHOWN]:
            self.warn(f"{outlier['where']}: {outlier['why']}")
        if len(new) > OUTLIERS_SHOWN:
            total = len(scores.outliers)
            self.warn(f"{total:,} outliers in all. metrics.jsonl and `eval --json` list them.")

    @contextlib.contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        if self._quiet or not (sys.stderr.isatty() and self.console.is_interactive):
            yield self._plain_progress(label, total, done)
            return
        from rich import progress  # slow to import, and only a terminal shows it

        columns = (
            progress.TextColumn(label),
            progress.BarColumn(bar_width=None),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
        )
        with progress.Progress(
            *columns,
            console=self.console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task("", total=total, completed=done)
            yield lambda done, detail: bar.update(task, completed=done, description=detail)

    def _plain_progress(self, label: str, total: int, first: int) -> Advance:
        start = printed = time.monotonic()

        def advance(done: int, detail: str) -> None:
            nonlocal printed
            now = time.monotonic()
            if now - printed >= LINE_SECONDS or (done == total and detail):
                printed, seconds = now, round((now - start) * (total - done) / (done - first))
                parts = (
                    f"{done:,}/{total:,}",
                    detail,
                    f"{datetime.timedelta(seconds=seconds)} left",
                )
                self.note(f"{label} {', '.join(filter(None, parts))}")

        return advance
