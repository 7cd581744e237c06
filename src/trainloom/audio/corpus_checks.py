"""`trainloom check` for any speech corpus: size statistics and suspicious clips.

Rows stream past once. What is kept of each is a few numbers, and only those named are read again.
"""

import array
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from trainloom.audio.corpus import Clip
from trainloom.audio.decode import is_audio
from trainloom.audio.mixing import CANCELLATION_NOTE
from trainloom.audio.recordings import Recordings
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import abridge, pluralize
from trainloom.storage.outputs import is_run_or_model
from trainloom.text import character_checks
from trainloom.text.alphabet import describe_symbols

SILENT_PEAK = 1e-3  # -60 dBFS
CLIPPED_FRACTION = 1e-3
RATE_RATIO, RATE_SLACK_SECONDS = 2.5, 1.5  # vs. the median speaking rate; for leading silence
_ROW_FORMAT = "{where}: {why}"
_EMPTY = hash("")


class Entries:
    """The usable clips of all splits, as columns."""

    def __init__(self, datasets: Sequence[tuple[str, Recordings]], reporter: Reporter) -> None:
        self._sets = [examples for _, examples in datasets]
        self._starts = np.cumsum([0, *map(len, self._sets)])
        self.split_names = list(dict.fromkeys(name for name, examples in datasets if len(examples)))
        self.splits = np.concatenate(
            [np.full(len(x), self.split_names.index(name), np.uint8) for name, x in datasets if x]
        )
        self.measured = np.concatenate([examples.measurements(reporter) for examples in self._sets])
        self.seconds = self.measured["seconds"].astype(float)
        self.characters = sum((examples.characters() for examples in self._sets), Counter[str]())
        del self.characters[" "]
        self.first_seen: dict[str, str] = {}  # where each character is
        self.unspelt: dict[int, list[str]] = {}  # words with digits or signs
        numbers, seen = array.array("q"), set[str]()
        rows = (zip(examples.clips, examples.texts, strict=True) for examples in self._sets)
        for index, (clip, text) in enumerate(itertools.chain.from_iterable(rows)):
            numbers.extend((len(text), hash(text), hash(clip.speaker)))
            if not seen.issuperset(text):
                self.first_seen |= dict.fromkeys(set(text) - seen, clip.where)
                seen.update(text)
            if words := character_checks.DIGITS_OR_SIGNS.findall(clip.text):
                self.unspelt[index] = words
        self.text_lengths, self.texts, self.speakers = np.reshape(numbers, (-1, 3)).T  # two hashes

    def clip(self, index: int) -> Clip:
        number = int(self._starts.searchsorted(index, side="right")) - 1
        return self._sets[number].clips[index - int(self._starts[number])]

    def rows(self, indices: Iterable[int], why: Callable[[int], str]) -> list[dict[str, str]]:
        return [{"where": self.clip(index).where, "why": why(index)} for index in indices]


def audit(entries: Entries, findings: Findings, transcribed: bool) -> None:
    _report_sizes(entries, findings)
    _check_duplicates(entries, findings, transcribed)
    _check_levels(entries, findings)
    if transcribed:
        _check_characters(entries, findings)
        _check_transcripts(entries, findings)


def find_unlisted(folders: Sequence[Path], clips: Iterable[Clip], findings: Findings) -> None:
    """Reports audio files that no split uses, counted by folder.

    A used recording in a second format, such as the video beside its WAV, does not count.
    """

    def recordings(paths: Iterable[str]) -> np.ndarray:
        stems = (os.path.splitext(os.path.abspath(path))[0] for path in paths)
        return np.fromiter(map(hash, stems), np.int64)

    used = np.unique(recordings(itertools.chain([""], (clip.audio for clip in clips))))
    unused = Counter[str]()
    for folder, subfolders, names in (step for top in folders for step in os.walk(top)):
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = [name for name in visible if not is_run_or_model(Path(folder, name))]
        present = recordings(f"{folder}/{n}" for n in names if is_audio(n) and n[0] != ".")
        nearest = used.take(used.searchsorted(present), mode="clip")
        unused[folder] += int(np.count_nonzero(nearest != present))
    rows = [{"where": folder, "count": count} for folder, count in sorted((+unused).items())]
    findings.add(
        "unused", f"Audio files in no split: {unused.total():,}", rows, "{where}: {count:,}"
    )


def _add(findings: Findings, key: str, title: str, rows: Sequence[object]) -> None:
    findings.add(key, f"{title}: {len(rows):,}", rows, _ROW_FORMAT)


def _where(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _check_levels(entries: Entries, findings: Findings) -> None:
    peaks, clipped = (entries.measured[name].astype(float) for name in ("peak", "clipped"))
    silent = entries.rows(_where(peaks < SILENT_PEAK), lambda _: "remove or replace it.")
    _add(findings, "silent", "Silent clips", silent)
    loud = entries.rows(
        _where(clipped >= CLIPPED_FRACTION),
        lambda index: f"{clipped[index]:.1%} of its samples are at full scale.",
    )
    _add(findings, "clipped", "Clipped recordings", loud)
    by_file: dict[str, int] = {}
    for index in _where(entries.measured["cancels"]):
        by_file.setdefault(entries.clip(index).audio, index)
    cancelling = entries.rows(by_file.values(), lambda _: CANCELLATION_NOTE)
    _add(findings, "opposite_phase", "Recordings whose channels cancel", cancelling)


def _check_transcripts(entries: Entries, findings: Findings) -> None:
    paces = entries.text_lengths / entries.seconds
    pace = float(np.median(paces))
    findings.facts["pace"] = f"{pace:.1f} characters a second, in the median clip"
    unspelt = entries.rows(
        entries.unspelt,
        lambda i: f"write {abridge(entries.unspelt[i], 3)} in words, as it is said.",
    )
    _add(findings, "digits", "Digits and signs, whose pronunciation is ambiguous", unspelt)
    expected, seconds = entries.text_lengths / pace, entries.seconds
    too_long = seconds > expected * RATE_RATIO + RATE_SLACK_SECONDS
    implausible = entries.rows(
        _where(too_long | (seconds < expected / RATE_RATIO)),
        lambda i: (
            f"{paces[i]:.1f} characters a second. Check that the text is complete and matches."
        ),
    )
    _add(findings, "speaking_rate", "Implausible speaking rates", implausible)


def _report_sizes(entries: Entries, findings: Findings) -> None:
    def size(chosen: np.ndarray | slice) -> dict[str, float]:
        seconds, speakers = entries.seconds[chosen], np.unique(entries.speakers[chosen])
        named = int(np.count_nonzero(speakers != _EMPTY))
        return {"clips": len(seconds), "hours": float(seconds.sum()) / 3600, "speakers": named}

    splits = {name: size(entries.splits == i) for i, name in enumerate(entries.split_names)}
    for split, totals in splits.items():
        speakers = (
            pluralize(int(totals["speakers"]), "speaker")
            if totals["speakers"]
            else "speakers not named"
        )
        clips = pluralize(int(totals["clips"]), "clip")
        findings.facts[str(split)] = f"{clips}, {totals['hours']:,.2f} hours, {speakers}"
    quantiles = np.quantile(entries.seconds, [0, 0.5, 0.95, 1]).round(2).tolist()
    findings.facts["durations"] = "{0:g} s to {3:g} s; median {1:g} s, 95% within {2:g} s".format(
        *quantiles
    )
    rates, channels = (Counter(map(int, entries.measured[name])) for name in ("rate", "channels"))
    findings.facts["sample rates"] = abridge(f"{hz:,} Hz ({n:,})" for hz, n in rates.most_common())
    findings.facts["channels"] = abridge(f"{count} ({n:,})" for count, n in channels.most_common())
    findings.record |= {key: value for key, value in size(slice(None)).items() if key != "clips"}
    findings.record |= {
        "splits": splits,
        "durations": dict(zip(("min", "median", "p95", "max"), quantiles, strict=True)),
        "sample_rates": dict(rates),
        "channels": dict(channels),
    }


def _check_characters(entries: Entries, findings: Findings) -> None:
    counts = entries.characters
    findings.facts["alphabet"] = describe_symbols(sorted(counts))
    findings.record["alphabet"] = dict(counts.most_common())

    def row(char: str, advice: str) -> dict[str, str | int]:
        why = f"{character_checks.describe(char)} ({counts[char]:,} in all) {advice}"
        where = entries.first_seen[char]
        return {"character": char, "count": counts[char], "where": where, "why": why}

    alike = [
        row(
            char,
            f"looks like {character_checks.describe(twin)}. Replace it if they are one letter.",
        )
        for char, twin in character_checks.look_alikes(counts).items()
    ]
    _add(findings, "look_alikes", "Look-alike characters", alike)
    rare = [row(char, "is too rare to learn.") for char in character_checks.rare(counts)]
    _add(findings, "rare", "Rare characters", rare)


def _check_duplicates(entries: Entries, findings: Findings, transcribed: bool) -> None:
    """Within a split, and between splits."""
    _, firsts, inverse = np.unique(entries.measured["sound"], True, True)
    originals = firsts[inverse]
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    duplicates, leaks = [], []
    for index in map(int, copies[np.argsort(originals[copies], kind="stable")]):
        first, where = int(originals[index]), entries.clip(index).where
        same = f"the same audio as {entries.clip(first).where}"
        if entries.splits[index] != entries.splits[first]:
            split = entries.split_names[entries.splits[first]]
            why = f"{same}, in {split}. Remove it from one split."
            leaks.append({"where": where, "why": why, "shared": "audio"})
        else:
            is_alike = entries.texts[index] == entries.texts[first]
            advice = ". Remove one." if is_alike else ", with other text. Listen."
            duplicates.append({"where": where, "why": same + advice})
    keys = {"sentence": entries.texts} if transcribed else {}
    for name, hashes in (keys | {"speaker": entries.speakers}).items():
        leaks += _shared_with_train(entries, name, hashes)
    _add(findings, "duplicates", "Duplicates", duplicates)
    findings.add("leaks", "Leaks between splits", leaks, _ROW_FORMAT)


def _shared_with_train(entries: Entries, name: str, hashes: np.ndarray) -> list[dict[str, str]]:
    masks = {split: entries.splits == i for i, split in enumerate(entries.split_names)}
    if (train := masks.pop("train", None)) is None or not masks:
        return []
    shared = np.isin(hashes, hashes[train]) & (hashes != _EMPTY)
    rows = []
    for split, mask in masks.items():
        if leaked := _where(shared & mask):
            why = (
                f"train has its {name} too, as for {len(leaked):,} of {split} in all. "
                f"Scores on them overestimate performance on unseen {name}s."
            )
            rows.append({"where": entries.clip(leaked[0]).where, "why": why, "shared": name})
    return rows
