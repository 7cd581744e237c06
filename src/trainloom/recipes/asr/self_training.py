"""`--untranscribed`: a round's teacher labels that speech, and the student learns the surest part.

The labels are an asset of the round, so a resume does not depend on making the same ones again.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from trainloom.audio.corpus import Clip, Part
from trainloom.audio.features import encoder_for
from trainloom.audio.untranscribed import untranscribed_clips
from trainloom.engine.data.assets import Assets, from_asset, to_asset
from trainloom.engine.data.examples import Examples, Split
from trainloom.engine.data.prepare import warn_skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.data import AsrReader, Utterance, Utterances
from trainloom.recipes.asr.frozen import with_cached_features
from trainloom.recipes.shared.transcript_scores import Record
from trainloom.storage.cache import digest
from trainloom.storage.hashes import content_digests

LABELS = "pseudo_labels.json"  # an asset
MIN_CONFIDENCE = 0.5  # whatever share of the clips that leaves


class _Labels(msgspec.Struct):
    audio: str  # a hash of all the clips
    texts: list[str]  # empty for a clip that is left out


def read_untranscribed(config: AsrConfig, reporter: Reporter) -> Utterances:
    assert config.untranscribed
    part = untranscribed_clips(Path(config.untranscribed), reporter)
    encoder = encoder_for(config.features)
    examples = Utterances(part, encoder, lambda *_: " ", config, reporter)
    if not config.round:
        warn_skipped(examples, reporter)
    if not len(examples):
        raise TrainloomError(f"No speech was found in {config.untranscribed}. Check the folder.")
    return examples


def labels_asset(
    config: AsrConfig, examples: Utterances, records: Sequence[Record], reporter: Reporter
) -> Assets:
    """`records` are the teacher's, for each example."""
    confidences = np.array([record.confidence for record in records])
    cutoff = max(np.quantile(confidences, 1 - config.self_training.keep), MIN_CONFIDENCE)
    max_seconds = config.corpus.max_seconds
    texts = [
        record.prediction if record.confidence >= cutoff and seconds <= max_seconds else ""
        for record, seconds in zip(records, examples.lengths.tolist(), strict=True)
    ]
    reporter.note(
        f"Model-labelled {sum(map(bool, texts)):,} of {pluralize(len(texts), 'clip')}: "
        f"those with a confidence of {cutoff:.2f} or more."
    )
    return {LABELS: to_asset(_Labels(_fingerprint(examples), texts))}


def with_labelled(config: AsrConfig, assets: Assets, train: Split, reporter: Reporter) -> Split:
    """`train` with the round's model-labelled clips. Before the rounds, they are only prepared."""
    untranscribed = read_untranscribed(config, reporter)
    encoded = with_cached_features(config, assets, {"valid": Split([untranscribed])}, reporter)
    if LABELS not in assets:
        return train
    labels = from_asset(assets, LABELS, _Labels)
    if labels.audio != _fingerprint(untranscribed):
        raise TrainloomError(
            f"{config.untranscribed} has changed since round {config.round} began. Restore it, "
            "or delete the run's rounds/ folder to label the speech as it is now."
        )
    is_new = _not_transcribed(config, untranscribed)
    if known := int(np.count_nonzero(~is_new)):
        reporter.note(f"Left out of {config.untranscribed}, as they have transcripts: {known:,}.")
    labelled = Labelled(encoded["valid"].sets[0], labels.texts)
    is_used = is_new & np.array(list(map(bool, labels.texts)))
    return Split([*train.sets, labelled], np.concatenate([*train.chosen(), is_used]))


def _fingerprint(examples: Examples) -> str:
    return f"{digest(examples.groups.tolist()):016x}"


def _not_transcribed(config: AsrConfig, untranscribed: Utterances) -> np.ndarray:
    """A mask without the speech of any split, so that validation and tests stay unheard."""
    transcribed: dict[int, list[Clip]] = defaultdict(list)
    for *_, part in AsrReader.all_splits(config, Reporter())[1]:
        for content, clip in zip(_contents(part), part.clips, strict=True):
            transcribed[content].append(clip)
    part = untranscribed.usable_part()
    overlapping = [
        any(map(clip.overlaps, transcribed.get(content, ())))
        for content, clip in zip(_contents(part), part.clips, strict=True)
    ]
    return ~np.array(overlapping)


def _contents(part: Part) -> list[int]:
    """The hash of each clip's file."""
    paths = list(dict.fromkeys(clip.audio for clip in part.clips if not clip.member))
    by_path = dict(zip(paths, content_digests(paths, part.scope).tolist(), strict=True))
    return [clip.member.content if clip.member else by_path[clip.audio] for clip in part.clips]


class Labelled(Examples):
    """Untranscribed examples with a teacher's labels."""

    def __init__(self, examples: Examples, texts: Sequence[str]) -> None:
        self._examples, self._texts = examples, texts
        self.lengths, self.digests, self.groups = (
            examples.lengths,
            examples.digests,
            examples.groups,
        )

    def __getitem__(self, index: int) -> Utterance:
        return self._examples[index]._replace(text=self._texts[index])

    def name(self, index: int) -> str:
        return self._examples.name(index)

    def prefetch(self, indices: Sequence[int]) -> None:
        self._examples.prefetch(indices)
