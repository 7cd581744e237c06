"""Lhotse's cuts, and its recordings with supervisions. Each supervision becomes a clip."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, Note, Rows, as_seconds
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.json_rows import read_json_rows
from trainloom.engine.data.examples import Skipped
from trainloom.errors import pluralize

_HARMLESS_TRANSFORMS = ("Resample", "Volume")
_ADVICE = "Write the audio out with Lhotse's CutSet.save_audios."
_ROUNDING_SECONDS = 0.01
_MAX_OVERHANG_SECONDS = 0.5  # past the end of a recording. More than this loses words.


class CutReader:
    """Reads the cuts of one listing.

    Windows of a long recording repeat each supervision that crosses a border. It is read once,
    and whole, since its text is.
    """

    def __init__(self, find: Callable[[str], str]) -> None:
        self._find = find
        self._crossed_a_border: dict[int, bool] = {}

    def read(self, cut: dict[str, Any], row: str, member: str = "") -> list[Clip | Skipped]:
        """`member` names the audio of a cut in Lhotse Shar, whose source has no path."""
        with _naming_faults("cut"):
            for source in cut["recording"]["sources"] if member else ():
                source |= {"type": "file", "source": member}
            return list(self._rows(cut, row))

    def _rows(self, cut: dict[str, Any], row: str) -> Iterator[Clip | Skipped]:
        if cut["type"] == "MixedCut":
            tracks = [{"type": track.get("type"), **track["cut"]} for track in cut["tracks"]]
            audio_tracks = [track for track in tracks if track["type"] != "PaddingCut"]
            if len(audio_tracks) != 1:
                raise BadRow(f"a MixedCut of {len(audio_tracks)} recordings. {_ADVICE}")
            yield from self._rows(audio_tracks[0], row)
            return
        if not cut.get("supervisions"):
            raise BadRow("the cut has no supervisions, so no text. Remove it.")
        for supervision in cut["supervisions"]:
            with_channel = {"channel": cut.get("channel", 0), **supervision}
            clip = _to_clip(with_channel, cut["recording"], cut["start"], row, self._find)
            end = supervision["start"] + float(supervision["duration"])
            overhang = max(-supervision["start"], end - cut.get("duration", end))
            if isinstance(clip, Skipped) or not self._repeats(clip, overhang > _ROUNDING_SECONDS):
                yield clip

    def _repeats(self, clip: Clip, crosses_border: bool) -> bool:
        tick = round(clip.start / _ROUNDING_SECONDS)
        keys = [
            hash((clip.audio, clip.channel, clip.text, str(tick + step))) for step in (0, -1, 1)
        ]
        earlier = [self._crossed_a_border[key] for key in keys if key in self._crossed_a_border]
        if earlier and (crosses_border or any(earlier)):
            return True
        self._crossed_a_border[keys[0]] = crosses_border
        return False


def recordings_beside(listing: Path) -> Path | None:
    """The recordings that go with a file of supervisions, if `listing` is one."""
    before, word, after = listing.name.rpartition("supervisions")
    if not word or ".json" not in after:
        return None
    stem = f"{before}recordings{after.partition('.json')[0]}"
    paths = (listing.with_name(stem + end) for end in (".jsonl.gz", ".jsonl", ".json.gz", ".json"))
    return next((path for path in paths if path.is_file()), None)


def read_supervisions(recordings_path: Path, listing: Path, config: CorpusConfig) -> Rows:
    recordings = {}
    for row, recording in read_json_rows(recordings_path, config):
        if isinstance(recording, dict) and "id" in recording:
            recordings[str(recording["id"])] = recording
        else:
            yield Skipped(row, "not a Lhotse recording. Write the recordings again.")
    find = AudioFinder(listing)
    unsupervised = set(recordings)
    for row, supervision in read_json_rows(listing, config):
        try:
            with _naming_faults("supervision"):
                if (name := str(supervision["recording_id"])) not in recordings:
                    raise BadRow(f"{recordings_path.name} has no recording {name}. Add it.")
                unsupervised.discard(name)
                clip = _to_clip(supervision, recordings[name], 0, row, find)
        except BadRow as error:
            clip = Skipped(row, str(error))
        yield clip
    if unsupervised:
        count = pluralize(len(unsupervised), "recording")
        yield Note(f"{recordings_path} has {count} without supervisions, which go unused.")


@contextlib.contextmanager
def _naming_faults(noun: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise BadRow(f"not a valid Lhotse {noun}: {cause}. Write the {noun}s again.") from None


def _to_clip(
    supervision: dict[str, Any],
    recording: dict[str, Any],
    offset: float,
    row: str,
    find: Callable[[str], str],
) -> Clip | Skipped:
    for transform in recording.get("transforms") or []:
        if transform["name"] not in _HARMLESS_TRANSFORMS:
            raise BadRow(f"its recording has a {transform['name']} transform. {_ADVICE}")
    path, channel = _source(recording["sources"], supervision.get("channel", 0))
    start = round(offset + supervision["start"], 6)
    seconds = as_seconds(supervision["duration"], "duration")
    if not seconds:  # which would read as "to the end of the file"
        return Skipped(
            row, f"supervision {supervision.get('id', '')} lasts 0 s. Correct its times."
        )
    overhang = start + seconds - recording.get("duration", start + seconds)
    if start < -_ROUNDING_SECONDS or overhang > _MAX_OVERHANG_SECONDS:
        return Skipped(
            row,
            f"supervision {supervision.get('id', '')} reaches outside its recording, so some of "
            "its words have no audio. Correct its times, or cut with trim_to_supervisions.",
        )
    text, speaker = (str(supervision.get(key) or "") for key in ("text", "speaker"))
    return Clip(
        find(path), text, row, as_seconds(max(start, 0), "start"), seconds, speaker, channel
    )


def _source(sources: list[dict[str, Any]], channels: int | list[int]) -> tuple[str, int | None]:
    """The file with the first of `channels`, and its index there, or None for all channels."""
    requested = channels if isinstance(channels, list) else [channels]
    source = next((source for source in sources if requested[0] in source["channels"]), None)
    if source is None:
        raise BadRow(f"its recording has no channel {requested[0]}. Correct the supervision.")
    if source["type"] != "file":
        raise BadRow(f"its audio is a {source['type']}, which is never run or fetched. {_ADVICE}")
    all_channels = set(source["channels"]) <= set(requested)
    return str(source["source"]), None if all_channels else source["channels"].index(requested[0])
