"""How the engine reports progress and results. The base `Reporter` prints nothing."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainloom.errors import ExitReason

Advance = Callable[[int, str], None]  # takes the amount done, and a short status text


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    samples: list[dict[str, str]] = field(default_factory=list)  # a few predictions to look at
    outliers: list[dict[str, str]] = field(default_factory=list)  # each with `where` and `why`
    remarks: list[str] = field(default_factory=list)  # for the top of the report
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)  # metrics, by method

    def __post_init__(self) -> None:
        plain = {k: v.item() if hasattr(v, "item") else v for k, v in self.metrics.items()}
        self.metrics.update(plain)  # JSON takes neither NumPy's numbers nor tensors


@dataclass
class Findings:
    """A report, both for a reader and for `--json`."""

    record: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)  # labelled lines
    lists: dict[str, list[str]] = field(default_factory=dict)  # lines under titles
    files: dict[str, Callable[[], bytes]] = field(default_factory=dict)  # made if asked for

    def add(self, key: str, title: str, rows: Sequence[Any], line: str, limit: int = 10) -> None:
        """`record` gets all rows, dicts or `Skipped`. A reader gets the first few, as `line`."""
        rows = [row if isinstance(row, Mapping) else vars(row) for row in rows]
        self.record[key] = rows
        if rows:
            self.lists[title] = [line.format_map(row) for row in rows[:limit]]
            if len(rows) > limit:
                self.lists[title].append(f"and {len(rows) - limit:,} more, which --json lists")


def format_metrics(metrics: Mapping[str, float]) -> dict[str, str]:
    """Losses and errors are plain numbers. All other metrics are fractions."""
    plain = {name for name in metrics if "loss" in name or name.endswith("_error")}
    return {name: f"{v:.3f}" if name in plain else f"{v:.2%}" for name, v in metrics.items()}


def format_beside(
    metrics: Mapping[str, float], baselines: Mapping[str, Mapping[str, float]]
) -> dict[str, str]:
    """As in "88.00% (TF-IDF: 74.00%, untuned: 85.00%)"."""
    others = {method: format_metrics(scores) for method, scores in baselines.items()}
    shown = format_metrics(metrics)
    for name in shown:
        if beside := [f"{method}: {x[name]}" for method, x in others.items() if name in x]:
            shown[name] += f" ({', '.join(beside)})"
    return shown


def format_throughput(per_second: float, unit: str) -> str:
    if unit != "seconds":
        return f"{per_second:,.0f} {unit}/s"
    digits = 1 if per_second < 1 else 0
    return f"{per_second:,.{digits}f}× real time"


def aligned(facts: Mapping[str, str]) -> str:
    width = max(map(len, facts), default=0)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in facts.items())


class Reporter:
    def note(self, text: str) -> None:
        """An informational message."""

    def warn(self, text: str) -> None:
        """Something that may need the user's attention."""

    def summary(self, facts: Mapping[str, str]) -> None:
        """A few labelled lines that belong together."""

    def scores(self, title: str, scores: Scores) -> None:
        """A model's metrics and samples on a split."""

    def outliers(self, scores: Scores) -> None:
        """List the outliers among a split's examples."""

    def ending(self, reason: ExitReason) -> None:
        """Report why the process is exiting, when it cannot raise that as an exception."""

    @contextlib.contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        """A progress bar for long work of a known size."""
        yield lambda done, detail: None
