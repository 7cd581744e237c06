"""`trainloom check asr`: a report on every split of some corpora."""

import math
import typing
from collections.abc import Callable, Sequence
from pathlib import Path

from trainloom.audio.audit import Entry, audit, find_unlisted
from trainloom.audio.corpus import Corpus, Part
from trainloom.audio.corpus.splits import split_named
from trainloom.engine.data import Purpose, Split
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import counted
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReading, Utterances
from trainloom.recipes.asr.scoring import Record

SUSPECTS_SHOWN = 20
Judge = Callable[[Split], Sequence[Record]]


def check(config: AsrConfig, judge: Judge | None, reporter: Reporter) -> Findings:
    layouts, parts = _parts(config, reporter)
    sets = [(split, Utterances(config, part, split == "train", reporter)) for split, part in parts]
    fields = list(Entry._fields[3:])
    entries = [
        Entry(split, clip, text, *facts)
        for split, own in sets
        for clip, text, facts in zip(own.clips, own.texts, own.facts[fields].tolist(), strict=True)
    ]
    skipped = [vars(one) for _, own in sets for one in own.skipped]
    found = Findings({"usable": len(entries), "layouts": layouts})
    found.facts = {"layout": ", ".join(layouts), "usable": counted(len(entries), "clip")}
    found.add("skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", len(skipped))
    folders = [Path(name) for name in (*config.train, *config.valid) if Path(name).is_dir()]
    find_unlisted(folders, [clip for _, part in parts for clip in part.clips], found)
    if entries:
        audit(entries, found)
    if entries and judge:
        scorable = [Utterances(config, part, False, reporter) for _, part in parts]
        _rank(Split(scorable), judge, found)
    return found


def _parts(config: AsrConfig, reporter: Reporter) -> tuple[list[str], list[tuple[Purpose, Part]]]:
    """Among several corpora, one without splits is the split that its name says."""
    layouts: set[str] = set()
    parts: list[tuple[Purpose, Part]] = []
    for at, name in enumerate([*config.train, *config.valid]):
        corpus = Corpus(AsrReading.locate(name), config.corpus, reporter)
        layouts.update(corpus.layouts)
        if at >= len(config.train):
            parts.append(("valid", corpus.part_for("valid")))
            continue
        own = {split: part for split in typing.get_args(Purpose) if (part := corpus.part(split))}
        names = {split_named([Path(other).name]) for other in config.train}
        if list(own) == ["train"] and "train" in names:
            own = {split_named([Path(name).name]) or "train": own["train"]}
        parts += own.items()
    return sorted(layouts), sorted(parts, key=lambda pair: typing.get_args(Purpose).index(pair[0]))


def _rank(split: Split, judge: Judge, found: Findings) -> None:
    """By the loss for each label, which a wrong transcript raises even in a model trained on it."""
    records = judge(split)
    losses = [one.loss / one.labels if one.labels else math.inf for one in records]
    rows = [
        {"where": split.name(index), "loss": losses[index]}
        | {"text": records[index].reference, "heard": records[index].prediction}
        for index in sorted(range(len(records)), key=lambda index: -losses[index])
    ]
    line = "{where}: loss {loss:.2f}\n    text   {text}\n    heard  {heard}"
    found.add("suspects", "Transcripts most likely to be wrong", rows, line, SUSPECTS_SHOWN)
