"""The unified action space: which model dimensions hold each robot's state and action."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from trainloom.engine.config.schema import PositiveInt, setting
from trainloom.errors import TrainloomError, abridge, suggest
from trainloom.robot.lerobot import ACTION, STATE, Metadata

MAX_DIMENSIONS = 4096
_RANGE = re.compile(r"(\d{1,9})(?::(\d{1,9}))?", re.ASCII)
_NUMERIC_DTYPES = ("float", "int", "uint", "bool")


@dataclass(frozen=True)
class SpaceConfig:
    parts: dict[str, PositiveInt] = setting(
        {}, "Parts and their widths, as arm=6,hand=1. If none, each robot starts at dimension 0."
    )
    action: dict[str, dict[str, str]] = setting({}, "In --config: each robot's field for a part.")
    state: dict[str, dict[str, str]] = setting({}, "The same for the state, where that differs.")
    keep: tuple[str, ...] = setting((), "Only these parts or ranges, as 0:32 or arm,30:37.")
    delta: tuple[str, ...] = setting((), "Parts or ranges to predict as a delta from the state.")
    scaling: Literal["mean-std", "quantiles"] = setting("mean-std", "Per-dimension normalisation.")

    def check(self) -> None:
        for flag, robots in (("--space.action", self.action), ("--space.state", self.state)):
            for part in (part for fields in robots.values() for part in fields):
                if part not in self.parts:
                    hint = suggest(part, self.parts) if self.parts else "Declare it there."
                    raise TrainloomError(f"{flag} has {part}, which --space.parts lacks. {hint}")
        if sum(self.parts.values()) > MAX_DIMENSIONS:
            raise TrainloomError(
                f"--space.parts has over {MAX_DIMENSIONS:,} dimensions. Declare fewer."
            )
        self.select(self.keep, "--space.keep")
        self.select(self.delta, "--space.delta")

    def span(self, part: str) -> range:
        names = list(self.parts)
        start = sum(self.parts[name] for name in names[: names.index(part)])
        return range(start, start + self.parts[part])

    def select(self, items: Iterable[str], flag: str) -> list[int]:
        """The sorted dimensions that these part names and ranges cover."""
        chosen: set[int] = set()
        for item in items:
            span = self.span(item) if item in self.parts else parse_range(item)
            if not span or span.stop > (sum(self.parts.values()) or MAX_DIMENSIONS):
                raise TrainloomError(
                    f"{flag} {item} is not in the space. Give a part, or a range such as 0:6, "
                    "which ends before 6."
                )
            chosen.update(span)
        return sorted(chosen)


def parse_range(text: str) -> range | None:
    """Parses `5`, or `2:5`, whose end is exclusive."""
    match = _RANGE.fullmatch(text.strip())
    return range(int(match[1]), int(match[2] or int(match[1]) + 1)) if match else None


class Channel(msgspec.Struct, frozen=True):
    """A robot's state or action vector: the concatenated `columns` of its data set."""

    columns: list[tuple[str, int]]  # name and width
    names: list[str]  # of each value in the vector
    picks: list[int]  # ascending indices into the vector: the values that the model gets
    places: list[int]  # for each of `picks`, the index of the model dimension that holds it

    @property
    def dropped(self) -> list[str]:
        """Names of the values that the model does not get."""
        return [name for index, name in enumerate(self.names) if index not in self.picks]


class RobotLayout(msgspec.Struct, frozen=True):
    """How one robot's vectors map to the model's dimensions. Stored in robots.json."""

    state: Channel
    action: Channel
    delta: list[int]  # the model's dimensions that are predicted as a delta from the state

    @property
    def width(self) -> int:
        return max(self.state.places + self.action.places) + 1


def build_layout(space: SpaceConfig, meta: Metadata) -> RobotLayout:
    if space.parts and meta.robot not in space.action:
        raise TrainloomError(
            f"{meta.root} is from the robot {meta.robot}, which space.action lacks. "
            "Add its fields in --config."
        )
    action_fields = space.action.get(meta.robot, {})
    action = _build_channel(space, meta, ACTION, action_fields)
    state = _build_channel(space, meta, STATE, space.state.get(meta.robot, action_fields))
    if not action.picks:
        raise TrainloomError(f"None of the action in {meta.root} is used. Map or keep some of it.")
    if shared := {name for name, _ in state.columns} & {name for name, _ in action.columns}:
        raise TrainloomError(
            f"{abridge(sorted(shared))} would be both state and action of {meta.robot}, which "
            "gives the answer away. Give its state's fields under space.state."
        )
    kept = space.select(space.keep, "")
    delta_dims = space.select(space.delta, "")
    if kept:
        delta_dims = [kept.index(dim) for dim in delta_dims if dim in kept]
    delta = [dim for dim in action.places if dim in delta_dims]
    for pick, dim in zip(action.picks, action.places, strict=True):
        if dim in delta and dim not in state.places:
            raise TrainloomError(
                f"{action.names[pick]} of {meta.robot} has no state to be a change from. "
                "Leave it out of --space.delta."
            )
    return RobotLayout(state, action, delta)


def _build_channel(
    space: SpaceConfig, meta: Metadata, column: str, fields: dict[str, str]
) -> Channel:
    targets: dict[tuple[str, int], int] = {}  # (column, index in it) -> dimension of the space
    if not space.parts and (column == ACTION or column in meta.info.features):
        targets = {(column, index): index for index in _resolve_field(meta, column, column)[1]}
    for part, text in fields.items():
        name, span = _resolve_field(meta, column, text)
        if len(span) > space.parts[part]:
            raise TrainloomError(
                f"{text} of {meta.robot} has {len(span)} values, and the part {part} has "
                f"{space.parts[part]}. Widen the part, or take fewer."
            )
        for index, target in zip(span, space.span(part), strict=False):
            if targets.setdefault((name, index), target) != target:
                raise TrainloomError(f"{name}[{index}] of {meta.robot} is in two parts. Keep one.")
    if kept := space.select(space.keep, ""):
        model_dims = {key: kept.index(target) for key, target in targets.items() if target in kept}
    else:
        model_dims = targets
    columns = sorted({name for name, _ in targets})
    labels = {name: meta.info.features[name].labels for name in columns}
    vector = [(name, index) for name in columns for index in range(len(labels[name]))]
    return Channel(
        columns=[(name, len(labels[name])) for name in columns],
        names=[f"{name}[{labels[name][index]}]" for name, index in vector],
        picks=[index for index, key in enumerate(vector) if key in model_dims],
        places=[model_dims[key] for key in vector if key in model_dims],
    )


def _resolve_field(meta: Metadata, default_column: str, text: str) -> tuple[str, Sequence[int]]:
    """The column and the indices in it that `text` refers to.

    `text` is `0:7` of the default column, a slice named in modality.json, `COLUMN` or
    `COLUMN[0:7]`.
    """
    slices = meta.modality.action if default_column == ACTION else meta.modality.state
    numeric = {
        name: feature
        for name, feature in meta.info.features.items()
        if feature.dtype.startswith(_NUMERIC_DTYPES)
    }
    column, span = text, None
    if text in slices:
        column = slices[text].original_key or default_column
        span = range(slices[text].start, slices[text].end)
    elif (parsed := parse_range(text)) is not None:
        column, span = default_column, parsed
    elif (match := re.fullmatch(r"(.+)\[(.+)\]", text)) and parse_range(match[2]):
        column, span = match[1], parse_range(match[2])
    if column not in numeric:
        raise TrainloomError(
            f"{meta.root} has no numeric column {column}. {suggest(column, [*slices, *numeric])} "
            "Other columns are mapped with space.parts in --config."
        )
    if (width := numeric[column].width) > MAX_DIMENSIONS:
        raise TrainloomError(
            f"{column} in {meta.root} has over {MAX_DIMENSIONS:,} values. Take another."
        )
    span = range(width) if span is None else span
    if not span or span.start < 0 or span.stop > width:
        raise TrainloomError(f"{text} is not within the {width} values of {column} in {meta.root}.")
    return column, span
