"""Reading LeRobot data sets for the pi0 recipe, and fitting statistics and a tokenizer to them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.assets import from_asset, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import Reader, Splits
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, pluralize, suggest
from trainloom.recipes.pi0.config import TRAINED, DatasetConfig, Pi0Config
from trainloom.recipes.pi0.prompts import TOKENIZER, Prompter, read_tokenizer, train_tokenizer
from trainloom.robot.episodes import Frames, read_frames
from trainloom.robot.faults import idle_frames
from trainloom.robot.joints import has_names, joint_of, order_for, state_of_each_action
from trainloom.robot.lerobot import Episode, Metadata, read_metadata
from trainloom.robot.scaling import Robot, fit_robot
from trainloom.robot.space import RobotLayout, build_layout, parse_range

ROBOTS = "robots.json"
ALL_CAMERAS = ("all",)


def load_robots(assets: Mapping[str, bytes]) -> dict[str, Robot]:
    return from_asset(assets, ROBOTS, dict[str, Robot])


def frame_sets(split: Split) -> list[tuple[Frames, np.ndarray]]:
    """Each data set of the split, with a boolean mask of the frames that belong to the split."""
    pairs = zip(split.sets, split.chosen(), strict=True)
    return [(frames, chosen) for frames, chosen in pairs if isinstance(frames, Frames)]


class Pi0Reader(Reader[Pi0Config]):
    unit = "frames"
    hub_tags = (
        "v3.0",
        "v2.1",
        "v2.0",
    )  # LeRobot reads the tag of its format, never the main branch

    @classmethod
    def read(cls, config: Pi0Config, path: Path, purpose: Purpose, reporter: Reporter) -> Frames:
        meta = read_metadata(path, config.dataset.find_moved)
        cameras = choose_cameras(config.dataset, meta, reporter)
        episodes = choose_episodes(config.dataset, meta) if purpose != "valid" else meta.episodes
        return read_frames(meta, episodes, build_layout(config.space, meta), cameras, reporter)

    @classmethod
    def fit(cls, config: Pi0Config, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        sets = frame_sets(train)
        robots = {}
        for name in dict.fromkeys(frames.meta.robot for frames, _ in sets):
            robot_sets = [(frames, chosen) for frames, chosen in sets if frames.meta.robot == name]
            first = robot_sets[0][0]
            check_dimensions(config, first)
            _check_deltas(first)
            for other, _ in robot_sets:
                _match_layout(other, first.layout, first.meta.root, None)
                if other.meta.info.fps != first.meta.info.fps:
                    reporter.warn(f"{other.meta.root} and {first.meta.root} differ in frame rate.")
            if dropped := first.layout.state.dropped + first.layout.action.dropped:
                reporter.warn(f"Of {name}, the policy will not have: {', '.join(dropped)}.")
            robots[name] = fit_robot(robot_sets, config.model.horizon, config.space.scaling)
        available = {camera for frames, _ in sets for camera in frames.cameras}
        for camera in () if config.dataset.cameras == ALL_CAMERAS else config.dataset.cameras:
            if not any(_matches_camera(camera, key) for key in available):
                raise TrainloomError(
                    f"No data set has the camera {camera}. {suggest(camera, available)}"
                )
        return {ROBOTS: to_asset(robots), TOKENIZER: cls.tokenizer(config, train)}

    @classmethod
    def tokenizer(cls, config: Pi0Config, train: Split) -> bytes:
        if config.init:  # only then is PyTorch needed
            from trainloom.recipes.pi0.importers import initial_tokenizer

            if inherited := initial_tokenizer(config):
                return inherited
        if config.prompt.tokenizer != TRAINED:
            return read_tokenizer(config.prompt.tokenizer, config.prompt.words)
        tasks = (task for frames, _ in frame_sets(train) for task in frames.tasks())
        return train_tokenizer(config, tasks)

    @classmethod
    def encode(
        cls, config: Pi0Config, assets: Mapping[str, bytes], splits: Splits, reporter: Reporter
    ) -> Splits:
        robots = load_robots(assets)
        prompter = Prompter(config, assets[TOKENIZER])
        sets = {id(frames): frames for split in splits.values() for frames, _ in frame_sets(split)}
        for frames in sets.values():
            name = frames.meta.robot
            if not (robot := robots.get(name)):
                raise TrainloomError(
                    f"{frames.meta.root} is from the robot {name}, and the model knows "
                    f"{abridge(robots)}. Train on it, with the model as --init."
                )
            _match_layout(frames, robot.layout, "the training data", reporter)
            uses_cameras = robot.cameras and frames.meta.cameras and config.dataset.cameras
            if uses_cameras and not {*frames.cameras} & {*robot.cameras}:
                raise TrainloomError(
                    f"{frames.meta.root} has none of the model's cameras, "
                    f"{abridge(robot.cameras)}. Rename its cameras, or add them to "
                    "--dataset.cameras."
                )
            prompter.check_lengths(frames.tasks(), len(robot.layout.state.picks))
        for frames in sets.values():
            frames.decode_images(config.vision.size, config.dataset.cache_gb * 1e9, reporter)
        if not config.dataset.trim_idle:
            return splits
        trimmed = {purpose: _without_idle_starts(split) for purpose, split in splits.items()}
        count = sum(map(len, splits.values())) - sum(map(len, trimmed.values()))
        reporter.note(f"Left out as idle starts: {pluralize(count, 'frame')}.")
        return trimmed


def extended_robots(config: Pi0Config, robots: dict[str, Robot], train: Split) -> dict[str, Robot]:
    extended = dict(robots)
    for frames, chosen in frame_sets(train):
        if robot := extended.get(name := frames.meta.robot):
            _match_layout(frames, robot.layout, "the parent's data", None)
            added = fit_robot([(frames, chosen)], config.model.horizon, config.space.scaling)
            extended[name] = robot.extended(added)
    return extended


def _without_idle_starts(split: Split) -> Split:
    masks = []
    for frames, chosen in frame_sets(split):
        first_rows = (frames.starts[:-1] + idle_frames(frames)).repeat(np.diff(frames.starts))
        masks.append(chosen & (np.arange(len(frames)) >= first_rows))
    return Split(split.sets, np.concatenate(masks))


def choose_cameras(config: DatasetConfig, meta: Metadata, reporter: Reporter) -> list[str]:
    """The requested cameras that this data set has. In a mixture, it may lack some."""
    for camera, dtype in meta.unknown_cameras.items():
        reporter.warn(unknown_camera(meta, camera, dtype))
    requested = meta.cameras
    if config.cameras != ALL_CAMERAS:
        requested = [
            camera
            for name in config.cameras
            for camera in meta.cameras
            if _matches_camera(name, camera)
        ]
    recorded = [name for name in dict.fromkeys(requested) if meta.has_images(name)]
    missing = [name for name in requested if name not in recorded]
    if missing and (config.cameras != ALL_CAMERAS or not recorded) and meta.episodes:
        raise MissingVideos(
            f"{meta.root} has no videos of {abridge(missing)}, such as "
            f"{meta.episodes[0].videos[missing[0]][0]}. Copy them, or train without with "
            "--dataset.cameras none."
        )
    if missing:
        reporter.warn(
            f"{meta.root} has no videos of {abridge(missing)}. Using {abridge(recorded)}."
        )
    return recorded


def unknown_camera(meta: Metadata, camera: str, dtype: str) -> str:
    return (
        f"{meta.root} has {camera} as {dtype}, and only video and image are read. It is left out."
    )


class MissingVideos(TrainloomError):
    """A camera that is needed has no files."""


def _matches_camera(name: str, camera: str) -> bool:
    return camera == name or camera.endswith("." + name)


def choose_episodes(config: DatasetConfig, meta: Metadata) -> Sequence[Episode]:
    chosen: dict[int, Episode] = {}
    for selection in config.episodes:
        span = parse_range(selection) or ()
        if not (
            selected := {
                episode.index: episode for episode in meta.episodes if episode.index in span
            }
        ):
            raise TrainloomError(f"{meta.root} has no episode {selection}. Fix --dataset.episodes.")
        chosen |= selected
    return [chosen[index] for index in sorted(chosen)] or meta.episodes


def check_dimensions(config: Pi0Config, frames: Frames) -> None:
    """Raises if the robot's state or action does not fit in --model.dimensions."""
    model_dims = config.model.dimensions
    width = frames.layout.width
    if width > model_dims:
        raise TrainloomError(
            f"{frames.meta.robot} in {frames.meta.root} needs {width} dimensions, and the model "
            f"has {model_dims}. Grow it with --model.dimensions {width}, or keep some: the "
            f"first with --space.keep 0:{model_dims}, or chosen ones as in --space.keep 0:7,22:35."
        )


def _check_deltas(frames: Frames) -> None:
    layout = frames.layout
    by_place = dict(zip(layout.state.places, layout.state.picks, strict=True))
    for pick, place, joint in zip(
        layout.action.picks, layout.action.places, state_of_each_action(layout), strict=True
    ):
        if place in layout.delta and joint not in (None, by_place[place]):
            raise TrainloomError(
                f"{layout.action.names[pick]} would be a delta from "
                f"{layout.state.names[by_place[place]]}. Give each joint a part in --space.parts, "
                "or leave it out of --space.delta."
            )


def _match_layout(
    frames: Frames, layout: RobotLayout, layout_origin: object, reporter: Reporter | None
) -> None:
    """Put the joints in the order of `layout`. Without a `reporter`, other names are refused."""

    def without_names(robot_layout: object) -> object:
        plain = msgspec.to_builtins(robot_layout)
        return [{**plain[key], "names": None} for key in ("state", "action")], plain["delta"]

    if without_names(frames.layout) != without_names(layout):
        raise TrainloomError(
            f"{frames.meta.root} and {layout_origin} are both from the robot {frames.meta.robot}, "
            "but their states or actions differ in width. Change one's robot_type in "
            "meta/info.json."
        )
    orders = []
    for channel, wanted in (
        (frames.layout.state, layout.state),
        (frames.layout.action, layout.action),
    ):
        if (order := order_for(channel, wanted)) is None:
            own, other = (abridge(map(joint_of, x.names), 8) for x in (channel, wanted))
            problem = f"{frames.meta.root} has the joints {own}, and {layout_origin} has {other}."
            if reporter:
                reporter.warn(f"{problem} They are matched by position.")
            elif has_names(channel) and has_names(wanted):
                raise TrainloomError(f"{problem} Give them the same names in meta/info.json.")
        orders.append(order or list(range(len(channel.names))))
    frames.adopt(layout, *orders)
