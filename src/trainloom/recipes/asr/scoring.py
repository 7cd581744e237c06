"""Error rates, how sure they are, and what the errors are."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings
from trainloom.text.edits import UNITS, edits_and_lengths

RESAMPLES, CONFIDENCE = 2000, 0.95
LISTED = 20  # confusions and clips in the JSON


class Record(NamedTuple):
    reference: str
    prediction: str
    loss: float
    labels: int


def metrics(records: Sequence[Record]) -> dict[str, float]:
    """WER and CER divide all edits by the length of all references. Spaces count in CER."""
    totals = {
        metric: edits_and_lengths((one[:2] for one in records), metric).sum(1).tolist()
        for metric in UNITS
    }
    aligned = [record for record in records if record.loss != math.inf]
    labels = sum(record.labels for record in aligned)
    loss = sum(record.loss for record in aligned) / labels if labels else math.nan
    return {**{metric: edits / size for metric, (edits, size) in totals.items()}, "loss": loss}


def interval(edits: np.ndarray, sizes: np.ndarray) -> list[float]:
    """The percentile bootstrap, over clips."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(edits), size=len(edits)) for _ in range(RESAMPLES))
    rates = [edits[chosen].sum() / sizes[chosen].sum() for chosen in draws]
    return np.quantile(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()


def explain(records: Sequence[Record], split: Split) -> Findings:
    found = Findings()
    for metric in UNITS:
        edits, sizes = edits_and_lengths((one[:2] for one in records), metric)
        low, high = found.record[f"{metric}_interval"] = interval(edits, sizes)
        rate = edits.sum() / sizes.sum()
        found.facts[metric] = f"{rate:.2%} ({CONFIDENCE:.0%} interval {low:.2%} to {high:.2%})"
    line = "{count:5,}  {reference!r} -> {prediction!r}"
    found.add("confusions", "Commonest character errors", _confusions(records, "cer"), line)
    found.add("word_confusions", "Commonest word errors", _confusions(records, "wer"), line)
    rates = edits / sizes
    worst = [
        {"where": split.name(index), "cer": float(rates[index])}
        | {"reference": records[index].reference, "prediction": records[index].prediction}
        for index in np.argsort(-rates, kind="stable")[:LISTED].tolist()
        if edits[index]
    ]
    line = "{where}: cer {cer:.0%}\n    reference   {reference}\n    prediction  {prediction}"
    found.add("worst", "Worst clips", worst, line, most=5)
    return found


def _confusions(records: Sequence[Record], metric: str) -> list[dict[str, str | int]]:
    """An insertion has an empty reference, and a deletion an empty prediction."""
    counts: Counter[tuple[str, str]] = Counter()
    for record in records:
        said, heard = UNITS[metric](record.reference), UNITS[metric](record.prediction)
        counts.update(
            (
                "" if edit.tag == "insert" else said[edit.src_pos],
                "" if edit.tag == "delete" else heard[edit.dest_pos],
            )
            for edit in Levenshtein.editops(said, heard)
        )
    return [
        {"reference": said, "prediction": heard, "count": count}
        for (said, heard), count in counts.most_common(LISTED)
    ]
