"""WER and CER, their confidence intervals, and the most frequent errors."""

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
MAX_LISTED = 20  # confusions and clips in the JSON


class Record(NamedTuple):
    reference: str
    prediction: str
    loss: float
    num_labels: int


def metrics(records: Sequence[Record]) -> dict[str, float]:
    """WER and CER divide all edits by the length of all references. Spaces count in CER."""
    totals = {
        metric: edits_and_lengths((record[:2] for record in records), metric).sum(1).tolist()
        for metric in UNITS
    }
    aligned = [record for record in records if record.loss != math.inf]
    num_labels = sum(record.num_labels for record in aligned)
    loss = sum(record.loss for record in aligned) / num_labels if num_labels else math.nan
    return {**{metric: edits / length for metric, (edits, length) in totals.items()}, "loss": loss}


def confidence_interval(edits: np.ndarray, lengths: np.ndarray) -> list[float]:
    """The confidence interval of an error rate, by percentile bootstrap over clips."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(edits), size=len(edits)) for _ in range(RESAMPLES))
    rates = [edits[indices].sum() / lengths[indices].sum() for indices in draws]
    return np.quantile(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()


def explain(records: Sequence[Record], split: Split) -> Findings:
    findings = Findings()
    for metric in UNITS:
        edits, lengths = edits_and_lengths((record[:2] for record in records), metric)
        low, high = findings.record[f"{metric}_interval"] = confidence_interval(edits, lengths)
        rate = edits.sum() / lengths.sum()
        findings.facts[metric] = f"{rate:.2%} ({CONFIDENCE:.0%} interval {low:.2%} to {high:.2%})"
    line = "{count:5,}  {reference!r} -> {prediction!r}"
    findings.add("confusions", "Commonest character errors", _confusions(records, "cer"), line)
    findings.add("word_confusions", "Commonest word errors", _confusions(records, "wer"), line)
    rates = edits / lengths
    worst = [
        {"where": split.name(index), "cer": float(rates[index])}
        | {"reference": records[index].reference, "prediction": records[index].prediction}
        for index in np.argsort(-rates, kind="stable")[:MAX_LISTED].tolist()
        if edits[index]
    ]
    line = "{where}: cer {cer:.0%}\n    reference   {reference}\n    prediction  {prediction}"
    findings.add("worst", "Worst clips", worst, line, limit=5)
    return findings


def _confusions(records: Sequence[Record], metric: str) -> list[dict[str, str | int]]:
    """An insertion has an empty reference, and a deletion an empty prediction."""
    counts: Counter[tuple[str, str]] = Counter()
    for record in records:
        reference, prediction = UNITS[metric](record.reference), UNITS[metric](record.prediction)
        counts.update(
            (
                "" if edit.tag == "insert" else reference[edit.src_pos],
                "" if edit.tag == "delete" else prediction[edit.dest_pos],
            )
            for edit in Levenshtein.editops(reference, prediction)
        )
    return [
        {"reference": reference, "prediction": prediction, "count": count}
        for (reference, prediction), count in counts.most_common(MAX_LISTED)
    ]
