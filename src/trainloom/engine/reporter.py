"""How the engine talks to whoever is watching. This base class stays silent."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from trainloom.errors import Ending

Advance = Callable[[int, str], None]  # how much is done, and a few words on how it is going


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    samples: list[dict[str, str]] = field(default_factory=list)  # a few predictions to look at
    outliers: list[dict[str, str]] = field(default_factory=list)  # each with `where` and `why`


class Reporter:
    def note(self, text: str) -> None:
        """Something worth knowing."""

    def warn(self, text: str) -> None:
        """Something that may need the user's attention."""

    def summary(self, facts: Mapping[str, str]) -> None:
        """A few labelled lines that belong together."""

    def scores(self, title: str, scores: Scores) -> None:
        """How a model did on a split."""

    def ending(self, ending: Ending) -> None:
        """Last words, when the process must exit without raising them."""

    @contextlib.contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        """Long work of a known size."""
        yield lambda done, detail: None
