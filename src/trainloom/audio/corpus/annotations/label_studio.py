"""Label Studio's exports: JSON, and the flat JSON-MIN, CSV and TSV. Each text field is a tier."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Document,
    MediaLink,
    Parsed,
    Tier,
    document_lines,
    segment,
)
from trainloom.audio.corpus.annotations.media import MEDIA_EXTENSION
from trainloom.audio.corpus.annotations.tier_roles import Role, role_named
from trainloom.audio.corpus.clip import Clip
from trainloom.audio.corpus.fields import speaker_of
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.table import column_name, likely_delimiters

Record = Mapping[str, Any]
_BOOKKEEPING = (
    *("", "id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("agreement", "was_cancelled", "ground_truth", "split", "speaker", "speaker_id"),
)
_SPEAKER_LABEL = re.compile(r"(?i)speaker|spk")
_NOT_SPEECH = re.compile(r"(?i)noise|music|silence|non.?speech")


@dataclass
class _Task:
    where: str
    data: Record
    annotations: list[Record] = field(default_factory=list)


def parse_label_studio(path: Path, config: CorpusConfig) -> Parsed:
    lines = document_lines(path, config)
    try:
        records = (
            _json_records(path, lines) if path.suffix.lower() == ".json" else _csv(path, lines)
        )
        return _documents(path, _tasks(list(records)))
    except (AttributeError, TypeError, KeyError, RecursionError):
        raise TrainloomError(
            f"{path} is not laid out like Label Studio's exports. Export it again, as JSON."
        ) from None


def _json_records(path: Path, lines: list[str]) -> Iterator[tuple[str, Record]]:
    try:
        records = json.loads("\n".join(lines))
    except ValueError as error:
        line = getattr(error, "lineno", 1)
        raise TrainloomError(f"{path}:{line}: not whole JSON. Export it again.") from None
    for number, record in enumerate(records if isinstance(records, list) else [records], 1):
        yield f"{path}, task {record.get('id', number)}", record


def _csv(path: Path, lines: list[str]) -> Iterator[tuple[str, Record]]:
    delimiter = likely_delimiters("".join(lines[:1]))[0]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, strict=True)
    try:
        header = next(reader, [])
        for cells in filter(any, reader):
            if len(cells) > len(header):
                raise csv.Error(f"{len(cells)} cells for {len(header)} columns")
            record = dict(zip(header, map(_cell_value, cells), strict=False))
            yield f"{path}:{reader.line_num}", record
    except csv.Error as error:
        raise TrainloomError(f"{path}:{reader.line_num}: {error}. Export it as JSON.") from None


def _cell_value(cell: str) -> Any:
    try:
        return json.loads(cell) if cell.startswith(('["', "[{", '{"')) else cell
    except ValueError:
        return cell


def _tasks(records: list[tuple[str, Record]]) -> list[_Task]:
    """A flat export has a record for each annotation, so a task may have several."""
    tasks: dict[tuple[str, str], _Task] = {}
    for where, record in records:
        if isinstance(record.get("data"), dict):
            annotations = record.get("annotations") or record.get("completions") or []
            tasks[where, str(len(tasks))] = _Task(where, record["data"], list(annotations))
        else:
            key = str(record.get("id") or where), _media_url(record)
            tasks.setdefault(key, _Task(where, record)).annotations.append(record)
    return list(tasks.values())


def _documents(path: Path, tasks: list[_Task]) -> Parsed:
    # A flat export writes one region's text just as it writes the text of a whole file.
    flat = [record for task in tasks for record in task.annotations if "result" not in record]
    per_region = any(
        isinstance(value, list) and any(isinstance(text, str) for text in value)
        for record in flat
        for name, value in record.items()
        if role_named(name) <= Role.UTTERANCE
    ) or all(len(_flat_regions(record)) < 2 for record in flat)
    parsed = [_document(path, task, per_region) for task in tasks]
    tiers = [tier for doc in parsed if isinstance(doc, Document) for tier in doc.tiers]
    best_role = min((role_named(tier.name) for tier in tiers), default=None)
    for tier in tiers:  # or a task without a transcript would be given its other fields
        tier.automatic = role_named(tier.name) == best_role
    return parsed


def _document(path: Path, task: _Task, per_region: bool) -> Document | Skipped:
    if not (url := _media_url(task.data)):
        return Skipped(task.where, "its data names no audio file. Import it again with one.")
    submitted = [record for record in task.annotations if not _is_true(record.get("was_cancelled"))]
    if not submitted:
        cause = "its annotation was cancelled" if task.annotations else "it has no annotation"
        return Skipped(task.where, f"{cause}. Submit one in Label Studio.")
    annotation = max(
        reversed(submitted),
        key=lambda record: (
            _is_true(record.get("ground_truth")),
            str(record.get("updated_at") or record.get("created_at") or ""),
        ),
    )
    if isinstance(annotation.get("result"), list):
        tiers = _result_tiers(task.where, annotation["result"])
    else:
        tiers = _flat_tiers(task.where, annotation, per_region)
    columns = {column_name(name): value for name, value in task.data.items()}
    speaker, split = speaker_of(columns), str(columns.get("split") or "").strip()
    for tier in tiers:
        tier.rows = [
            replace(row, speaker=row.speaker or speaker, split=split)
            if isinstance(row, Clip)
            else row
            for row in tier.rows
        ]
    note = "Of a task's several annotations, the ground truth or else the latest is read."
    return Document(path, tiers, [MediaLink(url)], task.where, [note] * (len(submitted) > 1))


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"


def _media_url(data: Record) -> str:
    values = (data[name] for name in sorted(data, key=lambda name: name != "audio"))
    return next((url for url in values if isinstance(url, str) and MEDIA_EXTENSION.search(url)), "")


def _result_tiers(where: str, results: list[Record]) -> list[Tier]:
    """The results of one region share its ID."""
    speakers = {
        result.get("id"): speaker
        for result in results
        if (speaker := _region_speaker(result.get("value", {})))
    }
    tiers: dict[str, Tier] = {}
    for result in results:
        if str(result.get("type")).lower() == "textarea":
            name, value = str(result.get("from_name", "")), result["value"]
            speaker = speakers.get(result["id"], "") if "id" in result else ""
            row = _row(where, value, value.get("text"), speaker)
            tiers.setdefault(name, Tier(name, [], names_speaker=False)).rows.append(row)
    return list(tiers.values())


def _flat_tiers(where: str, record: Record, per_region: bool) -> list[Tier]:
    regions = _flat_regions(record) if per_region else []
    tiers = []
    for name, value in record.items():
        entries = value if isinstance(value, list) else [value]
        texts = [e for e in entries if isinstance(e, str) or (isinstance(e, dict) and "text" in e)]
        if texts and name not in _BOOKKEEPING and value != _media_url(record):
            rows = _flat_rows(where, texts if value else [], regions)
            tiers.append(Tier(name, rows, names_speaker=False))
    return tiers


def _flat_regions(record: Record) -> list[Record]:
    lists = (value for value in record.values() if isinstance(value, list))
    regions = (entry for entries in lists for entry in entries if isinstance(entry, dict))
    return [region for region in regions if "start" in region and "labels" in region]


def _flat_rows(where: str, entries: list[Any], regions: list[Record]) -> list[Clip | Skipped]:
    """Flat exports drop the times of a region's text, so it is paired with a region by order."""
    texts = [entry["text"] if isinstance(entry, dict) else entry for entry in entries]
    if len(texts) != len(regions):
        speech = [region for region in regions if not _NOT_SPEECH.search(str(region["labels"]))]
        regions = speech if regions else [e if isinstance(e, dict) else {} for e in entries]
    if texts and (len(texts) != len(regions) or (len(texts) > 1 and not all(regions))):
        return [Skipped(where, "its texts cannot be paired with its regions. Export it as JSON.")]
    return [
        _row(where, region, text, _region_speaker(region))
        for region, text in zip(regions, texts, strict=False)
    ]


def _region_speaker(value: Record) -> str:
    labels = [*(value.get("labels") or ()), *(value.get("choices") or ())]
    return next(filter(_SPEAKER_LABEL.search, labels), "")


def _row(where: str, region: Record, lines: Any, speaker: str) -> Clip | Skipped:
    text = lines if isinstance(lines, str) else " ".join(lines or ())
    if region.get("start") is None:
        return Clip("", text, where, speaker=speaker)
    return segment(where, region["start"], region.get("end"), text, speaker)
