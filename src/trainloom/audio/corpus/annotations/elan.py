"""ELAN's .eaf files."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Document,
    MediaLink,
    Parsed,
    Tier,
    document_lines,
    place,
    segment,
)
from trainloom.audio.corpus.clip import Clip
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError

MAX_TIER_DEPTH = 32  # ends a cycle of references
Eaf = Any  # pympi has no types
_ADVICE = "Save it again from ELAN."
_ID = re.compile(r' (TIER_ID|ANNOTATION_ID|TIME_SLOT_ID)="([^"]*+)"')
_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_REWRITES = {  # of what pympi would misread or fail on
    r"\A\s*+<\?xml[^>]*+>": "",  # the declared encoding no longer holds
    r"(</?)(?=LICENSE|PROPERTY|CONSTRAINT)": r"\1UNREAD_",  # their attributes are optional
    r' ((ANNOTATION|TIME_SLOT)_(ID|REF\d?)|PREVIOUS_ANNOTATION)="': r"\g<0>0",  # IDs need a digit
    r'( TIME_(?:VALUE|ORIGIN)="\d++)\.\d*+"': r'\1"',
}


class _Span(NamedTuple):
    start_slot: str
    end_slot: str
    text: str


def parse_eaf(path: Path, config: CorpusConfig) -> Parsed:
    text = "\n".join(document_lines(path, config))
    if re.search("<!(ENTITY|ATTLIST)", text):
        raise TrainloomError(f"{path} declares XML entities or defaults. Remove its DOCTYPE.")
    for (attribute, value), count in Counter(_ID.findall(text)).most_common(1):
        if count > 1:  # pympi would keep only the last
            raise TrainloomError(f"{path} repeats the {attribute} {value!r}. Make each one unique.")
    try:
        eaf = _load(text)
        times = {slot: ms / 1000 for slot, ms in eaf.timeslots.items() if ms is not None}
        links = _media_links(eaf)
    except (ValueError, OverflowError) as error:
        raise TrainloomError(
            f"{path} has a value that is not a time ({error}). Write whole milliseconds."
        ) from None
    except LookupError as error:
        part = error if isinstance(error, KeyError) else "'ANNOTATION_VALUE'"
        raise TrainloomError(f"{path} has an element without its {part}. {_ADVICE}") from None
    except Exception as error:  # pympi raises a bare Exception over the XML parser's error
        if not (position := getattr(cause := error.__context__, "position", None)):
            raise
        raise TrainloomError(f"{path}:{position[0]}: not whole XML ({cause}). {_ADVICE}") from None
    if "<ANNOTATION_DOCUMENT" not in text:
        raise TrainloomError(f"{path} is not an ELAN file. {_ADVICE}")
    return [Document(path, [_tier(path, eaf, name, times) for name in eaf.tiers], links)]


def _load(text: str) -> Eaf:
    from pympi import Elan

    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    eaf = Elan.Eaf()
    eaf.tiers.clear()
    eaf.adocument[_SCHEMA] = ""  # pympi deletes it, whether or not the file has it
    with tempfile.TemporaryDirectory() as folder:  # it reads only from a path
        (copy := Path(folder, "utf8.eaf")).write_text(text, encoding="utf-8")
        Elan.parse_eaf(copy, eaf, suppress_version_warning=True)
    return eaf


def _media_links(eaf: Eaf) -> list[MediaLink]:
    """Audio comes before video. Each file has its own offset."""
    descriptors = sorted(
        eaf.media_descriptors, key=lambda media: not media.get("MIME_TYPE", "").startswith("audio")
    )
    return [
        MediaLink(url, int(media.get("TIME_ORIGIN") or 0) / 1000)
        for media in [*descriptors, eaf.header]
        for url in map(media.get, ("RELATIVE_MEDIA_URL", "MEDIA_URL", "MEDIA_FILE"))
        if url
    ]


def _tier(path: Path, eaf: Eaf, name: str, times: Mapping[str, float]) -> Tier:
    lineage = [eaf.get_parameters_for_tier(name)]
    while len(lineage) < MAX_TIER_DEPTH and lineage[-1].get("PARENT_REF") in eaf.tiers:
        lineage.append(eaf.get_parameters_for_tier(lineage[-1]["PARENT_REF"]))
    participants = (ancestor.get("PARTICIPANT", "").strip() for ancestor in lineage)
    return Tier(
        name,
        list(_timed_rows(path, name, _spans(eaf, name), times)),
        lineage[0].get("LINGUISTIC_TYPE_REF", ""),
        next(filter(None, participants), ""),
        depth=len(lineage) - 1,
    )


def _spans(eaf: Eaf, name: str) -> list[_Span]:
    """A tier's annotations. Symbolic subdivisions are joined, since only their parent has times."""
    aligned, references, *_ = eaf.tiers[name]
    texts = defaultdict(list)
    for start_slot, end_slot, text, _ in aligned.values():
        texts[start_slot, end_slot].append(text)
    for key in _in_order({key: previous for key, (_, _, previous, _) in references.items()}):
        texts[_slots(eaf, key)].append(references[key][1])
    return [_Span(*slots, " ".join(parts)) for slots, parts in texts.items()]


def _slots(eaf: Eaf, key: str) -> tuple[str, str]:
    """The time slots of an annotation's nearest ancestor that has some."""
    for _ in range(MAX_TIER_DEPTH):
        if key not in eaf.annotations:
            break
        aligned, references, *_ = eaf.tiers[eaf.annotations[key]]
        if key not in references:
            return aligned[key][:2] if key in aligned else ("", key)
        key = references[key][0]
    return "", key


def _in_order(previous: Mapping[str, str | None]) -> list[str]:
    """Follows the chains of PREVIOUS_ANNOTATION, which need not be in the file's order."""
    following = {before: key for key, before in previous.items()}
    ordered: dict[str, None] = {}
    for key in sorted(previous, key=lambda key: previous[key] in previous):
        while key not in ordered:
            ordered[key] = None
            key = following.get(key, key)
    return list(ordered)


def _timed_rows(
    path: Path, name: str, spans: list[_Span], times: Mapping[str, float]
) -> Iterator[Clip | Skipped]:
    """Joins neighbours whose common boundary is unaligned, rather than guess its time."""
    unaligned = {span.start_slot: span for span in spans if span.start_slot not in times}
    joined = set()
    for span in spans:
        if (start := times.get(span.start_slot)) is not None:
            chain = [span]
            while following := unaligned.pop(chain[-1].end_slot, None):
                chain.append(following)
            if (end := times.get(chain[-1].end_slot)) is not None:
                joined.update(chain)
                text = " ".join(link.text for link in chain)
                yield segment(place(path, name, start), start, end, text)
    for span in spans:
        if span not in joined and span.text.strip():
            why = f"{span.text[:40]!r} has no start or end time. Align it in ELAN."
            yield Skipped(place(path, name, times.get(span.start_slot, "?")), why)
