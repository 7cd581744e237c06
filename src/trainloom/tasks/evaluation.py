"""Scoring a trained model on a data set."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import read_sets
from trainloom.engine.hardware import Hardware
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Findings, Reporter, format_beside
from trainloom.engine.validation import evaluate
from trainloom.storage import files


def score_data(
    recipe: Recipe[Any],
    model: nn.Module,
    hardware: Hardware,
    data: str,
    reporter: Reporter,
    judge: Callable[[Split], Findings] | None = None,
    plots_folder: Path | None = None,
) -> Findings:
    """The recipe's metrics on the test split of `data`, with its analysis or the judge's."""
    (examples,) = read_sets(type(recipe), recipe.config, [data], "test", reporter)
    encoded = recipe.encode(recipe.config, recipe.assets, {"test": Split([examples])}, reporter)
    split = encoded["test"]
    records = evaluate(recipe, model, split, hardware)
    scores = recipe.score(records, split)
    reporter.outliers(scores)
    findings = judge(split) if judge else recipe.explain(records, split)

    skipped = [vars(example) for example in examples.skipped]
    count = f"{len(split):,}" + (f", and {len(skipped):,} skipped" if skipped else "")
    findings.record = {"count": len(split), **scores.metrics, **findings.record}
    findings.record |= {"skipped": skipped, "outliers": scores.outliers}
    if baselines := scores.baselines | findings.record.get("baselines", {}):
        findings.record["baselines"] = baselines
    findings.facts = {"count": count, **format_beside(scores.metrics, baselines), **findings.facts}
    if plots_folder and not findings.files:
        reporter.warn(f"The {recipe.config.recipe} recipe has no files to put in --out.")
    elif plots_folder:
        files.write_folder(plots_folder, {name: draw() for name, draw in findings.files.items()})
        kind = "predictions" if "predictions.csv" in findings.files else "plots"
        findings.record[kind] = findings.facts[kind] = str(plots_folder)
    return findings
