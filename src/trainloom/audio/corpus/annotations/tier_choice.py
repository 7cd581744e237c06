"""Choosing the tiers that hold the transcript, and making clips of their annotations."""

import fnmatch
import itertools
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainloom.audio.corpus.annotations.document import Tier, end_of
from trainloom.audio.corpus.annotations.tier_roles import Role, role_of, speaker_named
from trainloom.audio.corpus.clip import BadRow, Clip
from trainloom.errors import abridge

PHRASE_PAUSE_SECONDS, MAX_PHRASE_SECONDS = 0.3, 15
MAX_SPEAKER_TIERS = 100  # each is compared with every other
_ALIGNER_PAUSES = ("sil", "sp", "<sil>", "<eps>", "<p:>", "{sl}", "#", "_")
_PLACEHOLDERS = ("sil", "sp", "spn", "%ignore%")  # the aligners', and SayMore's


def label(tier: Tier) -> str:
    return tier.name or tier.type


def is_requested(tier: Tier, pattern: str) -> bool:
    """By name, by the name before "@", or by type. `*` stands for anything."""
    names = (tier.name, tier.name.partition("@")[0], tier.type)
    folded = [unicodedata.normalize("NFC", name).casefold() for name in (pattern, *names)]
    return any(fnmatch.fnmatchcase(name, folded[0].replace("[", "[[]")) for name in folded[1:])


def choose_tiers(tiers: Sequence[Tier], requested: Sequence[str]) -> list[Tier]:
    """Raises BadRow, with the tiers' names, unless the choice is clear."""
    filled = [tier for tier in tiers if tier.segments or tier.skipped]
    if not filled:
        raise BadRow("nothing is transcribed in it. Transcribe it, or remove it.")
    names = abridge(map(label, filled), 20)
    if requested:
        if not (chosen := _requested_tiers(tiers, filled, requested)):
            raise BadRow(
                f"it has no text in a tier called {' or '.join(requested)}. "
                f"Give --corpus.tier one of: {names}."
            )
        return chosen
    if not (chosen := _likeliest_tiers([tier for tier in filled if tier.automatic])):
        raise BadRow(
            f"none of its tiers looks like a transcript: {names}. "
            "If one is, give it as --corpus.tier."
        )
    pairs = itertools.combinations(chosen, 2)
    if len(chosen) > MAX_SPEAKER_TIERS or any(itertools.starmap(_are_alternatives, pairs)):
        raise BadRow(
            f"cannot tell which of its tiers holds the transcript: {names}. "
            "Give it as --corpus.tier, or several with commas between."
        )
    return chosen


def _requested_tiers(
    tiers: Sequence[Tier], filled: list[Tier], patterns: Sequence[str]
) -> list[Tier]:
    """An exact name is not also taken as a type, which other tiers may share."""
    names = {tier.name for tier in tiers}
    return [
        tier
        for tier in filled
        if any(tier.name == p if p in names else is_requested(tier, p) for p in patterns)
    ]


def _likeliest_tiers(tiers: list[Tier]) -> list[Tier]:
    """The best-ranked tiers of each participant."""
    aligned = {tier.participant for tier in tiers if not tier.depth and holds_single_words(tier)}
    tiers = [  # beside a tier of words, an unknown tier without phrases labels vowels or the like
        tier
        for tier in tiers
        if tier.participant not in aligned
        or role_of(tier) != Role.UNKNOWN
        or any(" " in clip.text for clip in tier.segments)
    ]
    ranks = [(role_of(tier), tier.depth) for tier in tiers]
    best_role = min((role for role, _ in ranks), default=Role.OTHER)
    best_ranks: dict[str, tuple[Role, int]] = {}
    for tier, rank in zip(tiers, ranks, strict=True):
        if rank[0] == best_role or (tier.participant and rank[0] <= Role.UNKNOWN):
            best_ranks[tier.participant] = min(rank, best_ranks.get(tier.participant, rank))
    return [
        tier
        for tier, rank in zip(tiers, ranks, strict=True)
        if rank == best_ranks.get(tier.participant) and rank[0] != Role.OTHER
    ]


def _are_alternatives(tier: Tier, other: Tier) -> bool:
    """Speakers mostly take turns, while a translation covers the same time as its original."""
    if tier.participant and tier.participant == other.participant:
        return True
    shares = shared_fractions(tier.segments, other.segments)
    return min(shares) > 0.9 if tier.participant and other.participant else max(shares) > 0.5


def shared_fractions(clips: Sequence[Clip], others: Sequence[Clip]) -> tuple[float, float]:
    """How much of each side's time the other side covers too."""
    seconds, other_seconds = _covered_seconds(clips), _covered_seconds(others)
    if math.inf in (seconds, other_seconds):
        return 1, 1
    shared = seconds + other_seconds - _covered_seconds([*clips, *others])
    return shared / (seconds or 1), shared / (other_seconds or 1)


def _covered_seconds(clips: Sequence[Clip]) -> float:
    covered = position = 0.0
    for clip in sorted(clips, key=lambda clip: clip.start):
        if end_of(clip) > position:
            covered += end_of(clip) - max(position, clip.start)
            position = end_of(clip)
    return covered


def holds_single_words(tier: Tier) -> bool:
    return role_of(tier) == Role.WORDS and not any(" " in clip.text for clip in tier.segments)


def is_placeholder(clip: Clip) -> bool:
    return clip.seconds is not None and clip.text.lower() in _PLACEHOLDERS


def clips_of(tiers: Sequence[Tier]) -> list[Clip]:
    """The segments of the chosen tiers in order of time, each with its speaker."""
    clips = []
    for tier in tiers:
        speaker = speaker_named(tier, len(tiers) > 1) if tier.names_speaker else ""
        spoken = [clip for clip in tier.segments if not is_placeholder(clip)]
        segments = _phrases(spoken) if holds_single_words(tier) else spoken
        clips += [replace(clip, speaker=clip.speaker or speaker) for clip in segments]
    return sorted(clips, key=lambda clip: clip.start)


def _phrases(words: list[Clip]) -> Iterator[Clip]:
    phrase = None
    for word in sorted(words, key=lambda clip: clip.start):
        if word.text.lower() in _ALIGNER_PAUSES:
            continue
        if (
            phrase
            and word.start - end_of(phrase) < PHRASE_PAUSE_SECONDS
            and (seconds := round(end_of(word) - phrase.start, 6)) <= MAX_PHRASE_SECONDS
        ):
            phrase = replace(phrase, text=f"{phrase.text} {word.text}", seconds=seconds)
            continue
        if phrase:
            yield phrase
        phrase = word
    if phrase:
        yield phrase
