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
from trainloom.errors import TrainloomError, abridge, suggest
from trainloom.recipes.pi0.config import TRAINED, DatasetConfig, Pi0Config
from trainloom.recipes.pi0.prompts import TOKENIZER, Prompter, read_tokenizer, train_tokenizer
from trainloom.robot.episodes import Frames, read_frames
from trainloom.robot.lerobot import Episode, Metadata, read_metadata
from trainloom.robot.scaling import Robot, fit_robot
from trainloom.robot.space import build_layout, parse_range

ROBOTS = "robots.json"
ALL = ("all",)


def robots_in(assets: Mapping[str, bytes]) -> dict[str, Robot]:
    return from_asset(assets, ROBOTS, dict[str, Robot])


def sets_of(split: Split) -> list[tuple[Frames, np.ndarray]]:
    pairs = zip(split.sets, split.chosen(), strict=True)
    return [(frames, chosen) for frames, chosen in pairs if isinstance(frames, Frames)]


class Pi0Reader(Reader[Pi0Config]):
    unit = "frames"

    @classmethod
    def read(cls, config: Pi0Config, path: Path, purpose: Purpose, reporter: Reporter) -> Frames:
        meta = read_metadata(path)
        cameras = choose_cameras(config.dataset, meta, reporter)
        episodes = choose_episodes(config.dataset, meta) if purpose != "valid" else meta.episodes
        return read_frames(meta, episodes, build_layout(config.space, meta), cameras, reporter)

    @classmethod
    def fit(cls, config: Pi0Config, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        sets, robots = sets_of(train), {}
        for name in dict.fromkeys(frames.meta.robot for frames, _ in sets):
            own = [(frames, chosen) for frames, chosen in sets if frames.meta.robot == name]
            first = own[0][0]
            require_room(config, first)
            for other, _ in own:
                _require_alike(other, first.layout, first.meta.root)
                if other.meta.info.fps != first.meta.info.fps:
                    reporter.warn(f"{other.meta.root} and {first.meta.root} differ in frame rate.")
            if lost := first.layout.state.lost + first.layout.action.lost:
                reporter.warn(f"Of {name}, the policy will not have: {', '.join(lost)}.")
            robots[name] = fit_robot(own, config.model.horizon, config.space.scaling)
        seen = {camera for frames, _ in sets for camera in frames.cameras}
        for camera in () if config.dataset.cameras == ALL else config.dataset.cameras:
            if not any(_named(camera, one) for one in seen):
                raise TrainloomError(
                    f"No data set has the camera {camera}. {suggest(camera, seen)}"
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
        return train_tokenizer(config, (x for own, _ in sets_of(train) for x in own.tasks()))

    @classmethod
    def encode(
        cls, config: Pi0Config, assets: Mapping[str, bytes], splits: Splits, reporter: Reporter
    ) -> Splits:
        robots, prompter = robots_in(assets), Prompter(config, assets[TOKENIZER])
        sets = {id(frames): frames for split in splits.values() for frames, _ in sets_of(split)}
        for frames in sets.values():
            name = frames.meta.robot
            if not (robot := robots.get(name)):
                raise TrainloomError(
                    f"{frames.meta.root} is from the robot {name}, and the model knows "
                    f"{abridge(robots)}. Train on it, with the model as --init."
                )
            _require_alike(frames, robot.layout, "the training data")
            sighted = robot.cameras and frames.meta.cameras and config.dataset.cameras
            if sighted and not {*frames.cameras} & {*robot.cameras}:
                raise TrainloomError(
                    f"{frames.meta.root} has none of the model's cameras, "
                    f"{abridge(robot.cameras)}. Rename its own, or add them to --dataset.cameras."
                )
            prompter.require_room(frames.tasks(), len(robot.layout.state.picks))
        for frames in sets.values():
            frames.decode(config.vision.size, config.dataset.cache_gb * 1e9, reporter)
        return splits


def choose_cameras(config: DatasetConfig, meta: Metadata, reporter: Reporter) -> list[str]:
    """In a mixture, each data set gives those of the named cameras that it has."""
    wanted = meta.cameras
    if config.cameras != ALL:
        wanted = [one for name in config.cameras for one in meta.cameras if _named(name, one)]
    working = [name for name in dict.fromkeys(wanted) if meta.has_pictures(name)]
    absent = [name for name in wanted if name not in working]
    if absent and (config.cameras != ALL or not working) and meta.episodes:
        raise MissingVideos(
            f"{meta.root} has no videos of {abridge(absent)}, such as "
            f"{meta.episodes[0].videos[absent[0]][0]}. Copy them, or train without with "
            "--dataset.cameras none."
        )
    if absent:
        reporter.warn(f"{meta.root} has no videos of {abridge(absent)}. Using {abridge(working)}.")
    return working


class MissingVideos(TrainloomError):
    """A camera that is needed has no files."""


def _named(name: str, camera: str) -> bool:
    return camera == name or camera.endswith("." + name)


def choose_episodes(config: DatasetConfig, meta: Metadata) -> Sequence[Episode]:
    chosen: dict[int, Episode] = {}
    for item in config.episodes:
        span = parse_range(item) or ()
        if not (own := {one.index: one for one in meta.episodes if one.index in span}):
            raise TrainloomError(f"{meta.root} has no episode {item}. Mend --dataset.episodes.")
        chosen |= own
    return [chosen[index] for index in sorted(chosen)] or meta.episodes


def require_room(config: Pi0Config, frames: Frames) -> None:
    room, width = config.model.dimensions, frames.layout.width
    if width > room:
        raise TrainloomError(
            f"{frames.meta.robot} in {frames.meta.root} needs {width} dimensions, and the model "
            f"has {room}. Grow it with --model.dimensions {width}, or keep some: the first with "
            f"--space.keep 0:{room}, or chosen ones as in --space.keep 0:7,22:35."
        )


def _require_alike(frames: Frames, layout: object, other: object) -> None:
    def shape(one: object) -> object:
        plain = msgspec.to_builtins(one)
        return [{**plain[key], "names": None} for key in ("state", "action")], plain["delta"]

    if shape(frames.layout) != shape(layout):
        raise TrainloomError(
            f"{frames.meta.root} and {other} are both from the robot {frames.meta.robot}, but "
            "their states or actions differ in width. Change one's robot_type in meta/info.json."
        )
