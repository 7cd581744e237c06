"""WER and CER, their confidence intervals, and the most frequent errors."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import mean
from typing import Any, NamedTuple, cast

import numpy as np
from rapidfuzz.distance import Levenshtein

from trainloom.audio.corpus import Clip
from trainloom.audio.corpus.unpacking import is_at_hand, read_clip
from trainloom.audio.decode import BadAudio, wav_bytes
from trainloom.audio.features import RATE
from trainloom.audio.recordings import Recordings
from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError
from trainloom.text.edits import UNITS, edits_and_lengths
from trainloom.text.table import to_csv

RESAMPLES, CONFIDENCE = 2000, 0.95
NUM_SAMPLES = 3  # predictions shown at each validation
MAX_SAMPLE_SECONDS = 60
MAX_LISTED = 20  # confusions and clips in the JSON


class Record(NamedTuple):
    reference: str
    prediction: str
    loss: float
    num_labels: int
    greedy: str | None = None  # the greedy prediction, if `prediction` is the beam search's
    confidence: float = 1.0
    written: tuple[str, str] | None = None  # the first two, with their capitals and punctuation


def metrics(records: Sequence[Record]) -> dict[str, float]:
    """WER and CER divide all edits by the length of all references. Spaces count in CER."""
    aligned = [record for record in records if record.loss != math.inf]
    num_labels = sum(record.num_labels for record in aligned)
    loss = sum(record.loss for record in aligned) / num_labels if num_labels else math.nan
    return {**error_rates([record[:2] for record in records]), "loss": loss}


def samples(pairs: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    """A few of these (reference, prediction) pairs."""
    shown = (pairs[index] for index in _sample_indices(len(pairs)))
    return [{"reference": reference, "prediction": prediction} for reference, prediction in shown]


def sample_recordings(split: Split) -> dict[str, bytes]:
    """The audio of `samples`, where it is on this machine. Training itself reads only the cache."""
    recordings = {}
    for number, index in enumerate(_sample_indices(len(split)), 1):
        (clip,) = _clips_of(split.subset(np.array([index])))
        if split.lengths[index] <= MAX_SAMPLE_SECONDS and is_at_hand(clip):
            with contextlib.suppress(BadAudio, TrainloomError, OSError):
                audio = read_clip(clip).resampled(RATE)
                recordings[f"sample{number}.wav"] = wav_bytes(audio, RATE)
    return recordings


def _sample_indices(count: int) -> range:
    return range(0, count, math.ceil(count / NUM_SAMPLES))


def baselines(records: Sequence[Record]) -> dict[str, dict[str, float]]:
    """The scores of a model that does not listen."""
    references = sorted((record.reference for record in records), key=len)
    guess, count = Counter(references).most_common(1)[0]
    guess = guess if count > 1 else references[len(references) // 2]
    return {"one text for every clip": error_rates([(x, guess) for x in references])}


def confidence_interval(edits: np.ndarray, lengths: np.ndarray) -> list[float]:
    """The confidence interval of an error rate, by percentile bootstrap over clips."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(edits), size=len(edits)) for _ in range(RESAMPLES))
    rates = [edits[indices].sum() / lengths[indices].sum() for indices in draws]
    return np.quantile(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()


def explain(records: Sequence[Record], split: Split, known_words: Collection[str]) -> Findings:
    findings = Findings()
    for metric in UNITS:
        edits, lengths = edits_and_lengths((record[:2] for record in records), metric)
        low, high = findings.record[f"{metric}_interval"] = confidence_interval(edits, lengths)
        rate = edits.sum() / lengths.sum()
        findings.facts[metric] = f"{rate:.2%} ({CONFIDENCE:.0%} interval {low:.2%} to {high:.2%})"
    _compare_decodings(records, known_words, findings)
    clips = list(_clips_of(split))
    _score_speakers(records, clips, findings)
    findings.files["predictions.csv"] = lambda: _predictions(records, clips)
    line = "{count:5,}  {reference!r} -> {prediction!r}"
    findings.add("confusions", "Commonest character errors", _confusions(records, "cer"), line)
    findings.add("word_confusions", "Commonest word errors", _confusions(records, "wer"), line)
    rates = edits / lengths
    worst = [
        {"where": split.name(index), "cer": float(rates[index])}
        | {"reference": records[index].reference, "prediction": records[index].prediction}
        for index in np.argsort(-rates, kind="stable")[:MAX_LISTED].tolist()
        if edits[index]
    ]
    line = "{where}: cer {cer:.0%}\n    reference   {reference}\n    prediction  {prediction}"
    findings.add("worst", "Worst clips", worst, line, limit=5)
    return findings


def error_rates(pairs: Sequence[Sequence[str]]) -> dict[str, float]:
    """Of (reference, prediction) pairs: all edits over the length of all references."""
    totals = {metric: edits_and_lengths(pairs, metric).sum(1).tolist() for metric in UNITS}
    return {metric: edits / length for metric, (edits, length) in totals.items()}


def _clips_of(split: Split) -> Iterator[Clip]:
    """Of a split that is scored, whose sets all have `clips`."""
    for examples, chosen in zip(split.sets, split.chosen(), strict=True):
        clips = cast(Recordings, examples).clips
        yield from map(clips.__getitem__, np.flatnonzero(chosen).tolist())


def _compare_decodings(
    records: Sequence[Record], known_words: Collection[str], findings: Findings
) -> None:
    """Adds greedy decoding's scores, and both decodings' on the words that the text lacks."""
    default = [record[:2] for record in records]
    greedy = [(record.reference, _greedy(record)) for record in records]
    searched = records[0].greedy is not None
    rates = error_rates(greedy)
    findings.record |= {f"greedy_{metric}": rate for metric, rate in rates.items()}
    if searched:
        findings.facts["greedy"] = "wer {wer:.2%}, cer {cer:.2%}".format_map(rates)
    if known_words and (missed := _missed_unseen(default, known_words)):
        error, greedy_error = mean(missed), mean(_missed_unseen(greedy, known_words))
        findings.record["unseen_words"] = {
            "count": len(missed),
            "wer": float(error),
            "greedy_wer": float(greedy_error),
        }
        total = sum(len(record.reference.split()) for record in records)
        findings.facts["unseen words"] = f"{len(missed):,} of {total:,}, and {error:.2%} wrong" + (
            f" (greedy: {greedy_error:.2%})" if searched else ""
        )


def _missed_unseen(pairs: Iterable[Sequence[str]], known_words: Collection[str]) -> list[bool]:
    """For each reference word that is not known, whether it was replaced or deleted."""
    missed = []
    for reference, prediction in pairs:
        edits = Levenshtein.editops(words := reference.split(), prediction.split())
        wrong = {edit.src_pos for edit in edits if edit.tag != "insert"}
        missed += [index in wrong for index, word in enumerate(words) if word not in known_words]
    return missed


def _score_speakers(records: Sequence[Record], clips: Sequence[Clip], findings: Findings) -> None:
    pairs: dict[str, list[Sequence[str]]] = defaultdict(list)
    for record, clip in zip(records, clips, strict=True):
        pairs[clip.speaker].append(record[:2])
    rows: list[dict[str, Any]] = [
        {"speaker": speaker, "count": len(spoken), **error_rates(spoken)}
        for speaker, spoken in pairs.items()
        if speaker
    ]
    rows.sort(key=lambda row: (-row["cer"], row["speaker"]))
    line = "wer {wer:7.2%}  cer {cer:7.2%}  clips {count:5,}  {speaker}"
    findings.add("speakers", "Speakers, the worst first", rows, line)


def _predictions(records: Sequence[Record], clips: Sequence[Clip]) -> bytes:
    rows: list[Sequence[object]] = [
        ("where", "speaker", "reference", "prediction", "greedy", "cer", "confidence")
    ]
    for record, clip in zip(records, clips, strict=True):
        scores = round(error_rates([record[:2]])["cer"], 4), round(record.confidence, 3)
        texts = record.written or record[:2]
        rows.append((clip.where, clip.speaker, *texts, _greedy(record), *scores))
    return to_csv(rows)


def _greedy(record: Record) -> str:
    return record.prediction if record.greedy is None else record.greedy


def _confusions(records: Sequence[Record], metric: str) -> list[dict[str, str | int]]:
    """An insertion has an empty reference, and a deletion an empty prediction."""
    counts: Counter[tuple[str, str]] = Counter()
    for record in records:
        reference, prediction = UNITS[metric](record.reference), UNITS[metric](record.prediction)
        counts.update(
            (
                "" if edit.tag == "insert" else reference[edit.src_pos],
                "" if edit.tag == "delete" else prediction[edit.dest_pos],
            )
            for edit in Levenshtein.editops(reference, prediction)
        )
    return [
        {"reference": reference, "prediction": prediction, "count": count}
        for (reference, prediction), count in counts.most_common(MAX_LISTED)
    ]
