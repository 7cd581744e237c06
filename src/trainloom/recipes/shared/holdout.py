"""Validating on speakers whom training never hears, as a recogniser's users mostly are."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trainloom.audio.recordings import Recordings
from trainloom.engine.config.schema import ValidationConfig
from trainloom.engine.reporter import Reporter
from trainloom.errors import abridge, pluralize
from trainloom.storage.cache import digest

MIN_SPEAKERS = 8
MAX_EXCESS = 3  # whole speakers may come to this many times the examples that were asked for


def held_out_speakers(
    sets: Sequence[Recordings], config: ValidationConfig, reporter: Reporter
) -> np.ndarray | None:
    """A mask of all examples of some speakers, chosen by a hash of their names.

    Every data set keeps a speaker. None if there are too few speakers, or none is small enough.
    """
    counts = Counter[str]()
    speakers_by_set = []
    for names, numbers in (examples.speaker_index() for examples in sets if examples.valid is None):
        own = +Counter(dict(zip(names, np.bincount(numbers).tolist(), strict=False)))
        counts.update(own)
        speakers_by_set.append(set(own))
    wanted = min(config.share * counts.total(), config.max_examples)
    limit = min(MAX_EXCESS * wanted, max(wanted, counts.total() / 2))
    del counts[""]
    if len(counts) < MIN_SPEAKERS or not wanted:
        return None
    chosen, size = set[str](), 0
    for name in sorted(counts, key=digest):
        fits = size < wanted and size + counts[name] <= limit
        if fits and not any(speakers <= {*chosen, name} for speakers in speakers_by_set):
            chosen.add(name)
            size += counts[name]
    if size < wanted / 2:
        return None
    reporter.note(
        f"Validation holds out {len(chosen):,} of the {pluralize(len(counts), 'speaker')}: "
        f"{abridge(sorted(chosen))}. To train on all, give --hold-out-speakers false."
    )
    masks = []
    for examples in sets:
        names, numbers = examples.speaker_index()
        is_chosen = np.array([name in chosen and examples.valid is None for name in names])
        masks.append(is_chosen[numbers])
    return np.concatenate(masks)
