"""Praat's TextGrid files, in the long and the short text form."""

import re
from pathlib import Path
from typing import Any

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Document,
    Parsed,
    Tier,
    document_lines,
    place,
    segment,
)
from trainloom.audio.corpus.clip import Clip
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError

_HEADER = re.compile(r'"ooTextFile( short)?"\s+"TextGrid"\s+\S+\s+\S+\s+<exists>\s+(\d{1,9})\s')
_LABEL = re.compile(
    r'(?m)("[^"]*+")|!.*|^\s*+(?:[a-z]++ ?\[\d*+\] ?:?\s*+)*+(?:[\w :\t]++=|tiers\?)?[ \t]*+'
)
_TEXT = re.compile(r'(?m)^(?:"[^"]*+")++[ \t]*+$')
_TIER_SIZE = re.compile(r'(?m)^"(?:Interval|Text)Tier"\s++(?:"[^"]*+")++(?:\s++\S++){2}\s++(\S++)')
_TRIGRAPH = re.compile(r"\\\S\S")
_ADVICE = "Save it again from Praat, as a text file."


def parse_textgrid(path: Path, config: CorpusConfig) -> Parsed:
    from praatio.utilities.textgrid_io import parseTextgridStr

    # Without its labels the long form is the short one. In the long form, praatio drops minus
    # signs, fails on exponents, and starts a new tier at "item [" in a text.
    text = _LABEL.sub(r"\1", "\n".join(document_lines(path, config))) + "\n"
    if not (header := _HEADER.match(text)):
        raise TrainloomError(f"{path} is not a TextGrid in the long or short text form. {_ADVICE}")
    try:  # the first line tells praatio the form, and stands for the header's blank line
        tiers = parseTextgridStr(f"ooTextFile short\n{text}", includeEmptyIntervals=True)["tiers"]
    except (ValueError, IndexError, OverflowError):
        raise TrainloomError(f"{path} is cut off or damaged in a tier's head. {_ADVICE}") from None
    _check_whole(path, text, int(header[2]), tiers)
    return [Document(path, [_tier(path, tier) for tier in tiers])]


def skip_trigraphs(clip: Clip) -> Clip | Skipped:
    if not (trigraph := _TRIGRAPH.search(clip.text)):
        return clip
    advice = 'In Praat, choose "Convert to Unicode" (formerly "Nativize") and save it again.'
    return Skipped(clip.row, f"it has a backslash trigraph, {trigraph[0]}, for a letter. {advice}")


def _check_whole(path: Path, text: str, num_tiers: int, tiers: list[dict[str, Any]]) -> None:
    """praatio ignores the declared sizes, and passes over whatever it cannot read."""
    for tier, size in zip(tiers, _TIER_SIZE.findall(text), strict=False):
        if size != str(count := len(tier["entries"])):
            raise TrainloomError(
                f"{path} is cut off or damaged: tier {tier['name']} has {count} of the "
                f"{size:.20} entries that it declares. {_ADVICE}"
            )
    if len(tiers) != num_tiers:
        raise TrainloomError(f"{path} has {len(tiers)} tiers, but declares {num_tiers}. {_ADVICE}")
    values = _TEXT.sub("text", text)
    num_values = 6 + sum(5 + sum(map(len, tier["entries"])) for tier in tiers)
    if '"' in values or len(values.split()) != num_values:
        raise TrainloomError(f"{path} has a stray value, or a quote that is not doubled. {_ADVICE}")


def _tier(path: Path, tier: dict[str, Any]) -> Tier:
    name, has_intervals = tier["name"], tier["class"] == "IntervalTier"
    rows = [
        segment(place(path, name, times[0]), times[0], times[-1], text)
        for *times, text in tier["entries"]
        if text  # the empty intervals are the pauses
    ]
    return Tier(name, rows, "" if has_intervals else "points", automatic=has_intervals)
