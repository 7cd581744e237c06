"""From annotation files to the rows of a corpus, with one summary of the choices made."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.annotations import tier_choice
from trainloom.audio.corpus.annotations.document import Document, Tier, end_of
from trainloom.audio.corpus.annotations.formats import (
    FORMATS,
    LABEL_STUDIO,
    TEXTGRID,
    TRANSCRIPT,
    Format,
)
from trainloom.audio.corpus.annotations.media import MediaIndex, Recording, recording_key
from trainloom.audio.corpus.annotations.textgrid import skip_trigraphs
from trainloom.audio.corpus.clip import BadRow, Clip, Note, Rows
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge, pluralize


@dataclass
class _Annotated:
    document: Document
    format: Format
    recording: Recording
    chosen: Sequence[Tier] = ()
    clips: Sequence[Clip] = ()


def read_annotations(
    files: Mapping[Path, Format], media: MediaIndex, expected: Sequence[Path], config: CorpusConfig
) -> Rows:
    """`expected` are the recordings that the files should cover."""
    skipped: list[Skipped] = []
    located = _locate(files, media, config, skipped)
    taken: dict[tuple[str, str], list[_Annotated]] = {}
    refused: dict[tuple[str, str], Format] = {}
    copies = []
    for annotated in sorted(located, key=_precedence):
        key, document = recording_key(annotated.recording.path), annotated.document
        try:
            _select(annotated, config)
        except BadRow as error:
            skipped.append(Skipped(document.where, str(error)))
            # An export of an ambiguous file could hold any of its tiers.
            if not config.tier and any(tier.segments for tier in document.tiers):
                refused.setdefault(key, annotated.format)
            continue
        rival = next((other for other in taken.get(key, ()) if _overlap(annotated, other)), None)
        if rival and rival.format == annotated.format:
            why = f"{rival.document.where} covers the same audio, and is read. Remove one of them."
            skipped.append(Skipped(document.where, why))
        elif rival or refused.get(key, annotated.format) != annotated.format:
            copies.append(document.path.name)
        else:
            taken.setdefault(key, []).append(annotated)
    taken_ids = {id(annotated) for group in taken.values() for annotated in group}
    used = [annotated for annotated in located if id(annotated) in taken_ids]
    if skipped and not used:
        more = f" {len(skipped) - 1:,} more cannot be read either." if skipped[1:] else ""
        raise TrainloomError(f"{skipped[0].where}: {skipped[0].why}{more}")
    yield from map(Note, _tier_notes(used, config))
    yield from map(Note, _segment_notes(used))
    if copies:
        names = abridge(dict.fromkeys(copies))
        yield Note(f"Not read, since their recordings are annotated in another format: {names}.")
    if unannotated := _unannotated(expected, located):
        count = pluralize(len(unannotated), "recording")
        yield Note(f"No annotation was found for {count}: {abridge(unannotated)}.")
    yield from skipped
    for annotated in used:
        clips = annotated.clips
        yield from map(skip_trigraphs, clips) if annotated.format == TEXTGRID else clips
        for tier in annotated.chosen:
            yield from tier.skipped


def _locate(
    files: Mapping[Path, Format], media: MediaIndex, config: CorpusConfig, skipped: list[Skipped]
) -> list[_Annotated]:
    """Parses the files and finds their recordings. Adds the failures to `skipped`."""
    located: dict[object, _Annotated] = {}
    neighbours = Counter((path.parent, file_format) for path, file_format in files.items())
    for path, file_format in files.items():
        try:
            parsed = file_format.parse(path, config)
        except TrainloomError as error:
            skipped.append(_as_skipped(path, error))
            continue
        for document in parsed:
            if isinstance(document, Skipped):
                skipped.append(document)
                continue
            try:
                recording = media.find(document, neighbours[path.parent, file_format] == 1)
            except BadRow as error:
                skipped.append(Skipped(document.where, str(error)))
                continue
            key: object = len(located)
            if any(tier.is_file for tier in document.tiers):
                # talk.en.srt and talk.fr.srt are two tiers of one document.
                document.tiers[0].name = recording.suffix
                key = (recording_key(recording.path), file_format)
            if key in located:
                located[key].document.tiers += document.tiers
                located[key].document.notes += document.notes
            else:
                located[key] = _Annotated(document, file_format, recording)
    return list(located.values())


def _as_skipped(path: Path, error: TrainloomError) -> Skipped:
    where, _, why = str(error).removeprefix(str(path)).partition(" ")
    return Skipped(f"{path}{where.rstrip(':')}", why if where else f"it {why}")


def _precedence(annotated: _Annotated) -> tuple[int, bool, list[int]]:
    """The richest format, then the recording's namesake. Label Studio's names end in a date."""
    path = annotated.document.path
    latest_first = (
        [-ord(letter) for letter in path.name] if annotated.format == LABEL_STUDIO else []
    )
    is_namesake = path.stem == annotated.recording.path.stem
    return FORMATS.index(annotated.format), not is_namesake, latest_first


def _requested(file_format: Format, config: CorpusConfig) -> Sequence[str]:
    if file_format == LABEL_STUDIO and config.text_column and config.text_column != NO_TEXT:
        return [config.text_column]
    return () if file_format == TRANSCRIPT else config.tier


def _select(annotated: _Annotated, config: CorpusConfig) -> None:
    tiers, (path, offset, *_) = annotated.document.tiers, annotated.recording
    annotated.chosen = tier_choice.choose_tiers(tiers, _requested(annotated.format, config))
    clips = tier_choice.clips_of(annotated.chosen)
    if clips and clips[0].start + offset < 0:
        raise BadRow("its media offset puts annotations before the recording. Correct it in ELAN.")
    annotated.clips = [
        replace(clip, audio=str(path), start=round(clip.start + offset, 6)) for clip in clips
    ]


def _overlap(annotated: _Annotated, other: _Annotated) -> bool:
    """Two files may each cover a part of a recording, or one of its speakers."""
    if annotated.format != other.format:
        return True
    return max(tier_choice.shared_fractions(annotated.clips, other.clips)) > 0.5


def _tier_notes(used: Sequence[_Annotated], config: CorpusConfig) -> Iterator[str]:
    tiers = [tier for annotated in used for tier in annotated.document.tiers]
    chosen = [tier for annotated in used for tier in annotated.chosen]
    if any(tier.name for tier in tiers):
        chosen_ids = set(map(id, chosen))
        others = _counted(tier for tier in tiers if id(tier) not in chosen_ids)
        rest = f" Not read: {others}. --corpus.tier chooses others." if others else ""
        yield f"Tiers read as the transcript: {_counted(chosen)}.{rest}"
    for pattern in config.tier:
        if not any(tier_choice.is_requested(tier, pattern) for tier in chosen):
            yield f"--corpus.tier {pattern} matches no tier that was read."
    if any(map(tier_choice.holds_single_words, chosen)):
        pause = tier_choice.PHRASE_PAUSE_SECONDS
        yield f"Single words are joined into phrases, which end at pauses of {pause} s."
    yield from dict.fromkeys(note for annotated in used for note in annotated.document.notes)
    for annotated in used:
        if annotated.recording.guessed:
            name = annotated.recording.path.name
            yield f"{annotated.document.path} is paired with {name}, the only recording beside it."


def _counted(tiers: Iterable[Tier]) -> str:
    """Each tier's name, with the number of its annotations in all files."""
    counts = Counter[str]()
    for tier in tiers:
        counts[tier_choice.label(tier)] += len(tier.segments) or len(tier.skipped)
    return abridge((f"{name} ({count:,})" for name, count in counts.items()), 20)


def _segment_notes(used: Sequence[_Annotated]) -> Iterator[str]:
    rows = (row for annotated in used for tier in annotated.chosen for row in tier.rows)
    if empty := [row.row for row in rows if isinstance(row, Clip) and not row.text.strip()]:
        yield f"Left out {pluralize(len(empty), 'empty annotation')}: {abridge(empty, 3)}."
    segments = (clip for annotated in used for tier in annotated.chosen for clip in tier.segments)
    if marks := [clip.text for clip in segments if tier_choice.is_placeholder(clip)]:
        count = pluralize(len(marks), "annotation")
        yield f"Left out {count} marked as holding no words: {abridge(dict.fromkeys(marks))}."
    overlapping = [row for annotated in used for row in _overlapping_rows(annotated.clips)]
    if overlapping:
        yield (
            f"{len(overlapping):,} clips overlap another in time, so they may hold speech that "
            f"their text lacks. They are kept: {abridge(overlapping, 3)}."
        )


def _overlapping_rows(clips: Sequence[Clip]) -> list[str]:
    """`clips` are in order of time."""
    indexes: set[int] = set()
    latest = 0  # the clip so far that ends last
    for index, clip in enumerate(clips[1:], 1):
        if clip.overlaps(clips[latest]):
            indexes |= {latest, index}
        if end_of(clip) > end_of(clips[latest]):
            latest = index
    return [clips[index].row for index in sorted(indexes)]


def _unannotated(expected: Sequence[Path], located: Sequence[_Annotated]) -> list[str]:
    covered = {recording_key(annotated.recording.path) for annotated in located}
    names = {recording_key(path): path.name for path in reversed(expected)}
    return sorted(name for key, name in names.items() if key not in covered)
