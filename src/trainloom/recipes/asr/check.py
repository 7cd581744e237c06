"""`trainloom check asr`: a report on every split of some corpora."""

import math
from collections.abc import Callable, Sequence

from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.asr.scoring import Record

SUSPECTS_SHOWN = 20
Judge = Callable[[Split], Sequence[Record]]


def check(config: AsrConfig, reporter: Reporter) -> Findings:
    return AsrReader.check_data(config, reporter)


def rank(config: AsrConfig, judge: Judge, found: Findings) -> None:
    """By the loss for each label, which a wrong transcript raises even in a model trained on it."""
    _, parts = AsrReader.every_split(config, quiet := Reporter())
    split = Split(
        [AsrReader.recordings(config, path, part, "test", quiet) for _, path, part in parts]
    )
    records = judge(split)
    losses = [one.loss / one.labels if one.labels else math.inf for one in records]
    rows = [
        {"where": split.name(index), "loss": losses[index]}
        | {"text": records[index].reference, "heard": records[index].prediction}
        for index in sorted(range(len(records)), key=lambda index: -losses[index])
    ]
    line = "{where}: loss {loss:.2f}\n    text   {text}\n    heard  {heard}"
    found.add("suspects", "Transcripts most likely to be wrong", rows, line, SUSPECTS_SHOWN)
