"""Lhotse cuts. Each supervision becomes a clip."""

from typing import Any

from trainloom.audio.corpus.clip import BadRow, Clip, as_seconds
from trainloom.audio.corpus.finder import AudioFinder

_HARMLESS_TRANSFORMS = ("Resample", "Volume")
_CURE = "Write the audio out with Lhotse's CutSet.save_audios."


def clips_of_cut(cut: dict[str, Any], row: str, find: AudioFinder) -> list[Clip]:
    try:
        return _clips(cut, row, find)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
        raise BadRow(f"not a whole Lhotse cut: {cause}. Write the cuts again.") from None


def _clips(cut: dict[str, Any], row: str, find: AudioFinder) -> list[Clip]:
    if cut["type"] == "MixedCut":
        tracks = [{"type": track.get("type"), **track["cut"]} for track in cut["tracks"]]
        sounding = [track for track in tracks if track["type"] != "PaddingCut"]
        if len(sounding) != 1:
            raise BadRow(f"a MixedCut of {len(sounding)} recordings. {_CURE}")
        return _clips(sounding[0], row, find)
    if not cut.get("supervisions"):
        raise BadRow("the cut has no supervisions, so no text. Remove it.")
    recording = cut["recording"]
    for transform in recording.get("transforms") or []:
        if transform["name"] not in _HARMLESS_TRANSFORMS:
            raise BadRow(f"its recording has a {transform['name']} transform. {_CURE}")
    clips = []
    for part in cut["supervisions"]:
        path, channel = _source(recording["sources"], part.get("channel", cut.get("channel", 0)))
        start = as_seconds(round(cut["start"] + part["start"], 6), "start")
        seconds = as_seconds(part["duration"], "duration")
        text, speaker = (str(part.get(key) or "") for key in ("text", "speaker"))
        clips.append(Clip(find(path), text, row, start, seconds, speaker, channel))
    return clips


def _source(sources: list[dict[str, Any]], channels: int | list[int]) -> tuple[str, int | None]:
    """The file with the first of `channels`, and that channel's place unless all are wanted."""
    wanted = channels if isinstance(channels, list) else [channels]
    source = [one for one in sources if wanted[0] in one["channels"]][0]  # noqa: RUF015
    if source["type"] != "file":
        raise BadRow(f"its audio is a {source['type']}, which is never run or fetched. {_CURE}")
    whole = set(source["channels"]) <= set(wanted)
    return str(source["source"]), None if whole else source["channels"].index(wanted[0])
