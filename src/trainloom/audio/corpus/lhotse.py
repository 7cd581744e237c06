"""Lhotse cuts. Each supervision becomes a clip."""

from typing import Any

from trainloom.audio.corpus.clip import BadRow, Clip, as_seconds
from trainloom.audio.corpus.finder import AudioFinder

_HARMLESS_TRANSFORMS = ("Resample", "Volume")
_ADVICE = "Write the audio out with Lhotse's CutSet.save_audios."


def clips_of_cut(cut: dict[str, Any], row: str, find: AudioFinder) -> list[Clip]:
    try:
        return _clips(cut, row, find)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise BadRow(f"not a valid Lhotse cut: {cause}. Write the cuts again.") from None


def _clips(cut: dict[str, Any], row: str, find: AudioFinder) -> list[Clip]:
    if cut["type"] == "MixedCut":
        tracks = [{"type": track.get("type"), **track["cut"]} for track in cut["tracks"]]
        audio_tracks = [track for track in tracks if track["type"] != "PaddingCut"]
        if len(audio_tracks) != 1:
            raise BadRow(f"a MixedCut of {len(audio_tracks)} recordings. {_ADVICE}")
        return _clips(audio_tracks[0], row, find)
    if not cut.get("supervisions"):
        raise BadRow("the cut has no supervisions, so no text. Remove it.")
    recording = cut["recording"]
    for transform in recording.get("transforms") or []:
        if transform["name"] not in _HARMLESS_TRANSFORMS:
            raise BadRow(f"its recording has a {transform['name']} transform. {_ADVICE}")
    clips = []
    for supervision in cut["supervisions"]:
        path, channel = _source(
            recording["sources"], supervision.get("channel", cut.get("channel", 0))
        )
        start = as_seconds(round(cut["start"] + supervision["start"], 6), "start")
        seconds = as_seconds(supervision["duration"], "duration")
        text, speaker = (str(supervision.get(key) or "") for key in ("text", "speaker"))
        clips.append(Clip(find(path), text, row, start, seconds, speaker, channel))
    return clips


def _source(sources: list[dict[str, Any]], channels: int | list[int]) -> tuple[str, int | None]:
    """The file with the first of `channels`, and its index there, or None for all channels."""
    requested = channels if isinstance(channels, list) else [channels]
    source = [s for s in sources if requested[0] in s["channels"]][0]  # noqa: RUF015
    if source["type"] != "file":
        raise BadRow(f"its audio is a {source['type']}, which is never run or fetched. {_ADVICE}")
    all_channels = set(source["channels"]) <= set(requested)
    return str(source["source"]), None if all_channels else source["channels"].index(requested[0])
