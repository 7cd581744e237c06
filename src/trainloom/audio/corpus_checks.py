"""What `trainloom check` says about any speech corpus: its sizes, and its suspicious clips."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.corpus import Clip
from trainloom.audio.decode import is_audio
from trainloom.engine.reporter import Findings
from trainloom.errors import abridge, pluralize
from trainloom.text import character_checks
from trainloom.text.alphabet import describe_symbols

SILENT_PEAK = 1e-3  # -60 dBFS
CLIPPED_SHARE = 1e-3
RATE_RATIO, RATE_SLACK_SECONDS = 2.5, 1.5  # against the corpus's median pace; for leading silence
_LINE = "{where}: {why}"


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
    sound: int


Check = tuple[str, Callable[[Entry], str | bool]]  # a title, and why a clip belongs under it


def audit(entries: Sequence[Entry], found: Findings, transcribed: bool) -> None:
    _sizes(entries, found)
    _repeats(entries, found, transcribed)
    silent = "Silent clips", lambda one: one.peak < SILENT_PEAK and "remove or replace it."
    _apply({"silent": silent, "clipped": ("Clipped recordings", _clipped)}, entries, found)
    if transcribed:
        _characters(entries, found)
        _words(entries, found)


def _words(entries: Sequence[Entry], found: Findings) -> None:
    pace = float(np.median([len(one.text) / one.seconds for one in entries]))
    found.facts["pace"] = f"{pace:.1f} characters a second, in the median clip"

    def odd_pace(one: Entry) -> str | bool:
        usual = len(one.text) / pace
        if usual / RATE_RATIO <= one.seconds <= usual * RATE_RATIO + RATE_SLACK_SECONDS:
            return False
        own = len(one.text) / one.seconds
        return f"{own:.1f} characters a second. Check that the text is whole, and is this clip's."

    digits = "Digits and signs, which have no one way of being said", _unspelt
    rates = "Implausible speaking rates", odd_pace
    _apply({"digits": digits, "speaking_rate": rates}, entries, found)


def _apply(checks: dict[str, Check], entries: Sequence[Entry], found: Findings) -> None:
    for key, (title, check) in checks.items():
        rows = [{"where": one.clip.where, "why": why} for one in entries if (why := check(one))]
        found.add(key, f"{title}: {len(rows):,}", rows, _LINE)


def find_unlisted(folders: Sequence[Path], clips: Sequence[Clip], found: Findings) -> None:
    """Audio files that no split uses, counted by folder."""
    used, unused = {os.path.abspath(clip.audio) for clip in clips}, Counter[str]()
    for folder, _, names in (step for top in folders for step in os.walk(top)):
        audio = (name for name in names if is_audio(name) and not name.startswith("."))
        unused[folder] += sum(os.path.abspath(f"{folder}/{name}") not in used for name in audio)
    rows = [{"where": folder, "count": count} for folder, count in sorted((+unused).items())]
    found.add("unused", f"Audio files in no split: {unused.total():,}", rows, "{where}: {count:,}")


def _unspelt(one: Entry) -> str | bool:
    words = character_checks.UNSPELT.findall(one.clip.text)
    return bool(words) and f"write {abridge(words, 3)} in words, as it is said."


def _clipped(one: Entry) -> str | bool:
    return one.clipped >= CLIPPED_SHARE and f"{one.clipped:.1%} of its samples are at full scale."


def _sizes(entries: Sequence[Entry], found: Findings) -> None:
    def size(own: Sequence[Entry]) -> dict[str, float]:
        hours, speakers = sum(one.seconds for one in own) / 3600, {one.clip.speaker for one in own}
        return {"clips": len(own), "hours": hours, "speakers": len(speakers - {""})}

    splits = {split: size(own) for split, own in _grouped(entries, lambda one: one.split).items()}
    for split, own in splits.items():
        speakers = (
            pluralize(int(own["speakers"]), "speaker") if own["speakers"] else "speakers not named"
        )
        clips = pluralize(int(own["clips"]), "clip")
        found.facts[str(split)] = f"{clips}, {own['hours']:,.2f} hours, {speakers}"
    marks = np.quantile([one.seconds for one in entries], [0, 0.5, 0.95, 1]).round(2).tolist()
    found.facts["durations"] = "{0:g} s to {3:g} s; median {1:g} s, 95% within {2:g} s".format(
        *marks
    )
    rates, channels = (
        Counter(getattr(one, key) for one in entries) for key in ("rate", "channels")
    )
    found.facts["sample rates"] = abridge(f"{hz:,} Hz ({n:,})" for hz, n in rates.most_common())
    found.facts["channels"] = abridge(f"{count} ({n:,})" for count, n in channels.most_common())
    found.record |= {key: value for key, value in size(entries).items() if key != "clips"}
    found.record |= {
        "splits": splits,
        "durations": dict(zip(("min", "median", "p95", "max"), marks, strict=True)),
        "sample_rates": dict(rates),
        "channels": dict(channels),
    }


def _characters(entries: Sequence[Entry], found: Findings) -> None:
    counts = character_checks.count_characters(one.text for one in entries)
    found.facts["alphabet"] = describe_symbols(sorted(counts))
    found.record["alphabet"] = dict(counts.most_common())
    first: dict[str, str] = {}
    for one in entries:
        first |= dict.fromkeys(set(one.text) - first.keys(), one.clip.where)

    def row(char: str, cure: str) -> dict[str, str | int]:
        why = f"{character_checks.describe(char)} ({counts[char]:,} in all) {cure}"
        return {"character": char, "count": counts[char], "where": first[char], "why": why}

    alike = [
        row(
            char,
            f"looks like {character_checks.describe(twin)}. Replace it if they are one letter.",
        )
        for char, twin in character_checks.look_alikes(counts).items()
    ]
    found.add("look_alikes", f"Look-alike characters: {len(alike):,}", alike, _LINE)
    rare = [row(char, "is too rare to learn.") for char in character_checks.rare(counts)]
    found.add("rare", f"Rare characters: {len(rare):,}", rare, _LINE)


def _repeats(entries: Sequence[Entry], found: Findings, transcribed: bool) -> None:
    duplicates, leaks = [], []
    for first, *rest in _grouped(entries, lambda one: one.sound).values():
        for one in rest:
            same = f"the same audio as {first.clip.where}"
            if one.split != first.split:
                why = f"{same}, in {first.split}. Remove it from one split."
                leaks.append({"where": one.clip.where, "why": why, "shared": "audio"})
            else:
                cure = ". Remove one." if one.text == first.text else ", with other text. Listen."
                duplicates.append({"where": one.clip.where, "why": same + cure})
    train = [one for one in entries if one.split == "train"]
    shares: dict[str, Callable[[Entry], str]] = {
        "sentence": lambda one: one.text * transcribed,
        "speaker": lambda one: one.clip.speaker,
    }
    for name, key in shares.items():
        trained = set(map(key, train)) - {""}
        shared = (one for one in entries if one.split != "train" and key(one) in trained)
        for split, own in _grouped(shared, lambda one: one.split).items():
            why = (
                f"train has its {name} too, as for {len(own):,} of {split} in all. "
                f"Scores on them flatter a model that must meet new {name}s."
            )
            leaks.append({"where": own[0].clip.where, "why": why, "shared": name})
    found.add("duplicates", f"Duplicates: {len(duplicates):,}", duplicates, _LINE)
    found.add("leaks", "Leaks between splits", leaks, _LINE)


def _grouped(
    entries: Iterable[Entry], key: Callable[[Entry], Hashable]
) -> dict[Hashable, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups
