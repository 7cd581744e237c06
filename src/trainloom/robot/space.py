"""The unified space: which of a model's dimensions each robot's state and action go to."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from trainloom.engine.config.schema import PositiveInt, setting
from trainloom.errors import TrainloomError, abridge, suggest
from trainloom.robot.lerobot import ACTION, STATE, Metadata

WIDEST = 4096
_RANGE = re.compile(r"(\d{1,9})(?::(\d{1,9}))?", re.ASCII)
_NUMBERS = ("float", "int", "uint", "bool")


@dataclass(frozen=True)
class SpaceConfig:
    parts: dict[str, PositiveInt] = setting(
        {}, "Parts and their widths, as arm=6,hand=1. If none, each robot fills it from the start."
    )
    action: dict[str, dict[str, str]] = setting({}, "In --config: each robot's field for a part.")
    state: dict[str, dict[str, str]] = setting({}, "The same for the state, where that differs.")
    keep: tuple[str, ...] = setting((), "Only these parts or ranges, as 0:32 or arm,30:37.")
    delta: tuple[str, ...] = setting((), "Parts or ranges to predict as a change from the state.")
    scaling: Literal["mean-std", "quantiles"] = setting("mean-std", "Of each dimension.")

    def check(self) -> None:
        for flag, robots in (("--space.action", self.action), ("--space.state", self.state)):
            for part in (part for fields in robots.values() for part in fields):
                if part not in self.parts:
                    cure = suggest(part, self.parts) if self.parts else "Declare it there."
                    raise TrainloomError(f"{flag} has {part}, which --space.parts lacks. {cure}")
        if sum(self.parts.values()) > WIDEST:
            raise TrainloomError(f"--space.parts has over {WIDEST:,} dimensions. Declare fewer.")
        self.select(self.keep, "--space.keep")
        self.select(self.delta, "--space.delta")

    def span(self, part: str) -> range:
        names = list(self.parts)
        start = sum(self.parts[name] for name in names[: names.index(part)])
        return range(start, start + self.parts[part])

    def select(self, items: Iterable[str], flag: str) -> list[int]:
        chosen: set[int] = set()
        for item in items:
            span = self.span(item) if item in self.parts else parse_range(item)
            if not span or span.stop > (sum(self.parts.values()) or WIDEST):
                raise TrainloomError(
                    f"{flag} {item} is not in the space. Give a part, or a range such as 0:6, "
                    "which ends before 6."
                )
            chosen.update(span)
        return sorted(chosen)


def parse_range(text: str) -> range | None:
    """`5`, or `2:5` without the 5."""
    found = _RANGE.fullmatch(text.strip())
    return range(int(found[1]), int(found[2] or int(found[1]) + 1)) if found else None


class Channel(msgspec.Struct, frozen=True):
    """A robot's state or action. Its vector is the `columns` of its data set, end to end."""

    columns: list[tuple[str, int]]  # with their widths
    names: list[str]  # of each value in the vector
    picks: list[int]  # the values that the model gets, in the vector's order
    places: list[int]  # and the dimensions that they go to

    @property
    def lost(self) -> list[str]:
        return [name for at, name in enumerate(self.names) if at not in self.picks]


class RobotLayout(msgspec.Struct, frozen=True):
    state: Channel
    action: Channel
    delta: list[int]  # the model's dimensions that hold a change from the state

    @property
    def width(self) -> int:
        return max(self.state.places + self.action.places) + 1


def build_layout(space: SpaceConfig, meta: Metadata) -> RobotLayout:
    if space.parts and meta.robot not in space.action:
        raise TrainloomError(
            f"{meta.root} is from the robot {meta.robot}, which space.action lacks. "
            "Add its fields in --config."
        )
    for_action = space.action.get(meta.robot, {})
    action = _channel(space, meta, ACTION, for_action)
    state = _channel(space, meta, STATE, space.state.get(meta.robot, for_action))
    if not action.picks:
        raise TrainloomError(f"None of the action in {meta.root} is used. Map or keep some of it.")
    if shared := {name for name, _ in state.columns} & {name for name, _ in action.columns}:
        raise TrainloomError(
            f"{abridge(sorted(shared))} would be both state and action of {meta.robot}, which "
            "gives the answer away. Give its state's fields under space.state."
        )
    kept, changes = space.select(space.keep, ""), space.select(space.delta, "")
    changes = [kept.index(one) for one in changes if one in kept] if kept else changes
    delta = [place for place in action.places if place in changes]
    for pick, place in zip(action.picks, action.places, strict=True):
        if place in delta and place not in state.places:
            raise TrainloomError(
                f"{action.names[pick]} of {meta.robot} has no state to be a change from. "
                "Leave it out of --space.delta."
            )
    return RobotLayout(state, action, delta)


def _channel(space: SpaceConfig, meta: Metadata, column: str, fields: dict[str, str]) -> Channel:
    targets: dict[tuple[str, int], int] = {}  # from a column and a position in it
    if not space.parts and (column == ACTION or column in meta.info.features):
        targets = {(column, at): at for at in _field(meta, column, column)[1]}
    for part, text in fields.items():
        own, span = _field(meta, column, text)
        if len(span) > space.parts[part]:
            raise TrainloomError(
                f"{text} of {meta.robot} has {len(span)} values, and the part {part} has "
                f"{space.parts[part]}. Widen the part, or take fewer."
            )
        for at, target in zip(span, space.span(part), strict=False):
            if targets.setdefault((own, at), target) != target:
                raise TrainloomError(f"{own}[{at}] of {meta.robot} is in two parts. Keep one.")
    if kept := space.select(space.keep, ""):
        used = {key: kept.index(target) for key, target in targets.items() if target in kept}
    else:
        used = targets
    columns = sorted({own for own, _ in targets})
    labels = {own: meta.info.features[own].labels for own in columns}
    vector = [(own, at) for own in columns for at in range(len(labels[own]))]
    return Channel(
        [(own, len(labels[own])) for own in columns],
        [f"{own}[{labels[own][at]}]" for own, at in vector],
        [at for at, key in enumerate(vector) if key in used],
        [used[key] for key in vector if key in used],
    )


def _field(meta: Metadata, default: str, text: str) -> tuple[str, Sequence[int]]:
    """`0:7` of the default column, a slice that modality.json names, `COLUMN` or `COLUMN[0:7]`."""
    slices = meta.modality.action if default == ACTION else meta.modality.state
    numeric = {k: x for k, x in meta.info.features.items() if x.dtype.startswith(_NUMBERS)}
    column, span = text, None
    if text in slices:
        column = slices[text].original_key or default
        span = range(slices[text].start, slices[text].end)
    elif (found := parse_range(text)) is not None:
        column, span = default, found
    elif (inner := re.fullmatch(r"(.+)\[(.+)\]", text)) and parse_range(inner[2]):
        column, span = inner[1], parse_range(inner[2])
    if column not in numeric:
        raise TrainloomError(
            f"{meta.root} has no numbers named {column}. {suggest(column, [*slices, *numeric])} "
            "Other columns are mapped with space.parts in --config."
        )
    if (width := numeric[column].width) > WIDEST:
        raise TrainloomError(f"{column} in {meta.root} has over {WIDEST:,} values. Take another.")
    span = range(width) if span is None else span
    if not span or span.start < 0 or span.stop > width:
        raise TrainloomError(f"{text} is not within the {width} values of {column} in {meta.root}.")
    return column, span
