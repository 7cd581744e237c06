"""Accuracy, F1, the confusion matrix, and the labels that are likeliest to be wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trainloom.engine.reporter import Findings
from trainloom.recipes.shared.encoders.details import Details
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.text.table import to_csv

Labels = tuple[str, ...]
MAX_MATRIX_SHOWN, MAX_SUSPECTS = 20, 1000


class LabelScore(NamedTuple):
    precision: float
    recall: float
    f1: float
    examples: int


def probabilities_of(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    total = (
        np.logaddexp(0, logits) if multi_label else np.logaddexp.reduce(logits, 1, keepdims=True)
    )
    return np.exp(logits - total)


def chosen_labels(logits: np.ndarray, details: Details) -> list[Labels]:
    if details.multi_label:
        return [tuple(details.labels[x] for x in np.flatnonzero(row > 0)) for row in logits]
    return [(details.labels[index],) for index in logits.argmax(1)]


def label_scores(right: Sequence[Labels], chosen: Sequence[Labels]) -> dict[str, LabelScore]:
    """For each label that is right or chosen anywhere."""
    wanted, given = (Counter(x for labels in side for x in labels) for side in (right, chosen))
    hits = Counter(x for a, b in zip(right, chosen, strict=True) for x in a if x in b)
    return {
        x: LabelScore(
            hits[x] / (given[x] or 1),
            hits[x] / (wanted[x] or 1),
            2 * hits[x] / (given[x] + wanted[x]),
            wanted[x],
        )
        for x in sorted(wanted | given)
    }


def metrics(right: Sequence[Labels], chosen: Sequence[Labels]) -> dict[str, float]:
    f1_scores = [score.f1 for score in label_scores(right, chosen).values()]
    accuracy = np.mean([a == b for a, b in zip(right, chosen, strict=True)])
    return {"accuracy": float(accuracy), "f1": float(np.mean(f1_scores or [1]))}


def explain(rows: Sequence[Row], logits: np.ndarray, details: Details) -> Findings:
    right, chosen, findings = (
        [row.labels for row in rows],
        chosen_labels(logits, details),
        Findings(),
    )
    by_label = [{"label": x, **score._asdict()} for x, score in label_scores(right, chosen).items()]
    line = (
        "F1 {f1:6.1%}  precision {precision:6.1%}  recall {recall:6.1%}  of {examples:5,}  {label}"
    )
    findings.add("labels", "Labels", by_label, line, 30)
    if not details.multi_label:
        _add_confusion(right, chosen, findings)

    # How sure the model is of the decision on which it most disagrees with the row.
    ids = {label: index for index, label in enumerate(details.labels)}
    examples: list[dict[str, Any]] = []
    for row, labels, scores in zip(
        rows, chosen, probabilities_of(logits, details.multi_label), strict=True
    ):
        missed = [1 - scores[ids[x]] if x in ids else 1 for x in row.labels]
        added = [scores[ids[x]] for x in labels if x not in row.labels]
        example = {"where": row.where, "text": row.texts[0], "label": "|".join(row.labels)}
        doubt = float(max([0, *missed, *added]))
        examples.append(example | {"predicted": "|".join(labels), "doubt": doubt})
    wrong = [example for example in examples if example["label"] != example["predicted"]]
    wrong.sort(key=lambda example: example["doubt"], reverse=True)
    line = "{where} has {label}, and the model says {predicted} ({doubt:.0%} sure): {text:.60}"
    findings.add("suspects", "Labels that are likeliest to be wrong", wrong[:MAX_SUSPECTS], line)
    findings.files["predictions.csv"] = lambda: to_csv(
        [list(examples[0]), *(list(x.values()) for x in examples)]
    )
    return findings


def _add_confusion(right: Sequence[Labels], chosen: Sequence[Labels], findings: Findings) -> None:
    counts = Counter(("|".join(a), "|".join(b)) for a, b in zip(right, chosen, strict=True))
    labels = sorted({label for pair in counts for label in pair})
    matrix = [[counts[a, b] for b in labels] for a in labels]
    findings.record["confusion"] = {"labels": labels, "counts": matrix}
    rows = [[label, *row] for label, row in zip(labels, matrix, strict=True)]
    findings.files["confusion.csv"] = lambda: to_csv([["right \\ predicted", *labels], *rows])
    if len(labels) <= MAX_MATRIX_SHOWN:
        width = len(str(max(*counts.values(), len(labels)))) + 2
        lines = ["".join(f"{count or '.':>{width}}" for count in row) for row in matrix]
        findings.lists["Confusion: a row for each right label, a column for each predicted one"] = [
            "".join(f"{number:>{width}}" for number in range(1, len(labels) + 1)),
            *(
                f"{line}   {n}: {x}"
                for n, (line, x) in enumerate(zip(lines, labels, strict=True), 1)
            ),
        ]
