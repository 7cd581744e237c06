"""Common Voice Spontaneous Speech: `audios/`, with `ss-corpus-LOCALE.tsv`."""

from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import Clip, Note, Rows
from trainloom.audio.corpus.common_voice import without_reported
from trainloom.audio.corpus.tables import read_table
from trainloom.engine.data.examples import Skipped
from trainloom.errors import pluralize
from trainloom.text.splits import split_from_names

_NO_SPLIT = ("", "unassigned")


def is_listing(name: str) -> bool:
    return name.startswith("ss-corpus-") and name.endswith(".tsv")


def read_spontaneous(listing: Path, config: CorpusConfig) -> Rows:
    """Only validated clips have a split. The other transcribed ones are trained on too."""
    reports = listing.with_name(listing.name.replace("ss-corpus-", "ss-reported-audios-"))
    rows = list(without_reported(read_table(listing, config), reports, config))
    if config.rejected == "use":
        yield from rows
        return
    held_out_speakers = {
        row.speaker
        for row in rows
        if isinstance(row, Clip) and split_from_names([row.split]) in ("valid", "test")
    } - {""}
    num_unassigned = 0
    for row in rows:
        if not isinstance(row, Clip) or row.split not in _NO_SPLIT:
            yield row
        elif "speakers" in config.keep_apart and row.speaker in held_out_speakers:
            advice = "--corpus.keep-apart sentences trains on it."
            yield Skipped(row.where, f"it has no split, and a speaker of dev or test. {advice}")
        else:
            num_unassigned += bool(row.text)
            yield replace(row, split="train")
    if num_unassigned:
        yield Note(
            f"{listing} has {pluralize(num_unassigned, 'transcribed clip')} in no split, "
            "perhaps not yet validated. They count as training data."
        )
