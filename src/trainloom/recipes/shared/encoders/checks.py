"""What `check` reports for each of the three recipes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import abridge
from trainloom.recipes.shared.encoders.config import JobConfig
from trainloom.recipes.shared.encoders.recipe import EncoderRecipe, unknown_rate
from trainloom.recipes.shared.encoders.rows import Row, Rows, text_key
from trainloom.text.tokenizer import Subwords

RARE = 5  # examples of a label


def check_rows(
    recipe: type[EncoderRecipe[Any]], config: JobConfig, reporter: Reporter
) -> tuple[Findings, list[Row]]:
    """Also returns the training rows."""
    train: list[Any] = [
        recipe.read(config, recipe.locate(x), "train", reporter) for x in config.train
    ]
    valid: list[Any] = [
        recipe.read(config, recipe.locate(x), "valid", reporter) for x in config.valid
    ]
    splits: dict[str, list[Rows]] = {
        "training": train,
        "validation": valid or [rows.valid for rows in train if rows.valid],
        "test": [rows.test for rows in train if rows.test],
    }
    rows = {name: [row for part in sets for row in part.rows] for name, sets in splits.items()}
    usable = [*rows["training"], *rows["validation"]]
    findings = Findings({"usable": len(usable)})
    counts = (f"{len(part):,} for {name}" for name, part in rows.items() if part)
    findings.facts["examples"] = ", ".join(counts) or "none"
    if rows["training"]:
        _report_tokens(recipe, config, usable, findings)
        _report_leaks(rows, findings)
    skipped = [skip for sets in splits.values() for part in sets for skip in part.skipped]
    findings.add("skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", 100)
    return findings, rows["training"]


def _report_tokens(
    recipe: type[EncoderRecipe[Any]], config: JobConfig, rows: Sequence[Row], findings: Findings
) -> None:
    tokenizer, details = recipe.encoder_for(config, [text for row in rows for text in row.texts])
    items = list(recipe.items(rows, subwords := Subwords(tokenizer), details.max_tokens, False))
    lengths = [len(sequence) for item in items for sequence in item.sequences]
    rate = findings.record["unknown_rate"] = unknown_rate(items, subwords)
    findings.facts["tokens"] = (
        f"{sum(lengths):,}, a median of {np.median(lengths):.0f} at a time, and {rate:.2%} unknown "
        f"to {config.init or 'a new tokenizer'}"
    )
    if windowed := sum(len(item.sequences) > len(item.row.texts) for item in items):
        findings.facts["long texts"] = f"{windowed:,}, which go through in overlapping windows"
    truncated = [{"where": item.row.where} for item in items if item.truncated]
    title = f"Read only as far as token {details.max_tokens} (--encoder.max-tokens)"
    findings.add("truncated", f"{title}: {len(truncated):,}", truncated, "{where}")


def _report_leaks(rows: dict[str, list[Row]], findings: Findings) -> None:
    trained = {text_key(row.texts[0]): row.where for row in reversed(rows["training"])}
    leaks = [
        {"where": row.where, "same_as": trained[key]}
        for row in (*rows["validation"], *rows["test"])
        if (key := text_key(row.texts[0])) in trained
    ]
    title = f"Held out, and in the training data too: {len(leaks):,}"
    findings.add("leaks", title, leaks, "{where} repeats {same_as}")


def report_labels(rows: Sequence[Row], findings: Findings) -> None:
    counts = dict(Counter(label for row in rows for label in row.labels).most_common())
    findings.record["labels"] = counts
    findings.facts["labels"] = abridge((f"{x} ({n:,})" for x, n in counts.items()), 30) or "none"
    if rare := [label for label, count in counts.items() if count < RARE]:
        findings.facts["rare labels"] = f"{abridge(rare, 10)}, with under {RARE} examples each"
    spellings = defaultdict(list)
    for label in counts:
        spellings["".join(label.casefold().split())].append(label)
    if alike := [" and ".join(labels) for labels in spellings.values() if len(labels) > 1]:
        findings.facts["alike labels"] = f"{abridge(alike)}. Make them one, unless they differ."


def report_duplicates(rows: Sequence[Row], findings: Findings) -> None:
    first_copies: dict[tuple[int, ...], Row] = {}
    conflicts, num_duplicates = [], 0
    for row in rows:
        first = first_copies.setdefault(tuple(map(text_key, row.texts)), row)
        num_duplicates += first is not row
        if first.labels != row.labels and first.words == row.words:
            labels = {"labels": ", ".join(row.labels), "other_labels": ", ".join(first.labels)}
            conflicts.append({"where": row.where, "same_as": first.where, **labels})
    findings.record["duplicates"] = num_duplicates
    findings.facts["duplicates"] = f"{num_duplicates:,}"
    title = f"The same text with different labels: {len(conflicts):,}"
    line = "{where} has {labels:.60}, and {same_as} has {other_labels:.60}"
    findings.add("conflicts", title, conflicts, line)
