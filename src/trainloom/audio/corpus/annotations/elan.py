"""ELAN's .eaf files."""

from collections import defaultdict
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
    segment,
)
from trainloom.audio.corpus.clip import Clip
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError

MAX_TIER_DEPTH = 32  # ends a cycle of references
Element = Any
Slots = tuple[str, str]  # the IDs of a start and an end


class _Span(NamedTuple):
    start_slot: str
    end_slot: str
    text: str
    line: int


def parse_eaf(path: Path, config: CorpusConfig) -> Parsed:
    root = _parse_xml(path, config)
    times = {
        slot.get("TIME_SLOT_ID"): _seconds(path, slot, "TIME_VALUE")
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    annotations = {node.get("ANNOTATION_ID"): node for node in root.iterfind("TIER/ANNOTATION/*")}
    elements = {element.get("TIER_ID", ""): element for element in root.iterfind("TIER")}
    tiers = []
    for element in root.iterfind("TIER"):
        lineage = [element]
        while len(lineage) < MAX_TIER_DEPTH and lineage[-1].get("PARENT_REF") in elements:
            lineage.append(elements[lineage[-1].get("PARENT_REF")])
        participants = (ancestor.get("PARTICIPANT", "").strip() for ancestor in lineage)
        tiers.append(
            Tier(
                element.get("TIER_ID", ""),
                list(_timed_rows(path, _spans(element, annotations), times)),
                element.get("LINGUISTIC_TYPE_REF", ""),
                next(filter(None, participants), ""),
                depth=len(lineage) - 1,
            )
        )
    return [Document(path, tiers, _media_links(path, root))]


def _parse_xml(path: Path, config: CorpusConfig) -> Element:
    from lxml import etree

    text = "\n".join(document_lines(path, config))
    if "<!ENTITY" in text:
        raise TrainloomError(
            f"{path} declares XML entities, which are not read. Remove its DOCTYPE."
        )
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, remove_comments=True)
    try:
        root = etree.fromstring(text.lstrip().encode(), parser)
    except etree.XMLSyntaxError as error:
        raise TrainloomError(
            f"{path}:{error.lineno or 1}: not whole XML ({error.msg}). Save it again from ELAN."
        ) from None
    if root.tag != "ANNOTATION_DOCUMENT":
        raise TrainloomError(f"{path} is not an ELAN file. Save it again from ELAN.")
    return root


def _seconds(path: Path, element: Element, attribute: str) -> float:
    """An attribute that holds milliseconds."""
    value = element.get(attribute) or "0"
    try:
        return int(float(value)) / 1000
    except (ValueError, OverflowError):
        raise TrainloomError(
            f"{path}:{element.sourceline}: {attribute} {value!r} is not a time. Write milliseconds."
        ) from None


def _media_links(path: Path, root: Element) -> list[MediaLink]:
    """Audio comes before video. Each file has its own offset."""
    descriptors = sorted(
        root.iterfind("HEADER/MEDIA_DESCRIPTOR"),
        key=lambda descriptor: not descriptor.get("MIME_TYPE", "").startswith("audio"),
    )
    links = [
        MediaLink(url, _seconds(path, descriptor, "TIME_ORIGIN"))
        for descriptor in descriptors
        for url in (descriptor.get("RELATIVE_MEDIA_URL"), descriptor.get("MEDIA_URL"))
        if url
    ]
    legacy_urls = (header.get("MEDIA_FILE") for header in root.iterfind("HEADER"))
    return links + [MediaLink(url) for url in legacy_urls if url]


def _spans(tier: Element, annotations: Mapping[str, Element]) -> list[_Span]:
    """A tier's annotations. Symbolic subdivisions are joined, since only their parent has times."""
    by_slots = defaultdict(list)
    for node in tier.iterfind("ANNOTATION/*"):
        by_slots[_slots(node, annotations)].append(node)
    return [
        _Span(*slots, " ".join(map(_value, _in_order(nodes))), nodes[0].sourceline)
        for slots, nodes in by_slots.items()
    ]


def _slots(node: Element, annotations: Mapping[str, Element]) -> Slots:
    """The time slots of an annotation, or of its nearest ancestor that has some."""
    for _ in range(MAX_TIER_DEPTH):
        if node.get("ANNOTATION_REF") is None or node.get("ANNOTATION_REF") not in annotations:
            break
        node = annotations[node.get("ANNOTATION_REF")]
    missing = f"line {node.sourceline}"
    return node.get("TIME_SLOT_REF1", missing), node.get("TIME_SLOT_REF2", missing)


def _value(node: Element) -> str:
    return node.findtext("ANNOTATION_VALUE") or ""


def _in_order(nodes: list[Element]) -> list[Element]:
    """Follows the chains of PREVIOUS_ANNOTATION, which need not be in the file's order."""
    following = {node.get("PREVIOUS_ANNOTATION"): node for node in nodes}
    ordered: dict[Element, None] = {}
    for node in sorted(nodes, key=lambda node: bool(node.get("PREVIOUS_ANNOTATION"))):
        while node is not None and node not in ordered:
            ordered[node] = None
            node = following.get(node.get("ANNOTATION_ID", ""))
    return list(ordered)


def _timed_rows(
    path: Path, spans: list[_Span], times: Mapping[str, float]
) -> Iterator[Clip | Skipped]:
    """Joins neighbours whose common boundary is unaligned, rather than guess its time."""
    unaligned = {span.start_slot: span for span in spans if span.start_slot not in times}
    joined = set()
    for span in spans:
        if span.start_slot in times:
            chain = [span]
            while following := unaligned.pop(chain[-1].end_slot, None):
                chain.append(following)
            if (end := times.get(chain[-1].end_slot)) is not None:
                joined.update(chain)
                text = " ".join(link.text for link in chain)
                yield segment(f"{path}:{span.line}", times[span.start_slot], end, text)
    for span in spans:
        if span not in joined and span.text.strip():
            yield Skipped(f"{path}:{span.line}", "it has no start or end time. Align it in ELAN.")
