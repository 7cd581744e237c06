"""`trainloom check asr --model`: the transcripts that are likeliest to be wrong."""

import math
from collections.abc import Callable, Sequence

from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.asr.scoring import Record

SUSPECTS_SHOWN = 20


def rank_transcripts(
    config: AsrConfig, predict: Callable[[Split], Sequence[Record]], findings: Findings
) -> None:
    """Ranks by loss per label, which a wrong transcript raises even in a model trained on it."""
    quiet = Reporter()
    _, parts = AsrReader.all_splits(config, quiet)
    split = Split(
        [AsrReader.recordings(config, path, part, "test", quiet) for _, path, part in parts]
    )
    records = predict(split)
    losses = [
        record.loss / record.num_labels if record.num_labels else math.inf for record in records
    ]
    rows = [
        {"where": split.name(index), "loss": losses[index]}
        | {"text": records[index].reference, "heard": records[index].prediction}
        for index in sorted(range(len(records)), key=lambda index: -losses[index])
    ]
    line = "{where}: loss {loss:.2f}\n    text   {text}\n    heard  {heard}"
    findings.add("suspects", "Transcripts most likely to be wrong", rows, line, SUSPECTS_SHOWN)
