"""Entities from tags such as B-PER, counted as conlleval and seqeval count them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"
_TAG = re.compile(r"([BIESLU])(?:[-_](.*))?", re.DOTALL)
_BIOES = {"L": "E", "U": "S"}  # from BILOU


class Entity(NamedTuple):
    label: str
    first: int
    end: int  # after its last word


def marks_entities(tags: Iterable[str]) -> bool:
    return all(tag == OUTSIDE or _TAG.fullmatch(tag) for tag in tags)


def _parts(tag: str) -> tuple[str, str]:
    match = _TAG.fullmatch(tag)
    return (_BIOES.get(match[1], match[1]), match[2] or "_") if match else (OUTSIDE, "")


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """An I- tag that continues nothing begins an entity."""
    entities: list[Entity] = []
    previous = OUTSIDE
    for index, (prefix, label) in enumerate(map(_parts, tags)):
        if prefix in "IE" and previous in "BI" and entities[-1].label == label:
            entities[-1] = entities[-1]._replace(end=index + 1)
        elif prefix != OUTSIDE:
            entities.append(Entity(label, index, index + 1))
        previous = prefix
    return entities


def continuation(tag: str) -> str:
    """The tag of a word that shares its token with a word tagged `tag`."""
    return "I" + tag[1:] if _parts(tag)[0] == "B" else tag


def entity_scores(
    right: Sequence[Sequence[str]], chosen: Sequence[Sequence[str]]
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """Over all entities, and for each label. An entity counts if its label and both ends match."""
    wanted, given = (
        {(number, entity) for number, tags in enumerate(side) for entity in entities_in(tags)}
        for side in (right, chosen)
    )
    counts = [Counter(entity.label for _, entity in x) for x in (wanted & given, wanted, given)]
    by_label = {x: _scores(*(count[x] for count in counts)) for x in sorted(counts[1] | counts[2])}
    return _scores(*(count.total() for count in counts)), by_label


def _scores(hits: int, wanted: int, given: int) -> dict[str, float]:
    return {
        "f1": 2 * hits / (wanted + given or 1),
        "precision": hits / (given or 1),
        "recall": hits / (wanted or 1),
    }
