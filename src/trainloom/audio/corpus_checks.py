"""`trainloom check` for any speech corpus: size statistics and suspicious clips."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.corpus import Clip
from trainloom.audio.decode import is_audio
from trainloom.audio.mixing import CANCELLATION_NOTE
from trainloom.engine.reporter import Findings
from trainloom.errors import abridge, pluralize
from trainloom.storage.outputs import is_run_or_model
from trainloom.text import character_checks
from trainloom.text.alphabet import describe_symbols

SILENT_PEAK = 1e-3  # -60 dBFS
CLIPPED_FRACTION = 1e-3
RATE_RATIO, RATE_SLACK_SECONDS = 2.5, 1.5  # vs. the median speaking rate; for leading silence
_ROW_FORMAT = "{where}: {why}"


class Entry(NamedTuple):
    """A usable clip."""

    split: str
    clip: Clip
    text: str  # normalised
    seconds: float
    rate: int
    channels: int
    peak: float
    clipped: float
    sound: int  # a hash of the samples
    cancels: bool  # its channels are in opposite phase


# A title, and a test that returns the reason to report a clip, or False.
Check = tuple[str, Callable[[Entry], str | bool]]


def audit(entries: Sequence[Entry], findings: Findings, transcribed: bool) -> None:
    _report_sizes(entries, findings)
    _check_duplicates_and_leaks(entries, findings, transcribed)
    checks: dict[str, Check] = {
        "silent": ("Silent clips", _silent),
        "clipped": ("Clipped recordings", _clipped),
    }
    _run_checks(checks, entries, findings)
    _report_cancellation(entries, findings)
    if transcribed:
        _check_characters(entries, findings)
        _check_transcripts(entries, findings)


def _check_transcripts(entries: Sequence[Entry], findings: Findings) -> None:
    pace = float(np.median([len(entry.text) / entry.seconds for entry in entries]))
    findings.facts["pace"] = f"{pace:.1f} characters a second, in the median clip"

    def implausible_pace(entry: Entry) -> str | bool:
        expected = len(entry.text) / pace
        if expected / RATE_RATIO <= entry.seconds <= expected * RATE_RATIO + RATE_SLACK_SECONDS:
            return False
        clip_pace = len(entry.text) / entry.seconds
        return f"{clip_pace:.1f} characters a second. Check that the text is complete and matches."

    digits = "Digits and signs, whose pronunciation is ambiguous", _unspelt
    rates = "Implausible speaking rates", implausible_pace
    _run_checks({"digits": digits, "speaking_rate": rates}, entries, findings)


def _run_checks(checks: dict[str, Check], entries: Sequence[Entry], findings: Findings) -> None:
    for key, (title, check) in checks.items():
        rows = [
            {"where": entry.clip.where, "why": why} for entry in entries if (why := check(entry))
        ]
        findings.add(key, f"{title}: {len(rows):,}", rows, _ROW_FORMAT)


def _report_cancellation(entries: Sequence[Entry], findings: Findings) -> None:
    by_file = _group_by((entry for entry in entries if entry.cancels), lambda e: e.clip.audio)
    rows = [{"where": group[0].clip.where, "why": CANCELLATION_NOTE} for group in by_file.values()]
    title = f"Recordings whose channels cancel: {len(rows):,}"
    findings.add("opposite_phase", title, rows, _ROW_FORMAT)


def find_unlisted(folders: Sequence[Path], clips: Sequence[Clip], findings: Findings) -> None:
    """Reports audio files that no split uses, counted by folder.

    A used recording in a second format, such as the video beside its WAV, does not count.
    """

    def recording(path: str) -> str:
        return os.path.splitext(os.path.abspath(path))[0]

    used = set(map(recording, {clip.audio for clip in clips}))
    unused = Counter[str]()
    for folder, subfolders, names in (step for top in folders for step in os.walk(top)):
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = [name for name in visible if not is_run_or_model(Path(folder, name))]
        audio = (name for name in names if is_audio(name) and not name.startswith("."))
        unused[folder] += sum(recording(f"{folder}/{name}") not in used for name in audio)
    rows = [{"where": folder, "count": count} for folder, count in sorted((+unused).items())]
    findings.add(
        "unused", f"Audio files in no split: {unused.total():,}", rows, "{where}: {count:,}"
    )


def _unspelt(entry: Entry) -> str | bool:
    words = character_checks.DIGITS_OR_SIGNS.findall(entry.clip.text)
    return bool(words) and f"write {abridge(words, 3)} in words, as it is said."


def _silent(entry: Entry) -> str | bool:
    return entry.peak < SILENT_PEAK and "remove or replace it."


def _clipped(entry: Entry) -> str | bool:
    return (
        entry.clipped >= CLIPPED_FRACTION
        and f"{entry.clipped:.1%} of its samples are at full scale."
    )


def _report_sizes(entries: Sequence[Entry], findings: Findings) -> None:
    def size(group: Sequence[Entry]) -> dict[str, float]:
        hours = sum(entry.seconds for entry in group) / 3600
        speakers = {entry.clip.speaker for entry in group}
        return {"clips": len(group), "hours": hours, "speakers": len(speakers - {""})}

    by_split = _group_by(entries, lambda entry: entry.split)
    splits = {split: size(group) for split, group in by_split.items()}
    for split, totals in splits.items():
        speakers = (
            pluralize(int(totals["speakers"]), "speaker")
            if totals["speakers"]
            else "speakers not named"
        )
        clips = pluralize(int(totals["clips"]), "clip")
        findings.facts[str(split)] = f"{clips}, {totals['hours']:,.2f} hours, {speakers}"
    durations = [entry.seconds for entry in entries]
    quantiles = np.quantile(durations, [0, 0.5, 0.95, 1]).round(2).tolist()
    findings.facts["durations"] = "{0:g} s to {3:g} s; median {1:g} s, 95% within {2:g} s".format(
        *quantiles
    )
    rates = Counter(entry.rate for entry in entries)
    channels = Counter(entry.channels for entry in entries)
    findings.facts["sample rates"] = abridge(f"{hz:,} Hz ({n:,})" for hz, n in rates.most_common())
    findings.facts["channels"] = abridge(f"{count} ({n:,})" for count, n in channels.most_common())
    findings.record |= {key: value for key, value in size(entries).items() if key != "clips"}
    findings.record |= {
        "splits": splits,
        "durations": dict(zip(("min", "median", "p95", "max"), quantiles, strict=True)),
        "sample_rates": dict(rates),
        "channels": dict(channels),
    }


def _check_characters(entries: Sequence[Entry], findings: Findings) -> None:
    counts = character_checks.count_characters(entry.text for entry in entries)
    findings.facts["alphabet"] = describe_symbols(sorted(counts))
    findings.record["alphabet"] = dict(counts.most_common())
    first_seen: dict[str, str] = {}
    for entry in entries:
        first_seen |= dict.fromkeys(set(entry.text) - first_seen.keys(), entry.clip.where)

    def row(char: str, advice: str) -> dict[str, str | int]:
        why = f"{character_checks.describe(char)} ({counts[char]:,} in all) {advice}"
        return {"character": char, "count": counts[char], "where": first_seen[char], "why": why}

    alike = [
        row(
            char,
            f"looks like {character_checks.describe(twin)}. Replace it if they are one letter.",
        )
        for char, twin in character_checks.look_alikes(counts).items()
    ]
    findings.add("look_alikes", f"Look-alike characters: {len(alike):,}", alike, _ROW_FORMAT)
    rare = [row(char, "is too rare to learn.") for char in character_checks.rare(counts)]
    findings.add("rare", f"Rare characters: {len(rare):,}", rare, _ROW_FORMAT)


def _check_duplicates_and_leaks(
    entries: Sequence[Entry], findings: Findings, transcribed: bool
) -> None:
    duplicates, leaks = [], []
    for first, *rest in _group_by(entries, lambda entry: entry.sound).values():
        for entry in rest:
            same = f"the same audio as {first.clip.where}"
            if entry.split != first.split:
                why = f"{same}, in {first.split}. Remove it from one split."
                leaks.append({"where": entry.clip.where, "why": why, "shared": "audio"})
            else:
                advice = (
                    ". Remove one." if entry.text == first.text else ", with other text. Listen."
                )
                duplicates.append({"where": entry.clip.where, "why": same + advice})
    train = [entry for entry in entries if entry.split == "train"]
    leak_keys: dict[str, Callable[[Entry], str]] = {
        "sentence": lambda entry: entry.text if transcribed else "",
        "speaker": lambda entry: entry.clip.speaker,
    }
    for name, key in leak_keys.items():
        train_keys = set(map(key, train)) - {""}
        shared = (entry for entry in entries if entry.split != "train" and key(entry) in train_keys)
        for split, leaked in _group_by(shared, lambda entry: entry.split).items():
            why = (
                f"train has its {name} too, as for {len(leaked):,} of {split} in all. "
                f"Scores on them overestimate performance on unseen {name}s."
            )
            leaks.append({"where": leaked[0].clip.where, "why": why, "shared": name})
    findings.add("duplicates", f"Duplicates: {len(duplicates):,}", duplicates, _ROW_FORMAT)
    findings.add("leaks", "Leaks between splits", leaks, _ROW_FORMAT)


def _group_by(
    entries: Iterable[Entry], key: Callable[[Entry], Hashable]
) -> dict[Hashable, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups
