"""`trainloom check asr`, and with --model the transcripts that are likeliest to be wrong."""

import math
import shlex
from collections.abc import Callable, Sequence

from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.asr.advice import recommendation
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.shared.transcript_scores import Record

SUSPECTS_SHOWN = 20


def check_data(config: AsrConfig, reporter: Reporter) -> Findings:
    findings = AsrReader.check_data(config, reporter)
    splits = findings.record.get("splits", {})
    if seconds := splits.get("train", {}).get("hours", 0) * 3600:
        advice = findings.record["recommended"] = recommendation(seconds, config.hardware)
        flags = [f"--{key} {advice[key]}" for key in ("init", "preset", "budget") if advice[key]]
        command = f"trainloom train asr {shlex.join(config.train)} --out RUN {' '.join(flags)}"
        findings.lists["Recommended on this machine"] = [command, advice["why"]]
    return findings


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
