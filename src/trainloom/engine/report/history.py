"""Reading `metrics.jsonl` into curves whose size does not grow with the run."""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
import numpy as np

MAX_POINTS = 400  # in one curve
BLOCK_BYTES = 2**20
_TINY, _HUGE = 1e-100, 1e100  # beyond these, laying out an axis overflows


class Finding(TypedDict):
    where: Any
    why: Any


_Line = TypedDict(
    "_Line",
    {
        "step": Annotated[int, msgspec.Meta(ge=0, lt=2**62)],
        "valid/samples": list[dict[str, Any]],
        "valid/outliers": list[Finding],
        "valid/remarks": list[str],
        "valid/baselines": dict[str, dict[str, float]],
    },
    total=False,
)
_decoder = msgspec.json.Decoder(dict[str, Any])


class Curve:
    """Each point summarises a bin of steps. The bins double in width as the curve grows."""

    def __init__(self) -> None:
        self.steps, self.sums, self.counts, self.lows, self.highs = np.zeros((5, 0))
        self._width = 1

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.counts

    def extend(self, steps: np.ndarray, values: np.ndarray) -> None:
        steps = np.append(self.steps, steps)
        while (
            len(bin_starts := np.unique((steps - 1) // self._width, return_index=True)[1])
            > MAX_POINTS
        ):
            self._width *= 2
        self.steps = np.maximum.reduceat(steps, bin_starts)
        self.sums = np.add.reduceat(np.append(self.sums, values), bin_starts)
        self.counts = np.add.reduceat(np.append(self.counts, np.ones(len(values))), bin_starts)
        self.lows = np.minimum.reduceat(np.append(self.lows, values), bin_starts)
        self.highs = np.maximum.reduceat(np.append(self.highs, values), bin_starts)


class History:
    def __init__(self, path: Path) -> None:
        self.path, self.step, self._end = path, 0, 0
        self.curves: dict[str, Curve] = defaultdict(Curve)
        self.validation: dict[str, Any] = {}  # the newest line that has one
        self.validations: dict[int, dict[str, float]] = {}  # the scores of each, by step
        self.samples: dict[int, list[dict[str, Any]]] = {}  # and its samples
        self.start: dict[str, Any] = {}  # the validation before step one, if there was one

    def update(self) -> "History":
        """Read the lines that were added since the last time."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._end)
            while block := file.readlines(BLOCK_BYTES):
                complete = block if block[-1].endswith(b"\n") else block[:-1]
                self._end += sum(map(len, complete))
                self._add([line for line in map(_parse_line, complete) if line])
                if complete is not block:  # the rest is being written
                    break
        return self

    def _add(self, lines: list[dict[str, Any]]) -> None:
        if not lines:
            return
        steps = np.array([line["step"] for line in lines], float)
        for key in sorted(set().union(*lines) - {"step"}):
            column = [line.get(key) for line in lines]
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # as for samples
                values = np.array(column, float)
                values[np.abs(values) < _TINY] = 0
                if values.ndim == 1 and (finite := np.abs(values) < _HUGE).any():
                    self.curves[key].extend(steps[finite], values[finite])
        self.step = lines[-1]["step"]
        self.start = self.start if lines[0]["step"] else lines[0]
        for line in lines:
            if "valid/samples" in line:
                self.validation, self.validations[line["step"]] = line, scores_in(line)
                self.samples[line["step"]] = line["valid/samples"]


def _parse_line(text: bytes) -> dict[str, Any] | None:
    try:
        line = _decoder.decode(text)
        msgspec.convert(line, _Line)
    except (ValueError, RecursionError):
        return None
    return line if "step" in line else None


def scores_in(line: dict[str, Any]) -> dict[str, float]:
    """A line's validation metrics."""
    scores = {key[6:]: value for key, value in line.items() if key.startswith("valid/")}
    return {
        name: value
        for name, value in scores.items()
        if isinstance(value, int | float) and abs(value) < _HUGE
    }
